"""Other shapes in a cached NumPy loop, against shuffling and standardizing in local memory."""

import multiprocessing
from collections.abc import Iterator
from functools import partial

import numpy as np

from batchwell import Client
from benchmarks.data import load_train_rows, open_cached
from benchmarks.processes import run_server
from benchmarks.results import ROW_RATE, Result
from benchmarks.timing import OpenEpoch, compare_row_rates, measure_row_rate, run_alternating

# The dataset, the batch size and the shard count.
CASES = {
    "Iris 32": ("iris", 32, 1),
    "5,000,000 x 20 random floats, 1,024": ("random_table", 1024, 1),
    "96 x 96 x 3 random pixels, 32": ("random_96x96", 32, 1),
    "MNIST 1": ("mnist", 1, 1),
    "MNIST 100": ("mnist", 100, 1),
    "MNIST 32, one shard of 64": ("mnist", 32, 64),
}


def run_suite(quick: bool) -> list[Result]:
    results = []
    with run_server() as (server, client):
        for case, (name, batch_size, shard_count) in CASES.items():
            local = _create_local_loader(name, batch_size, shard_count)
            options = {"batch_size": batch_size, "shard": (0, shard_count), "seed": 0}
            train = open_cached(client, name, normalize="global", **options)
            rates = compare_row_rates({"batchwell": train.__iter__, "local": local})
            results.append(Result(case, "NumPy, no network", *rates.values(), ROW_RATE))
        results.append(_compare_sharded_reader(client))
        measurements = {str(n): partial(_measure_total_rate, server.url, n) for n in (8, 1)}
        rates = run_alternating(measurements, 1 if quick else 3)
        results.append(
            Result("MNIST 128, 8 clients together", "1 client", *rates.values(), ROW_RATE)
        )
    return results


def _create_local_loader(name: str, batch_size: int, shard_count: int) -> OpenEpoch:
    x, y, mean, std = load_train_rows(name)
    rng = np.random.default_rng(0)

    def iter_epoch() -> Iterator[tuple]:
        order = rng.permutation(len(x))
        for start in range(0, len(x), batch_size * shard_count):
            rows = order[start : start + batch_size]
            yield (x.take(rows, axis=0) - mean) * (1 / std), y.take(rows)

    return iter_epoch


def _compare_sharded_reader(client: Client) -> Result:
    def iter_batches(shard_count: int) -> Iterator[tuple]:
        reader = client.batches("mnist", shard=(0, shard_count), seed=0, cache=False).reader()
        while True:
            yield reader.next_batch(128)

    rates = compare_row_rates({str(n): partial(iter_batches, n) for n in (8, 1)})
    case = "MNIST 128, uncached `reader()` of one shard of 8"
    return Result(case, "no shards", *rates.values(), ROW_RATE)


def _measure_total_rate(url: str, client_count: int) -> float:
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, context.Pool(client_count) as pool:
        arguments = [(url, manager.Barrier(client_count))] * client_count
        return sum(pool.starmap(_measure_client_rate, arguments, 1))


def _measure_client_rate(url: str, barrier) -> float:
    train = Client(url).batches("mnist", batch_size=128, normalize="global")
    next(iter(train))
    barrier.wait()
    return measure_row_rate(train.__iter__, 1.5)
