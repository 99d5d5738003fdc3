"""A `Reader`'s calls as stateful operations, which `tf.function` runs each time and in order."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from batchwell._adapters import interrupts
from batchwell._core.arrays import Array
from batchwell._streaming.stream import Stream
from batchwell._streaming.structure import Batch


@tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
def create_batch_op(
    stream: Stream, read_arrays: Callable[..., list[Array]], *arguments: Any
) -> Batch:
    def read_interruptibly(*values: Any) -> list[Array]:
        with interrupts.cancel_on_interrupt():
            return read_arrays(*values)

    interrupts.install_wakeup_socket()
    specs = stream.source.specs
    dtypes = [spec.dtype for spec in specs]
    tensors = tf.nest.flatten(tf.numpy_function(read_interruptibly, arguments, dtypes))
    for tensor, spec in zip(tensors, specs, strict=True):
        tensor.set_shape((None, *spec.shape))
    return stream.source.structure.pack(tensors)


def create_integer_op(read_value: Callable[[], int]) -> Any:
    return tf.ensure_shape(tf.numpy_function(lambda: np.int64(read_value()), [], tf.int64), ())
