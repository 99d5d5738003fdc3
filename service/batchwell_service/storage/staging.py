"""Temporary directories inside the store, for versions being written or deleted.

A process holds the lock file in its directory. The system releases the lock of a killed process,
so a directory with a free lock is abandoned.
"""

import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

from filelock import FileLock, Timeout

LOCK_FILE = ".lock"


class StagingArea:
    def __init__(self, root: Path) -> None:
        self._root = root

    def create_directory(self) -> tuple[Path, FileLock]:
        """Return a new directory with mode 700, and its acquired lock."""
        self._root.mkdir(parents=True, exist_ok=True)
        self.remove_abandoned_directories()
        # Without the area's lock, another process could find the directory before it is locked.
        with FileLock(self._root / LOCK_FILE):
            directory = Path(mkdtemp(dir=self._root))
            lock = FileLock(directory / LOCK_FILE, thread_local=False)
            lock.acquire()
        return directory, lock

    def delete_directory(self, directory: Path, lock: FileLock) -> None:
        lock.release()
        # Windows cannot delete a mapped file. A later call removes what remains.
        shutil.rmtree(directory, ignore_errors=True)

    def remove_abandoned_directories(self) -> None:
        # OSError: the store is read-only, or the directory belongs to another user.
        for directory in self._root.glob("*/"):
            with suppress(Timeout, OSError):
                lock = FileLock(directory / LOCK_FILE, blocking=False)
                with FileLock(self._root / LOCK_FILE):
                    lock.acquire()
                self.delete_directory(directory, lock)
