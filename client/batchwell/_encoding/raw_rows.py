"""From a caller's raw rows, arrays or image files to the rows that `add` would have stored."""

import os
from collections.abc import Mapping
from io import IOBase, TextIOBase
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from batchwell._core.arrays import Array, EncodedRows, FieldRows
from batchwell._core.errors import BatchwellError
from batchwell._core.info import Layout
from batchwell._core.notes import Note
from batchwell._core.schema import FieldInfo
from batchwell._encoding.cells import get_column_key
from batchwell._encoding.columns import (
    cast_rows,
    check_pixel_scale,
    encode_features,
    encode_field_column,
)
from batchwell._encoding.numbers import EncodingContext, describe_out_of_range, find_out_of_range
from batchwell._encoding.raw_tables import (
    convert_to_array,
    convert_to_columns,
    convert_to_numbers,
    find_named_columns,
    squeeze_shape,
)


def materialize_rows(rows: Any) -> Any:
    """Return `rows` as a table, an array or a list. A single image becomes a list of one."""
    if _is_image(rows) or np.isscalar(rows) or rows is None:
        return [rows]
    if hasattr(rows, "items") or (hasattr(rows, "shape") and not _holds_images(rows)):
        return rows
    return list(rows)


def encode_raw_rows(layout: Layout, name: str, rows: Any, notes: list[Note]) -> FieldRows:
    """Return the stored rows of the field `name`, for `rows` from `materialize_rows`."""
    field, inputs = layout.fields[name], layout.inputs
    if not len(rows):
        return (
            EncodedRows.from_files([])
            if field.encoded
            else np.empty((0, *field.shape), field.dtype)
        )
    context = EncodingContext(_locate_row, inputs.missing, notes=notes)
    if name in inputs.field_columns:
        column = inputs.field_columns[name]
        table = find_named_columns(rows) or {column.name: rows}
        cells = {
            str(key): np.atleast_1d(convert_to_array(table[key]))
            for key in _select_keys(table, column.name)
        }
        return encode_field_column(column, field, cells, context)

    is_from_columns = name == layout.roles.x and bool(inputs.columns)
    # For a table, a list of strings is one row, unless the table's rows are images.
    is_one_row = is_from_columns and field.kind != "image" and len(rows) > 1
    if is_from_columns and (is_one_row or not _holds_images(rows)):
        matrix = encode_features(
            inputs.columns, convert_to_columns(rows, inputs, field.shape), context
        )
        stored = matrix.read_rows(slice(0, len(matrix)), field.dtype).reshape(-1, *field.shape)
    else:
        values = _select_field_values(layout, name, rows)
        if _holds_images(values) or field.encoded:
            return _read_images(list(values), field, inputs.short_side)
        stored = _convert_array(values, field)
    check_pixel_scale(field, np.fmax.reduce(stored, axis=None))
    return stored


def _select_keys(table: dict[Any, Any], column_name: str) -> list[Any]:
    """Other columns are not converted: they may hold arrays or images."""
    return [key for key in table if get_column_key(str(key)) == get_column_key(column_name)]


def _select_field_values(layout: Layout, name: str, rows: Any) -> Any:
    """Return the entry `name` of a table or dict or, if that is the only input, all of `rows`."""
    is_series = hasattr(rows, "items") and getattr(rows, "ndim", None) == 1
    table = None if is_series else find_named_columns(rows)
    if table is not None and name in table:
        return materialize_rows(table[name])
    if name != layout.roles.x or isinstance(rows, Mapping):
        raise BatchwellError(f"The rows have no field {name!r}. Give a dict with that key.")
    return list(rows) if is_series else rows


def _convert_array(rows: Any, field: FieldInfo) -> Array:
    values, shape = convert_to_numbers(rows), field.shape
    is_one_row = values.shape == shape or (shape[-1:] == (1,) and values.shape == shape[:-1])
    if is_one_row:
        values = values[None]
    if squeeze_shape(values.shape[1:]) not in (squeeze_shape(shape), squeeze_shape([prod(shape)])):
        hint = " Only paths and PIL images are resized." if field.kind == "image" else ""
        raise BatchwellError(f"Give rows of shape {shape}, not an array of {values.shape}.{hint}")
    values = values.reshape(-1, *shape)
    if field.kind != "raw" and (index := find_out_of_range(values)) is not None:
        problem = describe_out_of_range(values.flat[index])
        raise BatchwellError(f"{_locate_row(index // prod(shape))}: {problem}.", "bad_file")
    return cast_rows(values, field.dtype, _locate_row)


def _read_images(images: list[Any], field: FieldInfo, short_side: int | None) -> FieldRows:
    # Imported here because Pillow is slow to import.
    from batchwell._encoding.image_fields import read_image_field

    if field.kind not in ("image", "mask"):
        raise BatchwellError(
            "Read a table first, with csv.DictReader or pandas, and give its rows. Only images "
            "are accepted as files."
        )
    sources = list(map(_get_image_source, images))
    if isinstance(sources[0], Path) and sources[0].is_dir():
        raise BatchwellError(f"{sources[0]} is a directory. Give a list of its images' paths.")
    names = [
        str(source) if isinstance(source, Path) else f"Image {index}"
        for index, source in enumerate(sources)
    ]
    stored = read_image_field(sources, names, field, short_side)
    if isinstance(stored, EncodedRows):
        return stored
    check_pixel_scale(field, stored.max())
    return cast_rows(stored, field.dtype, _locate_row)


def _holds_images(rows: Any) -> bool:
    is_sequence = isinstance(rows, list) or (isinstance(rows, np.ndarray) and rows.ndim == 1)
    return is_sequence and len(rows) > 0 and _is_image(rows[0])


def _is_image(value: object) -> bool:
    is_binary_file = isinstance(value, IOBase) and not isinstance(value, TextIOBase)
    is_pil_image = hasattr(value, "getpixel")
    return is_binary_file or is_pil_image or isinstance(value, str | bytes | os.PathLike)


def _get_image_source(image: Any) -> Any:
    if isinstance(image, IOBase):
        return image.read()
    return Path(image) if isinstance(image, str | os.PathLike) else image


def _locate_row(row: int) -> str:
    return f"Row {row}"
