"""The `tf.TensorSpec`s of a stream's batches."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np
import tensorflow as tf

from batchwell._core.options import Options
from batchwell._core.schedule import Schedule
from batchwell._streaming.stream import Stream


def create_signature(stream: Stream, *leading_axes: int | None) -> Any:
    """Return the specs of the requested fields, with `leading_axes` before the axes of a row."""
    specs = (tf.TensorSpec((*leading_axes, *shape), dtype) for dtype, shape in stream.source.specs)
    return stream.source.structure.pack(specs)


def infer_transformed_signature(stream: Stream, options: Options, *, is_static: bool) -> Any:
    """Call `transform` on the first two batches and the last one. An axis that varies is None."""
    options = options.replace(epoch=0, start=0, repeat=False)
    last_step = Schedule(options, stream.row_count).steps - 1
    steps = list(islice(stream.read_batches(options), 2))
    if last_step >= 2:
        steps += stream.read_batches(options, step=last_step)

    def create_spec(*arrays: Any) -> tf.TensorSpec:
        sizes_by_axis = zip(*(array.shape for array in arrays), strict=True)
        shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in sizes_by_axis]
        if shape and not is_static:
            shape[0] = None
        return tf.TensorSpec(shape, tf.convert_to_tensor(arrays[0]).dtype)

    return tf.nest.map_structure(create_spec, *(convert_to_arrays(batch) for _, batch in steps))


def convert_to_arrays(value: Any) -> Any:
    """Return the result of a transform as dicts and tuples of arrays. tf.data accepts no list."""
    if isinstance(value, Mapping):
        return {key: convert_to_arrays(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return tuple(map(convert_to_arrays, value))
    return np.asarray(value)
