"""`to_tf()` inside `tf.function`, against tf.data service and local tf.data."""

from batchwell import Client
from benchmarks.data import MAIN_DATASETS, get_batch_sizes, open_cached
from benchmarks.peers.tf_pipelines import Pipelines, create_graph_measurement
from benchmarks.processes import run_peer, run_server
from benchmarks.results import ROW_RATE, Result
from benchmarks.timing import ROUND_SECONDS, run_alternating

SERVICE, LOCAL = "tf.data service, best", "local tf.data, tuned"


def run_suite(quick: bool) -> list[Result]:
    results = []
    for title, name in MAIN_DATASETS.items():
        pipelines = Pipelines(name)
        with run_server() as (_, client), run_peer("tf_service", "127.0.0.1") as address:
            for batch_size in get_batch_sizes(quick):
                rates = _measure_rates(client, name, pipelines, address, batch_size)
                results += _compare_rates(f"{title} {batch_size}", rates)
    return results


def _measure_rates(
    client: Client, name: str, pipelines: Pipelines, address: str, batch_size: int
) -> dict[str, float]:
    options = {"batch_size": batch_size, "repeat": True, "normalize": "global"}
    datasets = {
        "uncached": client.batches(name, cache=False, **options).to_tf(),
        SERVICE: pipelines.select_best_service(address, batch_size),
        "cached": open_cached(client, name, **options).to_tf(),
        LOCAL: pipelines.select_best_local(batch_size),
        "ceiling": pipelines.create_ceiling(batch_size),
    }
    measurements = {
        key: create_graph_measurement(dataset, ROUND_SECONDS) for key, dataset in datasets.items()
    }
    return run_alternating(measurements, 5)


def _compare_rates(case: str, rates: dict[str, float]) -> list[Result]:
    targets = [("uncached", SERVICE, 2), ("cached", SERVICE, 4), ("cached", LOCAL, 2)]
    return [
        Result(
            f"{case}, {mode}",
            peer,
            rates[mode],
            rates[peer],
            ROW_RATE,
            target,
            False,
            rates["ceiling"],
        )
        for mode, peer, target in [*targets, ("cached", "ceiling", None)]
    ]
