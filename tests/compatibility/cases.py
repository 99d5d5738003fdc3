"""The streams and requests whose results every release must reproduce.

This module uses only documented names, so that `record.py` can run it under release 0.1.0.
"""

import hashlib
import io
from itertools import islice
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import urllib3

FIXTURE_DIRECTORY = Path(__file__).with_name("release_0_1_0")
EXPORT_SUFFIXES = ("npz", "csv", "parquet", "tfrecord")
MAX_STEPS = 12

TABLE_OPTIONS = [
    {},
    {"split": "val"},
    {"split": "train[10%:60%]+test", "fit_on": "train+val"},
    {"normalize": "global"},
    {"normalize": "unit"},
    {"normalize": "none"},
    {"dtype": "float16"},
    {"dtype": "float64", "one_hot": True},
    {"classes": (2, 0), "balance": True},
    {"fold": (1, 3)},
    {"fold": (1, 3), "split": "val"},
    {"partition": "iid:1/3"},
    {"partition": "dirichlet:0.5:2/4"},
    {"shard": (1, 3), "epoch": 2, "start": 5},
    {"shard": (2, 3), "remainder": "pad"},
    {"remainder": "drop"},
    {"repeat": True, "batch_size": 50},
]
IMAGE_OPTIONS = [
    {},
    {"normalize": "global", "flatten": True},
    {"normalize": "unit", "channels_first": True},
    {"normalize": "none", "augment": "flip"},
    {"normalize": "none", "dtype": "float32", "augment": "crop:1"},
    {"augment": "crop:2,flip,cutout:3", "channels_first": True},
    {"augment": "cutout:4,flip,crop:2", "dtype": "float16"},
    {"augment": "flip,cutout:3,crop:1", "dtype": "float64", "shard": (1, 2), "epoch": 3},
]
OPTIONS_BY_DATASET = {
    "table": TABLE_OPTIONS,
    "iris": TABLE_OPTIONS,
    "images": IMAGE_OPTIONS,
    "float_images": IMAGE_OPTIONS,
    "mnist_sample": IMAGE_OPTIONS,
    "grouped": [{}, {"split": "test"}, {"fold": (0, 3)}, {"fold": (2, 3), "split": "val"}],
    "regression": [{}, {"fold": (0, 2)}, {"normalize": "unit"}],
    "unlabelled": [{"split": "unlabelled"}],
}
BATCH_CASES = {
    f"{name} {options}": (name, {"seed": 7, "batch_size": 8} | options)
    for name, option_sets in OPTIONS_BY_DATASET.items()
    for options in option_sets
}
RESUME_CASES = {
    "table": {"batch_size": 8},
    "images": {"batch_size": 4, "augment": "crop:2,flip", "repeat": True},
    "grouped": {"batch_size": 8, "fold": (0, 3)},
}
RAW_ROWS = [
    {"height": "1,25", "width": 3.5, "colour": "red"},
    {"height": None, "width": 0.5, "colour": None},
    {"height": "2,5", "width": None, "colour": "blue"},
]


def compute_digest(arrays):
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.dtype}{array.shape}".encode() + array.tobytes())
    return digest.hexdigest()[:24]


def compute_stream_digest(batches):
    return compute_digest(array for batch in islice(batches, MAX_STEPS) for array in batch.values())


def open_stream(client, name, **options):
    fields = ("x", "index", "weight") if name == "unlabelled" else ("x", "y", "index", "weight")
    return client.batches(name, fields={field: field for field in fields}, **options)


def compute_http_digest(server_url, name, options):
    query = {
        key: ",".join(map(str, value)) if isinstance(value, tuple) else str(value).lower()
        for key, value in options.items()
    }
    url = f"{server_url}/v1/datasets/{name}/batch?format=npz&{urlencode(query)}"
    response = urllib3.request("GET", url, retries=False, timeout=60)
    assert response.status == 200, response.data
    arrays = np.load(io.BytesIO(response.data))
    return compute_digest(arrays[key] for key in sorted(arrays))


def fit_keras_model(client, checkpoint, epochs):
    """Train, or continue, a small seeded model, and return its weights as one vector."""
    import keras

    import batchwell

    keras.utils.set_random_seed(0)
    train = client.batches("table", batch_size=16, seed=3)
    layers = [keras.layers.Dense(4, "relu"), keras.layers.Dense(3, "softmax")]
    model = keras.Sequential([keras.Input(train.shape), *layers])
    model.compile("adam", "sparse_categorical_crossentropy")
    batchwell.fit(model, train, checkpoint=checkpoint, epochs=epochs, verbose=0)
    return np.concatenate([weights.ravel() for weights in model.get_weights()])
