"""Choosing whole groups for a held-out split."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from batchwell._core import hashing
from batchwell._core.arrays import Array
from batchwell_service.storage.groups import SharedGroups


class GroupSampler:
    """Takes whole groups in a seeded random order, and counts the taken rows by stratum."""

    def __init__(
        self,
        rows: Array,
        shared: SharedGroups,
        strata: Array,
        totals: Array,
        key: np.uint64,
        *,
        keeps_last_row: bool,
    ) -> None:
        self.is_taken = np.zeros(len(shared.sizes), bool)
        self._order = np.argsort(hashing.draw_bits(key, rows[shared.first_offsets]))
        self._totals: list[int] = totals.tolist()
        self._counts = [0] * len(totals)
        self._keeps_last_row = keeps_last_row

        cells = shared.group_indexes * len(totals) + strata[rows[shared.offsets]]
        cells, row_counts = np.unique(cells, return_counts=True)
        cell_groups, cell_strata = np.divmod(cells, len(totals))
        entries = list(zip(cell_strata.tolist(), row_counts.tolist(), strict=True))
        bounds = np.searchsorted(cell_groups, np.arange(len(shared.sizes) + 1)).tolist()
        # For each group: pairs of a stratum and the group's row count in it.
        self._contents: list[list[tuple[int, int]]] = [
            entries[start:stop] for start, stop in pairwise(bounds)
        ]

    def get_counts(self) -> Array:
        return np.array(self._counts, np.int64)

    def take_closest(self, targets: Array, max_counts: Array) -> None:
        """Take each group that lowers the squared error of the strata's held-out shares.

        A group that would take a stratum past its entry in `max_counts` is skipped.
        """
        target_counts, limits = targets.tolist(), max_counts.tolist()
        for group in self._iter_available(self._order):
            error_change = sum(
                count
                * (self._counts[stratum] + count / 2 - target_counts[stratum])
                / self._totals[stratum] ** 2
                for stratum, count in self._contents[group]
            )
            fits = all(
                self._counts[stratum] + count <= limits[stratum]
                for stratum, count in self._contents[group]
            )
            if fits and error_change < 0:
                self._take_group(group)

    def take_smallest(self, row_count: int, quotas: Array, *, at_least_one: bool) -> None:
        """Take groups up to about `row_count` rows, first those that deplete no stratum much."""
        order = sorted(self._order.tolist(), key=self._compute_largest_share)
        missing_rows = row_count - sum(self._counts)
        remaining_rows = sum(self._totals) - sum(self._counts)
        for group in self._iter_available(np.array(order, np.int64)):
            size = sum(count for _, count in self._contents[group])
            is_needed = any(self._counts[s] < max(1, quotas[s]) for s, _ in self._contents[group])
            fits = is_needed and size / 2 <= missing_rows
            if (fits or at_least_one) and size < remaining_rows:
                self._take_group(group)
                missing_rows -= size
                remaining_rows -= size
                at_least_one = False

    def _compute_largest_share(self, group: int) -> float:
        return max(count / self._totals[stratum] for stratum, count in self._contents[group])

    def _iter_available(self, order: Array) -> Iterator[int]:
        for group in order[~self.is_taken[order]].tolist():
            empties_stratum = any(
                self._counts[stratum] + count == self._totals[stratum]
                for stratum, count in self._contents[group]
            )
            if not (self._keeps_last_row and empties_stratum):
                yield group

    def _take_group(self, group: int) -> None:
        self.is_taken[group] = True
        for stratum, count in self._contents[group]:
            self._counts[stratum] += count
