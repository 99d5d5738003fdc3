"""What kind of label the label columns hold: classes, a regression target or a vector."""

import numpy as np

from batchwell._core.arrays import Array, iter_chunk_slices
from batchwell._core.errors import BatchwellError
from batchwell._core.inputs import Column
from batchwell._core.notes import Note
from batchwell._core.schema import FieldInfo
from batchwell._encoding import cells
from batchwell_service.ingest.inference.categories import infer_categories
from batchwell_service.ingest.inference.number_format import FEW_VALUES
from batchwell_service.ingest.inference.profile import CHUNK_ROWS, TableProfile, is_whole
from batchwell_service.ingest.options import IngestOptions
from batchwell_service.ingest.source_rows import SourceRows
from batchwell_service.readers.split_names import is_label_name

MAX_CLASSES = 100_000
_CLASS_KEYS = ("class", "category", "classlabel")


def infer_label_field(
    rows: SourceRows,
    label: list[str],
    profile: TableProfile,
    options: IngestOptions,
    notes: list[Note],
) -> tuple[FieldInfo | None, list[Column]]:
    """Return the field `y`, or None if the label column is empty, and `Inputs.label_columns`."""
    if len(label) > 1:
        return _infer_vector_label(label, profile, options)
    options.reject_flags(["multi_label"], "with one label column. Name several: --label A,B,C")
    [name] = label
    column = profile[name]
    if name in rows.class_names and not options.regression:
        return make_class_field(rows.class_names[name]), []
    if column.is_empty:
        return None, []
    keeps_spelling = column.has_leading_zeros or column.has_long_integers
    if options.regression or (column.is_numeric and not keeps_spelling):
        number_format = profile.describe_numbers(name)
        numbers = profile.get_numbers(number_format)
        return _infer_numeric_label(rows, name, numbers, options, notes), [number_format]

    classes = infer_categories(column, options, notes)
    if marker := column.missing_word:
        notes.append(Note("missing_label_marker", name, {"marker": marker}))
    _check_class_count(name, len(classes), rows, options)
    return make_class_field(classes), []


def make_class_field(classes: list[str]) -> FieldInfo:
    return FieldInfo(kind="class", dtype="int32", shape=(), classes=classes)


def is_regression_target(name: str, values: Array, rows: SourceRows) -> bool:
    """Decide for the sorted distinct integers `values`: many or scattered ones are a target."""
    lowest, highest = float(values[0]), float(values[-1])
    are_numbered = lowest in (0, 1) and len(values) >= 0.9 * (highest - lowest + 1)
    do_repeat = len(values) <= len(rows) / 2
    # In a sample of a few rows, even classes do not repeat.
    are_small = highest < (100 if is_label_name(name) else FEW_VALUES)
    are_few = len(values) <= FEW_VALUES
    if (are_numbered and do_repeat) or (are_few and (do_repeat or are_small)):
        return False
    if cells.get_column_key(name) in _CLASS_KEYS:
        return False
    x = rows.parts[0].x
    if x is None or rows.columns[name].dtype.kind not in "iu":
        return True
    # An integer array holds classes, unless it labels flat rows and its values rarely repeat.
    return len(x.shape) == 2 and lowest > 1 and len(values) > len(rows) / 5


def _infer_numeric_label(
    rows: SourceRows, name: str, numbers: Array, options: IngestOptions, notes: list[Note]
) -> FieldInfo:
    is_target = options.regression
    if is_target is None and not is_whole(numbers):
        is_target = True
    if not is_target:
        values = _find_distinct_numbers(numbers)
        if is_target is None:
            is_target = not len(values) or is_regression_target(name, values, rows)
    if is_target:
        minimum, maximum = float(np.fmin.reduce(numbers)), float(np.fmax.reduce(numbers))
        notes.append(Note("target_range", name, {"minimum": minimum, "maximum": maximum}))
        return FieldInfo(kind="raw", dtype="float32", shape=())

    _check_class_count(name, len(values), rows, options)
    is_from_table = rows.parts[0].is_table or rows.parts[0].id
    if options.regression is None and len(values) > 2 and is_from_table:
        notes.append(Note("integer_classes", name))
    return make_class_field(list(map(cells.format_cell, values.tolist())))


def _infer_vector_label(
    label: list[str], profile: TableProfile, options: IngestOptions
) -> tuple[FieldInfo, list[Column]]:
    columns = list(map(profile.describe_numbers, label))
    if not (options.regression or options.multi_label):
        return make_class_field(label), columns
    for column in columns if options.multi_label else []:
        numbers = profile.get_numbers(column)
        is_invalid = ~np.isin(numbers, (0, 1)) & ~np.isnan(numbers)
        if is_invalid.any():
            raise BatchwellError(
                f"--multi-label takes columns of 0 and 1, but {column.name!r} holds "
                f"{numbers[is_invalid.argmax()]:g}. For several targets, pass --regression.",
                "bad_file",
            )
    return FieldInfo(kind="raw", dtype="float32", shape=(len(label),)), columns


def _find_distinct_numbers(numbers: Array) -> Array:
    chunks = iter_chunk_slices(len(numbers), 1, CHUNK_ROWS)
    values = np.unique(np.concatenate([np.unique(numbers[chunk]) for chunk in chunks]))
    distinct: Array = values[~np.isnan(values)]
    return distinct


def _check_class_count(name: str, count: int, rows: SourceRows, options: IngestOptions) -> None:
    is_nearly_unique = count > max(FEW_VALUES, 0.9 * len(rows)) and rows.parts[0].is_table
    if count > MAX_CLASSES or (is_nearly_unique and options.regression is None):
        raise BatchwellError(
            f"The label {name!r} has {count:,} different values in {len(rows):,} rows. Choose "
            f"another with --label, or pass --regression or --classes (for up to {MAX_CLASSES:,}).",
            "bad_file",
        )
