"""`model.fit` with small models, epoch starts included, against local tf.data."""

from functools import partial

import keras

from batchwell import Client
from benchmarks.data import MAIN_DATASETS, get_batch_sizes, open_cached
from benchmarks.peers.tf_pipelines import Pipelines
from benchmarks.processes import run_server
from benchmarks.results import ROW_RATE, Result
from benchmarks.timing import measure_seconds, run_alternating


def run_suite(quick: bool) -> list[Result]:
    cases = {
        f"{title} {batch_size}": (name, batch_size, {32: 1, 128: 1, 1024: 3}[batch_size])
        for title, name in MAIN_DATASETS.items()
        for batch_size in get_batch_sizes(quick)
    }
    cases["Iris 32"] = "iris", 32, 30
    with run_server() as (_, client):
        return [
            Result(case, "local tf.data", *_compare_fit(client, *arguments), ROW_RATE, 1)
            for case, arguments in cases.items()
        ]


def _compare_fit(client: Client, name: str, batch_size: int, epochs: int) -> list[float]:
    local = Pipelines(name).create_local_epoch(batch_size)
    train = open_cached(client, name, batch_size=batch_size, normalize="global")
    layers = keras.layers
    model = keras.Sequential([layers.Flatten(), layers.Dense(32, "relu"), layers.Dense(10)])
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))

    def measure_rate(dataset) -> float:
        fit = partial(model.fit, dataset, epochs=epochs, verbose=0, shuffle=False)
        return epochs * train.rows / measure_seconds(fit) / 1000

    datasets = {"batchwell": train.to_tf(), "local": local}
    measurements = {key: partial(measure_rate, dataset) for key, dataset in datasets.items()}
    run_alternating(measurements, 1)  # Traces the training step.
    return list(run_alternating(measurements, 3).values())
