"""`batchwell demo`."""

import os
import shlex
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

from batchwell import Client
from batchwell._adapters import require_framework
from batchwell._transport.addresses import DEFAULT_URL
from batchwell_service.builtin import EMBEDDED
from batchwell_service.cli.common import print_message
from batchwell_service.server.process import ServerProcess

EPOCHS = 5


def demo() -> None:
    """Start a server and train a small Keras model from it. Nothing is downloaded."""
    require_framework("tensorflow")
    with ServerProcess(*EMBEDDED) as server, Client(server.url, retry_for=10) as client:
        print_message(f"Training on mnist_sample, over HTTP from {server.url}")
        print_message(f"\nTest accuracy: {_train_model(client):.3f}\n")
        _print_next_steps(server)


def _train_model(client: Client) -> float:
    # Suppress TensorFlow's start-up notices, and its CUDA error on machines without a GPU.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    import keras

    keras.utils.set_random_seed(0)
    train, val, test = (
        client.batches("mnist_sample", split, batch_size=64, flatten=True, seed=0)
        for split in ("train", "val", "test")
    )
    model = keras.Sequential(
        [
            keras.Input(train.shape),
            keras.layers.Dense(256, "relu"),
            keras.layers.Dense(10, "softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(train.to_tf(), validation_data=val.to_tf(), epochs=EPOCHS, shuffle=False, verbose=2)
    _, accuracy = model.evaluate(test.to_tf(), verbose=0)
    return float(accuracy)


def _print_next_steps(server: ServerProcess) -> None:
    """In a terminal, also keep the server running until Enter. A script must not block."""
    if sys.stdin.isatty() and sys.stdout.isatty():
        print_message(f"{_format_example_commands(server.url)}\nPress Enter to stop the server.")
        with suppress(KeyboardInterrupt):
            sys.stdin.readline()
    else:
        command = shlex.quote(str(Path(sysconfig.get_path("scripts"), "batchwell")))
        print_message(f"Start your own server:\n\n  {command} serve\n")
        print_message(_format_example_commands(DEFAULT_URL))


def _format_example_commands(url: str) -> str:
    curl = "curl"
    if os.environ.get("BATCHWELL_TOKEN"):
        curl += ' -H "Authorization: Bearer $BATCHWELL_TOKEN"'
    return (
        f"Open {url} in a browser, or try these in another terminal:\n\n"
        f"  {curl} '{url}/v1/datasets/iris'\n"
        f"  {curl} '{url}/v1/datasets/iris/batch?batch_size=4'\n"
        f"  {curl} '{url}/v1/datasets/mnist_sample/batch?format=png' -o digits.png\n"
    )
