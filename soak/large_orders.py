"""Very many rows: adding them, concurrent seeds, folds and partitions.

    python -m soak.large_orders [ROWS [STREAMS]]

The default is 50,000,000 rows of 4 floats and 8 streams, which needs 3 GB of disk.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import urllib3

from batchwell import Client
from benchmarks.processes import run_add
from benchmarks.timing import measure_seconds
from soak.support import run_temporary_server

NAME = "large"
READ_SECONDS = 6


def add_random_rows(data_dir, name, row_count, class_count):
    """Return the seconds and the peak anonymous MB of `batchwell add`."""
    rng = np.random.default_rng(0)
    with TemporaryDirectory() as directory:
        x_path, y_path = Path(directory, "x.npy"), Path(directory, "y.npy")
        np.save(x_path, rng.random((row_count, 4), np.float32))
        np.save(y_path, rng.integers(0, class_count, row_count, np.int32))
        return run_add(name, x_path, y_path, "--classes", "--data-dir", data_dir)


def measure_stream_bytes(url, seeds):
    """Return the MB a second that one endless stream for each seed receives, together."""
    deadline = time.monotonic() + READ_SECONDS

    def count_bytes(seed):
        query = f"seed={seed}&repeat=true&content=stored&batch_size=1024&block=65536"
        stream_url = f"{url}/v1/datasets/{NAME}/stream?{query}"
        response = urllib3.PoolManager().request("GET", stream_url, preload_content=False)
        byte_count = 0
        while time.monotonic() < deadline:
            byte_count += len(response.read(1 << 20))
        response.close()
        return byte_count

    start = time.monotonic()
    with ThreadPoolExecutor(len(seeds)) as executor:
        return sum(executor.map(count_bytes, seeds)) / (time.monotonic() - start) / 1e6


def time_first_batch(client, name, **options):
    return measure_seconds(lambda: next(iter(client.batches(name, cache=False, **options))))


def main(row_count=50_000_000, stream_count=8):
    with run_temporary_server() as server, Client(server.url) as client:
        seconds, megabytes = add_random_rows(server.data_dir, NAME, row_count, 10)
        print(f"add of {row_count:,} rows: {seconds:.1f} s, {megabytes:,.0f} MB")
        print(f"first batch: {time_first_batch(client, NAME):.1f} s")

        one_seed = measure_stream_bytes(server.url, [0] * stream_count)
        distinct_seeds = measure_stream_bytes(server.url, range(1, stream_count + 1))
        print(f"{stream_count} streams: {one_seed:.0f} MB/s with one seed, ", end="")
        print(f"{distinct_seeds:.0f} MB/s with distinct seeds ({distinct_seeds / one_seed:.2f}x)")

        views = [{"fold": (0, 5)}, {"partition": "iid:0/100"}, {"partition": "dirichlet:0.5:0/100"}]
        for view in views:
            print(f"first batch of {view}: {time_first_batch(client, NAME, **view):.1f} s")

        add_random_rows(server.data_dir, "many_classes", 500_000, 21_000)
        for part in range(3):
            seconds = time_first_batch(
                client, "many_classes", partition=f"dirichlet:1:{part}/10000"
            )
            print(f"part {part} of 10,000 over 21,000 classes: {seconds:.2f} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
