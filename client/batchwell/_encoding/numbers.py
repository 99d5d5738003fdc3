"""One column of cells as numbers. Each value depends only on its cell and on the `Column`."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import timedelta

import numpy as np

from batchwell._core.arrays import Array
from batchwell._core.errors import BatchwellError
from batchwell._core.inputs import Column, Locate
from batchwell._core.notes import Note
from batchwell._encoding import cells

MAX_REPORTED_ERRORS = 5
MAX_QUOTED_CHARACTERS = 60
MAX_MAGNITUDE = 1e140  # The variance of larger values can overflow float64.


@dataclass(frozen=True)
class EncodingContext:
    """What all columns of one table share.

    Attributes:
        locate: Returns the origin of a row, for error messages.
        missing: The values that mean "missing" besides `cells.MISSING_MARKERS`.
        hint: The alternative to correcting an invalid cell, for error messages.
        notes: Receives the notes that encoding produces.
    """

    locate: Locate
    missing: Collection[str] = ()
    hint: str = "leave it empty"
    notes: list[Note] = field(default_factory=list)

    def locate_cell(self, row: int, column_name: str) -> str:
        return f"{self.locate(row)}, column {column_name!r}"


class _InvalidCellError(Exception):
    """Its message completes a sentence whose subject is the cell."""


def encode_numbers(column: Column, raw: Array, context: EncodingContext) -> Array:
    """Return the cells `raw` as numbers, with NaN for missing ones.

    Raises:
        BatchwellError: A cell is not a number, or is infinite or too large.
    """
    if raw.dtype.kind == "m":
        numbers = raw / np.timedelta64(1, "s")
    elif raw.dtype.kind in "biuf":
        numbers = raw
    else:
        numbers = _parse_column(column, raw, context)
    numbers = mask_numeric_markers(numbers, context.missing)
    if (row := find_out_of_range(numbers)) is not None:
        raise BatchwellError(
            f"{context.locate_cell(row, column.name)}: {describe_out_of_range(numbers[row])}. "
            f"Correct it, or {context.hint}.",
            "bad_file",
        )
    return numbers


def mask_numeric_markers(numbers: Array, missing: Collection[str]) -> Array:
    """Return `numbers` with NaN in place of the values that `missing` lists."""
    is_marker = np.isin(numbers, cells.parse_numeric_markers(missing)) if missing else False
    return np.where(is_marker, np.nan, numbers) if np.any(is_marker) else numbers


def find_out_of_range(numbers: Array) -> int | None:
    """Return the flat index of the first value whose magnitude exceeds `MAX_MAGNITUDE`."""
    if numbers.dtype.kind != "f":
        return None
    limit = min(MAX_MAGNITUDE, float(np.finfo(numbers.dtype).max))
    is_out_of_range = (numbers > limit) | (numbers < -limit)
    return int(is_out_of_range.argmax()) if is_out_of_range.any() else None


def describe_out_of_range(value: float) -> str:
    if np.isinf(value):
        return "the value is infinite"
    return f"the magnitude of {float(value)!r} is over the limit of {MAX_MAGNITUDE:g}"


def _parse_column(column: Column, raw: Array, context: EncodingContext) -> Array:
    values, indexes = cells.factorize(raw)
    numbers = np.empty(len(values))
    problems = []
    for index, value in enumerate(values):
        try:
            numbers[index] = _parse_cell(value, column, context)
        except _InvalidCellError as error:
            location = context.locate_cell(int(np.argmax(indexes == index)), column.name)
            text = cells.format_cell(value)[:MAX_QUOTED_CHARACTERS]
            problems.append(f"{location}: {text!r} {error}.")
            if len(problems) == MAX_REPORTED_ERRORS:
                break
    if problems:
        pronoun = "each" if len(problems) > 1 else "it"
        message = "\n".join(problems) + f" Correct {pronoun}, or {context.hint}."
        raise BatchwellError(message, "bad_file")
    return numbers.take(indexes)


def _parse_cell(value: object, column: Column, context: EncodingContext) -> float:
    text = cells.format_cell(value)
    if cells.is_missing_number(text) or text in context.missing:
        return np.nan
    if isinstance(value, int | float | np.number):
        return float(value)
    if isinstance(value, timedelta):
        return value.total_seconds()
    if text.lower() in cells.BOOLEANS:
        return cells.BOOLEANS[text.lower()]

    candidates = cells.parse_number_candidates(cells.strip_unit(text, column.unit))
    if not candidates:
        raise _InvalidCellError(f"is not {_describe_expected_cell(column)}")
    if len(candidates) == 1:
        return next(iter(candidates.values()))
    if candidates["."] != candidates[","] and column.decimal not in text:
        _check_grouping(text, column, context)
    return candidates[column.decimal]


def _check_grouping(text: str, column: Column, context: EncodingContext) -> None:
    """`text`, such as 1,234, is about to be read as thousands, but may be another locale's."""
    if column.grouped is False:
        raise _InvalidCellError(
            f"is ambiguous: the dataset's decimal separator is {column.decimal!r}, and its source "
            "did not group thousands"
        )
    if column.grouped is None and column.decimal == ",":
        is_noted = any(note.column == column.name for note in context.notes)
        if not is_noted:
            context.notes.append(Note("point_groups_thousands", column.name, {"text": text}))


def _describe_expected_cell(column: Column) -> str:
    if column.boolean:
        return "True or False"
    return f"a number in {column.unit!r}" if column.unit else "a number"
