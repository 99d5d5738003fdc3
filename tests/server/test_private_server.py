import pickle
import subprocess
import sys

import psutil
import pytest

import batchwell
from batchwell_service.server.process import is_listening
from batchwell_service.storage.store import Store
from soak.support import wait_until
from tests.support import make_dataset, parse_problem, send_get_request

pytestmark = pytest.mark.slow

# The forked child outlives its parent, as an orphaned data loader worker can.
PARENT_PROGRAM = """
import os, sys, batchwell
client = batchwell.start_server()
if os.fork():
    print(client.url, flush=True)
sys.stdin.read()
"""


def parse_port(url):
    return int(url.rsplit(":", 1)[1])


def test_server_uses_users_store_and_accepts_only_its_owner(data_dir, monkeypatch):
    Store(data_dir).save(make_dataset("pets", [[1.0], [2.0]], [0, 1]))
    monkeypatch.setenv("BATCHWELL_ROOT_PATH", "/ignored")
    monkeypatch.setenv("BATCHWELL_TOKEN", "token-of-another-server")
    with batchwell.start_server() as client:
        assert client.arrays("pets", normalize="none")[0].tolist() == [[1.0], [2.0]]
        url = f"{client.url}/v1/datasets/pets"
        assert url.startswith("http://127.0.0.1:")
        assert send_get_request(url, Authorization=f"Bearer {client.token}").status == 200
        assert parse_problem(send_get_request(url))[0] == "unauthorized"
        assert send_get_request(url, Authorization="Bearer token-of-another-server").status == 401
        children = psutil.Process().children(recursive=True)
        assert client.token not in str([child.as_dict(["cmdline"]) for child in children])
        assert client.token.encode() not in pickle.dumps(client)
    assert not is_listening(parse_port(client.url))
    client.close()


def test_server_exits_when_parent_is_killed():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", PARENT_PROGRAM], text=True, **pipes) as parent:
        port = parse_port(parent.stdout.readline())
        assert is_listening(port)
        parent.kill()
        wait_until(lambda: not is_listening(port))


def test_startup_error_names_its_cause(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(batchwell.BatchwellError, match="Cannot read the data directory"):
        batchwell.start_server(tmp_path / "file")
