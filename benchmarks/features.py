"""What augmentation, fields, variable batches, resuming and the views cost, in a NumPy loop."""

from collections.abc import Iterator
from functools import partial
from itertools import count, cycle

import numpy as np

import batchwell
from batchwell import Client
from benchmarks.data import MAIN_DATASETS, add_datasets, get_batch_sizes, open_cached
from benchmarks.processes import run_server
from benchmarks.results import ROW_RATE, Result
from benchmarks.timing import compare_row_rates, measure_seconds, run_alternating

AUGMENT = "crop:4,flip,cutout:8"
VIEWS = {
    "classes": [0, 1, 2, 3, 8],
    "balance": True,
    "fold": (0, 5),
    "partition": "dirichlet:0.5:0/2",
}


def run_suite(quick: bool) -> list[Result]:
    add_datasets(*MAIN_DATASETS.values())
    results = []
    with run_server() as (_, client):
        for title, name in MAIN_DATASETS.items():
            for batch_size in get_batch_sizes(quick):
                results.append(_compare_augmentation(client, title, name, batch_size))
            results.append(_compare_variable_batches(client, title, name, mean_size=128))
            results += [
                _compare_resuming(client, title, name),
                *_compare_views(client, title, name),
            ]
    return [*results, _compare_field_counts()]


def _compare_augmentation(client: Client, title: str, name: str, batch_size: int) -> Result:
    open_stream = partial(open_cached, client, name, batch_size=batch_size, channels_first=True)
    loaders = {"augmented": open_stream(augment=AUGMENT).__iter__, "plain": open_stream().__iter__}
    rates, case = compare_row_rates(loaders), f"{title} {batch_size}, `{AUGMENT}`"
    return Result(case, "no augmentation", *rates.values(), ROW_RATE, 0.6)


def _compare_variable_batches(client: Client, title: str, name: str, mean_size: int) -> Result:
    def iter_variable_batches() -> Iterator[tuple]:
        return map(client.batches(name).reader().next_batch, cycle(range(2, 2 * mean_size, 2)))

    fixed = client.batches(name, batch_size=mean_size, repeat=True)
    rates = compare_row_rates({"variable": iter_variable_batches, "fixed": fixed.__iter__})
    case = f"{title}, `next_batch` of 2 to {2 * mean_size - 2}"
    return Result(case, f"batches of {mean_size}", *rates.values(), ROW_RATE, 0.7)


def _compare_resuming(client: Client, title: str, name: str) -> Result:
    seeds = count()  # A new one each time, so that the server has no order cached.

    def time_first_batch(epoch: int, start: int) -> float:
        train = client.batches(name, seed=next(seeds))
        train.load_state_dict(train.state_dict() | {"epoch": epoch, "start": start})
        return 1000 * measure_seconds(lambda: next(iter(train)))

    measurements = {
        "resumed": partial(time_first_batch, 1000, 20_000),
        "new": partial(time_first_batch, 0, 0),
    }
    times = run_alternating(measurements, 21).values()
    return Result(f"{title}, first batch at epoch 1,000", "at epoch 0", *times, "ms", 2, True)


def _compare_views(client: Client, title: str, name: str) -> list[Result]:
    open_stream = partial(client.batches, name, batch_size=128)
    loaders = {view: open_stream(**{view: value}).__iter__ for view, value in VIEWS.items()}
    rates = compare_row_rates({"plain": open_stream().__iter__} | loaders)
    return [
        Result(f"{title}, `{view}`", "no view", rates[view], rates["plain"], ROW_RATE, 0.9)
        for view in VIEWS
    ]


def _compare_field_counts() -> Result:
    """Stream the same stored bytes a row as two fields and as four, uncached."""
    tokens = np.random.default_rng(0).integers(0, 30_000, (50_000, 768), np.int32)
    labels = np.arange(len(tokens), dtype=np.int32) % 10
    datasets = {
        "four_fields": dict(zip("abc", np.split(tokens, 3, axis=1), strict=True)),
        "two_fields": {"a": tokens},
    }
    loaders = {}
    with batchwell.start_server() as client:
        for name, fields in datasets.items():
            kinds = dict.fromkeys(fields, "raw")
            client.add_dataset(name, fields | {"y": labels}, y="y", kinds=kinds, replace=True)
            stream = client.batches(name, fields=(*fields, "y"), batch_size=128, cache=False)
            loaders[name] = stream.__iter__
        rates = compare_row_rates(loaders).values()
    megabyte_rates = [rate * (tokens[0].nbytes + 4) / 1000 for rate in rates]
    return Result("Four fields, uncached", "two fields", *megabyte_rates, "MB/s", 0.9)
