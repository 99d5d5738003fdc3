"""Proposing a plan for new data, by running the inference rules in order."""

import numpy as np

from batchwell._core.arrays import Array
from batchwell._core.errors import BatchwellError
from batchwell._core.inputs import Column, Inputs
from batchwell._core.notes import Note, format_note
from batchwell._core.schema import ROLE_NAMES, FieldInfo, FieldKind, Roles
from batchwell_service.ingest.field_rows import reject_ragged_column
from batchwell_service.ingest.inference.classes import infer_label_field
from batchwell_service.ingest.inference.features import infer_feature_columns, note_units
from batchwell_service.ingest.inference.fields import (
    infer_array_field,
    infer_column_field,
    infer_feature_field,
)
from batchwell_service.ingest.inference.label import infer_label
from batchwell_service.ingest.inference.profile import TableProfile
from batchwell_service.ingest.inference.roles import infer_roles
from batchwell_service.ingest.inference.splits import (
    find_placeholder_splits,
    find_split_column,
    infer_split_plan,
)
from batchwell_service.ingest.labels import encode_labels, is_label_array, select_label_columns
from batchwell_service.ingest.name_labels import PREFIX
from batchwell_service.ingest.options import IngestOptions, find_columns
from batchwell_service.ingest.plan import IngestPlan, SplitPlan
from batchwell_service.ingest.source_rows import SourceRows, get_arrays
from batchwell_service.ingest.splits import SOURCE_SPLITS, read_source_codes
from batchwell_service.readers.column_names import is_label_name
from batchwell_service.readers.part import Part

RESERVED_NAMES = (*ROLE_NAMES, "index")


def infer_plan(parts: list[Part], options: IngestOptions, notes: list[Note]) -> IngestPlan:
    """Return the plan for `parts`, except for `parsing`, and append each decision to `notes`."""
    return _Planner(parts, options, notes).create_plan()


class _Planner:
    def __init__(self, parts: list[Part], options: IngestOptions, notes: list[Note]) -> None:
        self._options = options
        self._notes = notes
        self._first_part = parts[0]
        _reject_ragged_columns(parts, options)
        self._label = infer_label(parts, options)
        self._note_label_and_header()

        matched_id = next((part.id for part in parts if part.id), None)
        names = Inputs(label=self._label, id=matched_id, headings=list(parts[0].columns))
        self._rows = rows = SourceRows(parts, names)
        self._roles = infer_roles(rows, self._label, options, notes)

        self._source_codes = read_source_codes(rows, find_split_column(rows.columns))
        label_cells = [rows.columns[name] for name in self._label if name in rows.columns]
        self._placeholder_splits = find_placeholder_splits(label_cells, self._source_codes)
        label_columns = select_label_columns(rows, self._label, self._find_ignored_labels())
        self._profile = TableProfile(rows.columns | label_columns, rows.locate_row, options)

        self._fields: dict[str, FieldInfo] = {}
        self._feature_columns: list[Column] = []
        self._label_columns: list[Column] = []
        self._field_columns: dict[str, Column] = {}

    def create_plan(self) -> IngestPlan:
        x_name = self._add_x()
        y_name = self._add_y(has_x=x_name is not None)
        self._add_other_fields(x_name)
        roles = Roles(x=x_name, y=y_name, weight=self._add_weight())
        note_units([*self._label_columns, *self._feature_columns], self._notes)
        inputs = Inputs(
            columns=self._feature_columns,
            label=self._label if y_name else [],
            label_columns=self._label_columns,
            field_columns=self._field_columns,
            id=next(iter(self._roles.ids), None),
            group=self._roles.group,
            headings=list(self._first_part.columns),
            missing=list(self._options.missing),
            encoding=self._options.encoding,
            bytes_dtype=self._options.dtype,
            short_side=self._options.short_side,
        )
        splits = self._infer_splits(inputs, roles)
        return IngestPlan(fields=self._fields, roles=roles, inputs=inputs, splits=splits)

    def _note_label_and_header(self) -> None:
        part, label, options = self._first_part, self._label, self._options
        if label and not (options.label or part.label or is_label_name(label[0])):
            self._notes.append(Note("inferred_label", label[0]))
        if part.row_files and not (label or options.no_label):
            self._notes.append(Note("unlabelled_images", details={"prefix": PREFIX}))
        if part.table_format and "column0" in part.columns:
            self._notes.append(Note("no_header"))

    def _find_ignored_labels(self) -> Array:
        is_ignored = np.zeros(len(self._rows), bool)
        for split in self._placeholder_splits:
            is_ignored |= self._source_codes == SOURCE_SPLITS.index(split)
        return is_ignored

    def _add_x(self) -> str | None:
        """Add the field with the role `x`, if the data has one, and return its name."""
        part, roles, options = self._first_part, self._roles, self._options
        name = self._find_x_source()
        if name is None:
            return self._add_feature_columns() if self._has_feature_columns() else None
        options.reject_flags(["keep", "categorical"], "here: beside an array, no column is used")
        kind = self._get_kind(name)
        if name in get_arrays(part):
            self._fields[name] = infer_array_field(name, kind, self._rows, options.shape)
        else:
            self._add_column_field(name, kind or "features")
        used = {*roles.unavailable, *roles.ids[:1], *roles.group, find_split_column(part.columns)}
        if unused := [repr(name) for name in self._rows.columns if name not in used]:
            self._notes.append(Note("left_out_beside_array", details={"columns": unused}))
        return name

    def _find_x_source(self) -> str | None:
        part = self._first_part
        if self._roles.x is not None:
            return self._roles.x
        if part.x is not None and part.x_name not in self._roles.dropped:
            return part.x_name
        names = [name for name in part.arrays if name not in (*self._label, *self._roles.dropped)]
        return next((name for name in names if self._get_kind(name) == "image"), None)

    def _has_feature_columns(self) -> bool:
        """Several arrays with no evident `x` are all raw fields, and so are their columns."""
        roles = self._roles
        has_unassigned_array = not roles.unavailable.issuperset(self._first_part.arrays)
        return bool(roles.kept or roles.categorical) or not has_unassigned_array

    def _add_feature_columns(self) -> str | None:
        part, options = self._first_part, self._options
        notes: list[Note] = []
        columns = infer_feature_columns(part, self._roles, self._profile, options, notes)
        if not columns and not self._roles.fields:
            reasons = " ".join(map(format_note, notes[:5])) or "Check the file's delimiter."
            raise BatchwellError(
                f"{part.file} has no column left to be a feature. {reasons} Features are numbers, "
                "categories or images, and never free text. If the table labels images, give "
                "their directory too.",
                "bad_file",
            )
        self._notes += notes
        if not columns:
            return None
        self._feature_columns = columns
        self._fields["x"] = infer_feature_field(columns, self._profile, options.shape, self._notes)
        return "x"

    def _add_y(self, *, has_x: bool) -> str | None:
        """Add the field with the role `y`, if the data has a label, and return its name."""
        label, rows, options = self._label, self._rows, self._options
        if not label:
            options.reject_flags(["regression", "multi_label"], "where there is no label")
            return None
        if is_label_array(rows, label):
            [name] = label
            if options.regression is False:
                options.reject_flags(["regression"], f"on {name!r}, which has several values a row")
            self._fields[name] = infer_array_field(name, self._get_kind(name) or "raw", rows)
            return name

        field, self._label_columns = infer_label_field(
            rows, label, self._profile, options, self._notes
        )
        if field is None:
            return None
        if len(field.classes or ()) == 1:
            self._notes.append(Note("single_class", label[0]))
        # Without `x`, a batch is a dict by field name, so the label keeps its name in the source.
        keeps_name = not has_x and len(label) == 1 and label[0] not in RESERVED_NAMES
        name = label[0] if keeps_name else "y"
        self._fields[name] = field
        return name

    def _add_other_fields(self, x_name: str | None) -> None:
        roles, rows = self._roles, self._rows
        excluded = {x_name if not self._feature_columns else None, *self._label, *roles.dropped}
        for name in dict.fromkeys(name for part in rows.parts for name in part.arrays):
            if name not in excluded:
                _reject_reserved_name(name)
                self._fields[name] = infer_array_field(name, self._get_kind(name) or "raw", rows)

        column_kinds = {name: kind for name, kind in roles.fields.items() if name in rows.columns}
        if x_name is None:
            self._options.reject_flags(["shape"], "where no array or column is `x`")
            if not self._has_feature_columns():
                column_kinds |= dict.fromkeys(self._select_raw_columns())
        for name, kind in column_kinds.items():
            if name not in excluded:
                _reject_reserved_name(name)
                self._add_column_field(name, kind or "raw")

    def _select_raw_columns(self) -> list[str]:
        names = []
        for name in self._first_part.columns:
            if name in self._roles.unavailable:
                continue
            if exclusion := self._roles.exclusions.get(name):
                self._notes.append(exclusion)
            elif self._profile[name].is_text:
                self._notes.append(Note("left_out_text_field", name))
            else:
                names.append(name)
        return names

    def _add_column_field(self, name: str, kind: FieldKind) -> None:
        self._fields[name], self._field_columns[name] = infer_column_field(
            name, kind, self._rows, self._profile, self._options, self._notes
        )

    def _add_weight(self) -> str | None:
        if self._roles.weight is None:
            return None
        self._fields["weight"] = FieldInfo(kind="raw", dtype="float32", shape=())
        self._field_columns["weight"] = self._profile.describe_numbers(self._roles.weight)
        return "weight"

    def _get_kind(self, name: str) -> FieldKind | None:
        return self._roles.fields.get(name) or self._first_part.kinds.get(name)

    def _infer_splits(self, inputs: Inputs, roles: Roles) -> SplitPlan:
        rows, options = self._rows, self._options
        is_ignored = self._find_ignored_labels()
        # Features without a label are data to predict on. Raw fields, such as tokens, need none.
        if roles.y is None and (roles.x is not None or self._label or options.no_label):
            is_ignored[:] = True
        label_field = self._fields[roles.y] if roles.y else None
        labels = encode_labels(rows, inputs, label_field, is_ignored)
        plan = infer_split_plan(rows, self._source_codes, labels, label_field, options, self._notes)
        for split in self._placeholder_splits:
            self._notes.append(Note("placeholder_labels", details={"split": split}))
        placeholders = dict.fromkeys(self._placeholder_splits, "unlabelled")
        return plan.model_copy(update={"mapping": plan.mapping | placeholders})


def _reject_ragged_columns(parts: list[Part], options: IngestOptions) -> None:
    """A column of varying length is left out only on request."""
    for part in parts:
        dropped = find_columns(options.drop, [*part.columns, *part.arrays, *part.ragged])
        for name in part.ragged:
            if name not in dropped:
                reject_ragged_column(part, name)


def _reject_reserved_name(name: str) -> None:
    if name in RESERVED_NAMES:
        raise BatchwellError(
            f"The field name {name!r} is reserved. Rename the field, or pass --drop {name}."
        )
