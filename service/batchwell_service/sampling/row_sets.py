"""From a split expression and the views to row indexes."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from operator import attrgetter
from threading import Condition
from typing import Any, TypeVar, cast

import numpy as np
from cachetools import LRUCache, cached

from batchwell._core.arrays import Array
from batchwell._core.errors import BatchwellError, format_suggestion
from batchwell._core.expressions import Term, parse_partition, parse_split
from batchwell._core.options import SelectOptions, resolve_class_indexes
from batchwell_service import limits
from batchwell_service.sampling import views
from batchwell_service.sampling.lru_cache import create_lru_cache
from batchwell_service.storage.dataset import Dataset

Fold = tuple[int, int] | None
Classes = tuple[int | str, ...] | None
Function = TypeVar("Function", bound=Callable[..., Array])

FOLD_SPLITS = ("train", "val")

_arrays: LRUCache[Hashable, Array] = create_lru_cache(
    limits.SELECTION_CACHE_BYTES, attrgetter("nbytes")
)
_condition = Condition()


def _cache_array(function: Function) -> Function:
    """Cache a function of a dataset and hashable arguments, without keeping the dataset open."""

    def make_key(dataset: Dataset, *arguments: Any) -> Hashable:
        return function.__name__, dataset.identity, arguments

    return cast(Function, cached(_arrays, make_key, condition=_condition)(function))


def get_splits(dataset: Dataset, fold: Fold) -> dict[str, Array]:
    """Return the rows of each split. With `fold`, `train` and `val` are its two sides."""
    if fold is None:
        return dataset.splits
    return dataset.splits | {name: _compute_fold_side(dataset, fold, name) for name in FOLD_SPLITS}


def get_selected_rows(dataset: Dataset, options: SelectOptions) -> Array:
    """Return the rows that `split`, `fold`, `classes` and `partition` select, in stored order."""
    terms = parse_split(options.split)
    is_filtered = options.classes is not None or options.partition is not None
    is_grouped_slice = _is_grouped(dataset) and any(term.first or term.last for term in terms)
    if len(terms) == 1 and not is_filtered and not is_grouped_slice:
        return _resolve_split(dataset, options.split, options.fold)  # A view, so never cached.
    return _compute_selected_rows(
        dataset, options.split, options.fold, options.classes, options.partition
    )


def compute_relabelling(dataset: Dataset, classes: Sequence[int | str]) -> Array:
    """Return each class's new index, or -1. The extra last entry maps "no label" (-1) to -1."""
    indexes = resolve_class_indexes(classes, dataset.info.classes)
    new_labels = np.full(len(dataset.info.classes or ()) + 1, -1, np.int32)
    new_labels[list(indexes)] = np.arange(len(indexes))
    return new_labels


@_cache_array
def _compute_selected_rows(
    dataset: Dataset, split: str, fold: Fold, classes: Classes, partition: str | None
) -> Array:
    rows = _filter_classes(dataset, _resolve_split(dataset, split, fold), classes)
    if not len(rows):
        raise BatchwellError(f"{split!r} has no rows of the chosen classes.")
    if partition is None:
        return rows

    names = {term.name for term in parse_split(split)}
    if fold is None or names.isdisjoint(FOLD_SPLITS):
        return _select_part(dataset, split, classes, partition)
    # Parts are assigned before the fold is taken, so a client owns the same rows in every fold.
    is_owned = np.zeros(dataset.row_count, bool)
    for expression in [_get_fold_pool(dataset), *names.difference(FOLD_SPLITS)]:
        is_owned[_select_part(dataset, expression, classes, partition)] = True
    if not len(rows := rows[is_owned[rows]]):
        raise BatchwellError(
            f"partition={partition} has no rows in {split!r} of fold={fold[0]},{fold[1]}. "
            "Use fewer parts or fewer folds."
        )
    return rows


def _select_part(dataset: Dataset, split: str, classes: Classes, partition: str) -> Array:
    alpha, part, part_count = parse_partition(partition)
    rows = _filter_classes(dataset, _resolve_split(dataset, split, None), classes)
    owned: Array = rows[_compute_parts(dataset, split, classes, alpha, part_count) == part]
    return owned


@_cache_array
def _compute_parts(
    dataset: Dataset, split: str, classes: Classes, alpha: float | None, part_count: int
) -> Array:
    """Return the part of each row of `split`. It is computed once for all parts."""
    rows = _filter_classes(dataset, _resolve_split(dataset, split, None), classes)
    if not _is_grouped(dataset):
        return _assign_parts(dataset, rows, alpha, part_count, "rows")
    leaders, group_indexes = views.find_group_leaders(rows, dataset.groups)
    return _assign_parts(dataset, rows[leaders], alpha, part_count, "groups").take(group_indexes)


def _assign_parts(
    dataset: Dataset, rows: Array, alpha: float | None, part_count: int, unit: str
) -> Array:
    if part_count > len(rows):
        raise BatchwellError(f"Cannot make {part_count:,} parts from {len(rows):,} {unit}.")
    if alpha is None:
        return views.assign_iid_parts(len(rows), part_count)
    if dataset.info.classes is None or (labels := dataset.read_array("y", rows)).min() < 0:
        raise BatchwellError("A dirichlet partition needs class labels. Use iid instead.")
    return views.assign_dirichlet_parts(labels, alpha, part_count)


def _filter_classes(dataset: Dataset, rows: Array, classes: Classes) -> Array:
    if classes is None:
        return rows
    is_chosen = compute_relabelling(dataset, classes) >= 0
    chosen: Array = rows[is_chosen[dataset.read_array("y", rows)]]
    return chosen


def _resolve_split(dataset: Dataset, expression: str, fold: Fold) -> Array:
    splits = get_splits(dataset, fold)
    summands = [_resolve_term(dataset, splits, term) for term in parse_split(expression)]
    row_count = sum(map(len, summands))
    if not row_count:
        sizes = ", ".join(f"{name} has {len(rows):,}" for name, rows in splits.items())
        hint = " Slices keep groups whole." if _is_grouped(dataset) else ""
        raise BatchwellError(f"{expression!r} selects no rows ({sizes}).{hint}")
    max_rows = limits.MAX_SPLIT_REPEATS * dataset.row_count
    limits.check_limit(
        row_count, max_rows, "rows in a sum of splits", "Use repeat to read rows again."
    )
    return summands[0] if len(summands) == 1 else np.concatenate(summands)


def _resolve_term(dataset: Dataset, splits: Mapping[str, Array], term: Term) -> Array:
    if term.name not in splits:
        is_all = term.name == "all"
        hint = f"Use {'+'.join(splits)}." if is_all else format_suggestion(term.name, splits)
        raise BatchwellError(f"Unknown split {term.name!r}. {hint}", "unknown_split")
    rows = splits[term.name]
    bounds = term.to_slice(len(rows))
    if _is_grouped(dataset) and bounds != slice(None):
        return views.slice_groups(rows, dataset.groups, bounds)
    return rows[bounds]


@_cache_array
def _compute_fold_side(dataset: Dataset, fold: tuple[int, int], name: str) -> Array:
    pool = _resolve_split(dataset, _get_fold_pool(dataset), None)
    side: Array = pool[_compute_fold_mask(dataset, fold) == (name == "val")]
    return side


@_cache_array
def _compute_fold_mask(dataset: Dataset, fold: tuple[int, int]) -> Array:
    pool = _resolve_split(dataset, _get_fold_pool(dataset), None)
    has_classes = dataset.info.classes is not None
    strata = dataset.read_array("y", pool) if has_classes else np.zeros(len(pool), np.uint8)
    return views.mark_held_out(pool, strata, dataset.groups, fold)


def _get_fold_pool(dataset: Dataset) -> str:
    if "train" not in dataset.info.splits:
        raise BatchwellError("`fold` divides train, and this dataset has none.", "unknown_split")
    return "train+val" if "val" in dataset.info.splits else "train"


def _is_grouped(dataset: Dataset) -> bool:
    return bool(dataset.info.inputs.group)
