"""The server's start-up time, and its memory while it serves MNIST and CIFAR."""

import subprocess
import sys
from functools import partial
from time import perf_counter

import psutil
from urllib3 import request

from benchmarks.data import MAIN_DATASETS, add_datasets
from benchmarks.processes import run_server
from benchmarks.results import Result
from benchmarks.timing import measure_seconds, run_alternating

STORED_MEGABYTES = (70_000 * 784 + 50_200 * 3072) / 1e6


def run_suite(quick: bool) -> list[Result]:
    add_datasets(*MAIN_DATASETS.values())
    command = [sys.executable, "-c", "import fastapi, numpy, uvicorn"]
    measurements = {
        "ready": _time_start,
        "imports": partial(measure_seconds, partial(subprocess.run, command, check=True)),
    }
    times = run_alternating(measurements, 3 if quick else 7).values()
    budget = f"the {STORED_MEGABYTES:.0f} MB of rows + 150"
    return [
        Result("Start to ready", "importing FastAPI, NumPy, uvicorn", *times, "s", 2, True),
        Result("Resident memory", budget, _measure_memory(), STORED_MEGABYTES + 150, "MB", 1, True),
    ]


def _time_start() -> float:
    start = perf_counter()
    with run_server() as (server, _):
        request("GET", f"{server.url}/readyz")
        return perf_counter() - start


def _measure_memory() -> float:
    """Return the resident MB of all the server's processes once every row has been served."""
    with run_server() as (server, client):
        for name in MAIN_DATASETS.values():
            for split in ("train", "train", "val+test"):
                for _ in client.batches(name, split, batch_size=128, cache=False):
                    pass
        parent = psutil.Process(server.process.pid)
        processes = [parent, *parent.children(recursive=True)]
        return sum(process.memory_info().rss for process in processes) / 1e6
