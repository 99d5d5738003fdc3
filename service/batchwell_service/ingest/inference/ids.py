"""Columns that identify a row, or the group of a row, instead of describing it."""

import re
from collections.abc import Mapping
from shlex import quote

import numpy as np

from batchwell._core.arrays import Array
from batchwell._core.errors import BatchwellError
from batchwell._core.notes import Note
from batchwell._encoding.cells import get_column_key
from batchwell_service.ingest.inference.profile import is_whole
from batchwell_service.ingest.source_rows import SourceRows
from batchwell_service.readers.column_names import is_id_name, is_label_name, is_row_number_name
from batchwell_service.readers.part import Part
from batchwell_service.readers.split_names import split_words

MIN_EVIDENCE_ROWS = 11  # In fewer rows, values are unique or consecutive by coincidence.
_FILE_NAME_KEYS = frozenset({"file", "filename", "filepath", "path", "imagename", "imagepath"})
_SAVED_INDEX_KEY = re.compile(r"unnamed0\d?|indexlevel\d")
_PERSON_KEY = re.compile(r"(patient|subject|participant|speaker)(no|nr|number|code|name)?|u?subjid")


def find_part_id_columns(part: Part) -> list[str]:
    names = find_id_columns(part.columns)
    if part.is_table and len(part.columns) == 2:  # The only column beside a label is its feature.
        names = [name for name in names if is_id_name(name) or is_row_number_name(name)]
    return [part.id, *names] if part.id else names


def find_id_columns(columns: Mapping[str, Array]) -> list[str]:
    """Return the id and row-number columns, the one that best identifies a row first."""
    named_ids, others = list[str](), list[str]()
    for index, (name, column) in enumerate(columns.items()):
        is_leading = index == len(named_ids) + len(others) and len(columns) > 1
        if is_id_name(name):
            named_ids.append(name)
        elif is_named_row_key(name, column, is_leading) or (
            is_leading and is_counter(name, column)
        ):
            others.append(name)
    unique_ids = [name for name in named_ids if _is_unique(columns[name])]
    return unique_ids + others + [name for name in named_ids if name not in unique_ids]


def is_named_row_key(name: str, column: Array, is_leading: bool) -> bool:
    """A saved index, a row or serial number, a file name, or an id such as `passengerid`."""
    key = get_column_key(name)
    if is_leading and _SAVED_INDEX_KEY.fullmatch(key):  # It repeats after pandas.concat.
        return True
    if key in _FILE_NAME_KEYS or _has_suffix(name, "no", "nr") or key[1:].endswith("#"):
        return _holds_unique_keys(column)
    if is_row_number_name(name):
        is_evident = is_leading or column.dtype == object or _is_increasing(column)
        return is_evident and _holds_unique_keys(column)
    return key.endswith("id") and len(column) >= MIN_EVIDENCE_ROWS and _is_increasing(column)


def is_counter(name: str, column: Array) -> bool:
    """Values alone identify a row number only if it counts up from 0 or 1."""
    if column.dtype == object or len(column) < MIN_EVIDENCE_ROWS or is_label_name(name):
        return False
    start = column[0]
    return start in (0, 1) and bool((column == np.arange(len(column)) + int(start)).all())


def check_possible_id(name: str, column: Array, is_first: bool, notes: list[Note]) -> None:
    """Check a column of unique integers that is about to become a feature.

    Raises:
        BatchwellError: Its name fits a serial number as well as a measurement.
    """
    has_ambiguous_name = is_row_number_name(name) or _has_suffix(name, "number", "num")
    if column.dtype == object or len(column) < MIN_EVIDENCE_ROWS:
        return
    if not (has_ambiguous_name or is_first) or not _holds_unique_keys(column):
        return
    if has_ambiguous_name:
        raise BatchwellError(
            f"Cannot infer whether {name!r}, whose integers never repeat, is an id or a feature. "
            f"Pass --id {quote(name)} or --keep {quote(name)}.",
            "bad_file",
        )
    notes.append(Note("possible_id", name))


def suggest_group_columns(rows: SourceRows, id_columns: list[str], notes: list[Note]) -> None:
    """Note the repeating ids. Only the user knows whether one is a patient's or a shop's."""
    # Only the first file is examined, because each file may number its rows anew.
    parts = [part for part in rows.parts if part.file == rows.parts[0].file]
    for name in parts[0].columns:
        is_id = name in id_columns and (is_id_name(name) or name == parts[0].id)
        if is_id or _PERSON_KEY.fullmatch(get_column_key(name)):
            column = np.concatenate([part.columns.get(name, []) for part in parts])
            if 1 < _count_distinct(column) < 0.9 * len(column):
                notes.append(Note("possible_group", name))


def _has_suffix(name: str, *suffixes: str) -> bool:
    words = split_words(name)
    return len(words) > 1 and words[-1] in suffixes


def _holds_unique_keys(column: Array) -> bool:
    return (column.dtype == object or is_whole(column)) and _is_unique(column)


def _is_increasing(column: Array) -> bool:
    return column.dtype != object and is_whole(column) and bool((column[1:] > column[:-1]).all())


def _is_unique(column: Array) -> bool:
    return _count_distinct(column) == len(column)


def _count_distinct(column: Array) -> int:
    return len(set(column.tolist()) if column.dtype == object else np.unique(column))
