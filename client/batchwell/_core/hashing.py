"""Random numbers as a pure function, the same on every platform and NumPy version."""

from hashlib import blake2b
from typing import Any

import numpy as np

from batchwell._core.arrays import Array


def derive_key(purpose: str, *numbers: int) -> np.uint64:
    """Return a 64-bit key. Hashing, unlike adding, distinguishes (seed 1, epoch 0) from (0, 1)."""
    text = ":".join([purpose, *map(str, numbers)])
    digest = blake2b(text.encode(), digest_size=8).digest()
    return np.uint64(int.from_bytes(digest, "little"))


def draw_bits(keys: np.uint64 | Array, counters: Array) -> Array:
    """Return output number `counters` of the SplitMix64 generators seeded with `keys`."""
    bits: Array = compute_splitmix64(keys, counters.astype(np.uint64, copy=False))
    return bits


def compute_splitmix64(keys: Any, counters: Any) -> Any:
    """The arithmetic of `draw_bits`, for uint64 arrays or, compiled by Numba, uint64 scalars."""
    bits = counters * np.uint64(0x9E3779B97F4A7C15) + keys
    bits ^= bits >> np.uint64(30)
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    bits ^= bits >> np.uint64(27)
    bits *= np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return bits
