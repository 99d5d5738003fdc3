"""Frames as buffers, with array data that is produced lazily and never copied."""

from collections.abc import Iterable, Iterator, Mapping
from math import prod
from typing import Any, NamedTuple, TypeAlias, TypeVar

import msgpack
import numpy as np
from xxhash import xxh3_64

from batchwell._core.arrays import DTYPES, Array, EncodedRows, FieldRows
from batchwell._core.wire.protocol import (
    ABORT_MARKER,
    BIN32_HEADER,
    BIN32_TAG,
    CHUNK_BYTES,
    END_FRAME,
    TOP_LEVEL_NAMES,
    Buffer,
)

_CHECKSUM_KEY = msgpack.packb("checksum")
_DTYPE_NAMES = {np.dtype(name): name for name in DTYPES}  # `dtype.name` is slow.

T = TypeVar("T")


class ChunkedArray(NamedTuple):
    """An array that is produced a few rows at a time, so that it is never in memory whole."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    chunks: Iterable[Array]

    @classmethod
    def from_array(cls, array: Array) -> "ChunkedArray":
        return cls(array.dtype, array.shape, [array])

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    def iter_rows(self) -> Iterator[Any]:
        for chunk in self.chunks:
            yield from chunk

    def iter_buffers(self) -> Iterator[memoryview]:
        little_endian = self.dtype.newbyteorder("<")
        for chunk in self.chunks:
            if chunk.size:  # A memoryview with a 0 in its shape cannot be cast.
                yield np.ascontiguousarray(chunk, little_endian).data.cast("B")


# An array, or the map {"offsets", "files"} that stands for EncodedRows.
ChunkedRows: TypeAlias = ChunkedArray | dict[str, ChunkedArray]


def to_chunked_rows(rows: FieldRows) -> ChunkedRows:
    if isinstance(rows, EncodedRows):
        return chunk_encoded_rows(rows.offsets, [rows.data])
    return ChunkedArray.from_array(rows)


def chunk_encoded_rows(offsets: Array, data_chunks: Iterable[Array]) -> ChunkedRows:
    files = ChunkedArray(np.dtype(np.uint8), (int(offsets[-1]),), data_chunks)
    return {"offsets": ChunkedArray.from_array(offsets), "files": files}


def nest_fields(values: Mapping[str, T]) -> dict[str, T | dict[str, T]]:
    """Move every name but TOP_LEVEL_NAMES into `fields`, where it cannot collide with a key."""
    top_level = {name: value for name, value in values.items() if name in TOP_LEVEL_NAMES}
    nested = {name: value for name, value in values.items() if name not in TOP_LEVEL_NAMES}
    return {**top_level, "fields": nested} if nested else {**top_level}


class EncodedMap:
    """A msgpack map as buffers. The data of its ChunkedArray values is passed through uncopied."""

    def __init__(self, values: Mapping[str, Any], extra_key_count: int = 0) -> None:
        self._packer = msgpack.Packer(buf_size=256)
        self.arrays: list[tuple[bytes, ChunkedArray]] = []  # Each with the metadata before it.
        self.trailer = b""  # The metadata after the last array.
        self._append_map(values, extra_key_count)

    @property
    def nbytes(self) -> int:
        array_bytes = sum(len(metadata) + array.nbytes for metadata, array in self.arrays)
        return array_bytes + len(self.trailer)

    def __iter__(self) -> Iterator[Buffer]:
        for metadata, array in self.arrays:
            yield metadata
            yield from array.iter_buffers()
        yield self.trailer

    def _append_map(self, values: Mapping[str, Any], extra_key_count: int = 0) -> None:
        self.trailer += self._packer.pack_map_header(len(values) + extra_key_count)
        for key, value in values.items():
            self.trailer += self._packer.pack(key)
            if isinstance(value, ChunkedArray):
                self._append_array(value)
            elif isinstance(value, dict):
                self._append_map(value)
            else:
                self.trailer += self._packer.pack(value)

    def _append_array(self, array: ChunkedArray) -> None:
        description = {"dtype": _DTYPE_NAMES[array.dtype], "shape": array.shape, "data": None}
        without_data = self._packer.pack(description)[:-1]  # None takes one byte.
        data_header = BIN32_HEADER.pack(BIN32_TAG, array.nbytes)
        self.arrays.append((self.trailer + without_data + data_header, array))
        self.trailer = b""


def encode_frame(frame: Mapping[str, Any]) -> Iterator[Buffer]:
    """Yield the buffers of `frame`, with its checksum as the last key.

    If producing an array fails, the frame is aborted before the exception propagates, so that the
    caller can still send an error frame.
    """
    if frame == END_FRAME:
        yield msgpack.packb(frame)
        return
    encoded = EncodedMap(frame, extra_key_count=1)
    checksum = xxh3_64()
    for metadata, array in encoded.arrays:
        checksum.update(metadata)
        yield metadata
        remaining_bytes = array.nbytes
        try:
            for buffer in array.iter_buffers():
                checksum.update(buffer)
                remaining_bytes -= len(buffer)
                yield buffer
        except Exception:
            for offset in range(0, remaining_bytes, CHUNK_BYTES):
                yield bytes(min(CHUNK_BYTES, remaining_bytes - offset))
            yield ABORT_MARKER
            raise
    trailer = encoded.trailer + _CHECKSUM_KEY
    checksum.update(trailer)
    yield trailer + msgpack.packb(checksum.digest())
