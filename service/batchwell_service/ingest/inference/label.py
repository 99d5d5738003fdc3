"""Which columns, or which array, hold the label."""

from collections.abc import Sequence
from shlex import quote

import numpy as np

from batchwell._core.arrays import Array
from batchwell._core.errors import BatchwellError
from batchwell._encoding.cells import get_column_key, match_columns
from batchwell_service.ingest.inference.ids import find_part_id_columns
from batchwell_service.ingest.inference.number_format import FEW_VALUES
from batchwell_service.ingest.inference.profile import ColumnProfile, TableProfile, is_whole
from batchwell_service.ingest.inference.splits import find_split_column
from batchwell_service.ingest.options import IngestOptions, find_columns, resolve_columns
from batchwell_service.readers.column_names import (
    LIKELY_LABEL_NAMES,
    WEIGHT_NAMES,
    are_positional,
    is_label_name,
)
from batchwell_service.readers.part import Part
from batchwell_service.readers.split_names import split_words

FOLDER = "folder"  # The name by which flags refer to the images' class directories.
_MAX_LISTED_COLUMNS = 10
_MAX_EXAMINED_COLUMNS = 100
_MAX_TEXT_CLASSES = 1000


def infer_label(parts: list[Part], options: IngestOptions) -> list[str]:
    """Return the first part's label columns or label array; none for data without labels.

    Raises:
        BatchwellError: No rule identifies exactly one column.
    """
    part = parts[0]
    if options.no_label:
        return []
    # A table that names images has already resolved --label among its own columns.
    was_resolved = options.label == (FOLDER,) or any(other.id and other.label for other in parts)
    if options.label and not (part.row_files and part.label and was_resolved):
        return resolve_columns(options.label, [*part.columns, *part.arrays], "--label")
    if part.label:
        return [part.label]

    names = _list_candidates(part, options)
    if part.arrays and (label := find_label_among_fields(part, names, options)):
        return label
    has_fields_only = part.arrays and part.x is None and options.x is None and not options.fields
    if has_fields_only:
        return []
    if not part.is_table and len(names) <= 1:
        return names
    return _infer_label_column(parts, names, options)


def find_label_among_fields(part: Part, names: list[str], options: IngestOptions) -> list[str]:
    """Beside several arrays, the label is the one named so, or else the only mask."""
    arrays = [name for name in part.arrays if name != options.x]
    kinds = part.kinds | options.field_kinds
    named = [name for name in [*names, *arrays] if is_label_name(name) or name == "y"]
    masks = [name for name in arrays if kinds.get(name) == "mask"]
    matches = named or find_labels_by_name(names) or masks
    return matches if len(matches) == 1 else []


def find_held_back_column(names: list[str], parts: list[Part]) -> list[str]:
    """Return the only column that another file lacks, as a competition's test file does."""
    if are_positional(parts[0].columns) or any(map(is_label_name, names)):
        return []
    lacking = set[str]()
    for part in parts:
        if not are_positional(part.columns):
            lacking |= set(names) - set(match_columns(names, part.columns))
    return list(lacking) if len(lacking) == 1 else []


def find_labels_by_name(names: list[str]) -> list[str]:
    """Return the columns named `label` or `target` or, failing that, with a usual label name."""
    if certain := list(filter(is_label_name, names)):
        return certain
    keys = {name: get_column_key(name) for name in names}
    likely_keys = LIKELY_LABEL_NAMES - {"y"} if "x" in keys.values() else LIKELY_LABEL_NAMES
    likely = [name for name in names if keys[name] in likely_keys]
    end_names = list(dict.fromkeys(names[:1] + names[-1:]))
    if not likely:
        return [name for name in end_names if split_words(name)[-1:] in (["label"], ["target"])]
    # Between other columns a `class` is often a feature, and so is a `category` before them.
    accepted = {"class": end_names, "category": names[-1:]}.get(keys[likely[0]], likely)
    return likely if len(likely) > 1 or likely[0] in accepted else []


def find_label_by_content(columns: list[ColumnProfile]) -> list[str]:
    """Without a header: a last column of a few repeated values, after only measurements."""
    varying = [column for column in columns if column.is_numeric or len(column.counts) > 1]
    *features, last = varying or columns
    if not _has_few_values(last) or not all(column.is_numeric for column in features):
        return []
    if not last.is_numeric:
        return [last.name]
    has_rival = any(_is_integer_code(column) for column in features)
    return [last.name] if _is_integer_code(last) and not has_rival else []


def is_one_hot(columns: Sequence[Array]) -> bool:
    if any(column.dtype == object or not np.isin(column, (0, 1)).all() for column in columns):
        return False
    return len(columns) > 1 and np.sum(columns, axis=0).max() == 1


def _list_candidates(part: Part, options: IngestOptions) -> list[str]:
    names = list(part.columns)
    references = [*options.drop, *options.group, *options.field_kinds]
    references += filter(None, [options.weight, options.id, options.x])
    excluded = {*find_columns(references, names), *find_part_id_columns(part)}
    excluded.update(name for name in names if get_column_key(name) in WEIGHT_NAMES)
    split_column = find_split_column(part.columns)
    return [name for name in names if name not in excluded and name != split_column]


def _infer_label_column(parts: list[Part], names: list[str], options: IngestOptions) -> list[str]:
    part = parts[0]
    profile = TableProfile(part.columns, part.locate_row, options)
    names = [name for name in names if is_label_name(name) or not profile[name].is_empty]
    if len(names) <= 1 and part.is_table and not options.fields:
        raise BatchwellError(
            f"{part.file} has too few columns for both features and a label. If it holds the "
            "labels of images or other files, give those too. If it has no label, pass --no-label.",
            "bad_file",
        )
    columns = [profile[name] for name in names]
    matches = find_held_back_column(names, parts) or find_labels_by_name(names)
    if not matches and len(columns) > 1 and are_positional(part.columns):
        matches = find_label_by_content(columns)
    if len(matches) == 1:
        return matches

    are_one_hot = len(names) <= _MAX_LISTED_COLUMNS and is_one_hot([c.values for c in columns])
    one_hot_example = quote(",".join(names)) if are_one_hot else "A,B,C"
    raise BatchwellError(
        f"Cannot infer the label column of {part.file}. Candidates: {_format_candidates(columns)}. "
        f"Pass --label COLUMN (for one-hot labels --label {one_hot_example}), or --no-label.",
        "bad_file",
    )


def _has_few_values(column: ColumnProfile) -> bool:
    max_count = FEW_VALUES if column.is_numeric else _MAX_TEXT_CLASSES
    return 1 < len(column.counts) <= max_count and len(column.counts) < 0.7 * column.counts.total()


def _is_integer_code(column: ColumnProfile) -> bool:
    return not column.is_text and is_whole(column.values) and _has_few_values(column)


def _format_candidates(columns: list[ColumnProfile]) -> str:
    """List the last column first, then the others by their count of distinct values."""
    listed, suffix = columns, ""
    if len(columns) > _MAX_LISTED_COLUMNS:
        inner = columns[1:-1] if len(columns) <= _MAX_EXAMINED_COLUMNS else []
        inner = list(filter(_has_few_values, inner))[-_MAX_LISTED_COLUMNS:]
        listed, suffix = (
            [columns[0], *inner, columns[-1]],
            f", or another of {len(columns):,} columns",
        )
    listed = [column for column in listed if len(column.counts) > 1]
    listed.sort(key=lambda column: (column is not columns[-1], len(column.counts)))
    descriptions = [f"{column.name!r} ({len(column.counts):,} values)" for column in listed]
    return (", ".join(descriptions) or "none") + suffix
