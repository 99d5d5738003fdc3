"""The rows that a set of options selects, with their classes and statistics."""

from collections.abc import Hashable
from dataclasses import dataclass
from threading import Condition

import numpy as np
from cachetools import cached

from batchwell._core.arrays import Array, FieldRows
from batchwell._core.errors import BatchwellError
from batchwell._core.expressions import parse_split
from batchwell._core.info import SelectionInfo
from batchwell._core.options import SelectOptions, resolve_class_indexes
from batchwell._core.schema import FieldInfo
from batchwell_service.sampling.lru_cache import create_lru_cache
from batchwell_service.sampling.row_sets import compute_relabelling, get_selected_rows
from batchwell_service.storage.dataset import Dataset

INFO_CACHE_BYTES = 32 << 20
MAX_RETAINED_ROWS = 1 << 16


@dataclass(frozen=True, eq=False)
class Selection:
    """A paused stream holds its selection, so a large one looks its rows up in a shared cache."""

    key: Hashable
    info: SelectionInfo
    options: SelectOptions
    new_labels: Array | None  # By stored label, where `classes` relabels.
    retained_indexes: Array | None  # Of a small selection.

    def get_indexes(self, dataset: Dataset) -> Array:
        """Return the selected rows in stored order. This may compute them again."""
        if self.retained_indexes is not None:
            return self.retained_indexes
        return get_selected_rows(dataset, self.options)

    def read_rows(self, dataset: Dataset, name: str, indexes: Array) -> FieldRows:
        """As `Dataset.read_rows`, with the labels that `classes` gives."""
        if dataset.info.resolve_name(name) == dataset.info.roles.y and self.new_labels is not None:
            return self.new_labels.take(dataset.read_array(name, indexes))
        return dataset.read_rows(name, indexes)


def _estimate_size(selection: Selection) -> int:
    size = 4 * min(selection.info.rows, MAX_RETAINED_ROWS)
    for field in selection.info.fields.values():
        size += 200 * len(field.stats.mean if field.stats else ()) + 50 * len(field.classes or ())
    return size


def _make_key(dataset: Dataset, options: SelectOptions) -> Hashable:
    views = options.classes, options.fold, options.partition, options.balance
    return dataset.identity, options.split, options.fit_on, views


_selections = create_lru_cache(INFO_CACHE_BYTES, _estimate_size)
_condition = Condition()


def get_cached_selection(dataset: Dataset, options: SelectOptions) -> Selection | None:
    """Return the selection if that takes no computation."""
    with _condition:
        return _selections.get(_make_key(dataset, options))


@cached(_selections, _make_key, condition=_condition)
def get_selection(dataset: Dataset, options: SelectOptions) -> Selection:
    """Return the selection, computing it once however many requests ask at the same time."""
    info = dataset.info
    rows = get_selected_rows(dataset, options)
    is_labelled = _is_labelled(dataset, rows, options.split)
    if options.balance and not (is_labelled and info.classes is not None):
        raise BatchwellError("`balance` needs a class label on every row.")

    fields = dict(_fit_statistics(dataset, options))
    new_labels = None
    if options.classes is not None:
        assert info.classes is not None and info.roles.y is not None
        names = [info.classes[i] for i in resolve_class_indexes(options.classes, info.classes)]
        fields[info.roles.y] = fields[info.roles.y].model_copy(update={"classes": names})
        new_labels = compute_relabelling(dataset, options.classes)

    selection_info = SelectionInfo(
        fields=fields,
        roles=info.roles,
        inputs=info.inputs,
        fingerprint=info.fingerprint,
        rows=len(rows),
        dataset_rows=dataset.row_count,
        labelled=is_labelled,
    )
    retained_indexes = rows.copy() if len(rows) <= MAX_RETAINED_ROWS else None
    key = _make_key(dataset, options)
    return Selection(key, selection_info, options, new_labels, retained_indexes)


def _is_labelled(dataset: Dataset, rows: Array, split: str) -> bool:
    y = dataset.info.find_field("y")
    if y is None:
        return False
    if y.shape != () or y.encoded:  # Masks and vectors are too large to scan.
        return all(term.name != "unlabelled" for term in parse_split(split))
    labels = dataset.read_array("y", rows)
    return not (np.isnan(labels) if y.classes is None else labels < 0).any()


def _fit_statistics(dataset: Dataset, options: SelectOptions) -> dict[str, FieldInfo]:
    """Return the dataset's fields with the statistics of the rows that `fit_on` names."""
    if options.fit_on == "train" and options.fold is None:
        return dataset.info.fields
    if "train" not in dataset.info.splits and "train" in options.fit_on:
        raise BatchwellError(
            "`fit_on` names train, and this dataset has none. One added with --like has only the "
            "default statistics of the other dataset; for any others, use that one's preprocessor.",
            "unknown_split",
        )
    fit_options = SelectOptions(split=options.fit_on, fit_on=options.fit_on, fold=options.fold)
    if _make_key(dataset, fit_options) != _make_key(dataset, options):
        return get_selection(dataset, fit_options).info.fields  # Shared by all splits and views.

    rows = get_selected_rows(dataset, fit_options)
    return {
        name: field.model_copy(update={"stats": dataset.compute_statistics(name, rows)})
        if field.stats
        else field
        for name, field in dataset.info.fields.items()
    }
