"""The Dockerfile, the compose files and the Kubernetes manifests."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from batchwell_service.settings import Settings
from tests.support import require_module, require_program, run_server, send_get_request

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
KUBERNETES_DIRECTORY = ROOT / "deploy/kubernetes"


def load_resources_by_kind(text):
    return {resource["kind"]: resource for resource in yaml.safe_load_all(text)}


def validate_resources(resources):
    kubernetes_validate = require_module("kubernetes_validate")
    version = kubernetes_validate.latest_version()
    for resource in resources.values():
        kubernetes_validate.validate(resource, version, strict=True)


@pytest.fixture
def base_resources():
    return load_resources_by_kind((KUBERNETES_DIRECTORY / "base/batchwell.yaml").read_text())


@pytest.mark.parametrize("path", ["docker-compose.yml", "deploy/docker-compose.yml"])
def test_compose_publishes_on_loopback_and_passes_tokens(path):
    services = yaml.safe_load((ROOT / path).read_text())["services"].values()
    [port] = [port for service in services for port in service.get("ports", ())]
    assert port.startswith("${BATCHWELL_PUBLISH:-127.0.0.1:")
    for service in services:
        if "build" in service:
            assert "${BATCHWELL_TOKEN" in service["environment"]["BATCHWELL_TOKEN"]
        if "data:/data" in service.get("volumes", ()):
            assert "${BATCHWELL_WRITE_TOKEN" in service["environment"]["BATCHWELL_WRITE_TOKEN"]


def test_default_manifest_is_valid_and_needs_no_shared_volume(base_resources):
    validate_resources(base_resources)
    assert base_resources["PersistentVolumeClaim"]["spec"]["accessModes"] == ["ReadWriteOnce"]
    assert base_resources["Deployment"]["spec"]["strategy"] == {"type": "Recreate"}


def test_schema_validation_rejects_misspelled_key(base_resources):
    base_resources["Deployment"]["spec"]["replica"] = 1
    with pytest.raises(require_module("kubernetes_validate").ValidationError):
        validate_resources(base_resources)


def test_replicas_overlay_is_valid_and_autoscales():
    command = [require_program("kubectl"), "kustomize", KUBERNETES_DIRECTORY / "replicas"]
    resources = load_resources_by_kind(subprocess.check_output(command, text=True))
    validate_resources(resources)
    deployment = resources["Deployment"]
    assert resources["PersistentVolumeClaim"]["spec"]["accessModes"] == ["ReadWriteMany"]
    assert deployment["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"] == 0
    assert "replicas" not in deployment["spec"]  # Each `apply` would override the autoscaler.
    scale_target = resources["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]
    assert scale_target["name"] == deployment["metadata"]["name"]


def test_pod_keeps_serving_while_its_endpoint_is_removed(base_resources):
    pod = base_resources["Deployment"]["spec"]["template"]["spec"]
    program, seconds = pod["containers"][0]["lifecycle"]["preStop"]["exec"]["command"]
    assert program == "sleep"
    assert 0 < int(seconds) < pod["terminationGracePeriodSeconds"] - 5


def test_kubernetes_probes_pass_without_token(base_resources, token_server):
    pod = base_resources["Deployment"]["spec"]["template"]
    assert base_resources["Service"]["spec"]["selector"] == pod["metadata"]["labels"]
    [container] = pod["spec"]["containers"]
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        path = container[probe]["httpGet"]["path"]
        assert send_get_request(token_server.url + path, Host="10.0.0.7:8000").status == 200


def test_kubernetes_service_link_is_not_parsed_as_port(monkeypatch):
    monkeypatch.setenv("BATCHWELL_PORT", "tcp://10.96.0.7:8000")
    assert Settings().port == 8000


def test_image_health_check_follows_port_and_tls(server, data_dir, tls_directory):
    dockerfile = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
    _, *arguments = json.loads(re.search(r"HEALTHCHECK .* CMD (.*)", dockerfile)[1])

    def is_healthy(port, **env):
        env = os.environ | env | {"BATCHWELL_PORT": str(port)}
        return subprocess.run([sys.executable, *arguments], env=env).returncode == 0

    tls_env = {
        "BATCHWELL_TLS_CERT": str(tls_directory / "cert.pem"),
        "BATCHWELL_TLS_KEY": str(tls_directory / "key.pem"),
    }
    with run_server(data_dir, env=tls_env) as tls_server:
        assert is_healthy(tls_server.port, **tls_env)
        assert is_healthy(server.port)
    assert not is_healthy(tls_server.port, **tls_env)
