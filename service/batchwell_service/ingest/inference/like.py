"""The plan for later data: that of an earlier dataset, with no splits made."""

from math import prod

from batchwell._core.info import DatasetInfo
from batchwell._core.inputs import Column, Inputs
from batchwell._core.notes import Note
from batchwell._encoding.cells import match_columns
from batchwell_service.ingest.inference.ids import find_id_columns
from batchwell_service.ingest.inference.label import infer_label
from batchwell_service.ingest.inference.profile import TableProfile
from batchwell_service.ingest.inference.splits import (
    IDENTITY_MAPPING,
    find_split_column,
    is_minus_one,
)
from batchwell_service.ingest.options import (
    IngestOptions,
    find_columns,
    resolve_column,
    resolve_columns,
)
from batchwell_service.ingest.plan import IngestPlan, SplitPlan
from batchwell_service.ingest.source_rows import SourceRows, rename_columns
from batchwell_service.ingest.splits import SOURCE_SPLITS
from batchwell_service.readers.column_names import is_label_name
from batchwell_service.readers.part import Part


def derive_plan(
    parts: list[Part], options: IngestOptions, like: DatasetInfo, notes: list[Note]
) -> IngestPlan:
    """Return the plan that reads `parts` with the columns, classes and statistics of `like`."""
    _reject_contradicting_flags(options, like)
    options = options.model_copy(update={"missing": (*like.inputs.missing, *options.missing)})
    inputs = like.inputs
    is_table_for_array = parts[0].is_table and not (inputs.columns or inputs.field_columns)
    label = _find_label(parts, options, like, is_table_for_array)
    if is_table_for_array:
        inputs = _describe_unnamed_features(parts[0], label, options)
    inputs = inputs.model_copy(update={"label": label})

    rows = SourceRows(parts, inputs)
    profile = TableProfile(rows.columns, rows.locate_row, options)
    for flag in ("drop", "keep", "categorical", "group"):
        known_names = [
            *inputs.headings,
            *rows.columns,
            *parts[0].arrays,
            *parts[0].ragged,
            *parts[0].dropped,
        ]
        resolve_columns(getattr(options, flag), known_names, f"--{flag}")
    if like.inputs.group or options.group:
        notes.append(Note("groups_not_compared", details={"dataset": like.name}))
    notes.append(Note("like", details={"dataset": like.name}))

    updates = {
        "label_columns": _find_label_columns(label, like, rows, profile),
        "id": _find_id(rows, inputs, options),
        "group": [],
        "missing": list(options.missing),
        "encoding": options.encoding or like.inputs.encoding,
        "bytes_dtype": options.dtype or like.inputs.bytes_dtype,
    }
    inputs = _apply_decimal_separator(inputs.model_copy(update=updates), rows, profile, options)
    splits = _derive_splits(rows, inputs, like, options)
    return IngestPlan(fields=like.fields, roles=like.roles, inputs=inputs, splits=splits)


def _reject_contradicting_flags(options: IngestOptions, like: DatasetInfo) -> None:
    """The flags that made `like` may be repeated, but none can change what they decided."""
    options.reject_flags(["val", "test", "seed", "resplit"], "with --like, which makes no splits")
    inputs, x, y = like.inputs, like.find_field("x"), like.find_field("y")
    categories = {column.name: column.categories for column in inputs.columns}
    names = inputs.headings if categories else []
    field_names = [*like.fields, *(column.name for column in inputs.field_columns.values())]
    weight = inputs.field_columns.get(like.roles.weight or "")
    contradictions = {
        "regression": options.regression != (like.classes is None),
        "multi_label": y is None or not y.shape,
        "label": y is None,
        "shape": x is None or options.shape != x.shape[: len(options.shape or ())],
        "keep_encoded": x is None or not x.encoded,
        "short_side": options.short_side != inputs.short_side,
        "drop": any(name in categories for name in find_columns(options.drop, names)),
        "keep": any(name not in categories for name in find_columns(options.keep, names)),
        "categorical": not all(map(categories.get, find_columns(options.categorical, names))),
        "fields": not all(find_columns([name], field_names) for name in options.field_kinds),
        "weight": weight is None or not find_columns([options.weight or ""], [weight.name]),
        "x": options.x != like.roles.x,
    }
    flags = [flag for flag, is_contradiction in contradictions.items() if is_contradiction]
    options.reject_flags(flags, f"with --like, since {like.name!r} was added otherwise")


def _find_label(
    parts: list[Part], options: IngestOptions, like: DatasetInfo, is_table_for_array: bool
) -> list[str]:
    part, label = parts[0], like.inputs.label
    if like.roles.y is None or options.no_label:
        return []
    if like.inputs.columns:
        part = rename_columns(part, like.inputs)
        if options.label:
            return resolve_columns(options.label, list(part.columns), "--label")
        new_names = [name for name in part.columns if name not in like.inputs.headings]
        renamed_label = list(filter(is_label_name, new_names))[:1]
        return label if set(label) <= set(part.columns) else renamed_label or label
    if not options.label and (matches := match_columns(label, [*part.columns, *part.arrays])):
        return list(matches.values())
    if is_table_for_array and not options.label:
        value_count = len(part.columns) - len(find_id_columns(part.columns))
        if value_count == prod(like.get_field("x").shape):
            return []
    return infer_label(parts, options)


def _describe_unnamed_features(part: Part, label: list[str], options: IngestOptions) -> Inputs:
    """A table's columns, in their order, stand for the values of an array dataset's rows."""
    names = list(part.columns)
    excluded = {*label, *find_id_columns(part.columns), *find_columns(options.drop, names)}
    excluded.update(filter(None, [find_split_column(part.columns)]))
    profile = TableProfile(part.columns, part.locate_row, options)
    columns = [profile.describe_numbers(name) for name in names if name not in excluded]
    return Inputs(columns=columns, headings=names)


def _find_label_columns(
    label: list[str], like: DatasetInfo, rows: SourceRows, profile: TableProfile
) -> list[Column]:
    stored_columns = like.inputs.label_columns
    if len(stored_columns) == len(label):
        pairs = zip(stored_columns, label, strict=True)
        return [column.model_copy(update={"name": name}) for column, name in pairs]
    if like.classes is not None:
        return []
    # Stores of format 1 do not record how a regression target is written.
    return [profile.describe_numbers(name) for name in label if name in rows.columns]


def _find_id(rows: SourceRows, inputs: Inputs, options: IngestOptions) -> str | None:
    given_id = resolve_column(options.id, list(rows.columns), "--id")
    candidates = [given_id, inputs.id, rows.parts[0].id, *find_id_columns(rows.columns)]
    return next((name for name in candidates if name in rows.columns), None)


def _apply_decimal_separator(
    inputs: Inputs, rows: SourceRows, profile: TableProfile, options: IngestOptions
) -> Inputs:
    """Apply --decimal. Without it, refuse ambiguous numbers in a file of another convention."""

    def update_column(column: Column) -> Column:
        if options.decimal:
            return column.model_copy(update={"decimal": options.decimal, "grouped": True})
        if column.categories is not None or column.name not in rows.columns:
            return column
        parsed = profile[column.name].parsed
        separators = parsed.ambiguous_texts and (parsed.separators or profile.separators)
        if separators and column.decimal not in separators:
            raise profile.make_separator_error(column.name, parsed.ambiguous_texts[0])
        return column

    updates = {
        "columns": list(map(update_column, inputs.columns)),
        "label_columns": list(map(update_column, inputs.label_columns)),
        "field_columns": {key: update_column(value) for key, value in inputs.field_columns.items()},
    }
    return inputs.model_copy(update=updates)


def _derive_splits(
    rows: SourceRows, inputs: Inputs, like: DatasetInfo, options: IngestOptions
) -> SplitPlan:
    label_cells = [rows.columns[name] for name in inputs.label if name in rows.columns]
    has_placeholders = (
        like.classes is not None
        and "-1" not in like.classes
        and any(is_minus_one(cells).all() for cells in label_cells)
    )
    needs_label = like.roles.x is not None and like.roles.y is None
    only_split = (
        "unlabelled" if has_placeholders or needs_label or options.no_label else options.split
    )
    mapping = IDENTITY_MAPPING | {"unassigned": "test"}
    return SplitPlan.model_validate(
        {
            "column": find_split_column(rows.columns),
            "mapping": dict.fromkeys(SOURCE_SPLITS, only_split) if only_split else mapping,
        }
    )
