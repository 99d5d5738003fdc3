"""One column of Python data, from any library, as typed rows to upload."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from io import BytesIO
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from batchwell._core.arrays import DTYPES, Array
from batchwell._core.errors import BatchwellError
from batchwell._core.upload import JPEG_AND_PNG_MAGIC, ArrayHeader
from batchwell._publishing.upload import (
    UploadArray,
    estimate_text_bytes,
    iter_file_chunks,
    iter_number_chunks,
    iter_text_chunks,
)

PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16", "I")


def to_numpy(name: str, values: Any) -> Array:
    """Return an array with a row for each of `values`, without a copy where that is possible."""
    if isinstance(values, list | tuple):
        return np.fromiter(values, object, len(values))
    if isinstance(values, np.ma.MaskedArray) and values.mask.any():
        filled = values.data.astype(float if values.dtype.kind in "biuf" else object)
        filled[values.mask] = np.nan
        return filled
    try:
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise BatchwellError(f"Cannot convert {name!r} to a NumPy array: {error}") from error
    if array.ndim == 0:
        raise BatchwellError(
            f"{name!r} is a {type(values).__name__}, with no rows. Pass a list or a dense array."
        )
    tensor_shape = getattr(getattr(values, "type", None), "shape", None)  # Of an Arrow tensor.
    if tensor_shape and len(array):
        return _stack_rows(name, array).reshape(len(array), *tensor_shape)
    return array


def convert_column(name: str, array: Array, *, is_in_table: bool) -> UploadArray:
    """Return `array` as numbers, text or image files.

    Raises:
        BatchwellError: The rows differ in shape, or have a type that cannot be stored.
    """
    if array.shape[1:] == (1,):
        array = array[:, 0]
    if array.dtype == object:
        first_value = next((value for value in array.flat if not _is_missing(value)), None)
        if _is_image(first_value):
            return _convert_images(name, array)
        if array.ndim == 1 and _is_sequence(first_value):
            return convert_column(name, _stack_rows(name, array), is_in_table=is_in_table)
        array = _convert_scalars(array)

    if array.dtype.kind == "m":
        array = array / np.timedelta64(1, "s")
    if array.ndim == 1 and array.dtype == bool and is_in_table:
        array = np.where(array, "true", "false")  # As in a Parquet file.
    if array.ndim == 1 and array.dtype.kind in "OSUTM":
        texts = _format_texts(array)
        header = ArrayHeader(name=name, role="column", type="text")
        return UploadArray(header, iter_text_chunks(texts), estimate_text_bytes(texts))

    array = _to_storable_dtype(name, array)
    header = ArrayHeader(name=name, role="column" if array.ndim == 1 else "array", type="numbers")
    return UploadArray(header, iter_number_chunks(array), array.nbytes)


def _is_missing(value: Any) -> bool:
    if isinstance(value, float | np.floating):
        return bool(np.isnan(value))
    return value is None or type(value).__name__ in ("NAType", "NaTType")  # Those of pandas.


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _is_image(value: Any) -> bool:
    """Hugging Face stores an image as a dict of `bytes` and `path`."""
    if isinstance(value, Mapping):
        return "bytes" in value
    return isinstance(value, bytes | PathLike) or hasattr(value, "getexif")


def _convert_scalars(array: Array) -> Array:
    """Return an array of objects as numbers, with NaN for missing values, if all are numbers."""
    values = [None if _is_missing(value) else _to_python_scalar(value) for value in array.flat]
    if not all(value is None or isinstance(value, Real | Decimal) for value in values):
        return array
    if all(isinstance(value, int) for value in values):
        numbers = np.array(values)
        # Integers beyond int64 are ids, which stay exact as text.
        return numbers.reshape(array.shape) if numbers.dtype.kind in "bi" else array
    return np.array(values, np.float64).reshape(array.shape)


def _to_python_scalar(value: Any) -> Any:
    return value.item() if getattr(value, "ndim", None) == 0 else value


def _format_texts(array: Array) -> list[str | None]:
    if array.dtype.kind == "M":
        texts = array.astype(str).tolist()
        return [None if text == "NaT" else text.replace("T", " ") for text in texts]
    if array.dtype.kind == "S":
        array = np.char.decode(array, errors="replace")
    return [None if _is_missing(value) else str(value) for value in array.tolist()]


def _to_storable_dtype(name: str, array: Array) -> Array:
    if not array.size:
        raise BatchwellError(f"The rows of {name!r} are empty: its shape is {array.shape}.")
    if array.dtype == bool:
        return array.view(np.uint8)
    if array.dtype.name == "uint64" and array.max() < 1 << 63:
        return array.astype(np.int64)
    if array.dtype.name not in DTYPES:
        raise BatchwellError(
            f"{name!r} holds {array.dtype.name} values. Convert it to integers or floats, or pass "
            f"drop={name!r}."
        )
    return array


def _stack_rows(name: str, rows: Array) -> Array:
    arrays = [_to_row_array(name, index, row) for index, row in enumerate(rows)]
    for index, array in enumerate(arrays):
        if array.shape != arrays[0].shape:
            raise BatchwellError(
                f"Row {index:,} of {name!r} has the shape {array.shape}, and row 0 has "
                f"{arrays[0].shape}. Pad the rows to one shape, pass images of several sizes as "
                f"PIL images or file bytes, or pass drop={name!r}."
            )
    return np.stack(arrays)


def _to_row_array(name: str, index: int, row: Any) -> Array:
    try:
        array = np.asarray(row)
        # Arrow gives a nested list as an array of arrays.
        is_nested = array.dtype == object and array.size and _is_sequence(array.flat[0])
        return (
            np.stack([_to_row_array(name, index, item) for item in array]) if is_nested else array
        )
    except (TypeError, ValueError, RuntimeError) as error:
        raise BatchwellError(f"Row {index:,} of {name!r} is not an array: {error}") from error


def _convert_images(name: str, images: Array) -> UploadArray:
    def iter_files(rows: range) -> Iterator[bytes]:
        return (_encode_image(name, index, images[index]) for index in rows)

    sample_rows = range(0, len(images), max(1, len(images) // 16))
    byte_count = sum(map(len, iter_files(sample_rows))) * len(images) // len(sample_rows)
    header = ArrayHeader(name=name, role="array", type="images")
    return UploadArray(header, iter_file_chunks(iter_files(range(len(images)))), byte_count)


def _encode_image(name: str, index: int, image: Any) -> bytes:
    """Return a JPEG or PNG file. Other formats are converted here, and never by the server."""
    from PIL import Image, ImageOps

    try:
        if isinstance(image, Mapping):
            image = image["bytes"] or Path(image["path"])
        if isinstance(image, PathLike):
            image = Path(image).read_bytes()
        if isinstance(image, bytes):
            if image.startswith(JPEG_AND_PNG_MAGIC):
                return image
            image = Image.open(BytesIO(image))
        if not isinstance(image, Image.Image):
            raise TypeError(f"it is {image!r:.50}")
        upright = ImageOps.exif_transpose(image)
        file = BytesIO()
        converted = upright if upright.mode in PNG_MODES else upright.convert("RGB")
        converted.save(file, "PNG", compress_level=1)
    except (OSError, TypeError, ValueError, KeyError, Image.DecompressionBombError) as error:
        raise BatchwellError(
            f"Row {index:,} of {name!r} is not a readable image ({error}). Remove the row, or pass "
            f"drop={name!r}.",
            "bad_file",
        ) from error
    return file.getvalue()
