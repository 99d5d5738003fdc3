"""What filling the cache costs, and what a second process then downloads."""

import subprocess
import sys
from functools import partial
from tempfile import TemporaryDirectory

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from batchwell import Client
from benchmarks.data import MAIN_DATASETS, add_datasets, get_batch_sizes, open_cached
from benchmarks.processes import run_server
from benchmarks.results import ROW_RATE, Result
from benchmarks.timing import measure_epoch_rate, run_alternating

OPEN_STREAM = "import batchwell, sys; train = batchwell.Client(sys.argv[1]).batches(sys.argv[2])\n"
PROGRAMS = {
    "a second process": "for _ in train: pass",
    "2 loader workers": "import torch\n"
    "for _ in torch.utils.data.DataLoader(train.to_torch(), None, num_workers=2): pass",
}


def run_suite(quick: bool) -> list[Result]:
    add_datasets(*MAIN_DATASETS.values())
    results = []
    with run_server() as (server, client):
        for title, name in MAIN_DATASETS.items():
            for batch_size in get_batch_sizes(quick):
                measure = partial(_measure_first_epoch, server.url, name, batch_size)
                modes = {"filling": partial(measure, True), "off": partial(measure, False)}
                rates, case = run_alternating(modes, 7), f"{title} {batch_size}, first epoch"
                results.append(Result(case, "`cache=False`", *rates.values(), ROW_RATE, 0.8))

            row_count = open_cached(client, name).rows
            for label, program in PROGRAMS.items():
                before = _count_bytes_sent(server.url)
                command = [sys.executable, "-c", OPEN_STREAM + program, server.url, name]
                subprocess.run(command, check=True)
                per_row = (_count_bytes_sent(server.url) - before) / row_count
                case = f"{title}, {label}"
                results.append(Result(case, "a budget", per_row, 16, "bytes/row", 1, True))
    return results


def _measure_first_epoch(url: str, name: str, batch_size: int, cache: bool) -> float:
    with TemporaryDirectory() as directory, Client(url, cache_dir=directory) as client:
        train = client.batches(name, batch_size=batch_size, normalize="global", cache=cache)
        return measure_epoch_rate(train.__iter__) / 1000


def _count_bytes_sent(url: str) -> float:
    families = text_string_to_metric_families(
        urllib3.request("GET", f"{url}/metrics").data.decode()
    )
    return next(family for family in families if family.name == "batchwell_bytes").samples[0].value
