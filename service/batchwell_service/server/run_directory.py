"""The temporary directory of one server run: datasets given as paths, download status, metrics."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

from filelock import FileLock

PREFIX = "batchwell-run-"
LOCK_FILE = "supervisor.lock"
MARKER_FILE = "supervisor.started"


@contextmanager
def create_run_directory() -> Iterator[Path]:
    """Yield a private directory, after deleting those that killed servers left behind."""
    _delete_stale_directories()
    with TemporaryDirectory(prefix=PREFIX, ignore_cleanup_errors=True) as name:
        directory = Path(name)
        with FileLock(directory / LOCK_FILE):
            # Create the marker after acquiring the lock: a marker with a free lock means stale.
            (directory / MARKER_FILE).touch()
            yield directory


def _delete_stale_directories() -> None:
    for directory in Path(gettempdir()).glob(f"{PREFIX}*"):
        # OSError covers another user's directory, and the Timeout of a running server's lock.
        with suppress(OSError):
            if (directory / MARKER_FILE).exists():
                with FileLock(directory / LOCK_FILE, timeout=0):
                    shutil.rmtree(directory, ignore_errors=True)
