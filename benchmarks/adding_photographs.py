"""Adding many photographs, and the first batch of a very large set."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import pyarrow as pa
import simplejpeg
from pyarrow import parquet

from benchmarks.data import get_store_directory
from benchmarks.photo_data import CLASS_COUNT, iter_photographs, write_class_directories
from benchmarks.processes import run_add, run_server
from benchmarks.results import Result


def run_suite(quick: bool) -> list[Result]:
    divisor = 20 if quick else 1
    return [*_compare_counts(100_000 // divisor), _time_first_batch(1_300_000 // divisor)]


def _compare_counts(image_count: int) -> list[Result]:
    seconds, megabytes = _add_photographs(image_count)
    small_seconds, _ = _add_photographs(image_count // 10)
    case = f"Add {image_count:,} photographs, shorter side 256"
    return [
        Result(case, "a tenth of them", seconds, small_seconds, "s", 11, True),
        Result(f"{case}: anonymous memory", "a budget", megabytes, 500, "MB", 1, True),
    ]


def _add_photographs(image_count: int) -> tuple[float, float]:
    with TemporaryDirectory() as directory:
        source = Path(directory, "photos")
        write_class_directories(source, iter_photographs(image_count, short_side=256))
        return run_add("many", source, "--data-dir", Path(directory, "store"))


def _time_first_batch(image_count: int) -> Result:
    name = "small_jpegs"
    with TemporaryDirectory() as directory:
        _write_parquet(source := Path(directory, "images.parquet"), image_count)
        run_add(name, source, "--keep-encoded", "--replace")
    start = perf_counter()
    with run_server() as (_, client):
        next(iter(client.batches(name, image_size=32)))
        seconds = perf_counter() - start
    shutil.rmtree(get_store_directory() / name)
    case = f"{image_count:,} generated JPEGs: server start to first batch"
    return Result(case, "a budget", seconds, 3, "s", 1, True)


def _write_parquet(path: Path, image_count: int) -> None:
    rng = np.random.default_rng(0)
    files = [
        simplejpeg.encode_jpeg(rng.integers(0, 256, (16, 16, 3), np.uint8))
        for _ in range(image_count)
    ]
    table = pa.table({"image": files, "label": np.arange(image_count) % CLASS_COUNT})
    parquet.write_table(table, path, row_group_size=10_000)
