"""The kind, dtype and shape of the fields that hold feature columns, one column or an array."""

from math import isqrt, prod

import numpy as np

from batchwell._core.arrays import DTYPES, Array
from batchwell._core.errors import BatchwellError
from batchwell._core.inputs import Column
from batchwell._core.notes import Note
from batchwell._core.schema import FieldInfo, FieldKind
from batchwell_service.ingest.inference.categories import infer_categories
from batchwell_service.ingest.inference.classes import make_class_field
from batchwell_service.ingest.inference.profile import TableProfile, is_whole
from batchwell_service.ingest.options import IngestOptions
from batchwell_service.ingest.source_rows import SourceRows, get_arrays
from batchwell_service.readers.encoded_images import EncodedImages

# Fewer byte columns than this are counts or ratings, which must not be divided by 255.
MIN_PIXEL_COLUMNS = 196
MAX_RELATIVE_ROUNDING = 1e-5  # Of a column's range.
MAX_FLOAT32_MAGNITUDE = 1e30


def infer_feature_field(
    columns: list[Column], profile: TableProfile, shape: tuple[int, ...] | None, notes: list[Note]
) -> FieldInfo:
    """Return the field that holds the feature `columns`, as rows of `shape` if it is given."""
    feature_count = sum(len(column.features) for column in columns)
    numbers = [profile.get_numbers(column) for column in columns if column.categories is None]
    if holds_pixels(numbers, shape):
        dtype = "uint8"
        side = isqrt(feature_count)
        if shape is None and side * side == feature_count:
            notes.append(Note("flat_pixels", details={"side": side}))
    else:
        dtype = "float32" if all(map(fits_float32, numbers)) else "float64"
    shape = _complete_shape(shape, (feature_count,))
    return FieldInfo(kind="image" if len(shape) == 3 else "features", dtype=dtype, shape=shape)


def holds_pixels(columns: list[Array], shape: tuple[int, ...] | None) -> bool:
    """Integers from 0 to 255, in an image shape or in many columns that use that range."""
    has_image_shape = len(shape or ()) > 1
    if not (has_image_shape or len(columns) >= MIN_PIXEL_COLUMNS):
        return False
    if not all(map(_holds_bytes, columns)):
        return False
    return has_image_shape or any(column.max() > 127 for column in columns)


def fits_float32(numbers: Array) -> bool:
    """Return whether rounding to float32 is negligible. For timestamps, it is not."""
    if np.can_cast(numbers.dtype, np.float32):
        return True
    values = numbers[~np.isnan(numbers)].astype(np.float64, copy=False)
    if not len(values):
        return True
    minimum, maximum = values.min(), values.max()
    if max(-minimum, maximum) > MAX_FLOAT32_MAGNITUDE:
        return False
    error = np.abs(values.astype(np.float32) - values).max()
    is_negligible = minimum == maximum or error <= MAX_RELATIVE_ROUNDING * (maximum - minimum)
    return bool(error < 0.5 and is_negligible)  # A larger error merges consecutive integers.


def infer_column_field(
    name: str,
    kind: FieldKind,
    rows: SourceRows,
    profile: TableProfile,
    options: IngestOptions,
    notes: list[Note],
) -> tuple[FieldInfo, Column]:
    """Return the field of kind `kind` that holds the column `name`, and how to read its cells."""
    if kind in ("image", "mask"):
        raise BatchwellError(f"--field {name}:{kind} needs an array, but {name!r} is one column.")
    if kind == "class":
        classes = rows.class_names.get(name) or infer_categories(profile[name], options, notes)
        return make_class_field(classes), Column(name=name)

    column = profile.describe_numbers(name)
    numbers = profile.get_numbers(column)
    float_dtype = "float32" if fits_float32(numbers) else "float64"
    if kind == "features":
        return FieldInfo(kind=kind, dtype=float_dtype, shape=(1,)), column
    if profile[name].has_long_integers:
        raise BatchwellError(
            f"The integers of {name!r} have too many digits to be parsed exactly. Pass --id or "
            f"--field {name}:class for it.",
            "bad_file",
        )
    is_typed = rows.parts[0].table_format is None and numbers.dtype.name in DTYPES
    if is_typed and not profile[name].is_text:
        dtype = numbers.dtype.name
    elif is_whole(numbers) and not np.isnan(numbers).any():
        dtype = "int64"
    else:
        dtype = float_dtype
    return FieldInfo(kind=kind, dtype=dtype, shape=()), column


def infer_array_field(
    name: str, kind: FieldKind | None, rows: SourceRows, shape: tuple[int, ...] | None = None
) -> FieldInfo:
    """Return the field that holds the array `name`. With no `kind`, its shape determines one."""
    arrays = [get_arrays(part)[name] for part in rows.parts if name in get_arrays(part)]
    dtype = np.result_type(*{array.dtype for array in arrays}).name
    if isinstance(arrays[0], EncodedImages):
        widest_shape = max(array.shape[1:] for array in arrays)
        return FieldInfo(kind=kind or "image", dtype=dtype, shape=widest_shape, encoded=True)
    shape = _complete_shape(shape, arrays[0].shape[1:])
    if kind == "image" and len(shape) == 2:
        shape = (*shape, 1)
    default_kind: FieldKind = "image" if len(shape) == 3 else "features"
    return FieldInfo(kind=kind or default_kind, dtype=dtype, shape=shape)


def _complete_shape(requested: tuple[int, ...] | None, actual: tuple[int, ...]) -> tuple[int, ...]:
    """Return the `requested` shape of a row, where HEIGHT,WIDTH leaves the channel count open."""
    if requested is None or requested == actual:
        return actual
    channel_count = prod(actual) // prod(requested)
    if len(requested) == 2 and channel_count in (1, 3):
        return (*requested, channel_count)
    return requested


def _holds_bytes(numbers: Array) -> bool:
    if numbers.dtype == np.uint8:
        return True
    return bool(numbers.min() >= 0 and numbers.max() <= 255) and is_whole(numbers)
