"""Parts from a file of named arrays: .npz, HDF5 and MATLAB."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np

from batchwell._core.arrays import Array
from batchwell._core.notes import Note
from batchwell_service.readers.array_conversion import (
    is_column,
    make_single_array_part,
    to_column,
    to_feature_rows,
    to_storable_dtype,
)
from batchwell_service.readers.errors import make_file_error
from batchwell_service.readers.options import ReadOptions
from batchwell_service.readers.part import Part, PartArray
from batchwell_service.readers.roles import assign_roles, find_x_key, is_token_array
from batchwell_service.readers.split_names import (
    SPLIT_BY_WORD,
    infer_split,
    is_feature_name,
    is_label_name,
    is_mask_name,
)

CLASS_NAME_KEYS = ("classes", "class_names", "label_names", "target_names", "list_classes")
_SPLIT_WORD = re.compile(
    "|".join([*sorted(SPLIT_BY_WORD, key=len, reverse=True), "unlabell?ed"]), re.IGNORECASE
)


def read_named_arrays(file: str, arrays: dict[str, Array], options: ReadOptions) -> list[Part]:
    """Return a part for each split that the arrays' names state."""
    class_keys = [key for key in CLASS_NAME_KEYS if _is_class_list(arrays.get(key))]
    classes = [text or "" for text in to_column(arrays[class_keys[0]], file)] if class_keys else []
    arrays = {key: array for key, array in arrays.items() if key not in class_keys}
    if not arrays:
        raise make_file_error(file, "holds no arrays of rows. Save them as x and y.")
    if len(arrays) == 1:
        [(key, array)] = arrays.items()
        if not infer_split(key) and not is_token_array(key, array):
            array_name = None if key == "arr_0" else f"{key} {PurePosixPath(file).name}"
            return [make_single_array_part(array, file, array_name)]

    groups = group_by_split(arrays)
    notes = []
    if len(groups) > 1 and None in groups and not any(map(is_feature_name, groups[None])):
        notes = [make_skipped_array_note(file, key, "is in no split") for key in groups.pop(None)]
    parts = [_make_part(file, split, group, classes, options) for split, group in groups.items()]
    return [replace(parts[0], notes=[*notes, *parts[0].notes]), *parts[1:]]


def group_by_split(arrays: dict[str, Array]) -> dict[str | None, dict[str, Array]]:
    groups: dict[str | None, dict[str, Array]] = defaultdict(dict)
    for key, array in arrays.items():
        split = "unlabelled" if "unlabel" in key.lower() else infer_split(key)
        groups[split][key] = array
    return groups


def make_skipped_array_note(file: str, name: str, reason: str) -> Note:
    return Note("skipped_array", name, {"file": file, "reason": reason})


def _is_class_list(array: Array | None) -> bool:
    """Whether `array` is a list of distinct names, as opposed to a name for each row."""
    if array is None or array.dtype.kind not in "SU":
        return False
    return len(np.unique(array.view(f"V{array.itemsize}"))) == array.size


def _make_part(
    file: str, split: str | None, arrays: dict[str, Array], classes: list[str], options: ReadOptions
) -> Part:
    arrays = _rename_arrays(arrays, split)
    dropped = [key for key in arrays if key in options.dropped_names]
    arrays = {key: array for key, array in arrays.items() if key not in dropped}
    notes = []
    for key in [key for key, array in arrays.items() if not _is_readable(key, array)]:
        reason = f"holds {arrays.pop(key).dtype.name} values"
        notes.append(make_skipped_array_note(file, key, reason))
    if not arrays:
        raise make_file_error(file, "holds no arrays of numbers. Save them as x and y.")

    x_key = _find_x_key(arrays, options)
    for key in _find_metadata_keys(file, arrays, x_key, options):
        notes.append(make_skipped_array_note(file, key, "does not have a value for each row"))
        del arrays[key]

    fields: dict[str, PartArray] = {}
    columns = {}
    for key, array in arrays.items():
        array_name = f"The array {key!r} of {file}"
        if key == x_key:
            fields[key] = to_feature_rows(array, array_name)
        elif is_column(array):
            columns[key] = to_column(array, array_name)
        else:
            fields[key] = to_storable_dtype(array, array_name)
    part = Part(file, columns=columns, split=split, notes=notes, arrays=fields, dropped=dropped)
    return _assign_label_column(assign_roles(part, options), classes)


def _rename_arrays(arrays: dict[str, Array], split: str | None) -> dict[str, Array]:
    """Return names that are the same in every split, and name the result of `savez(x, y)`."""
    if arrays.keys() == {"arr_0", "arr_1"}:
        column_keys = [key for key, array in arrays.items() if is_column(array)]
        if len(column_keys) == 1:
            return {"y" if key in column_keys else "x": array for key, array in arrays.items()}
    names = [_strip_split_word(key) if split else key for key in arrays]
    names = [name.replace("/", "_") for name in names]
    if len(set(names)) < len(names):
        return arrays
    return dict(zip(names, arrays.values(), strict=True))


def _strip_split_word(key: str) -> str:
    """x_train, train/x and xtrain all become x. The word is removed only if it states the split."""
    for match in reversed(list(_SPLIT_WORD.finditer(key))):
        stripped = f"{key[: match.start()].rstrip('_-/ ')}_{key[match.end() :].lstrip('_-/ ')}"
        if not infer_split(stripped):
            return stripped.strip("_") or "x"
    return key


def _is_readable(key: str, array: Array) -> bool:
    """An unsupported dtype is an error in features or labels, and is skipped in other arrays."""
    if array.dtype.kind in "biuf" or is_feature_name(key) or is_label_name(key):
        return True
    return array.dtype.kind in "SU" and is_column(array)


def _find_x_key(arrays: dict[str, Array], options: ReadOptions) -> str | None:
    """An array of one value per row is x only if there are no wider arrays."""
    wide_arrays: dict[str, PartArray] = {
        key: array
        for key, array in arrays.items()
        if not is_column(array) and not is_label_name(key)
    }
    numbers: dict[str, PartArray] = {
        key: array for key, array in arrays.items() if array.dtype.kind in "biuf"
    }
    return find_x_key(wide_arrays or numbers, options)


def _find_metadata_keys(
    file: str, arrays: dict[str, Array], x_key: str | None, options: ReadOptions
) -> list[str]:
    """Return the arrays that describe the dataset, such as a mean, and have another length.

    Raises:
        BatchwellError: An array that seems to be a field has another row count than the others.
    """
    first_key = x_key or max(arrays, key=lambda key: len(arrays[key]))
    row_count, *row_shape = arrays[first_key].shape
    metadata_keys = []
    for key, array in arrays.items():
        if len(array) == row_count:
            continue
        has_role = is_label_name(key) or is_mask_name(key) or key in options.field_names
        is_statistic = array.size == 1 or list(array.shape) in (row_shape, row_shape[-1:])
        has_similar_length = row_count / 2 <= len(array) <= 2 * row_count
        may_be_field = has_similar_length or x_key is None
        if has_role or (may_be_field and not is_statistic):
            raise make_file_error(
                file,
                f"has {len(array):,} rows in the array {key!r} and {row_count:,} in {first_key!r}, "
                f"so row {min(len(array), row_count) + 1:,} is incomplete. Save the same number "
                f"of rows in each, or pass --drop {key}.",
            )
        metadata_keys.append(key)
    return metadata_keys


def _assign_label_column(part: Part, classes: list[str]) -> Part:
    """Beside x the label column is renamed `label`, so that it is the same in every file."""
    label_keys = [part.label] if part.label else list(filter(is_label_name, part.columns))
    if "y" in label_keys:
        label_keys = ["y"]
    if len(label_keys) != 1 or label_keys[0] not in part.columns:
        return part
    columns = dict(part.columns)
    values = columns.pop(label_keys[0])
    keeps_name = (part.x is None and bool(part.arrays)) or "label" in columns
    label = label_keys[0] if keeps_name else "label"
    class_names = {label: tuple(classes)} if classes and values.dtype != object else {}
    return replace(
        part, columns=columns | {label: values}, label=label, class_names=dict(class_names)
    )
