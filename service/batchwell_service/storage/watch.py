"""Detecting that files were replaced, removed or written to."""

import os
from collections.abc import Iterable
from typing import NamedTuple


class FileStatus(NamedTuple):
    inode: int
    mtime_ns: int
    size: int


class FileWatch:
    """Compares files with their status at the time of this object's creation."""

    def __init__(self, paths: Iterable[str | os.PathLike[str]] = ()) -> None:
        self._statuses = {os.fspath(path): _read_status(os.fspath(path)) for path in paths}

    def has_changed(self) -> bool:
        """Whether any file was created, replaced, removed or written to."""
        return any(_read_status(path) != status for path, status in self._statuses.items())

    def find_overwritten_file(self) -> str | None:
        """Return the path of a file that was written to in place, if there is one."""
        for path, initial in self._statuses.items():
            current = _read_status(path)
            if initial and current and current.inode == initial.inode and current != initial:
                return path
        return None


def _read_status(path: str) -> FileStatus | None:
    try:
        status = os.stat(path)  # noqa: PTH116 (runs on every request, and pathlib doubles the cost)
    except OSError:
        return None
    return FileStatus(status.st_ino, status.st_mtime_ns, status.st_size)
