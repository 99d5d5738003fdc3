"""Side-by-side timing: medians of alternating rounds."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from statistics import median
from time import perf_counter
from typing import Any, TypeAlias

# Returns the batches of one epoch. The second item of a batch has an entry for each row.
OpenEpoch: TypeAlias = Callable[[], Iterable[Any]]

ROUND_SECONDS = 0.4


def measure_seconds(function: Callable[[], object]) -> float:
    start = perf_counter()
    function()
    return perf_counter() - start


def run_alternating(
    measurements: Mapping[str, Callable[[], float]], round_count: int
) -> dict[str, float]:
    """Return each measurement's median. Alternating spreads the machine's drift over them all."""
    values: dict[str, list[float]] = {name: [] for name in measurements}
    for _ in range(round_count):
        for name, measure in measurements.items():
            values[name].append(measure())
    return {name: median(samples) for name, samples in values.items()}


def measure_row_rate(open_epoch: OpenEpoch, seconds: float) -> float:
    """Return thousands of rows a second over consecutive epochs, their starts included."""
    row_count, start = 0, perf_counter()
    while True:
        for batch in open_epoch():
            row_count += len(batch[1])
            if (elapsed := perf_counter() - start) > seconds:
                return row_count / elapsed / 1000


def measure_epoch_rate(open_epoch: OpenEpoch) -> float:
    """Return rows a second over one whole epoch, which leaves no prefetching behind."""
    start = perf_counter()
    row_count = sum(len(batch[1]) for batch in open_epoch())
    return row_count / (perf_counter() - start)


def compare_row_rates(loaders: Mapping[str, OpenEpoch]) -> dict[str, float]:
    for open_epoch in loaders.values():
        measure_row_rate(open_epoch, 0.1)
    measurements = {
        name: partial(measure_row_rate, open_epoch, ROUND_SECONDS)
        for name, open_epoch in loaders.items()
    }
    return run_alternating(measurements, 5)
