"""Loops over rows of bytes, which `Kernel` compiles. Row `i` spans `offsets[i:i + 2]`."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from batchwell._core.arrays import Array
from batchwell._transforms.kernels.intrinsics import copy_elements, prefetch_elements

PREFETCH_BYTES = 4096  # How far ahead of the copy, and how much of one row, to prefetch.
WORD_BYTES = 8
_KEY_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)


def copy_rows(source: Array, starts: Array, offsets: Array, output: Array) -> None:
    """Copy row `i` of `output` from `source[starts[i]:]`, unless that is out of bounds."""
    row_count = len(starts)
    next_prefetched = 0
    for row in range(row_count):
        prefetch_stop = offsets[row + 1] + PREFETCH_BYTES
        while next_prefetched < row_count and offsets[next_prefetched] < prefetch_stop:
            size = offsets[next_prefetched + 1] - offsets[next_prefetched]
            prefetch_elements(source, starts[next_prefetched], min(size, PREFETCH_BYTES))
            next_prefetched += 1
        size = offsets[row + 1] - offsets[row]
        if 0 <= starts[row] <= len(source) - size:
            copy_elements(source, starts[row], output, offsets[row], size)


def compute_checksums(
    data: Array, offsets: Array, indexes: Array, key: np.uint64, output: Array
) -> None:
    """Hash each row of `data`, together with `key` and the row's index in the dataset.

    The inner loop is XXH3's accumulation step. One call of xxhash for each row would take longer
    than all other work on a small row.
    """
    for row in range(len(indexes)):
        start, stop = offsets[row], offsets[row + 1]
        word_count = (stop - start) // WORD_BYTES
        total = (key + np.uint64(indexes[row])) * _MULTIPLIER + np.uint64(stop - start)
        word_key = key
        for word_index in range(word_count):
            word = _load_word(data, start + WORD_BYTES * word_index)
            word_key += _KEY_INCREMENT
            keyed_word = word ^ word_key
            total += word + (keyed_word & np.uint64(0xFFFFFFFF)) * (keyed_word >> np.uint64(32))
        for offset in range(start + WORD_BYTES * word_count, stop):
            total = (total ^ np.uint64(data[offset])) * _MULTIPLIER
        total = (total ^ (total >> np.uint64(31))) * _MULTIPLIER
        output[row] = total >> np.uint64(32)


def _define_load_word(typing_context: Any, data: Any, offset: Any) -> Any:
    """Load the uint64 at any byte offset of `data`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first_byte = context.make_array(data)(context, builder, values[0]).data
        pointer = builder.gep(first_byte, [values[1]])
        return builder.load(builder.bitcast(pointer, ir.IntType(64).as_pointer()), align=1)

    return numba.uint64(data, numba.intp), generate_code


_load_word: Any = intrinsic(_define_load_word)
