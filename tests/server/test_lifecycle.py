"""How `batchwell serve` starts and stops, and what it leaves on disk."""

import shutil
import signal
import subprocess
import sys
import tempfile

import pytest

from batchwell import BatchwellError, Client
from batchwell_service.cli.serve import serve
from batchwell_service.server.process import is_listening
from batchwell_service.server.run_directory import create_run_directory
from batchwell_service.server.runner import bind_socket
from batchwell_service.settings import Settings
from batchwell_service.storage.store import Store
from soak.support import BATCHWELL_COMMAND, open_stream, wait_until
from tests.support import make_dataset, run_server

pytestmark = pytest.mark.slow


@pytest.fixture
def temp_directory(tmp_path, monkeypatch):
    """An empty temporary directory, for this process and its children."""
    directory = tmp_path / "temp"
    directory.mkdir()
    monkeypatch.setenv("TMPDIR", str(directory))
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    return directory


@pytest.fixture
def table_path(tmp_path):
    path = tmp_path / "pets.csv"
    path.write_text("a,label\n1.5,cat\n2.5,dog\n")
    return path


def test_unreadable_data_directory_is_reported(data_dir):
    data_dir.touch()
    with pytest.raises(BatchwellError, match="Cannot read the data directory"):
        serve()


def test_bound_socket_refuses_connections_until_worker_listens():
    with bind_socket(Settings(port=0)) as listener:
        assert not is_listening(listener.getsockname()[1])


def test_port_in_use_is_reported(server):
    with pytest.raises(BatchwellError, match=f"port {server.port}: .*Choose another"):
        bind_socket(Settings(port=server.port))


@pytest.mark.parametrize("worker_count", ["1", "2"])
def test_url_is_logged_once_server_responds(data_dir, worker_count):
    command = [*BATCHWELL_COMMAND, "serve", "iris", "--port", "0", "--workers", worker_count]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            line = next(line for line in server.stderr if "Serving on" in line)
            with Client(line.split()[-1], retry_for=0) as client:
                assert client.info("iris")["status"] == "ready"
        finally:
            server.send_signal(signal.SIGINT)
        assert server.stderr.read() == ""
    assert server.returncode == 0


@pytest.mark.parametrize("worker_count", [1, 2])
def test_sigterm_stops_server_with_open_streams(data_dir, tmp_path, temp_directory, worker_count):
    log_path = tmp_path / "log"
    with (
        log_path.open("w") as log,
        run_server(data_dir, "mnist_sample", "--workers", worker_count, log=log) as server,
        open_stream(server.port),
        open_stream(server.port) as connection,
    ):
        wait_until(log_path.read_text)
        server.process.terminate()
        last_bytes = b""
        while data := connection.recv(1 << 20):
            last_bytes = (last_bytes + data)[-5:]
        assert server.process.wait(10) == 0
    assert last_bytes != b"0\r\n\r\n", "an interrupted stream must not look complete"
    assert len(log_path.read_text().splitlines()) == 1
    assert not list(temp_directory.iterdir())


@pytest.mark.parametrize("signal_number", [signal.SIGHUP, signal.SIGKILL])
def test_served_path_leaves_no_copy_after_signal(
    data_dir, temp_directory, table_path, signal_number
):
    with run_server(data_dir, table_path) as server:
        assert list(temp_directory.glob("*/pets"))
        server.process.send_signal(signal_number)
        server.process.wait(30)
        wait_until(lambda: not is_listening(server.port))
    assert not list(temp_directory.iterdir())


def test_next_run_deletes_only_run_directories_of_killed_servers(temp_directory):
    program = (
        "import os; from batchwell_service.server.run_directory import create_run_directory\n"
        "with create_run_directory(): os._exit(0)"
    )
    with create_run_directory() as live_directory:
        subprocess.run([sys.executable, "-c", program], check=True)
        assert len(list(temp_directory.iterdir())) == 2
        with create_run_directory() as new_directory:
            assert set(temp_directory.iterdir()) == {live_directory, new_directory}


def test_served_path_cannot_shadow_served_dataset(data_dir, table_path):
    Store(data_dir).save(make_dataset("pets", [[1.0], [2.0]], [0, 1]))
    with pytest.raises(BatchwellError, match="both be served as 'pets'"):
        serve(["pets", str(table_path)])


def test_served_path_survives_cleanup_of_temp_directory(data_dir, temp_directory, table_path):
    with run_server(data_dir, table_path) as server:
        [dataset_directory] = temp_directory.glob("*/pets")
        shutil.rmtree(dataset_directory)
        assert Client(server.url).info("pets")["classes"] == ["cat", "dog"]


def test_supervisor_imports_no_web_framework_or_compiler():
    program = "import sys, batchwell_service.cli; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"fastapi", "uvicorn", "prometheus_client", "numba", "duckdb"} & set(modules)
