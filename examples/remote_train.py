"""Train a Keras model on a dataset from another machine.

BATCHWELL_URL=http://server:8000 BATCHWELL_TOKEN=... python remote_train.py [DATASET]
"""

from argparse import ArgumentParser

import keras

import batchwell

parser = ArgumentParser(description=__doc__)
parser.add_argument("dataset", nargs="?", default="mnist_sample", help="a dataset with classes")
name = parser.parse_args().dataset

client = batchwell.Client()
train = client.batches(name, "train", batch_size=128, flatten=True, seed=0)
test = client.batches(name, "test", batch_size=128, flatten=True)

model = keras.Sequential(
    [
        keras.Input(train.shape),
        keras.layers.Dense(256, "relu"),
        keras.layers.Dense(len(train.classes), "softmax"),
    ]
)
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(train.to_tf(), epochs=3, shuffle=False, verbose=2)
_, accuracy = model.evaluate(test.to_tf(), verbose=0)
print(f"Test accuracy: {accuracy:.3f}")
