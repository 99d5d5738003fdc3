"""Prints the rows that two epochs of Keras on its PyTorch backend train on."""

import json
import os
import sys

os.environ["KERAS_BACKEND"] = "torch"

import keras

import batchwell

trained_batches = []


class Model(keras.Sequential):
    def train_step(self, data):
        trained_batches.append(data[0].ravel().int().tolist())
        return super().train_step(data)


_, url, name = sys.argv[1:]
train = batchwell.Client(url).batches(name, batch_size=10, seed=1, normalize="none", start=30)
model = Model([keras.layers.Dense(1)])
model.compile("adam", "mse")
model.fit(train.to_tf(), epochs=2, shuffle=False, verbose=0)
print(json.dumps(trained_batches))
