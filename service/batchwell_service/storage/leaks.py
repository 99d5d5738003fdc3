"""The leak report: what would make an evaluation misleading.

`duplicates` is the result of `find_duplicates`. `labels` are the rows of `y`, of any kind, or None
for a dataset without `y`. `classes` is None unless `y` is a class field.
"""

from collections.abc import Mapping
from itertools import combinations

import numpy as np

from batchwell._core.arrays import Array
from batchwell._core.errors import BatchwellError, format_suggestion
from batchwell._core.info import Leaks
from batchwell_service.storage.chunks import iter_row_slices
from batchwell_service.storage.dataset import Dataset
from batchwell_service.storage.duplicates import (
    compute_row_hashes,
    find_duplicates,
    find_repeated_rows,
    select_input_rows,
)
from batchwell_service.storage.mapped import ReadableArray, ReadableRows

CONFLICTS_KEY = "conflicting_rows"
GROUP_PREFIX = "a group of "


def find_leaks(
    duplicates: Array,
    labels: ReadableRows | None,
    classes: list[str] | None,
    splits: Mapping[str, Array],
    *,
    groups: Array | None = None,
) -> Leaks:
    """Return the leak report. `groups` are the user's, which splits from files may divide."""
    shared_rows = count_shared_rows(duplicates, splits)
    if groups is not None:
        shared_groups = count_shared_rows(groups, splits)
        shared_rows |= {GROUP_PREFIX + pair: count for pair, count in shared_groups.items()}
    return Leaks(
        shared_rows=shared_rows,
        conflicting_rows=len(find_conflicting_rows(duplicates, labels, classes)),
        missing_classes=_find_missing_classes(labels, classes, splits),
    )


def add_shared_training_rows(
    leaks: Leaks, reference: Dataset, row_hashes: Array, splits: Mapping[str, Array]
) -> Leaks:
    """Return `leaks` with the rows that are also in the `train` split of `reference`."""
    if "train" not in reference.info.splits:
        return leaks
    reference_hashes = compute_row_hashes(*select_input_rows(reference.info, reference.field_rows))
    is_shared = np.isin(row_hashes, reference_hashes[reference.splits["train"]])
    shared_rows = dict(leaks.shared_rows)
    for split, indexes in splits.items():
        if count := np.count_nonzero(is_shared[indexes]):
            shared_rows[f"train of {reference.info.name}/{split}"] = int(count)
    return leaks.model_copy(update={"shared_rows": shared_rows})


def has_label(labels: ReadableRows, classes: list[str] | None) -> Array:
    """Return, per row, whether it has a label: a class, or any value that is not NaN."""
    is_labelled = np.ones(len(labels), bool)
    if not isinstance(labels, ReadableArray) or (classes is None and labels.dtype.kind != "f"):
        return is_labelled
    for row_slice in iter_row_slices(labels):
        values = labels[row_slice]
        is_present = ~np.isnan(values) if classes is None else values >= 0
        is_labelled[row_slice] = is_present.reshape(len(values), -1).any(axis=1)
    return is_labelled


def count_classes(labels: ReadableArray, indexes: Array, class_count: int) -> Array:
    """Return the number of rows of each class among `indexes`."""
    counts = np.zeros(class_count, np.int64)
    for index_slice in iter_row_slices(indexes):
        values = labels.take(indexes[index_slice])
        counts += np.bincount(values[values >= 0], minlength=class_count)
    return counts


def count_shared_rows(duplicates: Array, splits: Mapping[str, Array]) -> dict[str, int]:
    """Return, by "a/b", the number of rows of split b that have a duplicate in split a."""
    counts = {}
    for first, second in combinations(splits, 2):
        if count := len(_find_shared_rows(duplicates, splits[first], splits[second])):
            counts[f"{first}/{second}"] = count
    return counts


def find_conflicting_rows(
    duplicates: Array, labels: ReadableRows | None, classes: list[str] | None
) -> Array:
    """Return an (N, 2) array: a duplicate with another label, and each row that has one."""
    repeated = find_repeated_rows(duplicates)
    if labels is None or not len(repeated):
        return np.empty((0, 2), np.int64)
    is_candidate = np.zeros(len(duplicates), bool)
    is_candidate[repeated] = is_candidate[duplicates[repeated]] = True
    indexes = np.flatnonzero(is_candidate & has_label(labels, classes))
    label_hashes, sets = compute_row_hashes(labels), duplicates[indexes]

    # Per set of duplicates: its first labelled row, and its first row with another label.
    first_rows = _find_first_rows(sets, indexes, len(duplicates))[sets]
    differs = label_hashes[indexes] != label_hashes[first_rows]
    other_rows = _find_first_rows(sets[differs], indexes[differs], len(duplicates))[sets]
    partners = np.where(differs, first_rows, other_rows)
    has_partner = partners < len(duplicates)
    return np.stack([partners[has_partner], indexes[has_partner]], axis=1)


def _find_first_rows(sets: Array, indexes: Array, row_count: int) -> Array:
    """Return, by set of duplicates, its lowest entry of `indexes`, or `row_count` without any."""
    first_rows = np.full(row_count, row_count, np.uint32)
    np.minimum.at(first_rows, sets, indexes.astype(np.uint32, copy=False))
    return first_rows


def _find_shared_rows(duplicates: Array, first_split: Array, second_split: Array) -> Array:
    is_in_first = np.zeros(len(duplicates), bool)
    for index_slice in iter_row_slices(first_split):
        is_in_first[duplicates[first_split[index_slice]]] = True
    shared: Array = second_split[is_in_first[duplicates[second_split]]]
    return shared


def _find_missing_classes(
    labels: ReadableRows | None, classes: list[str] | None, splits: Mapping[str, Array]
) -> dict[str, list[str]]:
    if not classes:
        return {}
    assert isinstance(labels, ReadableArray)
    missing = {}
    for split, indexes in splits.items():
        counts = count_classes(labels, indexes, len(classes))
        if counts.any() and not counts.all():
            missing[split] = [classes[number] for number in np.flatnonzero(counts == 0)]
    return missing


def find_leak_pairs(dataset: Dataset, key: str) -> Array:
    """Return an (N, 2) array: a related row, and each row that the leak report counts at `key`.

    Args:
        dataset: If it has groups, its duplicates are not stored, and its rows are hashed again.
        key: A key of `leaks.shared_rows`, or "conflicting_rows".

    Raises:
        BatchwellError: `bad_option` if `key` is unknown or refers to another dataset.
    """
    info = dataset.info
    keys = [name for name in info.leaks.shared_rows if not name.startswith("train of ")]
    if key not in [*keys, CONFLICTS_KEY]:
        suggestion = format_suggestion(key, [*keys, CONFLICTS_KEY])
        raise BatchwellError(f"{info.name!r} has no pairs of rows for {key[:100]!r}. {suggestion}")
    duplicates = dataset.groups
    if info.inputs.group and not key.startswith(GROUP_PREFIX):
        duplicates = find_duplicates(*select_input_rows(info, dataset.field_rows))

    if key == CONFLICTS_KEY:
        if not info.leaks.conflicting_rows:
            return np.empty((0, 2), np.int64)
        return find_conflicting_rows(duplicates, dataset.get_field_rows("y"), info.classes)
    first, second = (dataset.splits[name] for name in key.removeprefix(GROUP_PREFIX).split("/"))
    shared = _find_shared_rows(duplicates, first, second)
    first_rows = _find_first_rows(duplicates[first], first, len(duplicates))
    return np.stack([first_rows[duplicates[shared]], shared], axis=1).astype(np.int64)
