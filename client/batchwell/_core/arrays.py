"""The array types of every stage, and iteration over an array in bounded chunks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

# The dtypes that may be stored and sent.
DTYPES = frozenset(
    {"float16", "float32", "float64"}
    | {"int8", "int16", "int32", "int64", "uint8", "uint16", "uint32"}
)


class RowSpec(NamedTuple):
    """The dtype and shape of one row of a field."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...] = ()

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * prod(self.shape)


@dataclass(frozen=True, eq=False)
class EncodedRows:
    """Image files of any size, concatenated. Row `i` is `data[offsets[i]:offsets[i + 1]]`."""

    data: Array  # uint8
    offsets: Array  # int64, with one entry more than there are rows. The first is 0.

    @classmethod
    def from_files(cls, files: Sequence[bytes | memoryview]) -> Self:
        offsets = np.cumsum([0, *map(len, files)], dtype=np.int64)
        return cls(np.frombuffer(b"".join(files), np.uint8), offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: slice) -> Self:
        """Return a view of consecutive rows."""
        start, stop, _ = rows.indices(len(self))
        offsets = self.offsets[start : max(start, stop) + 1]
        return type(self)(self.data[offsets[0] : offsets[-1]], offsets - offsets[0])

    @property
    def nbytes(self) -> int:
        return self.data.nbytes + self.offsets.nbytes

    def get_file(self, index: int) -> memoryview:
        return self.data[self.offsets[index] : self.offsets[index + 1]].data

    def take(self, indexes: Array) -> Self:
        """Return a copy of the rows at `indexes`."""
        return self.from_files([self.get_file(index) for index in indexes.tolist()])


# Rows of one field, as the store holds them and as they cross the network.
FieldRows: TypeAlias = Array | EncodedRows


@dataclass(frozen=True, eq=False)
class IndexedRows:
    """The rows at `indexes` of `source`, not yet copied. `source` may be a mapped file."""

    source: FieldRows
    indexes: Array

    def __len__(self) -> int:
        return len(self.indexes)

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(self.source, self.indexes[rows])

    def gather(self) -> FieldRows:
        """Return a copy of the rows."""
        if isinstance(self.source, EncodedRows):
            return self.source.take(self.indexes)
        return self.source.take(self.indexes, axis=0)


# Rows of one field, in any form that the transforms accept.
InputRows: TypeAlias = FieldRows | IndexedRows


def gather_rows(rows: InputRows) -> FieldRows:
    return rows.gather() if isinstance(rows, IndexedRows) else rows


def iter_chunk_slices(row_count: int, row_bytes: int, chunk_bytes: int) -> Iterator[slice]:
    """Divide `row_count` rows into slices of about `chunk_bytes`, each of at least one row."""
    chunk_rows = max(1, chunk_bytes // max(1, row_bytes))
    for start in range(0, row_count, chunk_rows):
        yield slice(start, min(start + chunk_rows, row_count))
