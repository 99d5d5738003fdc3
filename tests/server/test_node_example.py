import json
import os
import subprocess
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import numpy as np
import pytest

from tests.support import require_program, send_get_request

pytestmark = pytest.mark.slow
EXAMPLE = Path(__file__).parents[2] / "examples" / "node"


def run_node(url, *arguments):
    program = require_program("node")
    if not (EXAMPLE / "node_modules").is_dir():
        pytest.skip("run `npm install --no-package-lock` in examples/node")
    return subprocess.run(
        [program, EXAMPLE / "main.js", *arguments],
        env=os.environ | {"BATCHWELL_URL": url},
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("iris", {"split": "train+val", "seed": 3}),
        ("mnist_sample", {"split": "train[:70]", "seed": 1, "augment": "crop:2,flip"}),
        ("mnist_sample", {"split": "test[:40]", "normalize": "none"}),
    ],
)
def test_node_reads_the_rows_that_python_reads(server, client, name, options):
    query = "&".join(f"{option}={value}" for option, value in options.items())
    lines = run_node(server.url, name, query).stdout.splitlines()
    expected = client.batches(name, fields=("x", "y", "index"), **options)
    for batch, (x, y, index) in zip(map(json.loads, lines), expected, strict=True):
        np.testing.assert_array_equal(np.reshape(batch["x"], batch["shape"]), x)
        assert (batch["y"], batch["index"]) == (y.tolist(), index.tolist())


def test_node_prints_error_detail(server):
    result = run_node(server.url, "iris", "split=trian")
    assert result.returncode == 1
    assert "Did you mean 'train'?" in result.stderr


def test_node_rejects_truncated_stream(server):
    body = send_get_request(f"{server.url}/v1/datasets/iris/stream").data

    class TruncatingHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + body[:-100])

    with HTTPServer(("127.0.0.1", 0), TruncatingHandler) as mock_server:
        Thread(target=mock_server.handle_request, daemon=True).start()
        result = run_node(f"http://127.0.0.1:{mock_server.server_port}")
    assert result.returncode == 1
    assert "was cut" in result.stderr


def test_node_reads_named_fields(server, serve):
    name = serve(None, None, fields={"type": np.int16([[1, 2], [3, 4]])})
    batch = json.loads(run_node(server.url, name, "shuffle=false").stdout)
    assert batch["fields"] == {"type": [1, 2, 3, 4]}
