"""Memory-mapped rows that are verified against chunk checksums as they are read."""

import mmap
import os
import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path
from typing import TypeAlias, TypeVar

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128

from batchwell._core.arrays import Array, EncodedRows
from batchwell._core.errors import BatchwellError
from batchwell_service.storage.npy import view_npy

CHECKSUM_CHUNK_BYTES = 64 << 10
# A smaller file stays in the page cache after its first pass, and for a shorter row the system
# call costs far more than the copy.
READ_AHEAD_MIN_FILE_BYTES = 1 << 30
READ_AHEAD_MIN_ROW_BYTES = 2 << 10

Result = TypeVar("Result")
ByteRanges: TypeAlias = tuple[Array, Array]  # int64 starts and stops, as offsets in the file.


class DamagedFileError(BatchwellError):
    """A file at NAME/VERSION/FILE in the store differs from what was written."""

    def __init__(self, path: Path, problem: str) -> None:
        name = path.parent.parent.name
        super().__init__(format_damage(name, f"{path.name} {problem}"), "dataset_unavailable")


def format_damage(name: str, cause: str) -> str:
    return (
        f"The stored files of {name!r} are damaged or unreadable: {cause}. Restore them, or add "
        f"the dataset again with `batchwell add {name} PATH --replace`."
    )


@dataclass
class _VerificationState:
    """The chunks that have not been verified since the inode last changed."""

    ctime_ns: int
    is_pending: Array
    is_complete: bool = False


class MappedArray:
    """A read-only .npy file. Every read returns a verified copy, or raises `DamagedFileError`."""

    def __init__(self, path: Path, chunk_checksums: Array) -> None:
        self._path = path
        self._chunk_checksums = chunk_checksums
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self._initial_status = os.fstat(self._descriptor)
        self._map = mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ)
        self._state = self._create_state(self._initial_status.st_ctime_ns)

        self._verify_chunk(self._state, 0)  # It holds the header.
        self._array: Array = view_npy(self._map)
        self._data_offset = len(self._map) - self._array.nbytes
        self.dtype, self.shape, self.nbytes = (
            self._array.dtype,
            self._array.shape,
            self._array.nbytes,
        )
        self._row_bytes = self.dtype.itemsize * prod(self.shape[1:])

    def __len__(self) -> int:
        return len(self._array)

    def __getitem__(self, rows: slice | Array) -> Array:
        if not isinstance(rows, slice):
            return self.take(rows)
        start, stop, step = rows.indices(len(self))
        if step != 1:
            return self.take(np.arange(start, stop, step))
        return self.read_ranges(
            np.array([start]), np.array([stop]), lambda array: array[rows].copy()
        )

    def take(self, indexes: Array, axis: int = 0) -> Array:
        """Return a copy of the rows at `indexes`. `axis` must be 0."""
        assert axis == 0
        return self._read_checked(
            lambda: self._array.take(indexes, axis=0), partial(self._locate_rows, indexes)
        )

    def read_ranges(self, starts: Array, stops: Array, copy: Callable[[Array], Result]) -> Result:
        """Return `copy(array)`, which may read only the rows from `starts` to `stops`."""
        return self._read_checked(
            partial(copy, self._array), partial(self._locate_ranges, starts, stops)
        )

    def read_ahead(self, indexes: Array) -> None:
        """Ask the kernel to start loading the rows at `indexes` into the page cache."""
        if not self._state.is_complete or self._should_read_ahead(self._row_bytes):
            self._read_ahead(*self._locate_rows(indexes))

    def read_ranges_ahead(self, starts: Array, stops: Array) -> None:
        self._read_ahead(*self._locate_ranges(starts, stops))

    def _read_checked(self, copy: Callable[[], Result], locate: Callable[[], ByteRanges]) -> Result:
        # The check before the copy avoids SIGBUS on a truncated file. The check after it detects
        # a write during the copy.
        while True:
            state = self._check_unmodified()
            if not state.is_complete:
                self._verify_ranges(state, *locate())
            result = copy()
            if self._check_unmodified() is state:
                return result

    def _check_unmodified(self) -> _VerificationState:
        status, initial = os.fstat(self._descriptor), self._initial_status
        if status.st_size != initial.st_size or status.st_mtime_ns != initial.st_mtime_ns:
            raise DamagedFileError(self._path, "was modified while it was open")
        # A new ctime alone means chmod, link or unlink, or a write that restored the mtime.
        if status.st_ctime_ns != self._state.ctime_ns:
            self._state = self._create_state(status.st_ctime_ns)
        return self._state

    def _create_state(self, ctime_ns: int) -> _VerificationState:
        return _VerificationState(ctime_ns, np.ones(len(self._chunk_checksums), bool))

    def _verify_ranges(self, state: _VerificationState, starts: Array, stops: Array) -> None:
        chunks = _find_pending_chunks(state, starts, stops)
        self._advise_chunks(chunks)
        for chunk in chunks.tolist():
            self._check_unmodified()
            self._verify_chunk(state, chunk)

        # One more chunk per read completes the verification even if some rows are never read,
        # and later reads then skip the chunk lookup.
        next_chunk = int(state.is_pending.argmax())
        if state.is_pending[next_chunk]:
            self._verify_chunk(state, next_chunk)
        else:
            state.is_complete = True

    def _verify_chunk(self, state: _VerificationState, chunk: int) -> None:
        start = chunk * CHECKSUM_CHUNK_BYTES
        contents = memoryview(self._map)[start : start + CHECKSUM_CHUNK_BYTES]
        if xxh3_64_intdigest(contents) != self._chunk_checksums.item(chunk):
            raise DamagedFileError(self._path, f"has the wrong checksum in chunk {chunk}")
        state.is_pending[chunk] = False

    def _locate_rows(self, indexes: Array) -> ByteRanges:
        starts = indexes.astype(np.int64).ravel()
        starts[starts < 0] += len(self)
        return self._locate_ranges(starts, starts + 1)

    def _locate_ranges(self, starts: Array, stops: Array) -> ByteRanges:
        offset, row_bytes = self._data_offset, self._row_bytes
        return offset + starts * row_bytes, offset + stops * row_bytes

    def _should_read_ahead(self, row_bytes: float) -> bool:
        return self.nbytes >= READ_AHEAD_MIN_FILE_BYTES and row_bytes >= READ_AHEAD_MIN_ROW_BYTES

    def _read_ahead(self, starts: Array, stops: Array) -> None:
        self._advise_chunks(_find_pending_chunks(self._state, starts, stops))
        if len(starts) and self._should_read_ahead(np.mean(stops - starts)):
            for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
                self._advise_range(start, stop)

    def _advise_chunks(self, chunks: Array) -> None:
        for start in (chunks * CHECKSUM_CHUNK_BYTES).tolist():
            self._advise_range(start, start + CHECKSUM_CHUNK_BYTES)

    def _advise_range(self, start: int, stop: int) -> None:
        if sys.platform != "win32":
            page_start = start - start % mmap.PAGESIZE
            self._map.madvise(mmap.MADV_WILLNEED, page_start, stop - page_start)


def _find_pending_chunks(state: _VerificationState, starts: Array, stops: Array) -> Array:
    """Return the unverified chunks that overlap the byte ranges, in file order."""
    first_chunks = starts // CHECKSUM_CHUNK_BYTES
    counts = np.maximum((stops - 1) // CHECKSUM_CHUNK_BYTES - first_chunks + 1, 0)
    output_offsets = np.cumsum(counts) - counts
    chunks = np.repeat(first_chunks - output_offsets, counts) + np.arange(counts.sum())
    return np.unique(chunks[state.is_pending[chunks]])


def compute_checksums(path: Path) -> tuple[str, Array]:
    """Return the checksum of the whole file, and the checksum of each of its chunks."""
    file_hash, chunk_checksums = xxh3_128(), []
    with path.open("rb") as file:
        while contents := file.read(CHECKSUM_CHUNK_BYTES):
            file_hash.update(contents)
            chunk_checksums.append(xxh3_64_intdigest(contents))
    return file_hash.hexdigest(), np.array(chunk_checksums, "<u8")


ReadableArray = np.ndarray | MappedArray


@dataclass(frozen=True, eq=False)
class MappedEncodedRows:
    """As `EncodedRows`, with the image files in a `MappedArray`."""

    data: MappedArray
    offsets: ReadableArray

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: slice) -> EncodedRows:
        return self.take(np.arange(*rows.indices(len(self))))

    @property
    def nbytes(self) -> int:
        return self.data.nbytes + self.offsets.nbytes

    def take(self, indexes: Array) -> EncodedRows:
        starts, stops = self.offsets.take(indexes), self.offsets.take(indexes + 1)

        def copy_files(data: Array) -> EncodedRows:
            view, ranges = data.data, zip(starts.tolist(), stops.tolist(), strict=True)
            return EncodedRows.from_files([view[start:stop] for start, stop in ranges])

        return self.data.read_ranges(starts, stops, copy_files)

    def read_ahead(self, indexes: Array) -> None:
        self.data.read_ranges_ahead(self.offsets.take(indexes), self.offsets.take(indexes + 1))


ReadableRows: TypeAlias = ReadableArray | EncodedRows | MappedEncodedRows


def take_rows(rows: ReadableRows, indexes: Array) -> Array | EncodedRows:
    """Return a copy of the rows at `indexes`."""
    if isinstance(rows, ReadableArray):
        return rows.take(indexes, axis=0)
    return rows.take(indexes)
