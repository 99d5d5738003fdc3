"""A 1 Gb/s link between two network namespaces.

The servers run in one namespace, and this module runs again in the other.
"""

import json
import os
import secrets
import subprocess
import sys
import time
from dataclasses import astuple
from functools import partial
from math import prod
from tempfile import TemporaryDirectory

from batchwell import Client
from batchwell_service.server.process import is_listening
from benchmarks.data import MAIN_DATASETS, add_datasets
from benchmarks.link import LINK_BYTES_PER_SECOND, SERVER_HOST, create_link
from benchmarks.processes import COMMAND, run_peer
from benchmarks.results import ROW_RATE, Result
from benchmarks.timing import measure_row_rate, measure_seconds, run_alternating

URL = f"http://{SERVER_HOST}:8000"
OPTIONS = {"batch_size": 128, "normalize": "global"}


def run_suite(quick: bool) -> list[Result]:
    add_datasets(*MAIN_DATASETS.values())
    os.environ["BATCHWELL_TOKEN"] = secrets.token_hex()
    os.environ["no_proxy"] = SERVER_HOST
    serve = [*COMMAND, "serve", "--host", SERVER_HOST]
    with (
        create_link() as (at_server, at_client),
        run_peer("tf_service", SERVER_HOST, prefix=at_server) as address,
        subprocess.Popen([*at_server, *serve], stderr=subprocess.DEVNULL) as server,
    ):
        try:
            command = [*at_client, sys.executable, "-m", __name__, address]
            return [Result(*row) for row in json.loads(subprocess.check_output(command))]
        finally:
            server.terminate()


def _compare_uncached(title: str, target: float) -> Result:
    train = Client(URL).batches(MAIN_DATASETS[title], cache=False, **OPTIONS)
    [rate] = run_alternating({title: partial(measure_row_rate, train.__iter__, 1.5)}, 3).values()
    link_rate = LINK_BYTES_PER_SECOND / prod(train.shape) / 1000
    return Result(f"{title}, uncached", "raw rows at 1 Gb/s", rate, link_rate, ROW_RATE, target)


def _compare_ten_epochs(service_address: str) -> Result:
    from benchmarks.peers.tf_pipelines import Pipelines, count_rows

    name, batch_size = MAIN_DATASETS["CIFAR"], OPTIONS["batch_size"]
    pipelines = Pipelines(name)

    def measure_rate(dataset) -> float:
        step_count = 10 * len(pipelines.x) // batch_size
        seconds = measure_seconds(lambda: int(count_rows(iter(dataset), step_count)))
        return step_count * batch_size / seconds / 1000

    with TemporaryDirectory() as directory:
        train = Client(URL, cache_dir=directory).batches(name, repeat=True, **OPTIONS)
        rate = measure_rate(train.to_tf())
    peer_rate = measure_rate(pipelines.select_best_service(service_address, batch_size))
    case = "CIFAR, ten epochs of `to_tf()` from an empty cache"
    return Result(case, "tf.data service, best", rate, peer_rate, ROW_RATE, 3)


if __name__ == "__main__":
    deadline = time.monotonic() + 30
    while not is_listening(8000, SERVER_HOST) and time.monotonic() < deadline:
        time.sleep(0.1)
    results = [_compare_uncached("CIFAR", 0.9), _compare_uncached("MNIST", 3)]
    results.append(_compare_ten_epochs(sys.argv[1]))
    print(json.dumps([astuple(result) for result in results]))
