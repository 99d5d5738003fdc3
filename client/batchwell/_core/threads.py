"""The process's thread pool for work that releases the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from math import ceil
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")

MAX_THREADS = 256
CGROUP_DIRECTORY = Path("/sys/fs/cgroup")
# Relative to CGROUP_DIRECTORY: the files that hold the quota and the period, in cgroup v2 and v1.
_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])


def count_usable_cores() -> int:
    """Return how many cores the CPU affinity and the container's CPU quota allow."""
    if hasattr(os, "sched_getaffinity"):
        core_count = len(os.sched_getaffinity(0))
    else:
        core_count = os.cpu_count() or 1
    return min(core_count, _read_cpu_quota(CGROUP_DIRECTORY) or core_count)


@cache
def _read_cpu_quota(cgroup_directory: Path) -> int | None:
    """Return the quota in cores, rounded up. An unlimited quota is written as `max` or -1."""
    for file_names in _QUOTA_FILES:
        with suppress(OSError, ValueError):
            text = " ".join((cgroup_directory / name).read_text() for name in file_names)
            quota, period = map(int, text.split())
            if quota > 0:
                return ceil(quota / period)
    return None


def run_in_parallel(
    function: Callable[[Item], object], items: Iterable[Item], num_threads: int
) -> None:
    """Call `function` on each item, in the calling thread and `num_threads - 1` pool threads.

    The threads take items from one queue, so the call does not wait for a pool thread that gets
    no core. After an exception, the remaining items are skipped.
    """
    queue = deque(items)
    futures: list[Future[None]] = []
    with suppress(RuntimeError):  # The pool accepts no task once the main thread has ended.
        for _ in range(min(num_threads, len(queue)) - 1):
            futures.append(_get_pool().submit(_drain_queue, function, queue))
    try:
        _drain_queue(function, queue)
    finally:
        started_futures = [future for future in futures if not future.cancel()]
        if started_futures:
            wait(started_futures)
    for future in started_futures:
        future.result()


def _drain_queue(function: Callable[[Item], object], queue: deque[Item]) -> None:
    try:
        while True:
            try:
                item = queue.popleft()
            except IndexError:
                return
            function(item)
    finally:
        queue.clear()


@cache
def _get_pool() -> ThreadPoolExecutor:
    """The executor starts a thread only when no existing one is idle."""
    return ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="batchwell-transform")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_pool.cache_clear)  # Threads do not survive a fork.
