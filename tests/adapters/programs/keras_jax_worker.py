"""One of two processes under `keras.distribution`: rank, server, port."""

import json
import os
import sys

os.environ["KERAS_BACKEND"] = "jax"

import jax
import keras

import batchwell

rank, url, address = int(sys.argv[1]), sys.argv[2], f"127.0.0.1:{sys.argv[3]}"
jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
keras.distribution.set_distribution(keras.distribution.DataParallel())

train = batchwell.Client(url).batches("iris", batch_size=9, seed=0, shard="auto")
try:
    train.to_tf()
except batchwell.BatchwellError as error:
    error_message = str(error)

keras.distribution.set_distribution(keras.distribution.DataParallel(auto_shard_dataset=False))
layer = keras.layers.Dense(3, "softmax", use_bias=False, kernel_initializer="zeros")
model = keras.Sequential([keras.Input([4]), layer])
model.compile(
    keras.optimizers.SGD(0.02), keras.losses.SparseCategoricalCrossentropy(reduction="sum")
)
model.fit(train.to_tf(), epochs=2, shuffle=False, verbose=0)
print(json.dumps({"error_message": error_message, "weights": layer.kernel.numpy().tolist()}))
