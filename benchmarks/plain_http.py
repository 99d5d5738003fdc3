"""`GET batch` as float32 msgpack at a random step, under wrk, against constant bytes."""

import re
import subprocess
from functools import partial
from pathlib import Path

from urllib3 import Retry, request

from benchmarks.data import MAIN_DATASETS, add_datasets, get_batch_sizes
from benchmarks.processes import run_peer, run_server
from benchmarks.results import Result
from benchmarks.timing import run_alternating

WRK_SCRIPT = Path(__file__).with_name("random_step.lua")


def run_suite(quick: bool) -> list[Result]:
    add_datasets(*MAIN_DATASETS.values())
    results = []
    with run_server() as (server, client), run_peer("constant") as peer_address:
        request("GET", f"{peer_address}/1", retries=Retry(8, backoff_factor=0.1))
        for title, name in MAIN_DATASETS.items():
            for batch_size in get_batch_sizes(quick):
                query = f"format=msgpack&normalize=global&batch_size={batch_size}"
                batch_url = f"{server.url}/v1/datasets/{name}/batch?{query}"
                peer_url = f"{peer_address}/{len(request('GET', batch_url).data)}?"
                step_count = client.batches(name).rows // batch_size
                measurements = {
                    url: partial(_measure_request_rate, url, step_count)
                    for url in (batch_url, peer_url)
                }
                rates, case = run_alternating(measurements, 3), f"{title} {batch_size}"
                results.append(Result(case, "constant bytes", *rates.values(), "requests/s", 0.5))
    return results


def _measure_request_rate(url: str, step_count: int) -> float:
    command = ["wrk", "-t1", "-c4", "-d1s", "-s", WRK_SCRIPT, url, "--", str(step_count)]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    if "Non-2xx" in report:
        raise RuntimeError(report)
    return float(re.search(r"Requests/sec:\s+(\S+)", report)[1])
