"""Downloads of a small generated built-in, from mirrors on loopback."""

import gzip
import hashlib
import ssl
from base64 import b64encode
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

import numpy as np
import pytest
import urllib3
from numpy.testing import assert_array_equal

from batchwell import BatchwellError
from batchwell_service.builtin import BUILTINS, file_download, obtain_builtin
from batchwell_service.builtin.sources import IDX_FILES, Builtin, PublishedFile
from batchwell_service.server.process import find_free_port
from batchwell_service.settings import Settings
from tests.support import read_field


def encode_idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


X = np.random.default_rng(0).integers(0, 256, (9, 200, 200), np.uint8)
Y = np.arange(9, dtype=np.uint8) % 2
IDX_CONTENTS = dict(zip(IDX_FILES, map(encode_idx, [X[:6], Y[:6], X[6:], Y[6:]]), strict=True))
ARCHIVES = {name: gzip.compress(content) for name, content in IDX_CONTENTS.items()}
FIRST_FILE = IDX_FILES[0]
CUT_OFFSET = file_download.CHUNK_BYTES


class MirrorHandler(BaseHTTPRequestHandler):
    """The first segment of the path selects the behaviour."""

    def do_GET(self):
        _, behaviour, *_, name = self.path.split("/")
        offset = int(self.headers.get("Range", "bytes=0-")[len("bytes=") : -1])
        self.server.requests.append((behaviour, name, offset))
        self.server.authorization = self.headers["Authorization"]
        content = ARCHIVES[name]
        match behaviour:
            case "missing":
                self.send_error(404)
            case "silent":
                self.server.closing.wait(5)
            case "redirect":
                self.send_response(302)
                self.send_header("Location", f"{self.server.url}/good/{name}")
                self.end_headers()
            case "html":
                self.send_body(200, b"<!DOCTYPE html><title>Log in</title>")
            case "other":
                self.send_body(200, gzip.compress(encode_idx(X)))
            case "recompressed":
                self.send_body(200, gzip.compress(IDX_CONTENTS[name], 1, mtime=1))
            case "cut_without_ranges":
                self.send_body(200, content, max_bytes=CUT_OFFSET)
            case _ if offset >= len(content):
                self.send_error(416)
            case "cut":
                self.send_body(206 if offset else 200, content[offset:], max_bytes=CUT_OFFSET)
            case "good":
                self.send_body(206 if offset else 200, content[offset:])

    def send_body(self, status, body, max_bytes=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body[:max_bytes])

    def log_message(self, *_):
        pass


@contextmanager
def run_mirror(ssl_context=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), MirrorHandler) as server:
        if ssl_context:
            server.socket = ssl_context.wrap_socket(server.socket, server_side=True)
        server.url = f"{'https' if ssl_context else 'http'}://127.0.0.1:{server.server_port}"
        server.requests = []
        server.closing = Event()
        Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()


@pytest.fixture
def mirror():
    with run_mirror() as server:
        yield server


@pytest.fixture
def download_tiny(monkeypatch):
    """Return a function that downloads `tiny`, a built-in with MNIST's layout, from `mirrors`."""

    def download_tiny(*mirrors, progress=False, offline=False, **settings):
        components = []
        for name in IDX_FILES:
            archive_sha256 = hashlib.sha256(ARCHIVES[name]).hexdigest()
            content_sha256 = hashlib.sha256(IDX_CONTENTS[name]).hexdigest()
            components.append((PublishedFile(name, archive_sha256, mirrors, content_sha256),))
        monkeypatch.setitem(
            BUILTINS, "tiny", Builtin("Noise", None, ("a", "b"), 2, tuple(components))
        )
        settings = Settings(offline=offline, **settings)
        dataset = obtain_builtin("tiny", [], settings, progress=progress)
        assert_array_equal(read_field(dataset, "x")[..., 0], X)
        assert_array_equal(read_field(dataset, "y"), Y)
        assert not list(settings.data_dir.glob(".downloads/*"))

    return download_tiny


def get_first_file_requests(mirror):
    return [
        (behaviour, offset) for behaviour, name, offset in mirror.requests if name == FIRST_FILE
    ]


def write_partial_download(data_dir, content):
    directory = data_dir / ".downloads/tiny"
    directory.mkdir(parents=True)
    (directory / FIRST_FILE).write_bytes(content)


@pytest.mark.parametrize("name", ["cifar10", "cifar100"])
def test_cifar_tries_fast_mirror_first(name):
    [component] = BUILTINS[name].components
    assert component[0].mirrors[0].startswith("https://storage.googleapis.com/")


def test_mirrors_are_tried_in_order(mirror, download_tiny, capsys):
    behaviours = ["missing", "html", "other", "good"]
    download_tiny(*(f"{mirror.url}/{each}/" for each in [*behaviours, "unused"]), progress=True)
    assert [behaviour for behaviour, *_ in mirror.requests] == behaviours * 4
    assert capsys.readouterr().err.count("100%") == 4


def test_custom_mirror_is_only_source_and_may_recompress(mirror, download_tiny):
    download_tiny(f"{mirror.url}/good/", mirror=f"{mirror.url}/recompressed/")
    assert mirror.requests == [("recompressed", name, 0) for name in IDX_FILES]


def test_interrupted_transfer_resumes_at_same_mirror(mirror, download_tiny):
    download_tiny(f"{mirror.url}/cut/")
    offsets = range(0, len(ARCHIVES[FIRST_FILE]), CUT_OFFSET)
    assert get_first_file_requests(mirror) == [("cut", offset) for offset in offsets]


def test_partial_file_resumes_in_later_call(mirror, download_tiny):
    with pytest.raises(BatchwellError):
        download_tiny(f"{mirror.url}/cut_without_ranges/", f"{mirror.url}/html/")
    mirror.requests.clear()
    download_tiny(f"{mirror.url}/good/")
    assert get_first_file_requests(mirror) == [("good", CUT_OFFSET)]


def test_complete_file_is_not_downloaded_again(mirror, download_tiny, data_dir):
    write_partial_download(data_dir, ARCHIVES[FIRST_FILE])
    download_tiny(f"{mirror.url}/good/")
    assert get_first_file_requests(mirror) == [("good", len(ARCHIVES[FIRST_FILE]))]


@pytest.mark.parametrize("byte_count", [1000, 10**6])
def test_damaged_partial_file_is_downloaded_again(mirror, download_tiny, data_dir, byte_count):
    write_partial_download(data_dir, bytes(byte_count))
    download_tiny(f"{mirror.url}/good/")
    assert get_first_file_requests(mirror) == [("good", byte_count), ("good", 0)]


def test_credentials_go_to_mirror_but_not_to_redirect_target(mirror, download_tiny):
    url = mirror.url.replace("//", "//me:p%40ss@")
    download_tiny(mirror=f"{url}/good")
    assert mirror.authorization == f"Basic {b64encode(b'me:p@ss').decode()}"
    download_tiny(mirror=f"{url}/redirect")
    assert mirror.authorization is None


@pytest.mark.parametrize(
    ("behaviour", "cause"),
    [
        ("cut_without_ranges", "closed the connection"),
        ("html", "web page"),
        ("other", "wrong checksum"),
        ("missing", "status 404"),
        ("silent", "timed out"),
        ("good", "more than the limit"),
    ],
)
def test_error_names_cause_but_no_secret(
    mirror, download_tiny, data_dir, monkeypatch, behaviour, cause
):
    if behaviour == "good":
        monkeypatch.setattr(file_download, "MAX_FILE_BYTES", 1000)
    if behaviour == "silent":
        monkeypatch.setattr(file_download, "TIMEOUT", urllib3.Timeout(connect=5, read=0.05))
    url = mirror.url.replace("//", "//me:secret@") + f"/{behaviour}/secret"
    with pytest.raises(BatchwellError, match=f"{cause}.*batchwell add tiny PATH") as caught:
        download_tiny(mirror=url)
    assert caught.value.code == "download_failed"
    assert "secret" not in str(caught.value)
    assert str(data_dir) not in str(caught.value)


@pytest.mark.parametrize(
    ("scheme", "cause"), [("http", "through the proxy.*HTTPS_PROXY"), ("socks5", "SOCKS proxies")]
)
def test_error_names_unusable_proxy(download_tiny, monkeypatch, scheme, cause):
    monkeypatch.setenv("https_proxy", f"{scheme}://me:secret@127.0.0.1:{find_free_port()}")
    monkeypatch.setenv("no_proxy", "localhost")
    with pytest.raises(BatchwellError, match=cause) as caught:
        download_tiny("https://mirror.invalid/")  # Only the closed loopback port is contacted.
    assert caught.value.code == "download_failed"
    assert "secret" not in str(caught.value)


def test_downloads_trust_same_certificates_as_client(download_tiny, tls_directory, monkeypatch):
    ssl_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ssl_context.load_cert_chain(tls_directory / "cert.pem", tls_directory / "key.pem")
    with run_mirror(ssl_context) as mirror:
        with pytest.raises(BatchwellError, match=r"BATCHWELL_CA.*CA bundle"):
            download_tiny(f"{mirror.url}/good/")
        monkeypatch.setenv("BATCHWELL_CA", str(tls_directory / "ca.pem"))
        download_tiny(f"{mirror.url}/good/")


def test_mirror_that_is_no_url_is_reported(download_tiny):
    with pytest.raises(BatchwellError, match="no valid http"):
        download_tiny(mirror="/srv/mirror")


def test_unwritable_data_directory_is_reported(mirror, download_tiny, data_dir):
    data_dir.touch()
    with pytest.raises(BatchwellError, match="BATCHWELL_DATA_DIR"):
        download_tiny(f"{mirror.url}/good/")


def test_offline_mode_sends_no_request(mirror, download_tiny):
    with pytest.raises(BatchwellError, match="BATCHWELL_OFFLINE"):
        download_tiny(offline=True, mirror=f"{mirror.url}/good")
    assert mirror.requests == []
