"""Sample weights in Keras: the loss from a stream equals the loss from local arrays.

A dataset with weights yields `(x, y, weight)`, as Keras expects. It starts a server of its own.
"""

from tempfile import TemporaryDirectory

import keras
import numpy as np

import batchwell

rng = np.random.default_rng(0)
x = rng.normal(size=(256, 4)).astype("float32")
y = (x.sum(axis=1) > 0).astype("int32")
weight = rng.uniform(0.1, 3, len(x)).astype("float32")

keras.utils.set_random_seed(0)
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2, "softmax")])
model.compile("sgd", "sparse_categorical_crossentropy")

with TemporaryDirectory() as directory, batchwell.start_server(directory) as client:
    client.add_dataset("weighted", {"x": x, "y": y, "weight": weight}, weight="weight")
    train = client.batches("weighted", "train", seed=0, normalize="none")
    model.fit(train.to_tf(), epochs=2, shuffle=False, verbose=2)
    all_rows = client.batches("weighted", "train+val+test", normalize="none")
    stream_loss = model.evaluate(all_rows.to_tf(), verbose=0)

print(f"Weighted loss from the stream: {stream_loss:.6f}")
print(f"Weighted loss from arrays: {model.evaluate(x, y, sample_weight=weight, verbose=0):.6f}")
print(f"Unweighted loss from arrays: {model.evaluate(x, y, verbose=0):.6f}")
