"""Giving files of features the labels or masks that other files hold."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from batchwell._core.arrays import Array
from batchwell._core.errors import BatchwellError
from batchwell._core.notes import Note, format_list
from batchwell._encoding.cells import factorize, format_cell, get_column_key, match_columns
from batchwell_service.ingest.inference.ids import find_id_columns
from batchwell_service.ingest.inference.label import is_one_hot
from batchwell_service.ingest.inference.profile import is_whole
from batchwell_service.ingest.options import IngestOptions, find_columns
from batchwell_service.readers import column_names
from batchwell_service.readers.file_names import get_base_name
from batchwell_service.readers.image_loading import check_stored_masks
from batchwell_service.readers.options import ReadOptions
from batchwell_service.readers.part import Part
from batchwell_service.readers.roles import assign_roles
from batchwell_service.readers.split_names import is_label_name, is_mask_name

_UNNAMED_LABEL_COLUMNS = ("0", "column0", "column1")


def pair_mask_files(parts: list[Part], notes: list[Note]) -> list[Part]:
    """Attach each file such as train_masks.npy to the file of images in its split."""
    mask_parts = list(filter(_is_mask_file, parts))
    image_parts = [part for part in parts if not _is_mask_file(part)]
    image_indexes = [index for index, part in enumerate(image_parts) if part.x is not None]
    if not mask_parts or not image_indexes:
        return parts
    for position, masks in _match_by_split([image_parts[i] for i in image_indexes], mask_parts):
        index = image_indexes[position]
        assert masks.x is not None
        masks = replace(masks, x=None, arrays={"mask": masks.x})
        image_parts[index] = _attach_arrays(replace(image_parts[index], x_name="image"), masks)
        notes.append(_make_pairing_note(image_parts[index], masks))
    return image_parts


def pair_label_files(parts: list[Part], options: IngestOptions, notes: list[Note]) -> list[Part]:
    """Return the parts that have features, each with the labels of its file of labels, if any."""
    # One part for each set of columns, since there may be thousands of shards.
    distinct_parts = {
        (part.inferred_split, is_label_name(part.file), *part.columns): part for part in parts
    }
    all_keys = [_find_join_keys(part, list(distinct_parts.values()), options) for part in parts]
    parts = [
        _select_label_columns(part, keys, options)
        for part, keys in zip(parts, all_keys, strict=True)
    ]
    label_indexes = _find_label_files(parts, all_keys)
    label_parts = [part for index, part in enumerate(parts) if index in label_indexes]
    feature_parts = [part for index, part in enumerate(parts) if index not in label_indexes]

    for index, labels in _match_by_split(feature_parts, label_parts):
        features = feature_parts[index]
        if labels.arrays:
            feature_parts[index] = _attach_arrays(features, labels)
        else:
            keys = _find_join_keys(labels, [features], options)
            feature_parts[index] = _attach_labels(features, labels, keys, options)
        notes.append(_make_pairing_note(features, labels))
    return feature_parts


def _is_mask_file(part: Part) -> bool:
    if part.x is None or part.columns or part.arrays or part.row_files is not None:
        return False
    return len(part.x.shape) >= 3 and is_mask_name(get_base_name(part.file))


def _make_pairing_note(features: Part, labels: Part) -> Note:
    return Note("paired_label_file", details={"file": features.file, "label_file": labels.file})


def _find_label_files(parts: list[Part], all_keys: list[list[str]]) -> set[int]:
    indexes = {
        index
        for index, (part, keys) in enumerate(zip(parts, all_keys, strict=True))
        if _holds_only_labels(part, keys) or (keys and is_label_name(part.file))
    }
    feature_splits = {part.inferred_split for i, part in enumerate(parts) if i not in indexes}
    # One feature looks like one label. It is a feature if no other file is in its split.
    indexes = {
        index
        for index in indexes
        if is_label_name(parts[index].file) or parts[index].inferred_split in feature_splits
    }
    if len(indexes) == len(parts):
        raise BatchwellError(
            f"{parts[0].file} holds labels alone. Pass the file of features too.", "bad_file"
        )
    return indexes


def _match_by_split(feature_parts: list[Part], label_parts: list[Part]) -> list[tuple[int, Part]]:
    """Return each label part with the index of its feature part: in order, within each split."""
    label_parts_by_split = defaultdict(list)
    for part in label_parts:
        label_parts_by_split[part.inferred_split].append(part)
    matches: list[tuple[int, Part]] = []
    for split, split_parts in label_parts_by_split.items():
        indexes = [i for i, part in enumerate(feature_parts) if part.inferred_split == split]
        if len(indexes) != len(split_parts):
            raise BatchwellError(
                f"Labels seem to be in {format_list([part.file for part in split_parts])}, but "
                f"their split has {len(indexes)} file(s) of features. Pass one of each for a "
                "split. Further columns, such as groups, belong in one file with the features.",
                "bad_file",
            )
        matches += zip(indexes, split_parts, strict=True)
    return matches


def _find_join_keys(part: Part, others: list[Part], options: IngestOptions) -> list[str]:
    """Return the columns that would match `part`, if it held labels, to a file of its split."""
    names = list(part.columns)
    if not part.is_table or column_names.are_positional(names):
        return []
    id_columns = find_columns([options.id] if options.id else [], names)
    for other in others:
        if other is part or other.inferred_split != part.inferred_split:
            continue
        shared_names = list(match_columns(names, other.columns))
        has_own_features = not other.is_table or len(shared_names) < len(other.columns)
        if has_own_features and len(shared_names) < len(names):
            is_label_file = is_label_name(part.file) and not is_label_name(other.file)
            return [
                name
                for name in shared_names
                if name in id_columns or _is_join_key(name, is_label_file)
            ]
    return []


def _is_join_key(name: str, is_in_label_file: bool) -> bool:
    if column_names.is_id_name(name):
        return True
    # Row numbers may have been reset, and pandas names any unnamed column 0.
    is_unnamed = column_names.is_row_number_name(name) or name.isdecimal()
    is_label = get_column_key(name) in column_names.LABEL_NAMES | column_names.LIKELY_LABEL_NAMES
    return is_in_label_file and not is_unnamed and not is_label


def _select_label_columns(part: Part, keys: list[str], options: IngestOptions) -> Part:
    """Reduce a file of several labels to its keys and the columns that --label names."""
    if not keys or not is_label_name(part.file):
        return part
    if requested := find_columns(options.label, list(part.columns)):
        return replace(part, columns={name: part.columns[name] for name in [*keys, *requested]})
    if not _holds_only_labels(part, keys):
        names = format_list([name for name in part.columns if name not in keys])
        raise BatchwellError(
            f"{part.file} has several labels: {names}. Pass --label with the name of one.",
            "bad_file",
        )
    return part


def _holds_only_labels(part: Part, keys: list[str]) -> bool:
    if not part.is_table:
        return part.x is None and not part.columns and list(part.arrays) == [part.label]
    id_columns = [*keys, *find_id_columns(part.columns)]
    columns = [column for name, column in part.columns.items() if name not in id_columns]
    return len(columns) <= 1 or (is_label_name(part.file) and is_one_hot(columns))


def _attach_arrays(features: Part, labels: Part) -> Part:
    """Attach a mask, or a label with several values per row."""
    _check_row_counts(features, labels)
    arrays = features.arrays | labels.arrays
    if features.x is None:
        return replace(features, arrays=arrays, label=labels.label)
    merged = replace(features, x=None, arrays={features.x_name: features.x} | arrays, label=None)
    merged = assign_roles(merged, ReadOptions(x_name=features.x_name))
    check_stored_masks(merged)
    return merged


def _attach_labels(features: Part, labels: Part, keys: list[str], options: IngestOptions) -> Part:
    if not keys and _starts_with_pandas_header(features, labels):
        labels = labels.take_rows(np.arange(1, labels.row_count))
    id_columns = [*keys, *find_id_columns(labels.columns)] if len(labels.columns) > 1 else []
    id_column = _find_id_key(keys, features, labels) or features.id
    if keys:
        labels = labels.take_rows(_match_rows_by_keys(features, labels, keys))
    else:
        _check_row_counts(features, labels)
        _check_row_order(features, labels, id_columns)

    names = [name for name in labels.columns if name not in id_columns] or [*labels.columns][-1:]
    if len(names) > 1 and options.label:
        columns = features.columns | {name: labels.columns[name] for name in names}
        return replace(features, columns=columns, id=id_column)
    label, column, classes = _combine_label_columns(labels, names)
    while label in features.columns:
        label += "_"
    return replace(
        features,
        columns=features.columns | {label: column},
        label=label,
        id=id_column,
        class_names=features.class_names | ({label: classes} if classes else {}),
    )


def _combine_label_columns(
    labels: Part, names: list[str]
) -> tuple[str, Array, Sequence[str] | None]:
    """Return the label's name, values and class names. Several columns are one-hot."""
    if len(names) == 1:
        [name] = names
        label = "label" if name in _UNNAMED_LABEL_COLUMNS else name
        return label, labels.columns[name], labels.class_names.get(name)
    one_hot = np.column_stack([labels.columns[name] for name in names])
    class_numbers = np.where(one_hot.any(axis=1), one_hot.argmax(axis=1), np.nan)
    return "label", class_numbers, None if column_names.are_positional(names) else names


def _starts_with_pandas_header(features: Part, labels: Part) -> bool:
    """pandas writes the header 0 above an unnamed column, which looks like a label."""
    has_header = features.lines is not None and not column_names.are_positional(features.columns)
    if not has_header or labels.row_count != features.row_count + 1:
        return False
    last_column = list(labels.columns.values())[-1]
    return column_names.are_positional(labels.columns) and format_cell(last_column[0]) == "0"


def _find_id_key(keys: list[str], features: Part, labels: Part) -> str | None:
    """A key need not be an id: a feature, such as an age, may be in both files too."""
    if len(keys) != 1:
        return None
    column = labels.columns[keys[0]]
    distinct_values, _ = factorize(column)
    is_id = len(distinct_values) == len(column) and (column.dtype == object or is_whole(column))
    return match_columns(keys, features.columns)[keys[0]] if is_id else None


def _match_rows_by_keys(features: Part, labels: Part, keys: list[str]) -> Array:
    """Return the row of `labels` for each of `features`. Several may share one, as visits do."""
    label_keys = _format_keys(labels, keys)
    feature_keys = _format_keys(features, list(match_columns(keys, features.columns).values()))
    if label_keys == feature_keys:
        return np.arange(len(label_keys))
    row_by_key = {key: row for row, key in enumerate(label_keys)}
    repeated_keys = [key for row, key in enumerate(label_keys) if row_by_key[key] != row]
    invalid_keys = repeated_keys or sorted(set(feature_keys) ^ row_by_key.keys())
    if invalid_keys:
        raise BatchwellError(
            f"{features.file} and {labels.file} differ in their column "
            f"{' and '.join(map(repr, keys))}, as in {', '.join(invalid_keys[0])[:100]!r}. List "
            "each id in both, with only one label.",
            "bad_file",
        )
    return np.array([row_by_key[key] for key in feature_keys])


def _format_keys(part: Part, keys: list[str]) -> list[tuple[str, ...]]:
    return list(zip(*(map(format_cell, part.columns[key]) for key in keys), strict=True))


def _check_row_counts(features: Part, labels: Part) -> None:
    if labels.row_count != features.row_count:
        complete_count = min(features.row_count, labels.row_count)
        raise BatchwellError(
            f"{features.file} has {features.row_count:,} rows and {labels.file} has "
            f"{labels.row_count:,} labels, so row {complete_count + 1:,} is incomplete. Save one "
            "label for each row.",
            "bad_file",
        )


def _check_row_order(features: Part, labels: Part, row_number_columns: list[str]) -> None:
    """Row numbers in two orders may be keys, or those of one file may have been reset."""
    for name in set(row_number_columns) & set(features.columns):
        feature_keys, label_keys = _format_keys(features, [name]), _format_keys(labels, [name])
        if feature_keys != label_keys and sorted(feature_keys) == sorted(label_keys):
            raise BatchwellError(
                f"{features.file} and {labels.file} have the same row numbers in different "
                "orders. Name that column 'id' in both to match by it, or remove it.",
                "bad_file",
            )
