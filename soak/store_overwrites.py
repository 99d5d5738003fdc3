"""Copy a backup over the store in place, as `cp` does, while a client streams from it.

python -m soak.store_overwrites [ROUNDS]
"""

import shutil
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from batchwell import BatchwellError, Client
from batchwell._core.schema import FieldInfo
from soak.store_scale import create_temporary_store, run_server, write_dataset
from soak.support import get_workers

ROUND_INTERVAL_SECONDS = 0.5


def overwrite_repeatedly(backup, store, round_count):
    for _ in range(round_count):
        time.sleep(ROUND_INTERVAL_SECONDS)
        shutil.copytree(backup.root / "rows", store.root / "rows", dirs_exist_ok=True)


def read_and_compare(client, expected, row_counts):
    options = {"normalize": "none", "fields": ("x", "index"), "cache": False}
    for x, index in client.batches("rows", batch_size=256, **options):
        assert np.array_equal(x, expected[index])
        row_counts["correct rows"] += len(index)


def check_overwrites(round_count=20):
    """Every row is correct, the only error is `dataset_unavailable`, and the server recovers."""
    x = np.random.default_rng(0).integers(0, 256, (20_000, 784), np.uint8)
    field, counts = FieldInfo(kind="features", dtype="uint8", shape=(784,)), Counter()
    with create_temporary_store() as store, create_temporary_store() as backup:
        write_dataset(backup, "rows", field, [x])
        shutil.copytree(backup.root / "rows", store.root / "rows")
        with (
            run_server(store) as server,
            Client(server.url) as client,
            ThreadPoolExecutor() as pool,
        ):
            read_and_compare(client, x, counts)
            worker_ids = {worker.pid for worker in get_workers(server)}
            overwriting = pool.submit(overwrite_repeatedly, backup, store, round_count)
            while not overwriting.done():
                try:
                    read_and_compare(client, x, counts)
                except BatchwellError as error:
                    assert error.code == "dataset_unavailable", error
                    counts["errors"] += 1
                worker_ids |= {worker.pid for worker in get_workers(server)}
            overwriting.result()
            read_and_compare(client, x, counts)
    return {**counts, "replaced workers": len(worker_ids) - 1}


if __name__ == "__main__":
    print(check_overwrites(*map(int, sys.argv[1:])))
