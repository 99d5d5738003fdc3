"""Sequential passes over arrays that may be larger than memory."""

import mmap
import sys
from collections.abc import Iterator
from math import prod

import numpy as np
from numpy.lib.array_utils import byte_bounds

from batchwell._core.arrays import Array, EncodedRows, FieldRows, iter_chunk_slices
from batchwell_service.storage.mapped import ReadableArray, ReadableRows

CHUNK_BYTES = 4 << 20
ENCODED_CHUNK_ROWS = 128


def iter_row_slices(rows: ReadableRows, row_count: int | None = None) -> Iterator[slice]:
    """Divide `row_count` rows of a field (by default, all) into slices of a few megabytes."""
    row_count = len(rows) if row_count is None else row_count
    if isinstance(rows, ReadableArray):
        row_bytes = rows.dtype.itemsize * prod(rows.shape[1:])
        return iter_chunk_slices(row_count, row_bytes, CHUNK_BYTES)
    return iter_chunk_slices(row_count, 1, ENCODED_CHUNK_ROWS)


def iter_contiguous_chunks(array: ReadableArray) -> Iterator[Array]:
    """Yield `array` in C order, a few megabytes at a time."""
    for row_slice in iter_row_slices(array):
        chunk = array[row_slice]
        yield np.ascontiguousarray(chunk)
        release_pages(chunk)


def release_pages(rows: FieldRows) -> None:
    """Remove a view of a read-only memory map from this process's resident set.

    Its pages stay in the page cache. Other arrays are left unchanged.
    """
    view = rows.data if isinstance(rows, EncodedRows) else rows
    memory_map = _find_memory_map(view)
    if sys.platform == "win32" or memory_map is None or not view.size:
        return
    map_bytes = np.frombuffer(memory_map, np.uint8)
    if not map_bytes.flags.writeable:
        start, stop = (address - map_bytes.ctypes.data for address in byte_bounds(view))
        page_start = start - start % mmap.PAGESIZE
        memory_map.madvise(mmap.MADV_DONTNEED, page_start, stop - page_start)


def _find_memory_map(array: Array) -> mmap.mmap | None:
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return owner if isinstance(owner, mmap.mmap) else None
