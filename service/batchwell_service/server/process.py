"""`batchwell serve` as a subprocess, for the demo, the tests and the benchmarks."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from typing import IO, Self

from batchwell._core.errors import BatchwellError

START_TIMEOUT_SECONDS = 60
POLL_INTERVAL_SECONDS = 0.005


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def is_listening(port: int, host: str = "127.0.0.1") -> bool:
    try:
        socket.create_connection((host, port), timeout=1).close()
    except OSError:
        return False
    return True


class ServerProcess:
    """`batchwell serve ARGUMENTS` on a free loopback port, which it keeps across restarts.

    `process` is the supervisor; requests are handled by its child processes.
    """

    def __init__(
        self, *arguments: object, env: Mapping[str, str] | None = None, log: IO[str] | None = None
    ) -> None:
        self.port = find_free_port()
        scheme = "https" if "--tls-cert" in arguments else "http"
        self.url = f"{scheme}://127.0.0.1:{self.port}"
        self.command = [sys.executable, "-m", "batchwell_service", "serve"]
        self.command += map(str, ["--host", "127.0.0.1", "--port", self.port, *arguments])
        self._env = {**os.environ, **(env or {})}
        self._log = log

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def start(self) -> None:
        """Start the server, and return once it accepts connections."""
        self.process = subprocess.Popen(
            self.command, env=self._env, stdout=self._log, stderr=self._log
        )
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            if is_listening(self.port):
                return
            time.sleep(POLL_INTERVAL_SECONDS)
        self.stop()
        raise BatchwellError("The server did not start. Its log has the cause.", "unreachable")

    def stop(self) -> None:
        """Send SIGTERM, and wait for the server to exit."""
        self.process.terminate()
        self.process.wait()

    def kill(self) -> None:
        """Send SIGKILL, and wait until the workers have released the port."""
        self.process.kill()
        self.process.wait()
        while is_listening(self.port):
            time.sleep(POLL_INTERVAL_SECONDS)
