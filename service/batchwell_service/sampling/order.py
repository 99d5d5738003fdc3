"""The global order: which row is at each position, epoch after epoch."""

from collections.abc import Hashable, Iterator
from operator import attrgetter
from threading import Condition

import numpy as np
from cachetools import LRUCache, cached

from batchwell._core import hashing
from batchwell._core.arrays import Array
from batchwell._core.options import Options
from batchwell._core.schedule import StepRange
from batchwell_service import limits
from batchwell_service.sampling.lru_cache import create_lru_cache
from batchwell_service.sampling.selection import Selection
from batchwell_service.sampling.shuffle import compute_permutations
from batchwell_service.storage.dataset import Dataset

MAX_WHOLE_EPOCH_ROWS = 1 << 21  # A longer epoch is computed and cached in windows.
MIN_WINDOW_ROWS = 1 << 19
MAX_WINDOWS = 16  # In an epoch. Each costs one pass of hashing over all rows.
MAX_CHEAP_ROWS = 10_000  # Shuffling so few takes about as long as handing the work to a thread.

_windows: LRUCache[Hashable, Array] = create_lru_cache(
    limits.ORDER_CACHE_BYTES, attrgetter("nbytes")
)
_condition = Condition()


class Order:
    """The order of one selection under one seed. It holds no window: those are shared."""

    def __init__(self, dataset: Dataset, selection: Selection, options: Options) -> None:
        self._dataset, self._selection = dataset, selection
        self._seed = options.seed if options.shuffle else None
        self._balance = options.balance
        self._row_count = self._window_rows = selection.info.rows
        if self._row_count > MAX_WHOLE_EPOCH_ROWS and not options.balance:
            self._window_rows = max(MIN_WINDOW_ROWS, -(-self._row_count // MAX_WINDOWS))
        self._latest: tuple[StepRange, Array] | None = None

    def get_indexes(self, step_range: StepRange) -> Array:
        """Return the row indexes at the positions of `step_range`."""
        if self._latest is None or self._latest[0] != step_range:  # Each field asks in turn.
            self._latest = step_range, self._compute_indexes(step_range)
        return self._latest[1]

    def is_cached(self, step_range: StepRange) -> bool:
        """Return whether `get_indexes` is fast enough for the event loop."""
        if self._row_count <= MAX_CHEAP_ROWS:
            return True
        starts = self._iter_window_starts(_get_span(step_range))
        with _condition:
            return all(self._make_key(start) in _windows for start in starts)

    def prefetch(self, position: int) -> None:
        for start in self._iter_window_starts(range(position, position + 1)):
            self._get_window(start)

    def get_epoch(self, epoch: int) -> Array:
        span = range(epoch * self._row_count, (epoch + 1) * self._row_count)
        return np.concatenate([self._get_window(start) for start in self._iter_window_starts(span)])

    def find_positions(self, index: int, epoch: int) -> Array:
        """Return the offsets in `epoch` at which the row `index` is served."""
        return np.flatnonzero(self.get_epoch(epoch) == index)

    def _compute_indexes(self, step_range: StepRange) -> Array:
        span, positions = _get_span(step_range), step_range.get_positions()
        first_epoch, last_epoch = span.start // self._row_count, (span.stop - 1) // self._row_count
        if last_epoch - first_epoch >= 2:  # A tiny split's epochs are not worth caching.
            orders = self._compute_epochs(np.arange(first_epoch, last_epoch + 1))
            return orders.take(positions - first_epoch * self._row_count)

        indexes = np.empty(len(positions), np.uint32)
        for start in self._iter_window_starts(span):
            window = self._get_window(start)
            inside = slice(*positions.searchsorted([start, start + len(window)]))
            indexes[inside] = window.take(positions[inside] - start)
        return indexes

    def _iter_window_starts(self, span: range) -> Iterator[int]:
        position = span.start
        while position < span.stop:
            epoch, offset = divmod(position, self._row_count)
            start = position - offset % self._window_rows
            yield start
            position = min(start + self._window_rows, (epoch + 1) * self._row_count)

    def _make_key(self, start: int) -> Hashable:
        is_same_each_epoch = self._seed is None
        position = start % self._row_count if is_same_each_epoch else start
        return self._selection.key, self._seed, position

    @cached(_windows, _make_key, condition=_condition)
    def _get_window(self, start: int) -> Array:
        epoch, offset = divmod(start, self._row_count)
        if self._window_rows == self._row_count:
            return self._compute_epochs(np.array([epoch])).reshape(-1)

        rows = self._selection.get_indexes(self._dataset)
        window = range(offset, min(offset + self._window_rows, self._row_count))
        if self._seed is None:
            return rows[window.start : window.stop].copy()  # A view would keep the file mapped.

        from batchwell_service.sampling.shuffle_window import compute_permutation_window

        key = hashing.derive_key("order", self._seed)
        return rows.take(compute_permutation_window(self._row_count, key, epoch, window))

    def _compute_epochs(self, epochs: Array) -> Array:
        """Return row indexes of shape (epochs, rows)."""
        rows = self._selection.get_indexes(self._dataset)
        if self._seed is None:
            order = self._balance_classes(rows[None], np.zeros(1, int)) if self._balance else rows
            return np.tile(order, (len(epochs), 1))
        order_key = hashing.derive_key("order", self._seed)
        shuffled = rows.take(compute_permutations(len(rows), order_key, epochs))
        if not self._balance:
            return shuffled
        balance_key = hashing.derive_key("balance", self._seed)
        balanced = self._balance_classes(shuffled, epochs)
        return _take_along_rows(balanced, compute_permutations(len(rows), balance_key, epochs))

    def _balance_classes(self, orders: Array, epochs: Array) -> Array:
        """Take the classes round-robin. A class repeats rows only once it has used them all."""
        labels = self._selection.read_rows(self._dataset, "y", orders.ravel())
        assert isinstance(labels, np.ndarray)
        labels = labels.reshape(orders.shape)
        counts = np.bincount(labels[0])
        narrow_labels = labels.astype(np.min_scalar_type(len(counts)))  # Sorted in linear time.
        by_class = _take_along_rows(orders, narrow_labels.argsort(kind="stable"))

        counts = counts[counts > 0]
        round_count, remainder = divmod(orders.shape[1], len(counts))
        offsets = counts.cumsum() - counts + np.arange(round_count + 1)[:, None] % counts
        # The classes that get one more row rotate from epoch to epoch.
        extra_classes = np.add.outer(epochs * remainder, np.arange(remainder)) % len(counts)
        last_round = _take_along_rows(by_class, offsets[-1][extra_classes])
        return np.hstack([by_class.take(offsets[:-1].ravel(), axis=1), last_round])


def _get_span(step_range: StepRange) -> range:
    """Return the positions from the first row of `step_range` to its last."""
    last_batch = step_range.first + (step_range.steps - 1) * step_range.stride
    return range(step_range.first, last_batch + step_range.size)


def _take_along_rows(orders: Array, offsets: Array) -> Array:
    """`np.take_along_axis(orders, offsets, 1)`, several times as fast."""
    return orders.take(offsets + np.arange(0, orders.size, orders.shape[1])[:, None])
