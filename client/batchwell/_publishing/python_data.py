"""The arguments of `add_dataset` as an upload."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import orjson

from batchwell._core.errors import BatchwellError, format_suggestion
from batchwell._core.notes import Note, format_note
from batchwell._core.schema import FieldKind
from batchwell._core.upload import PartHeader, UploadHeader
from batchwell._publishing.columns import convert_column, to_numpy
from batchwell._publishing.tables import Table
from batchwell._publishing.upload import UploadArray

log = logging.getLogger("batchwell")

SOURCE = "published from Python"
LIST_OPTIONS = ("drop", "keep", "categorical", "missing", "not_missing", "group")


@dataclass(frozen=True)
class ColumnRoles:
    """The arguments of `add_dataset` that name columns."""

    x: str | Sequence[str] | None
    y: str | Sequence[str] | None
    weight: str | None
    kinds: Mapping[str, str]
    classes: Sequence[str] | None


def create_upload(
    tables: Mapping[str | None, Table], roles: ColumnRoles, options: Mapping[str, Any]
) -> tuple[UploadHeader, list[UploadArray]]:
    """Return the header and the arrays. `options` are the other flags of `batchwell add`."""
    ingest_options = _create_ingest_options(next(iter(tables.values())), roles, options)
    like = ingest_options.pop("like", None)
    dropped_names = ingest_options.pop("drop", [])  # Dropped columns never leave this machine.
    parts, arrays = [], []
    for split, table in tables.items():
        columns = _select_columns(table, roles, ingest_options, dropped_names)
        row_count, part_arrays = _convert_columns(columns, table, split)
        class_names = {name: names for name, names in table.class_names.items() if name in columns}
        if roles.classes is not None:
            class_names[_get_single_label(ingest_options)] = list(map(str, roles.classes))
        part = PartHeader.model_validate(
            {
                "file": split or "data",
                "split": split,
                "row_count": row_count,
                "arrays": [array.header for array in part_arrays],
                "class_names": class_names,
            }
        )
        parts.append(part)
        arrays += part_arrays
    return UploadHeader(parts=parts, source=SOURCE, options=ingest_options, like=like), arrays


def log_notes(notes: Iterable[Mapping[str, Any]]) -> None:
    """Log as warnings, which Python prints by default: a note may report an omitted column."""
    for note in notes:
        log.warning("batchwell: %s", format_note(Note(**note)))


def _create_ingest_options(
    table: Table, roles: ColumnRoles, options: Mapping[str, Any]
) -> dict[str, Any]:
    ingest_options = {
        name: _to_names(value) if name in LIST_OPTIONS else _to_json_value(name, value)
        for name, value in options.items()
        if value is not None
    }
    for kind in roles.kinds.values():
        if kind not in get_args(FieldKind):
            suggestion = format_suggestion(str(kind), get_args(FieldKind))
            raise BatchwellError(f"Unknown kind {kind!r} in `kinds`. {suggestion}")
    if roles.kinds:
        ingest_options["fields"] = [f"{name}:{kind}" for name, kind in roles.kinds.items()]
    if label := _to_names(table.label if roles.y is None else roles.y):
        ingest_options["label"] = label
    if roles.weight is not None:
        ingest_options["weight"] = str(roles.weight)
    if isinstance(roles.x, str):
        ingest_options["x"] = roles.x
    elif roles.x is not None:
        ingest_options["keep"] = _to_names(roles.x)

    named_columns = [*label, *_to_names(roles.x), *_to_names(roles.weight), *roles.kinds]
    for name in map(str, [*named_columns, *ingest_options.get("drop", ())]):
        if name not in table.columns:
            suggestion = format_suggestion(name, table.columns)
            raise BatchwellError(f"The data has no column {name!r}. {suggestion}")
    return ingest_options


def _to_json_value(name: str, value: Any) -> Any:
    try:
        return orjson.loads(orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY))
    except TypeError as error:
        raise BatchwellError(f"Bad {name}={value!r:.100}: {error}.") from error


def _to_names(value: Any) -> list[str]:
    if value is None:
        return []
    is_single = isinstance(value, str) or not hasattr(value, "__iter__")
    return [str(value)] if is_single else list(map(str, value))


def _get_single_label(ingest_options: Mapping[str, Any]) -> str:
    labels: list[str] = ingest_options.get("label", [])
    if len(labels) != 1:
        raise BatchwellError("`classes` names the numbers in one label column. Pass y=COLUMN.")
    return labels[0]


def _select_columns(
    table: Table, roles: ColumnRoles, ingest_options: Mapping[str, Any], dropped_names: list[str]
) -> dict[str, Any]:
    """Omit the dropped columns and, if `x` lists the features, those that no argument names."""
    names = [name for name in table.columns if name not in dropped_names]
    if roles.x is not None and not isinstance(roles.x, str):
        used_names = set(map(str, roles.kinds))
        for option in ("keep", "label", "weight", "id", "group"):
            used_names.update(_to_names(ingest_options.get(option)))
        names = [name for name in names if name in used_names]
    return {name: table.columns[name] for name in names}


def _convert_columns(
    columns: Mapping[str, Any], table: Table, split: str | None
) -> tuple[int, list[UploadArray]]:
    description = "The data" if split is None else f"The split {split!r}"
    arrays = {name: to_numpy(name, values) for name, values in columns.items()}
    if not arrays:
        raise BatchwellError(f"{description} has no columns.")
    first_name, first_array = next(iter(arrays.items()))
    row_count = len(first_array)
    for name, array in arrays.items():
        if len(array) != row_count:
            raise BatchwellError(
                f"{description} has {len(array):,} rows in {name!r} and {row_count:,} in "
                f"{first_name!r}, so row {min(len(array), row_count):,} is incomplete."
            )
    if not row_count:
        raise BatchwellError(f"{description} has no rows.")
    converted = [
        convert_column(name, array, is_in_table=table.is_data_frame)
        for name, array in arrays.items()
    ]
    return row_count, converted
