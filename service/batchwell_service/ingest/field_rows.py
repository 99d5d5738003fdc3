"""Applying a plan to the source's columns and arrays, to produce each field's rows in chunks."""

from collections.abc import Iterator
from math import prod

import numpy as np

from batchwell._core.arrays import Array, FieldRows, RowSpec, iter_chunk_slices
from batchwell._core.errors import BatchwellError
from batchwell._core.notes import Note
from batchwell._core.schema import FieldInfo
from batchwell._encoding import cells
from batchwell._encoding.columns import (
    cast_rows,
    check_pixel_scale,
    encode_features,
    encode_field_column,
)
from batchwell._encoding.numbers import EncodingContext, describe_out_of_range, find_out_of_range
from batchwell_service.ingest.labels import Labels, make_missing_labels
from batchwell_service.ingest.plan import IngestPlan
from batchwell_service.ingest.source_rows import SourceRows, get_arrays
from batchwell_service.readers.encoded_images import EncodedImages
from batchwell_service.readers.part import Part, PartArray
from batchwell_service.storage.chunks import release_pages

CHUNK_BYTES = 8 << 20


class FieldRowReader:
    """Reads the stored rows of each field of `plan` from `rows`, and appends to `notes`."""

    def __init__(
        self, rows: SourceRows, plan: IngestPlan, labels: Labels, notes: list[Note]
    ) -> None:
        self._rows = rows
        self._plan = plan
        self._labels = labels
        self._notes = notes
        # With statistics in the plan, the columns must stay as they are in the earlier dataset.
        self._is_later_data = any(field.stats for field in plan.fields.values())
        hint = "pass --missing VALUE"
        if not self._is_later_data:
            hint += ", --categorical COLUMN or --drop COLUMN"
        self._context = EncodingContext(rows.locate_row, plan.inputs.missing, hint, notes)

    def iter_chunks(self, name: str) -> Iterator[FieldRows]:
        """Yield all rows of the field `name`, in order."""
        plan = self._plan
        if name == plan.roles.y and self._labels.values is not None:
            yield self._labels.values
        elif name == plan.roles.weight:
            yield self._encode_weights(name)
        elif name in plan.inputs.field_columns:
            column = plan.inputs.field_columns[name]
            self._require_columns([column.name])
            yield encode_field_column(column, plan.fields[name], self._rows.columns, self._context)
        elif name == plan.roles.x and plan.inputs.columns and self._rows.parts[0].x is None:
            yield from self._check_chunks(name, self._iter_feature_chunks(plan.fields[name]))
        else:
            yield from self._check_chunks(name, self._iter_array_chunks(name))

    def _require_columns(self, names: list[str]) -> None:
        hint = "Name only the files that belong together, or leave it out with --drop COLUMN."
        self._rows.require_columns(names, "Add it, even if empty." if self._is_later_data else hint)

    def _encode_weights(self, name: str) -> Array:
        """A row has the weight 1 if its file has no weight column, or if it has no label."""
        rows, column = self._rows, self._plan.inputs.field_columns[name]
        field = self._plan.fields[name]
        if column.name not in rows.columns:
            return np.ones(len(rows), field.dtype)
        weights = encode_field_column(column, field, rows.columns, self._context)
        has_column = [column.name in part.columns for part in rows.parts]
        is_required = np.repeat(has_column, [part.row_count for part in rows.parts])
        is_required &= self._labels.is_labelled
        weights = np.where(np.isnan(weights) & ~is_required, 1, weights)
        is_invalid = ~(weights >= 0)
        if is_invalid.any():
            location = self._context.locate_cell(int(is_invalid.argmax()), column.name)
            raise BatchwellError(
                f"{location}: the weight is missing or negative. Correct it, or pass --drop or "
                "--keep for the column.",
                "bad_file",
            )
        return weights

    def _iter_feature_chunks(self, field: FieldInfo) -> Iterator[Array]:
        columns = self._plan.inputs.columns
        self._require_columns([column.name for column in columns])
        matrix = encode_features(columns, self._rows.columns, self._context)
        feature_count = len(matrix.feature_names)
        _check_shape("x", (feature_count,), field, self._rows.parts[0])
        for chunk in iter_chunk_slices(len(matrix), 8 * feature_count, CHUNK_BYTES):
            yield matrix.read_rows(chunk, field.dtype).reshape(-1, *field.shape)

    def _iter_array_chunks(self, name: str) -> Iterator[FieldRows]:
        plan = self._plan
        field = plan.fields[name]
        array_name = plan.inputs.label[0] if name == plan.roles.y else name
        for part in self._rows.parts:
            array = get_arrays(part).get(array_name, part.x if name == plan.roles.x else None)
            if array is None and name == plan.roles.y and not field.encoded:
                array = make_missing_labels(field, part.row_count)
            array = _check_array(name, array, field, part)
            if isinstance(array, EncodedImages):
                yield from array.iter_chunks()
                continue
            row_bytes = RowSpec(array.dtype, array.shape[1:]).row_bytes
            for chunk in iter_chunk_slices(len(array), row_bytes, CHUNK_BYTES):
                values = array[chunk]
                if field.kind != "raw":
                    self._check_values(values, part, chunk.start)
                stored = cast_rows(values, field.dtype, part.locate_row, chunk.start)
                yield stored.reshape(-1, *field.shape)
                release_pages(array)

    def _check_values(self, values: Array, part: Part, first_row: int) -> None:
        if (index := find_out_of_range(values)) is not None:
            row, position = divmod(index, values[0].size)
            raise BatchwellError(
                f"{part.locate_row(first_row + row)}, column {position}: "
                f"{describe_out_of_range(values.flat[index])}. Replace it, with NaN if it is "
                "missing.",
                "bad_file",
            )
        # A marker such as -1 may be meant for the labels alone, so only an occurrence is an error.
        markers = cells.parse_numeric_markers(self._plan.inputs.missing)
        if markers and values.dtype != np.uint8 and np.isin(values, markers).any():
            raise BatchwellError(
                "--missing has no effect on the values of an array. Save those as NaN."
            )

    def _check_chunks(self, name: str, chunks: Iterator[FieldRows]) -> Iterator[FieldRows]:
        """Pass `chunks` through, then check their scale and note their missing values."""
        field = self._plan.fields[name]
        missing_counts = np.zeros(prod(field.shape), np.int64)
        maximum = -np.inf
        for chunk in chunks:
            if isinstance(chunk, np.ndarray) and field.kind in ("features", "image"):
                if field.stats:
                    maximum = np.fmax(maximum, np.fmax.reduce(chunk, axis=None))
                if chunk.dtype.kind == "f" and (is_missing := np.isnan(chunk)).any():
                    missing_counts += is_missing.reshape(len(chunk), -1).sum(axis=0)
            yield chunk
        check_pixel_scale(field, maximum)
        if missing_counts.any():
            self._notes.append(self._describe_missing_values(name, missing_counts))

    def _describe_missing_values(self, name: str, missing_counts: Array) -> Note:
        details = {
            "count": int(missing_counts.sum()),
            "source": "the earlier dataset" if self._is_later_data else "train",
        }
        feature_names = self._plan.inputs.feature_names
        if name != self._plan.roles.x or not feature_names:
            return Note("missing_array_values", name, details)
        counts = zip(feature_names, missing_counts.tolist(), strict=True)
        by_column = [f"{count} in {feature!r}" for feature, count in counts if count]
        return Note("missing_values", details=details | {"columns": by_column})


def are_shapes_compatible(actual: tuple[int, ...], expected: tuple[int, ...]) -> bool:
    """Return whether reshaping only flattens, unflattens, or adds or removes axes of size 1."""
    actual_axes = [size for size in actual if size != 1]
    expected_axes = [size for size in expected if size != 1]
    keeps_axis_order = (
        actual_axes == expected_axes or min(len(actual_axes), len(expected_axes)) <= 1
    )
    return prod(actual) == prod(expected) and keeps_axis_order


def reject_ragged_column(part: Part, name: str) -> None:
    if name in part.ragged:
        raise BatchwellError(
            f"{part.locate_row(part.ragged[name])}, field {name!r}: the row is empty or differs in "
            "length from the first. Pad all rows to one length, or leave it out with --drop.",
            "bad_file",
        )


def _check_array(name: str, array: PartArray | None, field: FieldInfo, part: Part) -> PartArray:
    reject_ragged_column(part, name)
    if array is None:
        raise BatchwellError(
            f"{part.locate_row(0)} has no field {name!r}. Name only files that belong together.",
            "bad_file",
        )
    if len(array) != part.row_count:
        raise BatchwellError(
            f"{part.file}: field {name!r} has {len(array):,} rows where {part.row_count:,} are "
            f"expected, so row {min(len(array), part.row_count) + 1:,} is incomplete.",
            "bad_file",
        )
    if not (field.encoded and isinstance(array, EncodedImages)):
        _check_shape(name, array.shape[1:], field, part)
    return array


def _check_shape(name: str, shape: tuple[int, ...], field: FieldInfo, part: Part) -> None:
    if not are_shapes_compatible(shape, field.shape):
        raise BatchwellError(
            f"{part.locate_row(0)}, field {name!r}: rows of shape {shape} cannot take "
            f"{field.shape}. Only image files are resized: check --shape and the label's column, "
            "and name only the files that belong together.",
            "bad_file",
        )
