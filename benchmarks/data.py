"""The datasets of the benchmarks, added once to a scratch store."""

import os
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from batchwell import Batches, Client
from benchmarks.processes import run_add, run_server

# By title: the name in the store. CIFAR is its sample, repeated to the full 50,000 rows.
MAIN_DATASETS = {"MNIST": "mnist", "CIFAR": "cifar_repeated"}
CIFAR_RECORD_BYTES = 3073


class TrainRows(NamedTuple):
    """For the peers: the stored rows of train, and their global mean and std."""

    x: np.ndarray
    y: np.ndarray
    mean: np.float32
    std: np.float32


def get_batch_sizes(quick: bool) -> tuple[int, ...]:
    return (128,) if quick else (32, 128, 1024)


def get_source_directory() -> Path:
    """Return the directory with `mnist/`, `cifar10_sample/` and `photos/`."""
    return Path(os.environ["BENCHMARK_DATA"])


def get_store_directory() -> Path:
    return Path(os.environ["BATCHWELL_DATA_DIR"])


def add_datasets(*names: str) -> None:
    for name in names:
        if name == "iris" or (get_store_directory() / name).exists():
            continue
        if name == "mnist":
            run_add(name, get_source_directory() / name)
        else:
            add_arrays(name, *_create_arrays(name))


@cache
def load_train_rows(name: str) -> TrainRows:
    add_datasets(name)
    with run_server() as (_, client):
        x, y = client.arrays(name, normalize="none")
        stats = client.info(name)["stats"]
    mean = np.mean(stats["mean"])
    std = np.sqrt(np.mean(np.square(stats["std"]) + np.square(stats["mean"] - mean)))
    return TrainRows(x, y, np.float32(mean), np.float32(std))


def open_cached(client: Client, name: str, **options: object) -> Batches:
    """Return a stream whose rows are all in the cache."""
    for _ in client.batches(name, batch_size=256, cache=True):
        pass
    return client.batches(name, cache=True, **options)


def _create_arrays(name: str) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    if name == "random_table":
        return rng.standard_normal((5_000_000, 20), np.float32), rng.integers(0, 10, 5_000_000)
    if name == "random_96x96":
        return rng.integers(0, 256, (10_000, 96, 96, 3), np.uint8), rng.integers(0, 10, 10_000)
    files = sorted((get_source_directory() / "cifar10_sample").glob("*.bin"))
    records = np.concatenate([np.fromfile(file, np.uint8) for file in files])
    records = records.reshape(-1, CIFAR_RECORD_BYTES)
    records = records[np.arange(50_000) % len(records)]
    return records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), records[:, 0]


def add_arrays(name: str, x: np.ndarray, y: np.ndarray) -> None:
    """Put all rows in train, and copies of a few in the other splits."""
    arrays = {"x_train": np.ascontiguousarray(x), "y_train": y}
    for split in ("val", "test"):
        arrays |= {f"x_{split}": x[:100], f"y_{split}": y[:100]}
    with TemporaryDirectory() as directory:
        np.savez(path := Path(directory, "arrays.npz"), **arrays)
        run_add(name, path)
