"""Converting a bare array to features, masks, labels or a column that the store can hold."""

import math
from pathlib import PurePosixPath
from typing import Any, Literal

import numpy as np

from batchwell._core.arrays import DTYPES, Array
from batchwell._core.errors import BatchwellError
from batchwell_service.readers.errors import make_damage_error, make_file_error
from batchwell_service.readers.limits import MAX_AXES
from batchwell_service.readers.part import Part
from batchwell_service.readers.split_names import is_feature_name, is_label_name
from batchwell_service.readers.spool import convert_array, iter_row_chunks

MIN_IMAGE_SIDE = 8  # Smaller square matrices are not assumed to be images.


def view_array(
    content: memoryview,
    name: str,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    order: Literal["C", "F"] = "C",
) -> Array:
    """Return `content` as an array, if its size agrees with the header's `dtype` and `shape`."""
    check_axis_count(shape, name)
    if min(shape, default=0) < 0:
        raise make_damage_error(name, f"its header gives the shape {shape}")
    expected_bytes = math.prod(shape) * dtype.itemsize
    if len(content) != expected_bytes:
        raise make_damage_error(
            name, f"the shape {shape} needs {expected_bytes:,} bytes, and it has {len(content):,}"
        )
    if expected_bytes == 0:
        raise make_file_error(name, f"holds no values (its shape is {shape}). Remove it.")
    return np.frombuffer(content, dtype).reshape(shape or (1,), order=order)


def check_axis_count(shape: tuple[int, ...], name: str) -> None:
    if len(shape) > MAX_AXES:
        raise BatchwellError(
            f"{name} has {len(shape)} axes, and the limit is {MAX_AXES}, including the axis of "
            "rows. Reshape it.",
            "too_large",
        )


def is_column(array: Array) -> bool:
    return array.shape[1:] in ((), (1,))


def make_single_array_part(array: Array, file: str, array_name: str | None = None) -> Part:
    """Return the part for a file of one array, which its name or shape marks as x or labels."""
    name = array_name or PurePosixPath(file).name
    if is_column(array) and (is_label_name(name) or not is_feature_name(name)):
        return Part(file, columns={"label": to_column(array, file)}, label="label")
    if not is_label_name(name):
        return Part(file, x=to_feature_rows(array, file))
    if (class_numbers := decode_one_hot(array)) is not None:
        return Part(file, columns={"label": class_numbers}, label="label")
    return Part(file, arrays={"label": to_storable_dtype(array, file)}, label="label")


def to_feature_rows(array: Array, name: str) -> Array:
    """Return features in a storable dtype, and images as (rows, height, width, channels)."""
    x = to_storable_dtype(array, name)
    if x.ndim == 1:
        return x[:, None]
    if x.ndim == 3 and (x.dtype == np.uint8 or x.shape[1] == x.shape[2] >= MIN_IMAGE_SIDE):
        return x[..., None]
    return _to_channels_last(x)


def to_mask_rows(array: Array, name: str) -> Array:
    """Return integer masks as (rows, height, width), with a channel axis only if it has several."""
    masks = _to_channels_last(to_storable_dtype(array, name))
    if masks.shape[3:] == (1,):
        masks = masks[..., 0]
    if masks.ndim not in (3, 4):
        raise make_file_error(name, f"has the shape {array.shape}, so it holds no masks.")
    if masks.dtype.kind != "f":
        return masks
    for chunk in iter_row_chunks(masks):
        if not ((np.abs(chunk) < 1 << 15) & (chunk == np.round(chunk))).all():
            raise make_file_error(
                name, "holds masks whose values are not class numbers. Save them as integers."
            )
    return convert_array(masks, np.dtype(np.int16))


def decode_one_hot(array: Array) -> Array | None:
    """Return each one-hot row's class number, and NaN for all zeros. None for any other array."""
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        return None
    is_one = array == 1
    one_counts = is_one.sum(axis=1)
    if one_counts.max() != 1 or np.count_nonzero(array) != one_counts.sum():
        return None
    class_numbers: Array = is_one.argmax(axis=1)
    return class_numbers if one_counts.all() else np.where(one_counts, class_numbers, np.nan)


def to_column(array: Array, name: str) -> Array:
    """Return the values as numbers or as `str` objects, with None for empty text."""
    values = array.reshape(-1)
    if values.dtype.kind == "U":
        # NumPy would build invalid strings from code points that do not exist.
        little_endian = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
        raw_values = little_endian.view(f"V{values.itemsize}").tolist()
        texts = [raw.decode("utf-32-le", "replace").rstrip("\0") for raw in raw_values]
    elif values.dtype.kind == "S":
        texts = [raw.decode(errors="replace") for raw in values.tolist()]
    else:
        return to_storable_dtype(values, name)
    return np.array([text.strip() or None for text in texts], object)


def to_storable_dtype(array: Array, name: str) -> Array:
    if array.dtype.kind == "b":
        return convert_array(array, np.dtype(np.uint8))
    if array.dtype.name == "uint64" and array.max() < 1 << 63:
        return convert_array(array, np.dtype(np.int64))
    if array.dtype.name not in DTYPES:
        raise make_file_error(
            name, f"holds {array.dtype.name} values. Save them as integers or floats."
        )
    return array if array.dtype.isnative else convert_array(array, array.dtype.newbyteorder("="))


def _to_channels_last(array: Array) -> Array:
    is_channels_first = array.ndim == 4 and array.shape[1] in (1, 3) and array.shape[3] > 4
    return array.transpose(0, 2, 3, 1) if is_channels_first else array
