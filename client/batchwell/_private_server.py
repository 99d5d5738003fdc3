"""`start_server`: a server in a child process that only the calling program can use."""

import json
import os
import secrets
import subprocess
import sys
from typing import NamedTuple

from batchwell._client import Client
from batchwell._core.errors import BatchwellError

RETRY_SECONDS = 60  # Covers the restart of a worker. A stopped private server never returns.


class _RunningServer(NamedTuple):
    process: subprocess.Popen[bytes]
    token: str


# By URL. Not attributes of the client: streams may outlive it, and a pickle must hold no token.
_running_servers: dict[str, _RunningServer] = {}


class PrivateServerClient(Client):
    """The client that `start_server` returns. Closing it stops the server.

    Attributes:
        url: The server's address. The explorer is there too.
    """

    def __init__(self, url: str, token: str, write_token: str) -> None:
        super().__init__(url, token=token, write_token=write_token, retry_for=RETRY_SECONDS)
        self.url = url

    @property
    def token(self) -> str:
        """The read token, for the explorer or another program.

        Raises:
            BatchwellError: The server has been stopped, or another process started it.
        """
        if self.url not in _running_servers:
            raise BatchwellError(f"This process runs no server at {self.url}.", "unreachable")
        return _running_servers[self.url].token

    def close(self) -> None:
        """Close the connections, stop the server and wait for it to exit."""
        super().close()
        if server := _running_servers.pop(self.url, None):
            _stop_process(server.process)


def start_server(data_dir: str | os.PathLike[str] | None = None) -> PrivateServerClient:
    """Start a private server on a free loopback port, in a child process.

    The server accepts only the random read and write tokens that the returned client holds. It
    stops when the client is closed, as at the end of a `with` block, or when this process exits.

    Args:
        data_dir: The store's directory. Defaults to that of the `batchwell` command.

    Returns:
        A client of the server, which already accepts requests.

    Raises:
        BatchwellError: The server could not start.
    """
    token = secrets.token_urlsafe(32)
    write_token = secrets.token_urlsafe(32)
    # Other users can read a process's command line, but not its environment.
    environment = os.environ | {"BATCHWELL_TOKEN": token, "BATCHWELL_WRITE_TOKEN": write_token}
    if data_dir is not None:
        environment["BATCHWELL_DATA_DIR"] = os.fspath(data_dir)
    process = subprocess.Popen(
        # -P keeps modules in the working directory from shadowing the server's imports.
        [sys.executable, "-P", "-m", "batchwell_service.server.private"],
        stdin=subprocess.PIPE,  # The server exits on end of file, also if this process is killed.
        stdout=subprocess.PIPE,
        env=environment,
        start_new_session=True,  # Interrupting a notebook cell must not stop the server.
    )
    try:
        url = _read_url(process)
    except BaseException:
        _stop_process(process)
        raise
    _running_servers[url] = _RunningServer(process, token)
    return PrivateServerClient(url, token, write_token)


def _read_url(process: subprocess.Popen[bytes]) -> str:
    assert process.stdout is not None
    message = json.loads(process.stdout.readline() or "{}")
    if "url" not in message:
        cause = message.get("error", "Its log on stderr has the cause.")
        raise BatchwellError(f"The server did not start. {cause}", "unreachable")
    return str(message["url"])


def _stop_process(process: subprocess.Popen[bytes]) -> None:
    process.communicate()  # Closes stdin, then waits.


def _close_inherited_pipes() -> None:
    """After a fork: a copy of the pipe would keep the server running after its parent exits."""
    while _running_servers:
        _, server = _running_servers.popitem()
        assert server.process.stdin is not None
        server.process.stdin.close()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_close_inherited_pipes)
