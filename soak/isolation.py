"""Slow and paused requests do not delay other streams or exhaust the server's memory.

python -m soak.isolation [ROW_COUNT]
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import urllib3

from batchwell_service import limits
from batchwell_service.storage.store import Store
from soak.support import get_workers, open_stream, run_temporary_server, wait_until
from tests.support import make_dataset

MAX_WAIT_SECONDS = 0.5
MAX_BYTES_PER_STREAM = 4e6
PAUSED_STREAM_COUNT = 100


def fetch(server, target):
    url = f"{server.url}/v1/datasets/{target}"
    response = urllib3.request("GET", url, timeout=300, retries=False)
    assert response.status == 200, response.data


def measure_longest_wait(server, slow_targets):
    """Return the longest time of an iris epoch, each of a new selection, during `slow_targets`."""
    durations = []
    with ThreadPoolExecutor(len(slow_targets)) as pool:
        slow_requests = [pool.submit(fetch, server, target) for target in slow_targets]
        while not all(request.done() for request in slow_requests):
            start_time = time.perf_counter()
            fetch(server, f"iris/stream?content=stored&fit_on=train[:{len(durations) + 2}]")
            durations.append(time.perf_counter() - start_time)
            time.sleep(0.02)
        for request in slow_requests:
            request.result()
    return max(durations)


def measure_paused_bytes(server, paths):
    """Return the growth of the worker's anonymous memory while a stream of each path is paused."""
    [worker] = get_workers(server)

    def get_anonymous_bytes():
        memory = worker.memory_info()
        return memory.rss - memory.shared

    initial_bytes = get_anonymous_bytes()
    with ExitStack() as streams:
        for path in paths:
            streams.enter_context(open_stream(server.port, f"/v1/datasets/{path}"))
        wait_until(lambda: worker.cpu_percent(0.5) < 5, timeout=300)
        return get_anonymous_bytes() - initial_bytes


def run_soak(row_count):
    x = np.random.default_rng(0).random((row_count, 4), np.float32)
    with run_temporary_server() as server:
        Store(server.data_dir).save(make_dataset("large", x, np.arange(row_count) % 10))
        fetch(server, "mnist_sample/batch?format=png")  # Loads the kernels and Pillow.
        fetch(server, "large/batch")
        slow_targets = {
            "8 slow selections": [f"large/selection?fold={fold},8" for fold in range(8)],
            "32 contact sheets": ["mnist_sample/batch?format=png&batch_size=512"] * 32,
        }
        for case, targets in slow_targets.items():
            wait_seconds = measure_longest_wait(server, targets)
            print(f"During {case}, an iris epoch took at most {wait_seconds:.3f} s.")
            assert wait_seconds < MAX_WAIT_SECONDS

        stream_numbers = range(PAUSED_STREAM_COUNT)
        cache_bytes = limits.ORDER_CACHE_BYTES + limits.SELECTION_CACHE_BYTES
        stored_stream = "stream?content=stored&block=65536&repeat=true"
        paused_cases = {
            "of batches": (
                ["mnist_sample/stream?repeat=true&batch_size=512"] * PAUSED_STREAM_COUNT,
                0,
            ),
            "on distinct slices": (
                [f"large/{stored_stream}&split=train[{start}:]" for start in stream_numbers],
                cache_bytes,
            ),
        }
        for case, (paths, allowed_cache_bytes) in paused_cases.items():
            growth = measure_paused_bytes(server, paths)
            print(f"{len(paths)} paused streams {case} took {growth / 1e6:.0f} MB.")
            assert growth < allowed_cache_bytes + len(paths) * MAX_BYTES_PER_STREAM


if __name__ == "__main__":
    run_soak(int(sys.argv[1]) if sys.argv[1:] else 5_000_000)
