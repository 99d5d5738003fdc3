"""The groups among some rows: duplicates, or rows with the same `--group` value."""

from typing import NamedTuple

import numpy as np

from batchwell._core.arrays import Array, iter_chunk_slices

CHUNK_BYTES = 8 << 20


class SharedGroups(NamedTuple):
    """The groups that have several of the given rows. Every other row is a group by itself."""

    offsets: Array  # Of their rows among the given rows, ascending.
    group_indexes: Array  # For each of `offsets`: its group, counted from 0.
    first_offsets: Array  # For each group: the offset of its first row.
    sizes: Array  # For each group: its row count.


def find_shared_groups(rows: Array, groups: Array) -> SharedGroups:
    """Find the groups of several rows without sorting the others, which are usually most.

    Args:
        rows: Row indexes.
        groups: For each row of the dataset, the index of the first row of its group.
    """
    is_shared = np.zeros(len(groups), bool)
    for chunk in iter_chunk_slices(len(groups), 8, CHUNK_BYTES):
        is_repeat = groups[chunk] != np.arange(chunk.start, chunk.stop)
        is_shared[chunk] |= is_repeat
        is_shared[groups[chunk][is_repeat]] = True
    offsets = np.flatnonzero(is_shared[rows])

    # The other rows of a group may lie outside `rows`.
    group_ids = groups[rows[offsets]]
    _, inverse, sizes = np.unique(group_ids, return_inverse=True, return_counts=True)
    has_several = sizes[inverse] > 1
    offsets, group_ids = offsets[has_several], group_ids[has_several]

    _, firsts, group_indexes, sizes = np.unique(
        group_ids, return_index=True, return_inverse=True, return_counts=True
    )
    return SharedGroups(offsets, group_indexes, offsets[firsts], sizes)
