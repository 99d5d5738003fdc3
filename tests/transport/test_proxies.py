"""Forward proxies, reverse proxies that reframe responses, and certificates."""

import os
import ssl
from base64 import b64encode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
import trustme
import urllib3
import zstandard
from urllib3.util import parse_url

from batchwell import BatchwellError, Client
from batchwell._transport.connections import find_proxy
from batchwell_service.server.process import find_free_port
from soak.support import hash_batches

pytestmark = pytest.mark.slow

REMOTE_HOST = "data.invalid"  # Only ever sent to the test's proxy, and never resolved.


class ProxyHandler(BaseHTTPRequestHandler):
    """Forwards every request to one upstream, and frames the body as `server.framing` says."""

    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        request_body = self.rfile.read(int(self.headers.get("Content-Length", 0))) or None
        url = self.server.upstream_url + parse_url(self.path).request_uri
        response = urllib3.request(self.command, url, body=request_body)
        body, framing = response.data, self.server.framing
        self.protocol_version = "HTTP/1.0" if framing == "close" else "HTTP/1.1"
        self.send_response(response.status)
        self.send_header("Content-Type", response.headers["Content-Type"])
        if "zstd" in self.headers.get("Accept-Encoding", ""):
            body = zstandard.compress(body)
            self.send_header("Content-Encoding", "zstd")
        if framing == "length":
            self.send_header("Content-Length", len(body))
        elif framing == "chunks":
            self.send_header("Transfer-Encoding", "chunked")
            chunks = [*(body[start : start + 997] for start in range(0, len(body), 997)), b""]
            body = b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in chunks)
        self.close_connection = True  # Without notice, as when a keep-alive connection expires.
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def do_CONNECT(self):
        """Accept the tunnel, and act as the TLS server at its other end."""
        self.server.requests.append((self.path, self.headers))
        self.send_response(200)
        self.end_headers()
        try:
            tunnel = self.server.ssl_context.wrap_socket(self.connection.dup(), server_side=True)
        except ssl.SSLError:
            return  # The client rejected the certificate.
        with tunnel:
            ProxyHandler(tunnel, self.client_address, self.server)


@contextmanager
def run_proxy(server, framing="close"):
    with ThreadingHTTPServer(("127.0.0.1", 0), ProxyHandler) as proxy:
        proxy.upstream_url, proxy.framing, proxy.requests = server.url, framing, []
        proxy.address = f"127.0.0.1:{proxy.server_port}"
        Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


@pytest.fixture(autouse=True)
def without_proxy_variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize("framing", ["close", "length", "chunks"])
@pytest.mark.parametrize("is_remote", [False, True])
def test_rows_do_not_depend_on_a_reverse_proxys_framing(server, client, framing, is_remote):
    with run_proxy(server, framing) as proxy:
        proxied = Client(proxy.address, compress=is_remote, retry_for=2)
        actual = hash_batches(proxied.batches("mnist_sample", "test", cache=is_remote))
    assert actual == hash_batches(client.batches("mnist_sample", "test"))


def test_http_proxy_is_used_with_its_credentials(server, client, monkeypatch):
    with run_proxy(server) as proxy:
        monkeypatch.setenv("HTTP_PROXY", f"http://user:p%40ss@{proxy.address}")
        actual = hash_batches(Client(f"{REMOTE_HOST}:8000").batches("mnist_sample", "test"))
    assert actual == hash_batches(client.batches("mnist_sample", "test"))
    url, headers = proxy.requests[0]
    assert url == f"http://{REMOTE_HOST}:8000/healthz"
    assert headers["Proxy-Authorization"] == f"Basic {b64encode(b'user:p@ss').decode()}"


def test_https_proxy_tunnels_and_the_certificate_is_verified(server, monkeypatch, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with run_proxy(server) as proxy:
        proxy.ssl_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(REMOTE_HOST).configure_cert(proxy.ssl_context)
        monkeypatch.setenv("HTTPS_PROXY", proxy.address)
        with pytest.raises(BatchwellError, match="BATCHWELL_CA"):
            Client(f"https://{REMOTE_HOST}").info("iris")
        for variable_name in ["BATCHWELL_CA", "SSL_CERT_FILE"]:
            with monkeypatch.context() as patch:
                patch.setenv(variable_name, str(tmp_path / "ca.pem"))
                assert Client(f"https://{REMOTE_HOST}", token="secret").info("iris")["splits"]
    tunnel_headers = [headers for url, headers in proxy.requests if url == f"{REMOTE_HOST}:443"]
    assert len(tunnel_headers) == 5
    assert not any("Authorization" in headers for headers in tunnel_headers)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_loopback_server_bypasses_the_proxy(server, monkeypatch, host):
    with run_proxy(server) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.address)
        assert Client(f"{host}:{server.port}", token="secret").info("iris")["splits"]
    assert proxy.requests == []


@pytest.mark.parametrize(
    ("no_proxy", "url", "is_proxied"),
    [
        ("", "http://[::1]:8000", False),
        ("", "http://0.0.0.0:8000", False),
        ("", "https://data.invalid", False),
        ("*", "http://data.invalid", False),
        ("other, .invalid", "http://data.invalid:8000", False),
        ("data.invalid:8000", "http://data.invalid:8000", False),
        ("data.invalid", "http://metadata.invalid", True),
        ("other,192.0.2.0/24", "http://192.0.2.7:8000", False),
        ("192.0.2.0/25", "http://192.0.2.200:8000", True),
    ],
)
def test_no_proxy_selects_hosts(monkeypatch, no_proxy, url, is_proxied):
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert (find_proxy(parse_url(url)) is not None) == is_proxied


@pytest.mark.parametrize(("scheme", "cause"), [("http", "through the proxy"), ("socks5", "SOCKS")])
def test_unusable_proxy_is_named_without_its_password(monkeypatch, scheme, cause):
    monkeypatch.setenv("HTTP_PROXY", f"{scheme}://user:hunter2@127.0.0.1:{find_free_port()}")
    with pytest.raises(BatchwellError, match=f"{cause}.*NO_PROXY") as error:
        Client(REMOTE_HOST).datasets()
    assert error.value.code == "unreachable"
    assert "hunter2" not in str(error.value)
    assert "batchwell serve" not in str(error.value)
