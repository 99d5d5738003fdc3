"""Seeded, stratified sampling of rows. A stratum is a class, or a range of a regression target."""

from collections.abc import Iterator

import numpy as np

from batchwell._core import hashing
from batchwell._core.arrays import Array, iter_chunk_slices
from batchwell_service.ingest.group_sampler import GroupSampler
from batchwell_service.storage.groups import find_shared_groups

MAX_TARGET_BINS = 10
CHUNK_BYTES = 1 << 20


def compute_strata(y: Array, classes: list[str] | None) -> Array:
    """Return each row's stratum: its class, or the quantile bin of its target."""
    if classes is not None:
        return np.maximum(y, 0).astype(np.min_scalar_type(len(classes)))
    bin_count = min(MAX_TARGET_BINS, len(y) // 10 + 1)  # A tenth of a bin must be a whole row.
    quantiles = np.arange(1, bin_count) / bin_count
    edges = np.nanquantile(y.astype(np.float64), quantiles, overwrite_input=True)
    strata = np.empty(len(y), np.uint8)
    for chunk in _iter_chunks(y):
        strata[chunk] = np.searchsorted(edges, y[chunk])
    return strata


def select_held_out(
    train: Array,
    share: float,
    strata: Array,
    groups: Array,
    *,
    seed: int,
    purpose: str,
    has_classes: bool,
    is_grouped: bool,
) -> Array:
    """Return about `share` of each stratum of the rows `train`, as whole groups.

    A group counts towards each stratum by the rows that it has there. Groups are chosen first,
    and single rows then complete each stratum's quota. No class loses its last row.

    Args:
        train: The row indexes to choose from.
        share: The fraction to hold out.
        strata: The stratum of each row of the dataset.
        groups: For each row of the dataset, the index of the first row of its group.
        seed: Keys the random choice, together with `purpose`.
        purpose: The name of the split that is being made.
        has_classes: Whether the strata are classes.
        is_grouped: Whether the user chose the groups. One is then held out even if it is too large.
    """
    key = hashing.derive_key(purpose, seed)
    totals = _count_strata(train, strata)
    # Rounding the running sum divides the share fairly among many small strata.
    quotas = np.diff(np.floor(totals.cumsum() * share + 0.5), prepend=0).astype(np.int64)
    quotas = np.minimum(quotas, np.maximum(totals - 1, 0))

    shared = find_shared_groups(train, groups)
    singles = np.delete(train, shared.offsets)
    single_counts = _count_strata(singles, strata, len(totals))
    sampler = GroupSampler(train, shared, strata, totals, key, keeps_last_row=has_classes)
    sampler.take_closest(targets=share * (totals - single_counts), max_counts=quotas)
    sampler.take_closest(targets=quotas - single_counts, max_counts=quotas)
    sampler.take_closest(targets=quotas - single_counts, max_counts=totals)
    single_quotas = np.clip(quotas - sampler.get_counts(), 0, single_counts)

    # Where groups are larger than their strata's quotas, only the total can be approached.
    group_quota = int(quotas.sum() - single_quotas.sum())
    held_out_count = sampler.get_counts().sum() + single_quotas.sum()
    if held_out_count < quotas.sum() / 2:
        sampler.take_smallest(group_quota, quotas, at_least_one=is_grouped and not held_out_count)

    shuffled = _shuffle_by_stratum(singles, strata, key)
    starts = single_counts.cumsum() - single_counts
    chosen = [shuffled[start : start + n] for start, n in zip(starts, single_quotas, strict=True)]
    held_out_groups = train[shared.offsets[sampler.is_taken[shared.group_indexes]]]
    return np.concatenate([held_out_groups, *chosen]).astype(np.uint32, copy=False)


def interleave_strata(rows: Array, strata: Array, seed: int) -> Array:
    """Return `rows` in a random order in which every slice has its share of each stratum."""
    totals = _count_strata(rows, strata)
    starts = totals.cumsum() - totals
    rows = _shuffle_by_stratum(rows, strata, hashing.derive_key("mix", seed))
    jitter_key = hashing.derive_key("jitter", seed)
    sort_keys = np.empty(len(rows), np.uint64)
    for chunk in _iter_chunks(rows):
        stratum = strata[rows[chunk]]
        ranks = np.arange(chunk.start, chunk.stop) - starts[stratum]
        jitter = hashing.draw_bits(jitter_key, rows[chunk]) / 2.0**64
        sort_keys[chunk] = (ranks + jitter) / totals[stratum] * 2.0**63
    return _sort_rows(rows, sort_keys, len(strata))


def _iter_chunks(rows: Array) -> Iterator[slice]:
    return iter_chunk_slices(len(rows), 8, CHUNK_BYTES)


def _count_strata(rows: Array, strata: Array, stratum_count: int = 0) -> Array:
    counts = np.zeros(stratum_count or int(strata.max()) + 1, np.int64)
    for chunk in _iter_chunks(rows):
        counts += np.bincount(strata[rows[chunk]], minlength=len(counts))
    return counts


def _shuffle_by_stratum(rows: Array, strata: Array, key: np.uint64) -> Array:
    """Return `rows` sorted by stratum, and in random order within each."""
    stratum_bits = max(1, int(strata.max()).bit_length())
    sort_keys = np.empty(len(rows), np.uint64)
    for chunk in _iter_chunks(rows):
        high_bits = strata[rows[chunk]].astype(np.uint64) << (64 - stratum_bits)
        sort_keys[chunk] = high_bits | hashing.draw_bits(key, rows[chunk]) >> stratum_bits
    return _sort_rows(rows, sort_keys, len(strata))


def _sort_rows(rows: Array, sort_keys: Array, dataset_rows: int) -> Array:
    """Sort in place with each row in its key's low bits: `argsort` is slower and needs a copy."""
    row_mask = np.uint64((1 << dataset_rows.bit_length()) - 1)
    for chunk in _iter_chunks(rows):
        sort_keys[chunk] = sort_keys[chunk] & ~row_mask | rows[chunk].astype(np.uint64)
    sort_keys.sort()
    sort_keys &= row_mask
    return sort_keys.astype(np.uint32)
