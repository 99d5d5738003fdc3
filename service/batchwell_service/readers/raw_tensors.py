"""Decoding a TFRecord's byte strings, one per record and all of one length, as an array."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from batchwell._core.arrays import Array
from batchwell_service.readers.array_conversion import decode_one_hot
from batchwell_service.readers.examples import parse_message, parse_varint
from batchwell_service.readers.spool import ByteSpool

# TensorFlow's DataType numbers, as `tf.io.serialize_tensor` writes them.
TENSOR_DTYPES = {1: "f4", 2: "f8", 3: "i4", 4: "u1", 5: "i2", 6: "i1", 9: "i8", 17: "u2", 19: "f2"}
# The bits of a smaller integer are a subnormal float or NaN, so they are not meant as a float.
MAX_EVIDENT_INTEGER = 1 << 23
SAMPLE_VALUES = 1 << 20


def decode_serialized_tensors(strings: Sequence[memoryview]) -> Array | None:
    """Return the tensors of `tf.io.serialize_tensor`, or None if `strings` are something else."""
    try:
        fields = dict(parse_message(strings[0]))
        dtype, content = TENSOR_DTYPES[parse_varint(fields[1])], fields[4]
        dimensions = [dict(parse_message(field))[1] for _, field in parse_message(fields[2])]
        shape = [parse_varint(dimension) for dimension in dimensions]
    except (ValueError, KeyError):
        return None
    header = strings[0][: len(strings[0]) - len(content)]
    if not all(string[: len(header)] == header for string in strings):
        raise ValueError("its tensors differ in shape or dtype")
    values = _concatenate_records(string[len(header) :] for string in strings)
    return values.view(f"<{dtype}").reshape(len(strings), *shape)


def decode_raw_bytes(
    strings: Sequence[memoryview], dtype: str | None, shape: tuple[int, ...] | None
) -> Array:
    """Return flat rows of little-endian numbers. A `shape` of two axes may lack its channels."""
    raw = _concatenate_records(strings).reshape(len(strings), -1)
    byte_count = raw.shape[1]
    if dtype:
        if byte_count % np.dtype(dtype).itemsize:
            raise ValueError(f"its {byte_count:,} bytes are no whole number of {dtype} values")
        return raw.view(np.dtype(dtype).newbyteorder("<"))

    item_sizes = [size for size in (1, 2, 4, 8) if byte_count % size == 0]
    if shape:
        channel_counts = (1, 3, 4) if len(shape) == 2 else (1,)
        value_counts = [math.prod(shape) * channels for channels in channel_counts]
        item_sizes = [size for size in item_sizes if byte_count // size in value_counts]
    rows = _view_numbers(raw, item_sizes[0]) if len(item_sizes) == 1 else None
    if rows is None:
        raise ValueError(
            f"nothing states the dtype of its {byte_count:,} raw bytes. Pass --dtype, such as "
            "--dtype uint8 or --dtype float32"
        )
    return rows


def decode_raw_labels(strings: Sequence[memoryview]) -> Array:
    """Return the label that each string holds as one number or as a one-hot row."""
    raw = _concatenate_records(strings).reshape(len(strings), -1)
    if (numbers := _view_numbers(raw, raw.shape[1])) is not None:
        return numbers.ravel()
    for dtype in map(np.dtype, ("<f8", "<i8", "<f4", "<i4", "u1")):
        if raw.shape[1] % dtype.itemsize == 0:
            class_numbers = decode_one_hot(raw.view(dtype))
            if class_numbers is not None and not np.isnan(class_numbers).any():
                return class_numbers
    raise ValueError("nothing states the dtype of its raw bytes. Write labels as an int64 list")


def _concatenate_records(strings: Iterable[memoryview]) -> Array:
    spool = ByteSpool()
    for string in strings:
        spool.append(string)
    return np.frombuffer(spool.finish(), np.uint8)


def _view_numbers(raw: Array, item_size: int) -> Array | None:
    """Return integers or floats of `item_size` bytes, or None if the values could be either."""
    if item_size == 1:
        return raw
    if item_size not in (4, 8):
        return None
    integers, floats = raw.view(f"<i{item_size}"), raw.view(f"<f{item_size}")
    step = max(1, integers.size // SAMPLE_VALUES)
    sample = integers[::step]
    if not sample.any():
        return floats
    if sample.min() > -MAX_EVIDENT_INTEGER and sample.max() < MAX_EVIDENT_INTEGER:
        return integers
    with np.errstate(invalid="ignore"):
        magnitudes = np.abs(floats[::step][sample != 0])
        has_ordinary_magnitude = (magnitudes > 1e-9) & (magnitudes < 1e9)
    return floats if has_ordinary_magnitude.mean() > 0.99 else None
