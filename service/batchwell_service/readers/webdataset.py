"""WebDataset: a tar in which the members KEY.jpg, KEY.cls and KEY.json are one row."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from batchwell._core.arrays import Array
from batchwell._core.errors import BatchwellError
from batchwell_service.readers.archives import map_tar_members
from batchwell_service.readers.array_conversion import is_column, to_feature_rows
from batchwell_service.readers.encoded_images import EncodedImages
from batchwell_service.readers.errors import make_file_error
from batchwell_service.readers.file_names import escape_name, get_base_name, is_hidden_path
from batchwell_service.readers.limits import ExtractionBudget
from batchwell_service.readers.named_arrays import make_skipped_array_note
from batchwell_service.readers.numpy_files import stack_npy_files
from batchwell_service.readers.options import ReadOptions
from batchwell_service.readers.part import Part, PartArray
from batchwell_service.readers.registry import IMAGE_NAME
from batchwell_service.readers.roles import assign_roles, find_x_key
from batchwell_service.readers.split_names import is_label_name, is_mask_name

LABEL_EXTENSIONS = ("cls", "cls2", "class", "label")
TEXT_EXTENSIONS = ("txt", "text")
_SHARD_NAME = re.compile(r"\d(\.tar|\.tar\.gz|\.tgz)$", re.IGNORECASE)


def is_webdataset(archive_name: str, member_names: Iterable[str]) -> bool:
    """Whether most images or arrays have a second member, of a kind that WebDataset uses."""
    is_shard = _SHARD_NAME.search(archive_name)
    data_keys, companion_keys = set[str](), set[str]()
    for member_name in member_names:
        key, extension = _split_member_name(member_name)
        field_name, _, suffix = extension.rpartition(".")
        is_target = is_mask_name(field_name) or is_label_name(field_name)
        if _is_data_extension(extension):
            (companion_keys if is_target else data_keys).add(key)
            continue
        # In class directories, a .json or .txt for each image holds boxes.
        is_top_level_json = suffix == "json" and "/" not in key
        is_shard_annotation = is_shard and suffix in ("json", "txt")
        if is_top_level_json or is_shard_annotation or suffix in LABEL_EXTENSIONS:
            companion_keys.add(key)
    return 2 * len(data_keys & companion_keys) > len(data_keys)


def read_file(path: Path, name: str, options: ReadOptions) -> list[Part]:
    members = map_tar_members(path, name, ExtractionBudget(name, path.stat().st_size))
    members_by_field: dict[str, dict[str, str]] = defaultdict(dict)  # Then by key.
    for member_name in members:
        key, extension = _split_member_name(member_name)
        if not extension or is_hidden_path(member_name) or re.fullmatch("__.*__", key):
            continue
        field_members = members_by_field[_get_field_name(extension)]
        if key in field_members:
            raise make_file_error(
                name,
                f"has both {field_members[key]} and {member_name} for one field. Name a mask "
                "KEY.mask.png, and another image KEY.NAME.png.",
            )
        field_members[key] = member_name

    data_fields = {
        field_name: field_members
        for field_name, field_members in members_by_field.items()
        if _is_data_extension(next(iter(field_members.values())))
    }
    keys = {key: None for field_members in data_fields.values() for key in field_members}
    keys |= {key: None for field in LABEL_EXTENSIONS for key in members_by_field.get(field, ())}
    shard = _Shard(name, members, list(keys))
    part = Part(name)
    notes = []
    for field_name, field_members in members_by_field.items():
        if field_name in options.dropped_names and field_name in data_fields:
            part = replace(part, dropped=[*part.dropped, field_name])
        elif field_name in data_fields:
            rows = shard.read_array(field_name, field_members)
            if isinstance(rows, np.ndarray) and is_column(rows) and is_label_name(field_name):
                part.columns[field_name] = rows.ravel()
            else:
                part.arrays[field_name] = rows
        elif field_name in LABEL_EXTENSIONS:
            part.columns["label"] = _to_column(map(_parse_label, shard.read_texts(field_members)))
            part = replace(part, label="label")
        elif field_name in TEXT_EXTENSIONS:
            part.columns[field_name] = _to_column(shard.read_texts(field_members))
        elif field_name == "json":
            for column_name, column in shard.read_json_columns(field_members).items():
                part.columns.setdefault(column_name, column)
        else:
            notes.append(make_skipped_array_note(name, field_name, "is of an unknown type"))

    x_key = find_x_key(part.arrays, options)
    if x_key and isinstance(x := part.arrays[x_key], np.ndarray):
        part.arrays[x_key] = to_feature_rows(x, name)
    named_members = data_fields[x_key] if x_key else {}
    row_files = [escape_name(f"{name}/{named_members.get(key, key)}") for key in keys]
    return [assign_roles(replace(part, row_files=row_files, notes=notes), options)]


class _Shard:
    """Reads one field for every key. `field_members` maps a key to the name of its member."""

    def __init__(self, name: str, members: dict[str, memoryview], keys: list[str]) -> None:
        self._name = name
        self._members = members
        self._keys = keys

    def read_array(self, field_name: str, field_members: dict[str, str]) -> PartArray:
        for key in self._keys:
            if key not in field_members:
                raise BatchwellError(
                    f"{self._name}/{key}, field {field_name!r}: the sample has no such member. "
                    f"Write one for every sample, or pass --drop {field_name}.",
                    "bad_file",
                )
        names = [field_members[key] for key in self._keys]
        if IMAGE_NAME.search(names[0]):
            return EncodedImages.from_sources(self._members[name] for name in names)
        files = ((f"{self._name}/{name}", self._members[name]) for name in names)
        return stack_npy_files(files, field_name)

    def read_texts(self, field_members: dict[str, str]) -> list[str | None]:
        return [
            str(self._members[field_members[key]], "utf-8-sig", "replace").strip() or None
            if key in field_members
            else None
            for key in self._keys
        ]

    def read_json_columns(self, field_members: dict[str, str]) -> dict[str, Array]:
        """Return the top-level numbers and strings."""
        cells: dict[str, list[object]] = defaultdict(lambda: [None] * len(self._keys))
        for row, text in enumerate(self.read_texts(field_members)):
            try:
                document = json.loads(text or "{}")
            except (ValueError, RecursionError) as error:
                member_name = f"{self._name}/{field_members[self._keys[row]]}"
                raise make_file_error(member_name, f"is not valid JSON: {error}.") from error
            items = document.items() if isinstance(document, dict) else [("json", document)]
            for column_name, value in items:
                if isinstance(value, list | dict) and is_label_name(column_name):
                    raise BatchwellError(
                        f"{self._name}/{self._keys[row]}, field {column_name!r}: the label has "
                        "several values. Write them as KEY.label.npy.",
                        "bad_file",
                    )
                if not isinstance(value, list | dict):
                    cells[column_name][row] = value
        return {column_name: _to_column(values) for column_name, values in cells.items()}


def _split_member_name(member_name: str) -> tuple[str, str]:
    """Return the key and the lower-case extension, which starts at the base name's first dot."""
    _, dot, extension = get_base_name(member_name).partition(".")
    return member_name.removesuffix(dot + extension), extension.lower()


def _is_data_extension(extension: str) -> bool:
    return bool(IMAGE_NAME.search(f".{extension}")) or f".{extension}".lower().endswith(".npy")


def _get_field_name(extension: str) -> str:
    """jpg gives image, npy gives x, mask.png gives mask, and output.cls gives cls."""
    prefix, _, suffix = extension.rpartition(".")
    if not _is_data_extension(extension):
        return suffix if suffix in LABEL_EXTENSIONS else extension
    return prefix.replace(".", "_") or ("x" if suffix == "npy" else "image")


def _parse_label(text: str | None) -> object:
    return int(text) if text and re.fullmatch("-?(0|[1-9][0-9]{0,14})", text) else text


def _to_column(cells: Iterable[object]) -> Array:
    """Return numbers, with NaN for None, if every cell is one, and otherwise text."""
    values = list(cells)
    present_values = [value for value in values if value is not None]
    if all(type(value) is float or _is_exact_integer(value) for value in present_values):
        return np.array([np.nan if value is None else value for value in values])
    return np.array([None if value is None else str(value) for value in values], object)


def _is_exact_integer(value: object) -> bool:
    return type(value) is int and abs(value) <= 1 << 53
