"""Temporary files that keep large arrays and image files out of anonymous memory."""

import math
import mmap
import threading
from collections.abc import Iterator
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np

from batchwell._core.arrays import Array, iter_chunk_slices

# Smaller files are read into memory: each map holds a file descriptor, and a directory may have
# more shards than a process may open.
MAX_IN_MEMORY_BYTES = 1 << 20
CHUNK_BYTES = 4 << 20


def map_file(file: IO[bytes]) -> memoryview:
    """Return the whole content of `file`, memory-mapped unless it is small."""
    if file.seek(0, 2) > MAX_IN_MEMORY_BYTES:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    file.seek(0)
    return memoryview(file.read())


class ByteSpool:
    """Collects byte strings in a temporary file. `append` may be called from several threads."""

    def __init__(self) -> None:
        self._file = TemporaryFile()  # noqa: SIM115 (closed by `finish` or `__del__`)
        self._lock = threading.Lock()

    def __del__(self) -> None:
        if hasattr(self, "_lock"):
            self._file.close()

    def append(self, content: bytes | memoryview) -> slice:
        """Write `content`, and return its range in the result of `finish`."""
        with self._lock:
            start = self._file.tell()
            return slice(start, start + self._file.write(content))

    def finish(self) -> memoryview:
        with self._file:
            return map_file(self._file)


class ArraySpool:
    """Collects blocks of rows in a temporary file.

    A block with a wider dtype, or with more channels, converts the earlier rows to match.
    """

    def __init__(self) -> None:
        self._bytes = ByteSpool()
        self._dtype: np.dtype[Any] = np.dtype(bool)
        self._row_shape: tuple[int, ...] = ()
        self._row_count = 0

    def append(self, rows: Array) -> None:
        dtype = np.result_type(self._dtype, rows.dtype)
        row_shape = np.broadcast_shapes(self._row_shape, rows.shape[1:])
        if (dtype, row_shape) != (self._dtype, self._row_shape):
            earlier_rows = self.finish()
            self._bytes, self._row_count = ByteSpool(), 0
            self._dtype, self._row_shape = dtype, row_shape
            self._write_bytes(earlier_rows)
        self._write_bytes(rows)

    def finish(self) -> Array:
        values = np.frombuffer(self._bytes.finish(), self._dtype)
        return values.reshape(self._row_count, *self._row_shape)

    def _write_bytes(self, rows: Array) -> None:
        for chunk in iter_row_chunks(rows):
            if chunk.shape[1:] != self._row_shape:
                chunk = np.broadcast_to(chunk, (len(chunk), *self._row_shape))
            self._bytes.append(np.ascontiguousarray(chunk, self._dtype).data)
        self._row_count += len(rows)


def iter_row_chunks(rows: Any) -> Iterator[Array]:
    """Yield an array, or an HDF5 dataset, about `CHUNK_BYTES` at a time."""
    row_bytes = math.prod(rows.shape[1:]) * rows.dtype.itemsize
    for chunk_slice in iter_chunk_slices(len(rows), row_bytes, CHUNK_BYTES):
        yield rows[chunk_slice]


def convert_array(rows: Any, dtype: np.dtype[Any]) -> Array:
    """Like `astype`, in bounded memory. `rows` may be an HDF5 dataset."""
    spool = ByteSpool()
    for chunk in iter_row_chunks(rows):
        spool.append(np.ascontiguousarray(chunk, dtype).data)
    return np.frombuffer(spool.finish(), dtype).reshape(rows.shape)


def take_array_rows(rows: Array, indexes: Array) -> Array:
    """Like `rows[indexes]`, in bounded memory."""
    if rows.nbytes <= MAX_IN_MEMORY_BYTES:
        return rows[indexes]  # type: ignore[no-any-return, unused-ignore]
    spool = ByteSpool()
    for chunk_slice in iter_chunk_slices(len(indexes), rows[:1].nbytes, CHUNK_BYTES):
        spool.append(np.ascontiguousarray(rows[indexes[chunk_slice]]).data)
    return np.frombuffer(spool.finish(), rows.dtype).reshape(len(indexes), *rows.shape[1:])
