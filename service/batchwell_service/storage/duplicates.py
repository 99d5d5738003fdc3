"""Finding the rows that are identical."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

import numpy as np
from xxhash import xxh3_64_intdigest

from batchwell._core.arrays import Array, EncodedRows, FieldRows, iter_chunk_slices
from batchwell._core.hashing import draw_bits
from batchwell._core.schema import Schema
from batchwell_service.storage.chunks import iter_row_slices, release_pages
from batchwell_service.storage.mapped import ReadableRows

MAX_VECTORIZED_ROW_BYTES = 128  # For longer rows, one xxHash call per row is faster.
CACHE_CHUNK_ROWS = 1 << 14  # The temporary arrays of this many rows fit in the CPU cache.
PARTITION_ROWS = 1 << 22

Rows = TypeVar("Rows", bound=ReadableRows)


def select_input_rows(schema: Schema, field_rows: Mapping[str, Rows]) -> list[Rows]:
    """Return the fields that make two rows duplicates: `x`, or else all but `y` and `weight`."""
    if schema.roles.x is not None:
        return [field_rows[schema.roles.x]]
    names = [name for name in schema.fields if name not in (schema.roles.y, schema.roles.weight)]
    return [field_rows[name] for name in names or schema.fields]


def compute_row_hashes(*fields: ReadableRows) -> Array:
    """Return a 64-bit hash of each row's values in `fields`. NaN equals NaN, and -0.0 equals 0.0.

    Among ten million rows, the probability of any false match is 3 in a million.
    """
    hashes = np.zeros(len(fields[0]), np.uint64)
    for rows in fields:
        for row_slice in iter_row_slices(rows):
            chunk = rows[row_slice]
            _update_hashes(hashes[row_slice], chunk)
            release_pages(chunk)
    return hashes


def find_duplicates(*fields: ReadableRows) -> Array:
    """Return, as uint32 per row, the index of the first row with the same values in `fields`."""
    return find_first_occurrences(compute_row_hashes(*fields))


def find_first_occurrences(hashes: Array) -> Array:
    """Return, as uint32 per row, the index of the first row with the same hash."""
    first_indexes = np.arange(len(hashes), dtype=np.uint32)
    for indexes in _iter_partitions(hashes):
        partition_hashes = hashes[indexes]
        sorted_hashes = np.sort(partition_hashes)
        starts_run = np.concatenate([[True], sorted_hashes[1:] != sorted_hashes[:-1]])
        if starts_run.all():
            continue
        sorted_indexes = indexes[np.argsort(partition_hashes)]
        run_starts = np.flatnonzero(starts_run)
        run_lengths = np.diff(run_starts, append=len(indexes))
        run_minima = np.minimum.reduceat(sorted_indexes, run_starts)
        first_indexes[sorted_indexes] = np.repeat(run_minima, run_lengths)
    return first_indexes


def find_repeated_rows(duplicates: Array) -> Array:
    """Return the indexes of the rows that equal an earlier row."""
    return np.flatnonzero(duplicates != np.arange(len(duplicates), dtype=duplicates.dtype))


def _iter_partitions(hashes: Array) -> Iterator[Array]:
    """Yield row indexes, partitioned by the low bits of their hashes, to bound a sort's memory."""
    bit_count = min(8, (len(hashes) // PARTITION_ROWS).bit_length())
    partitions = hashes.astype(np.uint8)
    partitions &= (1 << bit_count) - 1
    for partition in range(1 << bit_count):
        yield np.flatnonzero(partitions == partition)


def _update_hashes(hashes: Array, rows: FieldRows) -> None:
    words = _convert_to_words(rows)
    for row_slice in iter_chunk_slices(len(words), 1, CACHE_CHUNK_ROWS):
        for column in words[row_slice].T:
            hashes[row_slice] = draw_bits(hashes[row_slice], column + np.uint64(1))


def _convert_to_words(rows: FieldRows) -> Array:
    """Return a uint64 matrix: the bytes of each short row, or the hash of each long one."""
    if isinstance(rows, EncodedRows):
        return _hash_buffers(map(rows.get_file, range(len(rows))))
    if rows.dtype.kind == "f":
        rows = rows + 0  # Turns -0.0 into 0.0, and copies.
        rows[np.isnan(rows)] = np.nan  # NaN has many bit patterns.
    row_bytes = np.ascontiguousarray(rows).reshape(len(rows), -1).view(np.uint8)
    width = row_bytes.shape[1]
    if width > MAX_VECTORIZED_ROW_BYTES:
        return _hash_buffers(row.data for row in row_bytes)
    if width % 8:
        row_bytes = np.pad(row_bytes, [(0, 0), (0, -width % 8)])
    return row_bytes.view(np.uint64)


def _hash_buffers(buffers: Iterator[memoryview]) -> Array:
    return np.fromiter(map(xxh3_64_intdigest, buffers), np.uint64)[:, None]
