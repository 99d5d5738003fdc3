"""The role of each column and array that is not simply a feature."""

from dataclasses import dataclass

from batchwell._core.errors import BatchwellError
from batchwell._core.notes import Note
from batchwell._core.schema import FieldKind
from batchwell._encoding.cells import get_column_key
from batchwell_service.ingest.inference.ids import find_part_id_columns, suggest_group_columns
from batchwell_service.ingest.inference.splits import find_split_column, reject_unknown_split_names
from batchwell_service.ingest.options import (
    FIELD_KINDS,
    IngestOptions,
    find_columns,
    resolve_column,
    resolve_columns,
)
from batchwell_service.ingest.source_rows import SourceRows, get_arrays
from batchwell_service.readers.column_names import WEIGHT_NAMES


@dataclass(frozen=True)
class ColumnRoles:
    label: list[str]
    x: str | None  # The array or column that the `x` option names.
    fields: dict[str, FieldKind | None]  # From --field.
    weight: str | None
    ids: list[str]  # The first is stored with each row.
    group: list[str]
    dropped: list[str]
    kept: list[str]
    categorical: list[str]
    exclusions: dict[str, Note]  # By column: why it is not a feature unless a flag says so.

    @property
    def unavailable(self) -> set[str | None]:
        """The columns that cannot be features."""
        return {*self.label, *self.fields, *self.dropped, self.weight, self.x}


def infer_roles(
    rows: SourceRows, label: list[str], options: IngestOptions, notes: list[Note]
) -> ColumnRoles:
    """Resolve the flags that name columns, and find the ids, the weight and the split column."""
    column_names = list(rows.columns)
    array_names = [name for part in rows.parts for name in (*get_arrays(part), *part.ragged)]
    all_names = list(dict.fromkeys(column_names + array_names))

    unread_names = [name for part in rows.parts for name in part.dropped]
    dropped = resolve_columns(options.drop, all_names + unread_names, "--drop")
    kept = resolve_columns(options.keep, column_names, "--keep")
    categorical = resolve_columns(options.categorical, column_names, "--categorical")
    fields = _resolve_fields(options, all_names)
    decided = {*label, *dropped, *kept, *categorical, *fields}
    reject_unknown_split_names({n: c for n, c in rows.columns.items() if n not in decided})

    weight = resolve_column(options.weight, column_names, "--weight")
    if weight is None:
        weight = find_weight_column([name for name in column_names if name not in decided])
        if weight is not None:
            notes.append(Note("weight", weight))

    ids = [name for part in rows.parts for name in find_part_id_columns(part) if name not in label]
    exclusions = {name: Note("left_out_id", name) for name in ids}
    if given_id := resolve_column(options.id, column_names, "--id"):
        ids.insert(0, given_id)
        exclusions[given_id] = Note("left_out_given_id", given_id)
    group = resolve_columns(options.group, column_names, "--group")
    if group:
        notes.append(Note("grouped", details={"columns": list(map(repr, group))}))
    else:
        suggest_group_columns(rows, ids, notes)
    exclusions |= {name: Note("left_out_group", name) for name in group}
    if split_column := find_split_column(rows.columns):
        exclusions[split_column] = Note("left_out_split", split_column)

    x = resolve_column(options.x, all_names, "x")
    roles = ColumnRoles(
        label, x, fields, weight, ids, group, dropped, kept, categorical, exclusions
    )
    _reject_conflicting_roles(roles, column_names)
    return roles


def find_weight_column(names: list[str]) -> str | None:
    """Return the column named `sample_weight`. One named `weight` is usually a measurement."""
    return next((name for name in names if get_column_key(name) in WEIGHT_NAMES), None)


def _resolve_fields(options: IngestOptions, names: list[str]) -> dict[str, FieldKind | None]:
    fields: dict[str, FieldKind | None] = {}
    for reference, kind in options.field_kinds.items():
        if ":" in reference and not find_columns([reference], names):
            raise BatchwellError(
                f"--field {reference}: the kind after the colon is one of {', '.join(FIELD_KINDS)}."
            )
        fields |= dict.fromkeys(resolve_columns([reference], names, "--field"), kind)
    return fields


def _reject_conflicting_roles(roles: ColumnRoles, column_names: list[str]) -> None:
    names_by_role = {
        "the label": roles.label,
        "a feature (--keep, --categorical)": list(dict.fromkeys(roles.kept + roles.categorical)),
        # For an array, --field only states the kind, so it may be the label too.
        "a field (--field)": [name for name in roles.fields if name in column_names],
        "the weight (--weight)": [roles.weight] if roles.weight else [],
        "dropped (--drop)": roles.dropped,
    }
    role_by_name: dict[str, str] = {}
    for role, names in names_by_role.items():
        for name in names:
            if name in role_by_name:
                raise BatchwellError(f"{name!r} cannot be both {role_by_name[name]} and {role}.")
            role_by_name[name] = role
