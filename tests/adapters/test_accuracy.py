"""Real models on real data, through `to_tf()` and a server in another process."""

import subprocess
import sys

import pytest

from batchwell import Client
from tests.support import require_module, run_server

pytestmark = pytest.mark.slow
tf, keras = require_module("tensorflow"), require_module("keras")


def train_and_evaluate(client, name, width, epochs, rate, batch_size):
    keras.utils.set_random_seed(0)
    train = client.batches(name, "train", batch_size=batch_size, seed=0)
    layers = [keras.layers.Dense(width, "relu"), keras.layers.Dense(len(train.classes))]
    model = keras.Sequential([keras.Input(train.shape), keras.layers.Flatten(), *layers])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(rate), loss, metrics=["accuracy"])
    model.fit(train.to_tf(), epochs=epochs, shuffle=False, verbose=0)
    return model.evaluate(client.batches(name, "test", batch_size=500).to_tf(), verbose=0)[1]


def test_iris_trains_past_90_percent(client):
    assert train_and_evaluate(client, "iris", width=32, epochs=20, rate=0.02, batch_size=16) > 0.9


def test_mnist_reaches_97_percent(shared, data_dir):
    add = [sys.executable, "-m", "batchwell_service", "add", "mnist", shared / "data" / "mnist"]
    subprocess.run(add, check=True)
    with run_server(data_dir) as server, Client(server.url) as client:
        assert (
            train_and_evaluate(client, "mnist", width=256, epochs=3, rate=0.001, batch_size=128)
            >= 0.97
        )
