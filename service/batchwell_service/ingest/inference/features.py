"""Which columns of a table are features, and how each is encoded."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np

from batchwell._core.arrays import Array
from batchwell._core.errors import BatchwellError
from batchwell._core.inputs import Column
from batchwell._core.notes import Note
from batchwell._encoding import cells
from batchwell_service.ingest.inference.categories import infer_categories
from batchwell_service.ingest.inference.ids import check_possible_id
from batchwell_service.ingest.inference.profile import ColumnProfile, TableProfile
from batchwell_service.ingest.inference.roles import ColumnRoles
from batchwell_service.ingest.options import IngestOptions
from batchwell_service.readers.part import Part
from batchwell_service.readers.split_names import split_words

MAX_CATEGORIES = 100
MAX_ONE_HOT_VALUES = 1 << 30
_MIN_ROWS_FOR_RESTATED_LABEL = 100  # Over this many rows, no real feature equals the label.
_DATE = re.compile(
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d{2,4}\b"
    r"|[A-Za-z]{3,9}\.? \d\d?,? \d{4}\b"
)
_NUMBER_LIST = re.compile(r"\[? ?([-\d.e]+,? ){8}")
_SPLIT_LIKE_KEYS = frozenset({"split", "fold", "kfold", "isvalid"})


def infer_feature_columns(
    part: Part, roles: ColumnRoles, profile: TableProfile, options: IngestOptions, notes: list[Note]
) -> list[Column]:
    """Return the feature columns of the first `part`, and note each column that is left out."""
    columns = []
    for index, name in enumerate(part.columns):
        if name in roles.unavailable:
            continue
        exclusion = roles.exclusions.get(name) or _find_exclusion(profile[name], part, roles.label)
        is_forced = name in roles.kept or name in roles.categorical
        if exclusion and not is_forced:
            notes.append(exclusion)
            continue
        if not is_forced:
            check_possible_id(name, part.columns[name], index == 0, notes)
        if cells.get_column_key(name) in _SPLIT_LIKE_KEYS:
            notes.append(Note("split_like_feature", name))
        columns.append(_infer_encoding(profile, name, roles, options, notes))
    return [column for column in columns if column.features]


def _find_exclusion(column: ColumnProfile, part: Part, label: list[str]) -> Note | None:
    """Return the note that says why `column` is not a feature, or None if it is one."""
    name = column.name
    if column.is_empty:
        return Note("left_out_empty", name)
    if len(label) == 1 and label[0] in part.columns and restates_label(name, label[0], part):
        return Note("left_out_restated_label", name)
    if holds_dates(column):
        return Note("left_out_dates", name)
    if column.is_numeric:
        return None
    if all(map(_NUMBER_LIST.match, column.counts)):
        return Note("left_out_number_lists", name)
    if is_free_text(column.counts):
        return Note("left_out_text", name, {"count": len(column.counts)})
    if len(column.counts) > MAX_CATEGORIES:
        return Note("left_out_many_categories", name, {"count": len(column.counts)})
    return None


def holds_dates(column: ColumnProfile) -> bool:
    """Written dates, or numbers such as 20200131 in a column whose name contains "date"."""
    if column.is_text:
        return not column.is_numeric and all(map(_DATE.match, column.counts))
    if "date" not in split_words(column.name):
        return False
    return bool(np.nanmin(column.values) >= 18000101 and np.nanmax(column.values) <= 22001231)


def is_free_text(counts: Counter[str]) -> bool:
    """Return whether the values repeat too rarely to be categories."""
    are_all_unique = len(counts) == counts.total() > 4
    return are_all_unique or len(counts) > max(10, counts.total() / 2)


def restates_label(name: str, label: str, part: Part) -> bool:
    """One value per label value, under a related name or as words for the label's numbers."""
    values, labels = part.columns[name], part.columns[label]
    shorter, longer = sorted([cells.get_column_key(name), cells.get_column_key(label)], key=len)
    differ_in_type = (values.dtype == object) != (labels.dtype == object)
    if longer in (f"{shorter}name", f"{shorter}number", f"{shorter}code"):
        max_pair_count = len(values)
    elif len(shorter) >= 3 and shorter in longer and not name.startswith("column"):
        max_pair_count = len(values) * 9 // 10  # Any two columns of unique values correspond.
    elif differ_in_type and len(values) >= _MIN_ROWS_FOR_RESTATED_LABEL:
        max_pair_count = len(values) // 10
    else:
        return False
    head = slice(_MIN_ROWS_FOR_RESTATED_LABEL)  # Enough rows to rule out most columns quickly.
    if not _is_one_to_one(values[head], labels[head], max_pair_count):
        return False
    return _is_one_to_one(values, labels, max_pair_count)


def is_checkbox(column: ColumnProfile) -> bool:
    """A column of 1 or True and empty cells. Filled with its mean, it would be constant."""
    if column.is_text:
        return len(column.counts) == 1 and column.has_missing and not column.is_numeric
    if column.values.dtype.kind != "f":
        return False
    is_missing = np.isnan(column.values)
    return bool(is_missing.any() and (column.values[~is_missing] == 1).all())


def is_boolean(column: ColumnProfile) -> bool:
    if not column.is_text or column.is_empty or is_checkbox(column):
        return False
    return all(text.lower() in cells.BOOLEANS for text in column.counts)


def note_units(columns: Iterable[Column], notes: list[Note]) -> None:
    if units := [f"{column.unit} in {column.name!r}" for column in columns if column.unit]:
        notes.append(Note("stripped_units", details={"units": units}))


def _infer_encoding(
    profile: TableProfile, name: str, roles: ColumnRoles, options: IngestOptions, notes: list[Note]
) -> Column:
    column = profile[name]
    if name in roles.categorical:
        return _infer_one_hot(column, options, notes)
    if is_boolean(column):
        return Column(name=name, boolean=True, grouped=False)
    if column.is_empty or (column.is_numeric and not is_checkbox(column)):
        if column.has_leading_zeros:
            notes.append(Note("leading_zeros", name))
        return profile.describe_numbers(name)
    if len(column.counts) > 10 and is_free_text(column.counts):
        raise BatchwellError(
            f"--keep would make a feature of each of the {len(column.counts):,} values of "
            f"{name!r}, which rarely repeat, so a model could only memorize the rows. Turn them "
            "into numbers in the file (a date into its year, month or days since a start), or pass "
            "--categorical to one-hot encode them anyway."
        )
    return _infer_one_hot(column, options, notes)


def _infer_one_hot(column: ColumnProfile, options: IngestOptions, notes: list[Note]) -> Column:
    name = column.name
    categories = infer_categories(column, options, notes)
    if len(categories) * max(len(column.values), len(categories)) > MAX_ONE_HOT_VALUES:
        raise BatchwellError(
            f"The {len(categories):,} values of {name!r} would make more than "
            f"{MAX_ONE_HOT_VALUES:,} one-hot cells. Leave it out with --drop.",
            "too_large",
        )
    has_missing_category = column.has_missing and len(categories) > 1
    if len(categories) == 1:
        notes.append(Note("indicator", name, {"category": categories[0]}))
    else:
        notes.append(Note("one_hot", name, {"count": len(categories) + has_missing_category}))
    parsed = column.parsed
    if 0 < len(parsed.words) <= len(parsed.numbers):
        notes.append(Note("word_among_numbers", name, {"word": parsed.words[0]}))
    if marker := column.missing_word:
        notes.append(Note("missing_marker", name, {"marker": marker}))
    return Column(
        name=name,
        categories=categories,
        missing_encoding="category" if has_missing_category else "zeros",
    )


def _is_one_to_one(first: Array, second: Array, max_pair_count: int) -> bool:
    first_values, first_indexes = cells.factorize(first)
    second_values, second_indexes = cells.factorize(second)
    pair_count = len(np.unique(first_indexes * len(second_values) + second_indexes))
    return pair_count == len(first_values) == len(second_values) <= max_pair_count
