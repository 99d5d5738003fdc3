"""Uniform permutations that are the same on every platform and NumPy version.

A permutation sorts the offsets by a hash of each. The offset replaces the hash's low bits, so no
two sort keys are equal and a plain sort carries the offsets along.
"""

import numpy as np

from batchwell._core import hashing
from batchwell._core.arrays import Array, iter_chunk_slices

CHUNK_BYTES = 1 << 17  # Hashing is fastest inside the processor's cache.


def compute_permutations(length: int, key: np.uint64, epochs: Array) -> Array:
    """Return an array of shape (epochs, length) with one permutation for each epoch."""
    offset_mask = get_offset_mask(length)
    epoch_keys = hashing.draw_bits(key, epochs)[:, None]
    sort_keys = np.empty((len(epochs), length), np.uint64)
    for chunk in iter_chunk_slices(length, 8 * len(epochs), CHUNK_BYTES):
        offsets = np.arange(chunk.start, chunk.stop, dtype=np.uint64)
        sort_keys[:, chunk] = hashing.draw_bits(epoch_keys, offsets) & ~offset_mask | offsets
    sort_keys.sort()
    sort_keys &= offset_mask
    return sort_keys.view(np.int64)


def compute_fixed_permutation(length: int, purpose: str) -> Array:
    """Return the one permutation for `purpose`, which no seed changes."""
    order: Array = compute_permutations(length, hashing.derive_key(purpose), np.zeros(1, int))[0]
    return order


def get_offset_mask(length: int) -> np.uint64:
    return np.uint64((1 << length.bit_length()) - 1)
