"""Short epochs and abandoned iterators leak no memory, thread or socket on either side."""

import ctypes
import gc
import sys
import threading
from itertools import cycle

import psutil

from batchwell import Client
from batchwell._core import memory
from soak.support import get_metric, get_workers, run_temporary_server, wait_until
from soak.workload import parse_workload, use_empty_cache

# Allocators, thread pools and connection pools all keep some spare capacity.
MAX_GROWTH = {"MB": 40, "threads": 2, "file descriptors": 2}
MAX_PYMALLOC_BLOCK_BYTES = 512  # Python takes larger blocks from malloc.


class MallocInfo(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = [
        (name, ctypes.c_size_t)
        for name in (
            *("arena", "ordblks", "smblks", "hblks", "hblkhd"),
            *("usmblks", "fsmblks", "uordblks", "fordblks", "keepcost"),
        )
    ]


def create_short_epoch_action(workload, client):
    dataset = workload.create_batches(client, "train[:256]", batch_size=64).to_tf()

    def read_epoch():
        assert sum(len(y) for _, y in dataset) == 256

    return read_epoch


def create_abandoned_iterator_action(workload, client):
    batches = workload.create_batches(client, repeat=True)
    iterables = cycle([batches, batches.to_tf()])
    return lambda: next(iter(next(iterables)))


def check_resource_growth(workload, server, create_action, repeat_count):
    """Measure what `repeat_count` actions add to resource usage, after a warm-up."""
    with use_empty_cache(), Client(server.url) as client:
        action = create_action(workload, client)
        before = _measure_usage_after(server, action, max(20, repeat_count // 10))
        after = _measure_usage_after(server, action, repeat_count)
    growth = {}
    for side in ("client", "server"):
        growth[side] = {name: after[side][name] - before[side][name] for name in MAX_GROWTH}
        assert all(growth[side][name] <= MAX_GROWTH[name] for name in MAX_GROWTH), growth
    return growth


def _measure_usage_after(server, action, repeat_count):
    for _ in range(repeat_count):
        action()
    gc.collect()
    wait_until(lambda: get_metric(server, "open_streams") == 0)
    wait_until(lambda: all(thread.name != "batchwell" for thread in threading.enumerate()))
    memory._unused.clear()  # The pool is bounded, but the sizes of its buffers depend on timing.
    [worker] = get_workers(server)
    return {
        "client": _get_usage(psutil.Process(), _get_allocated_bytes()),
        "server": _get_usage(worker, worker.memory_info().rss),
    }


def _get_allocated_bytes():
    """Prefer malloc's own count to RSS, in which freed memory varies by over 100 MB."""
    mallinfo = getattr(ctypes.CDLL(None), "mallinfo2", None)
    if mallinfo is None:
        return psutil.Process().memory_info().rss
    mallinfo.restype = MallocInfo
    heap = mallinfo()
    return heap.uordblks + heap.hblkhd + sys.getallocatedblocks() * MAX_PYMALLOC_BLOCK_BYTES


def _get_usage(process, memory_bytes):
    return {
        "MB": memory_bytes // 10**6,
        "threads": process.num_threads(),
        "file descriptors": process.num_fds(),
    }


def main():
    workload = parse_workload(__doc__)
    with run_temporary_server() as server:
        workload.add_dataset(server)
        growth = check_resource_growth(workload, server, create_short_epoch_action, 1000)
        print("1,000 short epochs through to_tf():", growth)
        growth = check_resource_growth(workload, server, create_abandoned_iterator_action, 1000)
        print("1,000 abandoned iterators:", growth)


if __name__ == "__main__":
    main()
