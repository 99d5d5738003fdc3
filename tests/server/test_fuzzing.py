"""Short runs of the fuzzers in soak/."""

import subprocess
import sys
from pathlib import Path

import pytest

from soak.openapi import run_schemathesis
from tests.support import require_module

pytestmark = pytest.mark.slow


def test_schemathesis_finds_no_server_error(token_server):
    require_module("schemathesis")
    counts = run_schemathesis(token_server, 6, "fuzzing")
    assert counts["requests"] > counts["rejected"] > 0


@pytest.mark.parametrize(("target", "case_count"), [("wire", 200), ("uploads", 50), ("files", 200)])
def test_fuzzer_finds_no_crash(target, case_count):
    require_module("pandas")
    command = [sys.executable, "-m", "soak.fuzz", target, str(case_count)]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0 and "rejected" in result.stdout, result.stdout + result.stderr
