"""What `batchwell add` costs, from the files to the stored dataset."""

import contextlib
import io
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from PIL import Image

from batchwell_service.cli import app
from benchmarks.processes import run_add
from benchmarks.results import Result
from benchmarks.timing import measure_seconds, run_alternating


def run_suite(quick: bool) -> list[Result]:
    divisor = 10 if quick else 1
    results = []
    for compare in (_compare_csv, _compare_pngs, _compare_npy, _compare_growth):
        with TemporaryDirectory() as directory:
            results += compare(Path(directory), divisor)
    return results


def write_digits_csv(path: Path, row_count: int) -> None:
    table = pd.DataFrame(_create_sparse_pixels(row_count)).add_prefix("pixel")
    table.insert(0, "label", np.arange(row_count) % 10)
    table.to_csv(path, index=False)


def _create_sparse_pixels(row_count: int) -> np.ndarray:
    """Return random pixels, about as sparse as handwriting."""
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, (row_count, 784), np.uint8)
    return pixels * (rng.integers(0, 5, pixels.shape, np.uint8) == 0)


def _time_add(source: Path) -> float:
    """Add in this process, since the peers' imports are not timed either."""
    with TemporaryDirectory() as store, contextlib.redirect_stdout(io.StringIO()):
        arguments = ["add", "timed", str(source), "--data-dir", store]
        return measure_seconds(partial(app, arguments, standalone_mode=False))


def _compare_csv(directory: Path, divisor: int) -> list[Result]:
    row_count, path = 60_000 // divisor, directory / "digits.csv"
    write_digits_csv(path, row_count)
    measurements = {
        "batchwell": partial(_time_add, path),
        "pandas": partial(measure_seconds, partial(pd.read_csv, path)),
    }
    times = run_alternating(measurements, 3).values()
    return [Result(f"Add a {row_count:,} x 785 CSV", "pandas.read_csv", *times, "s", 1.5, True)]


def _compare_pngs(directory: Path, divisor: int) -> list[Result]:
    import keras

    image_count = 20_000 // divisor
    for index, pixels in enumerate(_create_sparse_pixels(image_count)):
        (directory / str(index % 10)).mkdir(exist_ok=True)
        Image.fromarray(pixels.reshape(28, 28)).save(directory / str(index % 10) / f"{index}.png")

    def read_with_keras() -> None:
        for _ in keras.utils.image_dataset_from_directory(
            directory, color_mode="grayscale", image_size=(28, 28), verbose=False
        ):
            pass

    measurements = {
        "batchwell": partial(_time_add, directory),
        "keras": partial(measure_seconds, read_with_keras),
    }
    times, peer = run_alternating(measurements, 3).values(), "image_dataset_from_directory"
    return [Result(f"Add {image_count:,} PNGs of 28 x 28", peer, *times, "s", 1, True)]


def _compare_npy(directory: Path, divisor: int) -> list[Result]:
    row_count, rng = 680_000 // divisor, np.random.default_rng(0)
    x = np.lib.format.open_memmap(directory / "x.npy", "w+", np.float32, (row_count, 784))
    for start in range(0, row_count, 4000):
        x[start : start + 4000] = rng.random((4000, 784), np.float32)
    np.save(directory / "y.npy", np.arange(row_count) % 10)
    sources = directory / "x.npy", directory / "y.npy"
    _, megabytes = run_add("large", *sources, "--data-dir", directory / "store")
    case = f"Anonymous memory to add a {x.nbytes / 1e9:.1f} GB .npy"
    return [Result(case, "a budget", megabytes, 500, "MB", 1, True)]


def _compare_growth(directory: Path, divisor: int) -> list[Result]:
    row_count, rng = 1_000_000 // divisor, np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(row_count, 10)).round(4)).add_prefix("f")
    table.insert(0, "id", np.arange(row_count))
    table["colour"] = rng.choice(["red", "green", "blue"], row_count)
    table["label"] = rng.choice(["yes", "no"], row_count)
    paths = {"large": directory / "large.csv", "small": directory / "small.csv"}
    table.to_csv(paths["large"], index=False)
    table[: row_count // 10].to_csv(paths["small"], index=False)
    times = run_alternating({key: partial(_time_add, path) for key, path in paths.items()}, 3)
    case = f"Add a CSV of {row_count:,} mixed rows"
    return [Result(case, "a tenth of the rows", *times.values(), "s", 11, True)]
