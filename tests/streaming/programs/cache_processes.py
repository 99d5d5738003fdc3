"""Scenarios with several processes on one cache. Forking imports Numba only once for all."""

import multiprocessing
import os
import resource
import sys
import time
from itertools import cycle
from pathlib import Path

import numpy as np

from batchwell import Client

URL, DIRECTORY = sys.argv[1], Path(sys.argv[2])
OPTIONS = {"normalize": "none", "fields": ("x", "index")}
EXPECTED_ROWS, _ = Client(URL).arrays("mnist_sample", cache=False, **OPTIONS)
ROW_AND_RECORD_BYTES = 28 * 28 + 20


def check_epochs(cache_name, epoch_count=2):
    train = Client(URL, cache_dir=DIRECTORY / cache_name).batches("mnist_sample", **OPTIONS)
    for _ in range(epoch_count):
        x, indexes = map(np.concatenate, zip(*train, strict=True))
        assert np.array_equal(np.sort(indexes), np.arange(5000))
        assert np.array_equal(x, EXPECTED_ROWS[indexes])


def start_process(function, *arguments):
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    process.start()
    return process


def join_processes(*processes):
    for process in processes:
        process.join()
        assert process.exitcode == 0


def check_eight_processes_store_each_row_once():
    join_processes(*[start_process(check_epochs, "eight") for _ in range(8)])
    paths = [*(DIRECTORY / "eight").rglob("*.rows"), *(DIRECTORY / "eight").rglob("*.index")]
    assert sum(path.stat().st_size for path in paths) == 5000 * ROW_AND_RECORD_BYTES


def check_kills_while_filling():
    for attempt in range(4):
        process = start_process(check_epochs, f"killed_{attempt}", 10**6)
        while process.is_alive() and not any((DIRECTORY / f"killed_{attempt}").rglob("*.rows")):
            time.sleep(0.001)
        time.sleep(0.002 * attempt)
        process.kill()
        process.join()
        check_epochs(f"killed_{attempt}")


def check_failing_writes():
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_001, 1_500_001))  # Like a full disk.
    check_epochs("full")


def check_truncation_during_reads():
    process = start_process(check_epochs, "truncated", 100)
    for delay in cycle([0.01, 0.02, 0.2]):  # The last one lets reads use the mapping directly.
        process.join(delay)
        if not process.is_alive():
            break
        for path in (DIRECTORY / "truncated").rglob("*.rows"):
            os.truncate(path, path.stat().st_size // 2)
    join_processes(process)


check_epochs("warm_up")
check_eight_processes_store_each_row_once()
check_kills_while_filling()
join_processes(start_process(check_failing_writes))
check_epochs("full")
check_truncation_during_reads()
