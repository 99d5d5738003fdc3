"""Revert the change that `from_generator` makes to the process's memory allocator.

TensorFlow's first generator dataset pins glibc's mmap threshold at 128 KiB (seen in 2.21 and 2.22).
Every larger tensor of the model would then be mapped and page-faulted again at each step.
"""

import ctypes
import os
import platform
import re
from functools import cache

# By name: the `mallopt` parameter, and the maximum that glibc's dynamic threshold would reach.
THRESHOLDS = {"mmap_threshold": (-3, 32 << 20), "trim_threshold": (-1, 64 << 20)}


@cache
def restore_malloc_thresholds() -> None:
    """Call this inside a generator, which runs after TensorFlow has changed the thresholds."""
    if platform.libc_ver()[0] == "glibc":
        for name, (parameter, maximum) in THRESHOLDS.items():
            ctypes.CDLL(None).mallopt(parameter, _read_configured_threshold(name) or maximum)


def _read_configured_threshold(name: str) -> int | None:
    tunable = re.search(rf"malloc\.{name}=(\d+)", os.environ.get("GLIBC_TUNABLES", ""))
    size = tunable[1] if tunable else os.environ.get(f"MALLOC_{name.upper()}_", "")
    return min(int(size), 2**31 - 1) if size.isdecimal() else None
