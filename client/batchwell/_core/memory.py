"""Aligned arrays whose buffers are reused once nothing refers to them.

Faulting in new pages costs more than computing a block, and allocators return large buffers to
the operating system as soon as they are freed.
"""

import weakref
from collections import deque
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np

from batchwell._core.arrays import Array

ALIGNMENT = 64  # TensorFlow copies an array with a smaller alignment, and SIMD loops slow down.
MIN_ALIGNED_BYTES = 1 << 14  # Aligning a smaller array costs more than it saves.
POOLED_SIZES = range(1 << 17, 1 << 26)

_unused: deque[Array] = deque(maxlen=10)


def allocate_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Like `np.empty`, but large arrays are aligned and come from a buffer pool."""
    byte_count = prod(shape) * dtype.itemsize
    if byte_count < MIN_ALIGNED_BYTES:
        return np.empty(shape, dtype)
    if byte_count not in POOLED_SIZES:
        return np.ndarray(shape, dtype, _allocate_aligned_buffer(byte_count))
    buffer = _acquire_buffer(byte_count)
    # Every view or tensor refers to `base`, so the buffer of a batch in use is never reused.
    base = np.frombuffer(buffer.data, dtype, prod(shape))
    weakref.finalize(base, _unused.append, buffer).atexit = False
    return base.reshape(shape)


def _acquire_buffer(byte_count: int) -> Array:
    """Prefer the most recently released buffer, which is likely still in the CPU cache."""
    with suppress(IndexError):  # Another thread emptied the pool.
        for _ in range(len(_unused)):
            buffer = _unused.pop()
            if byte_count <= len(buffer) <= 2 * byte_count:
                return buffer
            _unused.appendleft(buffer)
    return _allocate_aligned_buffer(byte_count)


def _allocate_aligned_buffer(byte_count: int) -> Array:
    buffer = np.empty(byte_count + ALIGNMENT, np.uint8)
    offset = -buffer.ctypes.data % ALIGNMENT
    return buffer[offset : offset + byte_count]
