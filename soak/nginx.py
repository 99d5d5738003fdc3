"""Real nginx on loopback, with one `location` block or with deploy/nginx.conf."""

import subprocess
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import trustme

from batchwell_service.server.process import find_free_port, is_listening
from soak.support import wait_until

DEPLOYED_CONFIG_PATH = Path(__file__).parents[1] / "deploy" / "nginx.conf"
TEMP_PATH_MODULES = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


def write_certificates(directory):
    """Write a private CA's ca.pem, and the cert.pem and key.pem that it signs for 127.0.0.1."""
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(directory / "ca.pem")
    certificate.cert_chain_pems[0].write_to_path(directory / "cert.pem")
    certificate.private_key_pem.write_to_path(directory / "key.pem")


@contextmanager
def run_nginx(location_block):
    port = find_free_port()
    http_block = f"server {{ listen 127.0.0.1:{port};\n{location_block}\n}}"
    with TemporaryDirectory() as name, _run_nginx_process(Path(name), port, http_block):
        yield SimpleNamespace(
            url=f"http://127.0.0.1:{port}", port=port, log_path=Path(name, "error.log")
        )


@contextmanager
def run_deployed_nginx(first_replica, second_replica, replacements=None):
    """Run deploy/nginx.conf, changing only its addresses, its TLS directory and `replacements`."""
    port = find_free_port()
    with TemporaryDirectory() as name:
        directory = Path(name)
        write_certificates(directory)
        config = DEPLOYED_CONFIG_PATH.read_text()
        for old, new in {
            "replica1:8000": f"127.0.0.1:{first_replica.port}",
            "replica2:8000": f"127.0.0.1:{second_replica.port}",
            "listen 8443": f"listen 127.0.0.1:{port}",
            "/etc/nginx/tls": name,
            **(replacements or {}),
        }.items():
            assert old in config
            config = config.replace(old, new)
        with _run_nginx_process(directory, port, config):
            yield SimpleNamespace(url=f"https://127.0.0.1:{port}", ca=directory / "ca.pem")


@contextmanager
def _run_nginx_process(directory, port, http_block):
    temp_paths = "".join(f"{name}_temp_path {directory}/{name};" for name in TEMP_PATH_MODULES)
    config_path = directory / "nginx.conf"
    config_path.write_text(
        f"daemon off; master_process off; pid {directory}/pid;"
        f"error_log {directory}/error.log warn;"
        f"events {{}} http {{ access_log off; {temp_paths}\n{http_block}\n}}"
    )
    with subprocess.Popen(["nginx", "-e", "stderr", "-c", config_path]) as process:
        try:
            wait_until(lambda: is_listening(port) or process.poll() is not None)
            assert process.poll() is None, "nginx did not start"
            yield
        finally:
            process.kill()
