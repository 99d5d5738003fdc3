"""NumPy's .npy format, written in chunks and read from a buffer."""

from collections.abc import Iterator
from io import BytesIO
from mmap import mmap
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import read_array_header_1_0, read_magic, write_array_header_1_0

from batchwell._core.arrays import Array
from batchwell._core.wire import Buffer, ChunkedArray

MAX_HEADER_BYTES = 4096


def encode_npy_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    """NumPy pads the header, so that its length does not depend on `shape[0]`."""
    header = BytesIO()
    description = {"descr": dtype.newbyteorder("<").str, "fortran_order": False, "shape": shape}
    write_array_header_1_0(header, description)
    return header.getvalue()


def iter_npy_bytes(array: ChunkedArray) -> Iterator[Buffer]:
    yield encode_npy_header(array.dtype, array.shape)
    yield from array.iter_buffers()


def view_npy(contents: bytes | mmap) -> Array:
    """Return the array in a .npy file's contents, without a copy.

    Raises:
        ValueError: The header is malformed, or does not match the length of `contents`.
    """
    header = BytesIO(contents[:MAX_HEADER_BYTES])
    read_magic(header)
    shape, _, dtype = read_array_header_1_0(header)
    return np.frombuffer(contents, dtype, offset=header.tell()).reshape(shape)


class NpyWriter:
    """Appends rows to a .npy file whose row count is not known in advance."""

    def __init__(self, path: Path, dtype: np.dtype[Any], row_shape: tuple[int, ...] = ()) -> None:
        self.path, self.row_count = path, 0
        self._dtype, self._row_shape = dtype.newbyteorder("<"), row_shape
        path.write_bytes(self._encode_header())

    def append(self, rows: Array) -> None:
        with self.path.open("ab") as file:
            file.write(np.ascontiguousarray(rows, self._dtype).data)
        self.row_count += len(rows)

    def finish(self) -> Array:
        """Complete the header, and return its rows, memory-mapped."""
        with self.path.open("r+b") as file:
            file.write(self._encode_header())
        return np.asarray(np.load(self.path, mmap_mode="r"))

    def _encode_header(self) -> bytes:
        return encode_npy_header(self._dtype, (self.row_count, *self._row_shape))
