"""One pass through the cache: the server sends row indexes, and only the missing rows."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from batchwell._core.arrays import Array, InputRows
from batchwell._core.info import SelectionInfo
from batchwell._streaming.blocks import (
    RemoteDataset,
    RowDownload,
    StoredBlock,
    StoredSpecs,
    get_array_row_bytes,
)
from batchwell._streaming.cache.dataset_cache import DatasetCache
from batchwell._streaming.rows import RowQueue, RowsByField, concatenate_rows, take_rows

MAX_UNCACHED_ROW_BYTES = 8  # Fields this small in total are sent with the 4 bytes of the index.
# Missing rows are requested a window at a time, so that other processes' writes are noticed.
WINDOW_BYTES = 32 << 20
ENCODED_WINDOW_ROWS = 1024
FIRST_BLOCK_DIVISOR = 8  # The first window has smaller blocks, so the first batch arrives sooner.


def select_cached_fields(specs: StoredSpecs, info: SelectionInfo) -> StoredSpecs:
    """Return the fields to cache. Class labels depend on the option `classes`, so never those."""
    uncached_names = [name for name in specs if name == info.roles.y and info.classes is not None]
    array_row_bytes = {name: spec.row_bytes for name, spec in specs.items() if spec}
    uncached_bytes = sum(array_row_bytes[name] for name in uncached_names)
    for name, row_bytes in array_row_bytes.items():
        if name not in uncached_names and uncached_bytes + row_bytes <= MAX_UNCACHED_ROW_BYTES:
            uncached_names.append(name)
            uncached_bytes += row_bytes
    return {name: spec for name, spec in specs.items() if name not in uncached_names}


class CachedPass:
    def __init__(self, dataset: RemoteDataset, cache: DatasetCache, block_rows: int) -> None:
        self._dataset = dataset
        self._cache = cache
        self._block_rows = block_rows
        is_encoded = None in cache.specs.values()
        array_window_rows = WINDOW_BYTES // get_array_row_bytes(cache.specs)
        self._window_rows = ENCODED_WINDOW_ROWS if is_encoded else array_window_rows
        self._can_append = True

    def add_cached_fields(self, index_blocks: Iterable[StoredBlock]) -> Iterator[StoredBlock]:
        """Complete blocks that lack the cached fields, reading `block_rows` at a time."""
        block_rows = self._block_rows // FIRST_BLOCK_DIVISOR
        for index_block in index_blocks:
            for window in index_block.split_steps(self._window_rows):
                self._cache.mark_used()
                if self._cache.is_verified(window.indexes):
                    yield window._replace(open_mapped_rows=self._open_mapped_rows)
                else:
                    yield from self._read_window(window, block_rows)
                block_rows = self._block_rows

    @contextmanager
    def _open_mapped_rows(self, indexes: Array) -> Iterator[Mapping[str, InputRows]]:
        with self._cache.map_verified_rows(indexes) as rows:
            if rows is not None:
                yield rows
                return
        yield self._read_cached_rows(indexes)

    def _read_window(self, window: StoredBlock, block_rows: int) -> Iterator[StoredBlock]:
        is_missing = ~self._cache.find_cached(window.indexes)
        if self._can_append:
            _unmark_repeats(is_missing, window.indexes)
        downloads = self._start_download(window.indexes[is_missing])
        start = 0
        for block in window.split_steps(block_rows):
            stop = start + len(block.indexes)
            rows = self._read_rows(block.indexes, is_missing[start:stop], downloads)
            yield block._replace(rows=block.rows | rows)
            start = stop

    def _read_rows(self, indexes: Array, is_missing: Array, downloads: RowQueue) -> RowsByField:
        missing_indexes = indexes[is_missing]
        if not len(missing_indexes):
            return self._read_cached_rows(indexes)
        downloaded_rows = downloads.take(len(missing_indexes))
        self._append_rows(missing_indexes, downloaded_rows)
        if len(missing_indexes) == len(indexes):
            return downloaded_rows
        cached_rows = self._read_cached_rows(indexes[~is_missing])
        sources = np.empty(len(indexes), np.intp)
        sources[np.argsort(is_missing, kind="stable")] = np.arange(len(indexes))
        return take_rows(concatenate_rows([cached_rows, downloaded_rows]), sources)

    def _read_cached_rows(self, indexes: Array) -> RowsByField:
        """Read rows from the cache, and download those that turn out damaged or evicted."""
        rows, is_intact = self._cache.read(indexes)
        if is_intact.all():
            return rows
        damaged_indexes, inverse = np.unique(indexes[~is_intact], return_inverse=True)
        replacements = self._start_download(damaged_indexes).take(len(damaged_indexes))
        self._append_rows(damaged_indexes, replacements)
        sources = np.arange(len(indexes))
        sources[~is_intact] = len(indexes) + inverse
        return take_rows(concatenate_rows([rows, replacements]), sources)

    def _start_download(self, indexes: Array) -> RowQueue:
        return RowQueue(iter(RowDownload(self._dataset, self._cache.specs, indexes)))

    def _append_rows(self, indexes: Array, rows: RowsByField) -> None:
        if self._can_append:
            self._can_append = self._cache.append(indexes, rows)


def _unmark_repeats(is_missing: Array, indexes: Array) -> None:
    """A row that occurs again, as with `balance` or `repeat`, will be cached by then."""
    missing_offsets = np.flatnonzero(is_missing)
    sorted_indexes = np.sort(indexes[missing_offsets])
    if (sorted_indexes[1:] == sorted_indexes[:-1]).any():
        _, first_occurrences = np.unique(indexes[missing_offsets], return_index=True)
        is_missing[:] = False
        is_missing[missing_offsets[first_occurrences]] = True
