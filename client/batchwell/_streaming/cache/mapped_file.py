"""Memory-mapped reads of a file that may be modified, truncated or replaced at any time."""

import mmap
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import NamedTuple

import numpy as np

from batchwell._core.arrays import Array
from batchwell._transforms.compilation import Kernel

if sys.platform == "linux":
    import fcntl

MIN_READAHEAD_ROW_BYTES = 16 << 10  # For smaller rows, the system call costs more than the copy.
TIMESTAMP_RESOLUTION_NS = 50_000_000  # A second write within this time may keep the same ctime.

_copy_rows = Kernel("batchwell._streaming.cache.kernels:copy_rows")


class FileVersion(NamedTuple):
    inode: int
    size: int
    ctime_ns: int


class MappedFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._mapping: mmap.mmap | None = None
        self._mapped_version: FileVersion | None = None

    def read_ranges(self, starts: Array, offsets: Array, output: Array) -> FileVersion | None:
        """Copy range `i` from `starts[i]` to `output[offsets[i]:offsets[i + 1]]`, if it exists.

        Returns:
            The version that was read, or None if `map_version` could miss a change to it.
        """
        with FileIO(self.path) as file:
            try:
                with _hold_read_lease(file) as has_lease:
                    version = _get_version(file)
                    self._copy_from_mapping(file, version, starts, offsets, output)
                    is_recent = time.time_ns() - version.ctime_ns < TIMESTAMP_RESOLUTION_NS
                    return version if has_lease and not is_recent else None
            except BlockingIOError:
                _read_with_system_calls(file, starts, offsets, output)
                return None

    @contextmanager
    def map_version(self, version: FileVersion) -> Iterator[Array | None]:
        """Yield the file's bytes, which cannot change meanwhile, or None if it is not `version`."""
        with ExitStack() as stack:
            data = None
            with suppress(OSError):
                file = stack.enter_context(FileIO(self.path))
                has_lease = stack.enter_context(_hold_read_lease(file))
                if has_lease and _get_version(file) == version:
                    data = np.frombuffer(self._get_mapping(file, version), np.uint8)
            yield data

    def _copy_from_mapping(
        self, file: FileIO, version: FileVersion, starts: Array, offsets: Array, output: Array
    ) -> None:
        if not version.size:
            return
        mapping = self._get_mapping(file, version)
        if len(output) >= MIN_READAHEAD_ROW_BYTES * len(starts):
            _request_readahead(mapping, starts, np.diff(offsets))
        _copy_rows(np.frombuffer(mapping, np.uint8), starts, offsets, output)

    def _get_mapping(self, file: FileIO, version: FileVersion) -> mmap.mmap:
        if self._mapping is None or version != self._mapped_version:
            try:
                self._mapping = mmap.mmap(file.fileno(), version.size, access=mmap.ACCESS_READ)
            except ValueError as error:  # Without a lease, the file may have shrunk.
                raise OSError(error) from error
            self._mapped_version = version
        return self._mapping


def _get_version(file: FileIO) -> FileVersion:
    status = os.fstat(file.fileno())
    return FileVersion(status.st_ino, status.st_size, status.st_ctime_ns)


@contextmanager
def _hold_read_lease(file: FileIO) -> Iterator[bool]:
    """Make any process that opens the file for writing, or truncates it, wait.

    Reading a mapped page after a truncation would raise SIGBUS. Yields False where leases are not
    supported, and raises BlockingIOError if the file is already open for writing.
    """
    has_lease = _acquire_lease(file)
    try:
        yield has_lease
    finally:
        if has_lease:
            with suppress(OSError):  # The lease expired while this process was suspended.
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)


def _acquire_lease(file: FileIO) -> bool:
    if sys.platform != "linux":
        return False
    try:
        # A waiting writer signals the lease's holder. SIGIO would kill it; SIGURG is ignored.
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        raise
    except OSError:
        return False
    return True


def _request_readahead(mapping: mmap.mmap, starts: Array, sizes: Array) -> None:
    """Let the disk read all rows in parallel, instead of one for each page fault."""
    if sys.platform == "win32":
        return
    for start, size in zip(starts.tolist(), sizes.tolist(), strict=True):
        if 0 <= start < len(mapping):
            page_offset = start % mmap.PAGESIZE
            mapping.madvise(mmap.MADV_WILLNEED, start - page_offset, size + page_offset)


def _read_with_system_calls(file: FileIO, starts: Array, offsets: Array, output: Array) -> None:
    ranges = zip(starts.tolist(), offsets[:-1].tolist(), offsets[1:].tolist(), strict=True)
    for file_offset, start, stop in ranges:
        file.seek(file_offset)
        file.readinto(output[start:stop].data)
