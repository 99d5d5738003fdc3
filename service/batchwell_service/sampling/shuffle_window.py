"""A window of a large permutation, without sorting all of it. Importing this loads Numba.

Sort keys are uniform, so the keys of a window of ranks lie in a predictable range. One pass counts
the keys below that range and collects those inside it, and only these are sorted.
"""

from math import isqrt

import numpy as np

from batchwell._core import hashing
from batchwell._core.arrays import Array
from batchwell._transforms.compilation import Kernel
from batchwell._transforms.kernels.intrinsics import compile_inline
from batchwell_service.sampling.shuffle import get_offset_mask

MARGIN_DEVIATIONS = 8

_compute_hash = compile_inline(hashing.compute_splitmix64)
_collect_kernel = Kernel(f"{__name__}:_collect_sort_keys", outputs=["collected"])


def compute_permutation_window(length: int, key: np.uint64, epoch: int, window: range) -> Array:
    """Return `compute_permutations(length, key, [epoch])[0, window]`."""
    epoch_key = hashing.draw_bits(key, np.array([epoch]))[0]
    offset_mask = get_offset_mask(length)
    # The count of keys below a bound has a standard deviation of at most sqrt(length) / 2.
    margin = MARGIN_DEVIATIONS * isqrt(length) // 2 + 1
    while True:
        low = (max(0, window.start - margin) << 64) // length
        high = min(((window.stop + margin) << 64) // length, 2**64 - 1)
        sort_keys = np.empty(len(window) + 4 * margin + 1, np.uint64)
        below_count, collected_count = _collect_kernel(
            length, epoch_key, offset_mask, np.uint64(low), np.uint64(high), sort_keys
        )
        is_covered = below_count <= window.start and window.stop <= below_count + collected_count
        if is_covered and collected_count < len(sort_keys):
            break
        margin *= 2

    sort_keys = sort_keys[:collected_count]
    sort_keys.sort()
    sort_keys = sort_keys[window.start - below_count : window.stop - below_count]
    sort_keys &= offset_mask
    return sort_keys.view(np.int64)


def _collect_sort_keys(
    length: int,
    epoch_key: np.uint64,
    offset_mask: np.uint64,
    low: np.uint64,
    high: np.uint64,
    collected: Array,
) -> tuple[int, int]:
    """Store the keys from `low` to `high`. Return the counts of lower and of stored keys."""
    below_count = collected_count = 0
    for index in range(length):
        offset = np.uint64(index)
        sort_key = _compute_hash(epoch_key, offset) & ~offset_mask | offset
        # No branch on the key, which would be unpredictable: a key out of range is overwritten.
        collected[np.uint64(collected_count)] = sort_key
        collected_count += int(sort_key - low <= high - low)
        below_count += int(sort_key < low)
        if collected_count == len(collected):
            break
    return below_count, collected_count
