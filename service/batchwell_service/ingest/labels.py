"""Applying a plan to the label columns: class numbers, regression targets or a vector per row."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from batchwell._core.arrays import Array
from batchwell._core.errors import BatchwellError
from batchwell._core.inputs import Column, Inputs
from batchwell._core.schema import FieldInfo
from batchwell._encoding.categories import NO_CLASS, encode_classes
from batchwell._encoding.columns import cast_rows
from batchwell._encoding.numbers import EncodingContext, encode_numbers
from batchwell_service.ingest.source_rows import SourceRows, get_arrays
from batchwell_service.readers.database import has_inexact_integers
from batchwell_service.readers.part import Part
from batchwell_service.storage.leaks import has_label

_MISSING_LABEL_HINT = "pass --missing VALUE to leave its rows unlabelled"


class Labels(NamedTuple):
    values: Array | None  # The rows of `y`. None if there is no `y`, or if it is an array.
    is_labelled: Array


def encode_labels(
    rows: SourceRows, inputs: Inputs, field: FieldInfo | None, is_ignored: Array
) -> Labels:
    """Return the rows of `field`, the label, which are missing where `is_ignored` is true."""
    if field is None:
        return Labels(None, ~is_ignored)
    if is_label_array(rows, inputs.label):
        is_present = np.concatenate([_find_labelled_rows(p, inputs.label[0]) for p in rows.parts])
        return Labels(None, is_present & ~is_ignored)

    context = EncodingContext(rows.locate_row, inputs.missing, _MISSING_LABEL_HINT)
    columns = select_label_columns(rows, inputs.label, is_ignored)
    if not columns:
        return Labels(make_missing_labels(field, len(rows)), np.zeros(len(rows), bool))
    for column in inputs.label_columns:
        if column.name in columns:
            columns[column.name] = encode_numbers(column, columns[column.name], context)

    if field.classes is None:
        values = _encode_targets(columns, field, context)
        return Labels(values, ~np.isnan(values.reshape(len(rows), -1)[:, 0]))
    if len(columns) > 1:
        values = _decode_one_hot(columns, context)
    else:
        [(name, cells)] = columns.items()
        values = encode_classes(name, cells, field.classes, context)
    return Labels(values.astype(field.dtype, copy=False), values != NO_CLASS)


def is_label_array(rows: SourceRows, label: list[str]) -> bool:
    return len(label) == 1 and any(label[0] in get_arrays(part) for part in rows.parts)


def make_missing_labels(field: FieldInfo, row_count: int) -> Array:
    """Return the rows of `field` for unlabelled rows, as a view that takes no memory."""
    dtype = np.dtype(field.dtype)
    missing_value = {"f": np.nan, "i": NO_CLASS, "u": 0}[dtype.kind]
    return np.broadcast_to(np.array(missing_value, dtype), (row_count, *field.shape))


def select_label_columns(rows: SourceRows, label: list[str], is_ignored: Array) -> dict[str, Array]:
    """Return the label columns, with missing values where `is_ignored`; none if all are absent."""
    if not any(name in rows.columns for name in label):
        return {}
    if absent := [name for name in label if name not in rows.columns]:
        rows.require_columns(absent, "Give all of the label's columns, or none.")
    return {name: _erase_cells(rows.columns[name], is_ignored) for name in label}


def _find_labelled_rows(part: Part, array_name: str) -> Array:
    array = get_arrays(part).get(array_name)
    if isinstance(array, np.ndarray) and len(array) == part.row_count:
        return has_label(array, None)
    return np.full(part.row_count, array is not None)


def _erase_cells(column: Array, is_erased: Array) -> Array:
    if not is_erased.any():
        return column
    if column.dtype == object or has_inexact_integers(column):
        return np.where(is_erased, np.array(None), column.astype(object))
    return np.where(is_erased, np.nan, column)


def _stack_numbers(columns: Mapping[str, Array], context: EncodingContext) -> Array:
    numbers = [encode_numbers(Column(name=name), raw, context) for name, raw in columns.items()]
    return numbers[0][:, None] if len(numbers) == 1 else np.column_stack(numbers)


def _encode_targets(
    columns: Mapping[str, Array], field: FieldInfo, context: EncodingContext
) -> Array:
    names = list(columns)
    if len(names) != np.prod(field.shape):
        raise BatchwellError(
            f"The label has the shape {field.shape}, and {len(names)} column(s) to fill it from."
        )
    targets = cast_rows(_stack_numbers(columns, context), field.dtype, context.locate, 0, names)
    is_missing = np.isnan(targets)
    is_incomplete = is_missing.any(axis=1) & ~is_missing.all(axis=1)
    if is_incomplete.any():
        row = int(is_incomplete.argmax())
        raise BatchwellError(
            f"{context.locate_cell(row, names[is_missing[row].argmax()])}: the value is missing, "
            "but the row has other label values. Give all of them, or none.",
            "bad_file",
        )
    return targets.reshape(len(targets), *field.shape)


def _decode_one_hot(columns: Mapping[str, Array], context: EncodingContext) -> Array:
    one_hot = np.nan_to_num(_stack_numbers(columns, context))
    is_invalid = ~np.isin(one_hot, (0, 1)).all(axis=1) | (one_hot.sum(axis=1) > 1)
    if is_invalid.any():
        raise BatchwellError(
            f"{context.locate(int(is_invalid.argmax()))}: the columns {', '.join(columns)} are not "
            "one-hot. For several labels or targets per row, pass --multi-label or --regression.",
            "bad_file",
        )
    return np.where(one_hot.any(axis=1), one_hot.argmax(axis=1), NO_CLASS)
