"""Operations on the same rows of several fields."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from batchwell._core import memory
from batchwell._core.arrays import Array, EncodedRows, FieldRows

# By field name. Every value has the same row count.
RowsByField: TypeAlias = dict[str, FieldRows]


def count_rows(rows: RowsByField) -> int:
    return len(next(iter(rows.values())))


def slice_rows(rows: RowsByField, start: int, stop: int) -> RowsByField:
    return {name: values[start:stop] for name, values in rows.items()}


def take_rows(rows: RowsByField, indexes: Array) -> RowsByField:
    return {name: take_field_rows(values, indexes) for name, values in rows.items()}


def take_field_rows(values: FieldRows, indexes: Array) -> FieldRows:
    return values.take(indexes) if isinstance(values, EncodedRows) else values.take(indexes, axis=0)


def concatenate_rows(parts: Sequence[RowsByField]) -> RowsByField:
    if len(parts) == 1:
        return parts[0]
    return {name: _concatenate_field_rows([part[name] for part in parts]) for name in parts[0]}


def _concatenate_field_rows(parts: Sequence[FieldRows]) -> FieldRows:
    arrays = [part for part in parts if not isinstance(part, EncodedRows)]
    if arrays:
        shape = (sum(map(len, arrays)), *arrays[0].shape[1:])
        return np.concatenate(arrays, out=memory.allocate_array(shape, arrays[0].dtype))
    encoded_parts = [part for part in parts if isinstance(part, EncodedRows)]
    sizes = np.concatenate([[0], *(np.diff(part.offsets) for part in encoded_parts)])
    return EncodedRows(np.concatenate([part.data for part in encoded_parts]), sizes.cumsum())


class RowQueue:
    """Rows that arrive in chunks of one size and are consumed in another."""

    def __init__(self, chunks: Iterator[RowsByField]) -> None:
        self._chunks = chunks
        self._chunk: RowsByField = {}
        self._chunk_row_count = 0
        self._offset = 0

    def take(self, row_count: int) -> RowsByField:
        """Return the next `row_count` (at least 1) rows, without a copy if one chunk has them."""
        parts = []
        while row_count:
            if self._offset == self._chunk_row_count:
                self._chunk = next(self._chunks)
                self._chunk_row_count, self._offset = count_rows(self._chunk), 0
            stop = min(self._offset + row_count, self._chunk_row_count)
            parts.append(slice_rows(self._chunk, self._offset, stop))
            row_count -= stop - self._offset
            self._offset = stop
        return concatenate_rows(parts)
