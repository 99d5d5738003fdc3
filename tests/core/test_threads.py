import os
import threading

import pytest

from batchwell._core import threads


@pytest.mark.parametrize("num_threads", [1, 2, 9])
def test_each_item_is_processed_once(num_threads):
    processed = []
    threads.run_in_parallel(processed.append, range(500), num_threads)
    assert sorted(processed) == list(range(500))


def test_exception_in_pool_thread_reaches_caller():
    barrier, caller = threading.Barrier(2, timeout=30), threading.current_thread()

    def fail_in_pool_thread(item):
        barrier.wait()
        if threading.current_thread() is not caller:
            raise KeyError(item)

    with pytest.raises(KeyError):
        threads.run_in_parallel(fail_in_pool_thread, range(2), 2)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "6400000 100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
    ],
)
def test_core_count_is_limited_by_affinity_and_quota(files, expected, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(threads, "CGROUP_DIRECTORY", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)), raising=False)
    assert threads.count_usable_cores() == expected
