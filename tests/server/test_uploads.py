"""Uploads that are refused, interrupted, malformed or concurrent change nothing."""

import resource
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Thread

import numpy as np
import pytest
import urllib3
import uvicorn

from batchwell import BatchwellError, Client
from batchwell._core import wire
from batchwell._core.arrays import EncodedRows
from batchwell._core.upload import UploadHeader
from batchwell._publishing.upload import encode_upload
from batchwell_service.server.app import create_app
from batchwell_service.server.catalog import Catalog
from batchwell_service.server.routes import publishing
from batchwell_service.settings import Settings
from soak.support import TOKEN, WRITE_TOKEN, get_workers, run_temporary_server, wait_until
from tests.support import parse_problem, require_module

pytestmark = pytest.mark.slow

PAIR = np.eye(20), np.arange(20) % 2
X_HEADER = {"name": "x", "role": "array", "type": "numbers"}


def encode_body(chunks, array=X_HEADER, **part):
    parts = [{"file": "data", "row_count": 4, "arrays": [array]}]
    header = UploadHeader(parts=parts, source="a test")
    header = header.model_copy(update={"parts": [header.parts[0].model_copy(update=part)]})
    return b"".join(encode_upload(header, chunks))


def put_dataset(server, body):
    headers = {"Authorization": f"Bearer {WRITE_TOKEN}"}
    return urllib3.request("PUT", f"{server.url}/v1/datasets/new", body=body, headers=headers)


def list_files(server):
    """Return every path in the store but the lock files."""
    paths = [path.relative_to(server.data_dir) for path in server.data_dir.rglob("*")]
    return [path for path in paths if ".lock" not in str(path) and path.name != ".staging"]


def get_error_code(function, *arguments, **options):
    with pytest.raises(BatchwellError) as raised:
        function(*arguments, **options)
    return raised.value.code


def test_writes_need_the_write_token(server, token_server):
    clients = [
        (Client(server.url, write_token=WRITE_TOKEN), "read_only"),
        (Client(token_server.url, token=TOKEN), "read_only"),
        (Client(token_server.url, token=TOKEN, write_token="wrong"), "unauthorized"),
    ]
    for client, code in clients:
        assert get_error_code(client.add_dataset, "new", PAIR) == code
        assert get_error_code(client.remove_dataset, "new") == code
    assert not list_files(token_server)


@pytest.mark.parametrize("name", ["iris", "mnist", "Upper", ".staging"])
def test_reserved_or_invalid_name_is_rejected(token_server, name):
    client = Client(token_server.url, write_token=WRITE_TOKEN)
    assert get_error_code(client.add_dataset, name, PAIR) == "bad_option"


VALID_BODY = encode_body([np.eye(4)])
IMAGES_HEADER = X_HEADER | {"type": "images"}
MALFORMED_BODIES = {
    "empty": b"",
    "csv": b"a,b\n1,2\n",
    "no end marker": VALID_BODY[:-10],
    "flipped bit": VALID_BODY[:-50] + b"\1" + VALID_BODY[-49:],
    "too few rows": encode_body([np.eye(3)]),
    "too many rows": encode_body([np.eye(4), np.eye(4)]),
    "two shapes": encode_body([np.eye(2), np.ones((2, 3))]),
    "column as array": encode_body([np.ones(4)]),
    "files as numbers": encode_body([EncodedRows.from_files([b"a"] * 4)]),
    "other image format": encode_body([EncodedRows.from_files([b"GIF89a"] * 4)], IMAGES_HEADER),
    "unknown label": encode_body([np.eye(4)], label="y"),
    "error frame": b"".join(wire.encode_frame({"type": "error", "code": "internal"})),
}


@pytest.mark.parametrize("case", MALFORMED_BODIES)
def test_malformed_upload_leaves_nothing(token_server, case):
    response = put_dataset(token_server, MALFORMED_BODIES[case])
    assert (response.status, parse_problem(response)[0]) == (400, "bad_upload")
    assert not list_files(token_server)


def test_disconnect_leaves_nothing(token_server):
    body = encode_body([np.ones((1, 100_000))] * 4)
    head = (
        f"PUT /v1/datasets/new HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
        f"Authorization: Bearer {WRITE_TOKEN}\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", token_server.port)) as connection:
        connection.sendall(head.encode() + body[:-1000])
        wait_until(lambda: list_files(token_server))
    wait_until(lambda: not list_files(token_server))


def test_upload_past_the_size_limit_or_onto_a_full_disk_leaves_nothing():
    require_module("psutil")
    with run_temporary_server("--max-upload-bytes", 3_000_000, write_token=WRITE_TOKEN) as server:
        client = Client(server.url, write_token=WRITE_TOKEN)
        assert get_error_code(client.add_dataset, "new", {"x": np.ones((4, 10**5))}) == "too_large"
        undeclared_size = encode_body([np.ones((1, 10**5))] * 4)
        assert parse_problem(put_dataset(server, undeclared_size))[0] == "too_large"
        # A limit on the size of files makes writes fail as a full disk does.
        get_workers(server)[0].rlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))
        assert (
            get_error_code(client.add_dataset, "new", {"x": np.ones((2, 10**5))}) == "store_failed"
        )
        assert not list_files(server)
        assert client.add_dataset("new", PAIR)["status"] == "ready"


@pytest.mark.parametrize("replace", [False, True])
def test_concurrent_uploads_leave_whole_versions(token_server, replace):
    client = Client(token_server.url, token=TOKEN, write_token=WRITE_TOKEN)

    def upload(value):
        data = {"tokens": np.full((50, 2000), value)}
        try:
            return client.add_dataset("shared", data, split="train", replace=replace)["fingerprint"]
        except BatchwellError as error:
            assert error.code == "dataset_exists"

    with ThreadPoolExecutor(4) as pool:
        results = enumerate(pool.map(upload, range(4)))
        value_by_fingerprint = {fingerprint: value for value, fingerprint in results if fingerprint}
    versions = [version["fingerprint"] for version in client.list_versions("shared")]
    assert sorted(versions) == sorted(value_by_fingerprint)
    assert len(versions) == (4 if replace else 1)
    for fingerprint, value in value_by_fingerprint.items():
        assert (client.arrays("shared", fingerprint=fingerprint)["tokens"] == value).all()
    client.remove_dataset("shared")


def test_build_longer_than_the_client_timeout_reports_its_result(monkeypatch, tmp_path):
    from batchwell_service.server.uploads import ingestion

    ingest_parts = ingestion.ingest_parts

    def ingest_slowly(*arguments, **options):
        time.sleep(1.2 if options["replace"] else 0.3)
        return ingest_parts(*arguments, **options)

    monkeypatch.setattr(ingestion, "ingest_parts", ingest_slowly)
    monkeypatch.setattr(publishing, "KEEPALIVE_INTERVAL_SECONDS", 0.05)
    settings = Settings(write_token=WRITE_TOKEN)
    app = create_app(settings, Catalog(settings, tmp_path))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            wait_until(lambda: server.started)
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            client = Client(url, write_token=WRITE_TOKEN, timeout=1)
            assert client.add_dataset("slow", PAIR, replace=True) == client.info("slow")
            assert get_error_code(client.add_dataset, "bad", PAIR, group="none") == "bad_option"
        finally:
            server.should_exit = True
            thread.join()
