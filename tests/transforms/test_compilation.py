"""Lazy imports, the on-disk cache, and forks."""

import os
import subprocess
import sys

import numpy as np
import pytest

from batchwell._transforms.compilation import Kernel

pytestmark = pytest.mark.slow

KERNEL_SOURCE = """
def add_one(values, output):
    output[0] = values[0] + 1
"""
FORK_DURING_IMPORT = """
import os, sys, threading
import numpy as np
import batchwell
from batchwell._core.options import Options
from batchwell._core.threads import run_in_parallel
from batchwell._transforms.builder import BatchBuilder
assert not {"numba", "PIL"} & sys.modules.keys()

from tests.transforms.support import create_schema, transform_x
images = np.arange(4 * 8 * 8 * 3, dtype=np.uint8).reshape(4, 8, 8, 3)
BatchBuilder(create_schema(images), Options(augment="flip"), ["x"])
transform_x(images, normalize="none")
assert "numba" not in sys.modules

def use_two_threads():
    barrier = threading.Barrier(2, timeout=30)
    run_in_parallel(lambda item: barrier.wait(), range(2), 2)

use_two_threads()
loading_thread = threading.Thread(target=transform_x, args=[images])
loading_thread.start()
while "numba" not in sys.modules:
    loading_thread.join(0.001)
if child := os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
use_two_threads()
assert np.array_equal(transform_x(images, normalize="unit"), images / np.float32(255))
"""


@pytest.fixture
def call_new_kernel(tmp_path, monkeypatch, capsys):
    """Return a function that calls a new `Kernel`, and returns Numba's log of cache accesses."""
    import numba

    (tmp_path / "example_kernel.py").write_text(KERNEL_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("NUMBA_DEBUG_CACHE", "1")
    numba.config.reload_config()

    def call_kernel(dtype):
        output = np.zeros(1, dtype)
        Kernel("example_kernel:add_one")(np.ones(1, dtype), output)
        assert output[0] == 2
        return capsys.readouterr().out

    yield call_kernel
    del sys.modules["example_kernel"]
    monkeypatch.undo()
    numba.config.reload_config()


def test_each_specialization_is_cached_in_its_own_files(call_new_kernel, tmp_path):
    assert "data saved" in call_new_kernel("int32")
    assert "data saved" in call_new_kernel("float32")
    assert "data loaded" in call_new_kernel("int32")
    assert len(list(tmp_path.rglob("*.nbi"))) == 2


def test_kernel_runs_with_truncated_cache_file(call_new_kernel, tmp_path):
    call_new_kernel("int32")
    [index_file] = tmp_path.rglob("*.nbi")
    index_file.write_bytes(b"")
    assert "data loaded" not in call_new_kernel("int32")


def test_kernel_runs_without_writable_cache_directory(call_new_kernel, tmp_path, monkeypatch):
    for name in ("cache", "__pycache__", "home"):
        (tmp_path / name).touch()  # Permissions would not stop root from writing.
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    assert "data saved" not in call_new_kernel("int32")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform has no fork")
def test_numba_is_imported_lazily_and_fork_during_import_works(request):
    command = [sys.executable, "-c", FORK_DURING_IMPORT]
    subprocess.run(command, cwd=request.config.rootpath, check=True, timeout=200)
