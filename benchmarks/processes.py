"""The processes of a benchmark: batchwell's server and commands, and the peers' servers."""

import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from batchwell import Client
from batchwell_service.server.process import ServerProcess

COMMAND = (sys.executable, "-m", "batchwell_service")


@contextmanager
def run_server() -> Iterator[tuple[ServerProcess, Client]]:
    """Serve the benchmark's store, with glibc's default settings as users have them."""
    process = ServerProcess(env={"GLIBC_TUNABLES": ""}, log=subprocess.DEVNULL)
    with process as server, Client(server.url) as client:
        yield server, client


@contextmanager
def run_peer(module: str, *arguments: object, prefix: Iterable[str] = ()) -> Iterator[str]:
    """Run a module of `benchmarks.peers`, and yield the address that it prints."""
    command = [*prefix, sys.executable, "-m", f"benchmarks.peers.{module}", *map(str, arguments)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def run_add(name: str, *arguments: object) -> tuple[float, float]:
    """Run `batchwell add`. Return its seconds, and its peak anonymous memory in MB (Linux)."""
    command = [*COMMAND, "add", name, *map(str, arguments)]
    start, peak_kibibytes = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text().partition("RssAnon:")[2]
            peak_kibibytes = max(peak_kibibytes, int(status.split()[0]) if status else 0)
            time.sleep(0.005)
    if process.returncode:
        raise RuntimeError(f"batchwell add {name} failed")
    return time.perf_counter() - start, peak_kibibytes * 1024 / 1e6
