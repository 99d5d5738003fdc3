"""A NumPy loop, epoch starts included, against Arrow Flight and Grain."""

from collections.abc import Iterator
from functools import partial
from itertools import count

import grain
import numpy as np
from pyarrow import flight

from benchmarks.data import (
    MAIN_DATASETS,
    add_datasets,
    get_batch_sizes,
    load_train_rows,
    open_cached,
)
from benchmarks.processes import run_peer, run_server
from benchmarks.results import ROW_RATE, Result
from benchmarks.timing import OpenEpoch, compare_row_rates, measure_row_rate

FLIGHT, GRAIN = "Arrow Flight, best", "Grain, best"
TARGETS = [("cached", FLIGHT, 2), ("uncached", FLIGHT, 1.2), ("cached", GRAIN, 2)]


class Peers:
    def __init__(self, name: str, flight_address: str) -> None:
        self._name, self._flight = name, flight.connect(flight_address)
        self._x, self._y, self._mean, self._std = load_train_rows(name)
        self._seeds = count()

    def select_best_flight(self, batch_size: int) -> OpenEpoch:
        """Return the fastest of several message sizes."""
        batch_bytes = batch_size * self._x[0].nbytes
        counts = {max(1, (kibibytes << 10) // batch_bytes) for kibibytes in (0, 256, 1024, 2048)}
        candidates = [partial(self._iter_flight_epoch, batch_size, each) for each in counts]
        return max(candidates, key=lambda open_epoch: measure_row_rate(open_epoch, 0.3))

    def iter_grain_epoch(self, batch_size: int) -> Iterator[tuple]:
        """Batch the indexes and gather once, with no threads, as Grain advises for memory."""
        indexes = grain.MapDataset.range(len(self._x)).shuffle(next(self._seeds)).batch(batch_size)
        batches = indexes.map(
            lambda rows: (self._standardize_rows(self._x.take(rows, axis=0)), self._y[rows])
        )
        return iter(batches.to_iter_dataset(grain.ReadOptions(0, prefetch_buffer_size=0)))

    def _iter_flight_epoch(self, batch_size: int, batches_per_message: int) -> Iterator[tuple]:
        ticket = flight.Ticket(f"{self._name} {batch_size * batches_per_message}")
        for chunk in self._flight.do_get(ticket):
            pixels, labels = chunk.data.columns
            x = np.frombuffer(pixels.buffers()[1], np.uint8, len(pixels) * self._x[0].size)
            x, y = x.reshape(-1, *self._x.shape[1:]), labels.to_numpy()
            for start in range(0, len(y), batch_size):
                rows = slice(start, start + batch_size)
                yield self._standardize_rows(x[rows]), y[rows]

    def _standardize_rows(self, stored: np.ndarray) -> np.ndarray:
        x = stored.astype(np.float32)
        x -= self._mean
        x *= 1 / self._std
        return x


def run_suite(quick: bool) -> list[Result]:
    add_datasets(*MAIN_DATASETS.values())
    results = []
    with run_server() as (_, client), run_peer("flight_server") as address:
        for title, name in MAIN_DATASETS.items():
            peers = Peers(name, address)
            for batch_size in get_batch_sizes(quick):
                options = {"batch_size": batch_size, "normalize": "global"}
                loaders = {
                    "uncached": client.batches(name, cache=False, **options).__iter__,
                    FLIGHT: peers.select_best_flight(batch_size),
                    "cached": open_cached(client, name, **options).__iter__,
                    GRAIN: partial(peers.iter_grain_epoch, batch_size),
                }
                rates, case = compare_row_rates(loaders), f"{title} {batch_size}"
                results += [
                    Result(f"{case}, {mode}", peer, rates[mode], rates[peer], ROW_RATE, target)
                    for mode, peer, target in TARGETS
                ]
    return results
