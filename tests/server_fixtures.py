"""Fixtures for servers with a token, a faulty connection, TLS or a download mirror."""

from contextlib import suppress
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

import pytest

from batchwell_service.storage.store import Store
from soak.nginx import write_certificates
from soak.proxy import FaultProxy
from soak.support import TOKEN, WRITE_TOKEN, run_temporary_server


@pytest.fixture
def proxy(server):
    with FaultProxy(server) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def isolated_server():
    """A server whose streams, memory and metrics no other test module has affected."""
    with run_temporary_server() as server:
        yield server


@pytest.fixture(scope="module")
def token_server(tmp_path_factory):
    """A server with both tokens and a limit of 32 streams, and its `store` and `log_path`."""
    log_path = tmp_path_factory.mktemp("token_server") / "log"
    tokens = {"token": TOKEN, "write_token": WRITE_TOKEN}
    with (
        log_path.open("w") as log,
        run_temporary_server("--max-streams", 32, log=log, **tokens) as server,
    ):
        server.store = Store(server.data_dir)
        server.log_path = log_path
        yield server


@pytest.fixture
def tls_directory(tmp_path):
    """A directory with ca.pem, and the cert.pem and key.pem that it signs for 127.0.0.1."""
    write_certificates(tmp_path)
    return tmp_path


@pytest.fixture
def blocking_mirror(tmp_path):
    """Serves its `directory` once `unblocked` is set, and records its `requested_paths`."""

    class BlockingHandler(SimpleHTTPRequestHandler):
        def do_GET(self):
            mirror.requested_paths.append(self.path)
            mirror.unblocked.wait(60)
            self.directory = mirror.directory
            with suppress(ConnectionError):  # A test may have killed the downloader.
                super().do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), BlockingHandler) as mirror:
        mirror.directory = tmp_path
        mirror.requested_paths = []
        mirror.unblocked = Event()
        url = f"http://127.0.0.1:{mirror.server_port}"
        mirror.env = {"BATCHWELL_OFFLINE": "0", "BATCHWELL_MIRROR": url}
        Thread(target=mirror.serve_forever, args=(0.01,)).start()
        yield mirror
        mirror.unblocked.set()
        mirror.shutdown()
