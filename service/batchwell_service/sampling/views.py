"""Subsets of rows for experiments: folds, federated partitions and slices of whole groups.

None of them depends on the shuffle's seed.
"""

import numpy as np

from batchwell._core.arrays import Array, iter_chunk_slices
from batchwell._core.errors import BatchwellError
from batchwell_service.sampling.shuffle import compute_fixed_permutation
from batchwell_service.storage.groups import find_shared_groups

CHUNK_BYTES = 1 << 20


def mark_held_out(rows: Array, strata: Array, groups: Array, fold: tuple[int, int]) -> Array:
    """Return for each of `rows` whether it is in the fold's `val`.

    Groups are sorted by stratum, then by descending size, then randomly, and are assigned to the
    folds round-robin.

    Args:
        rows: The row indexes to divide.
        strata: For each of `rows`, its class.
        groups: For each row of the dataset, the index of the first row of its group.
        fold: The index of the fold, and the fold count.
    """
    fold_index, fold_count = fold
    shared = find_shared_groups(rows, groups)
    group_count = len(rows) - len(shared.offsets) + len(shared.sizes)
    if fold_count > group_count:
        raise BatchwellError(
            f"Cannot make {fold_count:,} folds: train and val have {group_count:,} different rows."
        )

    # Each group's sort key packs its stratum, the rank of its size and a unique tie-breaker.
    sizes, size_ranks = np.unique(-shared.sizes, return_inverse=True)
    tie_breakers = compute_fixed_permutation(len(rows), "fold")
    sort_keys = strata.astype(np.int64) * (len(sizes) + 1) + len(sizes)
    sort_keys[shared.first_offsets] += size_ranks - len(sizes)
    sort_keys *= len(rows)
    sort_keys += tie_breakers
    first_offsets = shared.first_offsets[shared.group_indexes]
    sort_keys[shared.offsets[shared.offsets != first_offsets]] = np.iinfo(np.int64).max
    sort_keys.sort()

    is_chosen = np.zeros(len(rows), bool)
    is_chosen[sort_keys[fold_index:group_count:fold_count] % len(rows)] = True
    is_held_out: Array = is_chosen[tie_breakers]
    is_held_out[shared.offsets] = is_held_out[first_offsets]
    return is_held_out


def slice_groups(rows: Array, groups: Array, bounds: slice) -> Array:
    """Return the groups that start within `bounds` when the groups of `rows` are laid end to end.

    Groups are ordered by where their first source row is in `rows`. Unlike a group's earliest
    occurrence, that does not favour large groups.
    """
    leaders, leader_indexes = find_group_leaders(rows, groups)
    sizes = np.bincount(leader_indexes, minlength=len(leaders))
    starts = sizes.cumsum() - sizes
    start, stop, _ = bounds.indices(len(rows))
    is_selected = (start <= starts) & (starts < stop)
    selected: Array = rows[is_selected[leader_indexes]]
    return selected


def find_group_leaders(rows: Array, groups: Array) -> tuple[Array, Array]:
    """Return the offset in `rows` of each group's lowest row index, and each row's group."""
    lowest_rows = np.full(len(groups), len(groups), np.uint32)
    group_ids = groups[rows]
    np.minimum.at(lowest_rows, group_ids, rows)
    offsets = np.flatnonzero(lowest_rows[group_ids] == rows)
    # A sum of splits can repeat a leader.
    offsets = np.sort(offsets[np.unique(rows[offsets], return_index=True)[1]])
    index_by_group = np.zeros(len(groups), np.uint32)
    index_by_group[group_ids[offsets]] = np.arange(len(offsets))
    return offsets, index_by_group[group_ids]


def assign_iid_parts(item_count: int, part_count: int) -> Array:
    """Return the part of each row or group, assigned round-robin in a fixed random order."""
    order = compute_fixed_permutation(item_count, "partition")
    parts = np.empty(item_count, np.uint16)
    for chunk in iter_chunk_slices(item_count, 8, CHUNK_BYTES):
        parts[order[chunk]] = np.arange(chunk.start, chunk.stop) % part_count
    return parts


def assign_dirichlet_parts(labels: Array, alpha: float, part_count: int) -> Array:
    """Return the part of each row or group, dividing each class in Dirichlet(`alpha`) shares."""
    order = compute_fixed_permutation(len(labels), "partition")
    class_sizes = np.bincount(labels)
    narrow_labels = labels.astype(np.min_scalar_type(len(class_sizes)))  # Sorted in linear time.
    by_class = order[np.argsort(narrow_labels[order], kind="stable")]

    parts = np.empty(len(labels), np.uint16)
    generator = np.random.RandomState(0)  # Unlike Generator's, its streams are frozen (NEP 19).
    class_sizes = class_sizes[class_sizes > 0]
    for members in np.split(by_class, class_sizes.cumsum()[:-1]):
        # Gamma(a) = Gamma(a + 1) * U ** (1 / a), in logarithms so that a small a cannot underflow.
        log_shares = np.log(generator.standard_gamma(alpha + 1, part_count))
        log_shares -= generator.standard_exponential(part_count) / alpha
        bounds = np.exp(log_shares - log_shares.max()).cumsum()
        midpoints = (np.arange(len(members)) + 0.5) / len(members) * bounds[-1]
        parts[members] = np.searchsorted(bounds, midpoints)
    _fill_empty_parts(parts, order, part_count)
    return parts


def _fill_empty_parts(parts: Array, order: Array, part_count: int) -> None:
    """Move one item into each empty part, without emptying another."""
    empty_parts = np.flatnonzero(np.bincount(parts, minlength=part_count) == 0)
    # Each part keeps its first item, so the first `part_count` items include enough others.
    candidates = order[:part_count]
    kept_offsets = np.unique(parts[candidates], return_index=True)[1]
    parts[np.delete(candidates, kept_offsets)[: len(empty_parts)]] = empty_parts
