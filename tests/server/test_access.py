import logging
import pickle
import socket
from threading import Thread

import numpy as np
import pytest
import urllib3
import uvicorn
from pydantic import ValidationError

from batchwell import BatchwellError, Client
from batchwell_service.cli.serve import serve
from batchwell_service.server.app import create_app
from batchwell_service.server.catalog import Catalog
from batchwell_service.server.process import find_free_port
from batchwell_service.server.runner import check_tls_files
from batchwell_service.settings import Settings
from batchwell_service.storage.store import Store
from soak import classroom
from soak.support import TOKEN, WRITE_TOKEN, wait_until
from tests.support import make_dataset, parse_problem, run_server, send_get_request

pytestmark = pytest.mark.slow

BEARER = {"Authorization": f"Bearer {TOKEN}"}


def save_private_dataset(store):
    store.save(make_dataset("patients", np.eye(4, dtype=np.float32), [0, 1, 0, 1]), replace=True)


def list_routes(url, **headers):
    paths = send_get_request(f"{url}/openapi.json", **headers).json()["paths"]
    return {(method.upper(), path) for path, methods in paths.items() for method in methods}


def assert_only_builtins_are_served(url, **headers):
    assert send_get_request(f"{url}/v1/datasets/iris/batch", **headers).status == 200
    for path in ("/v1/datasets", "/v1/datasets/patient", "/metrics"):
        assert b"patients" not in send_get_request(url + path, **headers).data
    for method, path in list_routes(url, **headers):
        if "{name}" in path and method in ("GET", "POST"):
            route_url = url + path.format(name="patients", index=0)
            code, detail = parse_problem(urllib3.request(method, route_url, headers=headers))
            assert code == "unknown_dataset"
            assert "set BATCHWELL_TOKEN" in detail


def test_default_host_is_loopback():
    assert Settings().host == "127.0.0.1"
    assert not Settings().public_only


@pytest.mark.parametrize("host", ["localhost", "LocalHost:8000", "127.0.0.1:1", "[::1]:8000"])
def test_loopback_host_header_is_accepted(server, host):
    assert send_get_request(f"{server.url}/v1/datasets/iris", Host=host).status == 200


@pytest.mark.parametrize("host", ["a.example", "localhost.example", "127.0.0.1.example:80", ""])
def test_foreign_host_header_is_rejected(server, host):
    code, detail = parse_problem(send_get_request(f"{server.url}/v1/datasets/iris", Host=host))
    assert code == "foreign_host"
    assert "BATCHWELL_TOKEN" in detail


@pytest.mark.parametrize(
    "header",
    ["Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP", "CF-Connecting-IP"],
)
def test_forwarded_request_without_token_gets_only_builtins(server, header):
    save_private_dataset(server.store)
    assert send_get_request(f"{server.url}/v1/datasets/patients/batch").status == 200
    assert_only_builtins_are_served(server.url, **{header: "192.0.2.1", "Host": "lab.example"})


def test_http_1_0_request_counts_as_forwarded(server):
    save_private_dataset(server.store)
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(b"GET /v1/datasets/patients HTTP/1.0\r\nHost: localhost\r\n\r\n")
        assert connection.recv(12, socket.MSG_WAITALL) == b"HTTP/1.1 404"


def test_forwarded_request_with_token_gets_private_datasets(token_server):
    save_private_dataset(token_server.store)
    url = f"{token_server.url}/v1/datasets/patients/batch"
    assert send_get_request(url, Via="1.1 proxy", **BEARER).status == 200


@pytest.mark.parametrize("options", [{"host": "0.0.0.0"}, {"root_path": "/data"}])
def test_exposed_server_without_token_serves_only_builtins(data_dir, tmp_path, options):
    save_private_dataset(Store(data_dir))
    settings = Settings(**options)
    app = create_app(settings, Catalog(settings, tmp_path))
    # Whatever `settings.host` says, the test listens on loopback only.
    port = find_free_port()
    config = uvicorn.Config(
        app, port=port, root_path=settings.root_path, log_config=None, ws="none"
    )
    server = uvicorn.Server(config)
    thread = Thread(target=server.run)
    thread.start()
    try:
        wait_until(lambda: server.started)
        assert_only_builtins_are_served(f"http://127.0.0.1:{port}", Host="lab.example")
        assert send_get_request(f"http://127.0.0.1:{port}/metrics").status == 200
    finally:
        server.should_exit = True
        thread.join()


@pytest.mark.parametrize("options", [{"host": "0.0.0.0"}, {"root_path": "/data"}])
def test_exposed_server_rejects_private_arguments_at_startup(data_dir, monkeypatch, options):
    save_private_dataset(Store(data_dir))
    monkeypatch.delitem(serve.__globals__, "run_server")  # A regression must not start a server.
    for argument in ("patients", __file__):
        with pytest.raises(BatchwellError, match="set BATCHWELL_TOKEN"):
            serve([argument], **options)


def test_every_route_except_probes_and_pages_needs_token(token_server):
    routes = list_routes(token_server.url, **BEARER)
    routes |= {("GET", "/openapi.json"), ("GET", "/nowhere")}
    assert len(routes) > 10
    for method, path in routes:
        response = urllib3.request(method, token_server.url + path.format(name="iris", index=0))
        assert response.status == (200 if path in ("/healthz", "/readyz") else 401), path
    for page in ("/", "/docs", "/static/explorer.html"):
        assert send_get_request(token_server.url + page).status == 200


@pytest.mark.parametrize(
    "header", [TOKEN, f"Basic {TOKEN}", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}x", "Bearer é", ""]
)
def test_wrong_token_is_rejected(token_server, header):
    response = send_get_request(
        f"{token_server.url}/v1/datasets?token={TOKEN}", Authorization=header
    )
    assert parse_problem(response)[0] == "unauthorized"
    assert TOKEN.encode() not in response.data
    assert response.headers["WWW-Authenticate"] == "Bearer"


@pytest.mark.parametrize("method", ["PUT", "DELETE"])
def test_only_write_token_allows_writes(server, token_server, method):
    def send_request(target, token):
        headers = {"Authorization": f"Bearer {token}"}
        return urllib3.request(method, f"{target.url}/v1/datasets/absent", headers=headers)

    assert parse_problem(send_request(server, WRITE_TOKEN))[0] == "read_only"
    assert parse_problem(send_request(token_server, TOKEN))[0] == "read_only"
    assert parse_problem(send_request(token_server, "wrong"))[0] == "unauthorized"
    assert send_request(token_server, WRITE_TOKEN).status not in (401, 403)


def test_write_token_allows_reads(token_server):
    response = send_get_request(
        f"{token_server.url}/v1/datasets", Authorization=f"Bearer {WRITE_TOKEN}"
    )
    assert response.status == 200


def test_write_token_must_differ_from_read_token():
    with pytest.raises(ValidationError, match="must differ") as caught:
        Settings(token=TOKEN, write_token=TOKEN)
    assert TOKEN not in str(caught.value)


def test_client_reads_token_from_environment(token_server, monkeypatch):
    with pytest.raises(BatchwellError, match=r"needs a token\. Set BATCHWELL_TOKEN"):
        Client(token_server.url).datasets()
    monkeypatch.setenv("BATCHWELL_TOKEN", f"{TOKEN}\n")
    assert Client(token_server.url).info("iris")["status"] == "ready"


def test_token_appears_in_no_log_url_repr_state_or_error(token_server, caplog):
    caplog.set_level(logging.DEBUG)
    client = Client(token_server.url, token=TOKEN)
    batches = client.batches("iris")
    next(iter(batches))
    outputs = [client, batches, batches.reader(), batches.url(0), batches.state_dict()]
    outputs += [Settings(token=TOKEN), pickle.dumps(batches.preprocessor())]
    for failing_call in [
        lambda: Client(f"http://me:{TOKEN}@localhost"),
        lambda: Client(f"http://localhost/?token={TOKEN}"),
        lambda: Client(token=f"{TOKEN} é"),
        lambda: Settings(token=f"{TOKEN} é"),
        lambda: Client(token_server.url, token=f"{TOKEN}x").datasets(),
    ]:
        with pytest.raises(BatchwellError) as caught:
            failing_call()
        outputs.append(caught.value)
    for path in ("metrics", "openapi.json"):
        outputs.append(send_get_request(f"{token_server.url}/{path}", **BEARER).data)
    assert TOKEN not in repr(outputs) + caplog.text + token_server.log_path.read_text()


@pytest.fixture(scope="module")
def private_table(token_server, tmp_path_factory):
    classroom.add_private_table(tmp_path_factory.mktemp("source"), token_server.data_dir)


def test_thirty_clients_read_private_table(token_server, private_table):
    classroom.check_clients_with_token(token_server.url)


def test_no_response_contains_server_path(token_server, private_table, tmp_path):
    paths = ["", "/trees", "/trees/rows", "/trees/selection", "/trees/batch", "/mnist/batch", "/x"]
    bodies = [
        send_get_request(f"{token_server.url}/v1/datasets{path}", **BEARER).data.decode()
        for path in paths
    ]
    assert "trees.csv" in bodies[2]
    assert tmp_path.parent.name not in "".join(bodies)
    assert token_server.data_dir.name not in "".join(bodies)


def test_tls_with_private_ca(data_dir, tls_directory, monkeypatch):
    flags = "--tls-cert", tls_directory / "cert.pem", "--tls-key", tls_directory / "key.pem"
    ca_path = tls_directory / "ca.pem"
    with run_server(data_dir, *flags) as server:
        assert len(Client(server.url, ca=ca_path).arrays("mnist_sample")[0]) == 5000
        with pytest.raises(BatchwellError, match=r"certificate verify failed.*BATCHWELL_CA"):
            Client(server.url).datasets()
        with pytest.raises(BatchwellError, match=r"scheme and (the )?port"):
            Client(server.url.replace("https", "http")).datasets()
        monkeypatch.setenv("BATCHWELL_CA", str(ca_path))
        assert Client(server.url).info("iris")["status"] == "ready"
        with pytest.raises(BatchwellError, match="mismatch"):
            Client(f"https://localhost:{server.port}").datasets()


@pytest.mark.parametrize(
    ("cert", "key"), [(None, "key.pem"), ("ca.pem", "key.pem"), ("cert.pem", None), ("no", "no")]
)
def test_invalid_certificate_is_reported_at_startup(tls_directory, cert, key):
    settings = Settings(tls_cert=cert and tls_directory / cert, tls_key=key and tls_directory / key)
    with pytest.raises(BatchwellError, match="--tls-cert"):
        check_tls_files(settings)
