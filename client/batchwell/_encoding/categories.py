"""One column of names as one-hot features or as class numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from batchwell._core.arrays import Array, IndexedRows, iter_chunk_slices
from batchwell._core.errors import BatchwellError
from batchwell._core.inputs import Column
from batchwell._core.notes import Note, format_list
from batchwell._encoding import cells
from batchwell._encoding.numbers import MAX_QUOTED_CHARACTERS, EncodingContext

NO_CLASS = -1
_CHUNK_BYTES = 4 << 20
_CHECKED_SPELLINGS = ("1", "true")
_UNCHECKED_SPELLINGS = ("0", "false")


def encode_one_hot(column: Column, raw: Array, context: EncodingContext) -> IndexedRows:
    """Return the one-hot rows of the cells `raw`. A new category is 0 in every feature."""
    categories = column.categories or []
    values, indexes = cells.factorize(raw)
    texts = _normalize_checkbox(list(map(cells.format_cell, values)), categories)
    category_indexes = np.array(cells.match_names(texts, _get_spellings(categories, values)), int)
    markers = {*cells.MISSING_MARKERS, *context.missing}.difference(categories)
    is_missing = np.array([text in markers for text in texts], bool)

    new_texts = [texts[index] for index in np.flatnonzero((category_indexes < 0) & ~is_missing)]
    if new_texts:
        details = {"count": len(new_texts), "example": new_texts[0]}
        context.notes.append(Note("new_categories", column.name, details))
    _note_category_read_as_nan(column, values, texts, context)

    one_hot = (category_indexes[:, None] == np.arange(len(column.features))).astype(np.float32)
    one_hot[is_missing] = _get_missing_row(column)
    return IndexedRows(one_hot, indexes)


def encode_classes(
    column_name: str, raw: Array, classes: Sequence[str], context: EncodingContext
) -> Array:
    """Return the int32 class number of each cell of `raw`, or `NO_CLASS` for a missing one.

    Raises:
        BatchwellError: A cell names none of `classes`.
    """
    class_texts = list(map(cells.format_cell, classes))
    # A class may be named NA, but None and NaN are never names.
    markers = cells.MISSING_MARKERS.difference(class_texts).union(context.missing)
    class_numbers = np.empty(len(raw), np.int32)
    for chunk in iter_chunk_slices(len(raw), np.dtype(np.intp).itemsize, _CHUNK_BYTES):
        values, indexes = cells.factorize(raw[chunk])
        texts = list(map(cells.format_cell, values))
        numbers = np.array(cells.match_names(texts, class_texts))
        is_null = np.array([value is None or value != value for value in values])
        is_missing = is_null | np.array([text in markers for text in texts])
        is_unknown = (numbers < 0) & ~is_missing
        if is_unknown.any():
            offset = int(is_unknown[indexes].argmax())
            text = texts[indexes[offset]][:MAX_QUOTED_CHARACTERS]
            raise BatchwellError(
                f"{context.locate_cell(chunk.start + offset, column_name)}: {text!r} is none of "
                f"the classes ({format_list(class_texts)}). Correct it, or {context.hint}.",
                "bad_file",
            )
        class_numbers[chunk] = np.where(is_missing, NO_CLASS, numbers).take(indexes)
    return class_numbers


def _get_missing_row(column: Column) -> Array:
    row = np.zeros(len(column.features), np.float32)
    if column.missing_encoding == "category":
        row[-1] = 1
    elif column.missing_encoding == "nan" and len(row) > 1:
        row[:] = np.nan
    return row


def _get_spellings(categories: list[str], values: list[Any]) -> list[str]:
    """Return `categories` as `values` would spell them: a numeric column has 7 for 007."""
    if not all(isinstance(value, int | float) for value in values):
        return categories
    spellings = []
    for category in categories:
        stripped = (category.lstrip("0") or "0") if category.isdecimal() else category
        spellings.append(category if stripped in categories else stripped)
    return spellings


def _normalize_checkbox(texts: list[str], categories: list[str]) -> list[str]:
    """Where the only category is 1 or True, accept both, and read 0 and False as empty."""
    if len(categories) != 1 or categories[0].lower() not in _CHECKED_SPELLINGS:
        return texts
    replacements = dict.fromkeys(_CHECKED_SPELLINGS, categories[0])
    replacements |= dict.fromkeys(_UNCHECKED_SPELLINGS, "")
    return [replacements.get(text.lower(), text) for text in texts]


def _note_category_read_as_nan(
    column: Column, values: list[Any], texts: list[str], context: EncodingContext
) -> None:
    """pandas reads categories such as NA and None as NaN by default."""
    has_nan = any(isinstance(value, float) and value != value for value in values)
    affected = {*cells.MISSING_MARKERS, "None"}.intersection(column.categories or ())
    if has_nan and (absent := affected.difference(texts)):
        context.notes.append(Note("category_read_as_nan", column.name, {"category": min(absent)}))
