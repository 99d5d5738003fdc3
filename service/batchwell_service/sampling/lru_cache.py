"""The caches that requests share, each within a fixed number of bytes."""

from collections.abc import Callable, Hashable
from typing import TypeVar

from cachetools import LRUCache

Value = TypeVar("Value")

MIN_ENTRIES = 4  # Huge values may exceed `max_bytes`: computing them for every block is worse.
MAX_ENTRIES = 256  # Small values are quick to compute again.


def create_lru_cache(max_bytes: int, get_size: Callable[[Value], int]) -> LRUCache[Hashable, Value]:
    """Create a cache for `cachetools.cached`, whose `condition` makes it thread-safe."""

    def get_bounded_size(value: Value) -> int:
        return min(max(get_size(value), max_bytes // MAX_ENTRIES), max_bytes // MIN_ENTRIES)

    return LRUCache(max_bytes, get_bounded_size)
