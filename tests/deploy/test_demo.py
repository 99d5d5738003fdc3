import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

from batchwell_service.cli.demo import demo
from soak.support import TOKEN
from tests.support import require_module, send_get_request

pytestmark = pytest.mark.slow


def parse_accuracy(output):
    return float(re.search(r"Test accuracy: (\S+)", output)[1])


def test_demo_learns_and_prints_working_curl_commands(server, capsys):
    require_module("tensorflow")
    demo()
    output = capsys.readouterr().out
    assert parse_accuracy(output) > 0.88
    urls = [shlex.split(line)[1] for line in output.splitlines() if line.startswith("  curl")]
    assert [send_get_request(re.sub(r"http://[^/]+", server.url, url)).status for url in urls] == [
        200
    ] * 3


def test_example_client_learns(token_server, monkeypatch, capsys):
    require_module("tensorflow")
    monkeypatch.setenv("BATCHWELL_URL", token_server.url)
    monkeypatch.setenv("BATCHWELL_TOKEN", TOKEN)
    monkeypatch.setattr(sys, "argv", ["remote_train.py"])
    runpy.run_path(Path(__file__).parents[2] / "examples/remote_train.py")
    assert parse_accuracy(capsys.readouterr().out) > 0.85
