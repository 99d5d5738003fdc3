"""A Keras run with Dropout. As a program it kills itself in the middle of its second epoch."""

import os
import signal
import sys

import keras

import batchwell


def train_model(url, checkpoint, seed, callbacks=()):
    keras.utils.set_random_seed(seed)
    layers = [keras.layers.Dense(16, "relu"), keras.layers.Dropout(0.5)]
    model = keras.Sequential([keras.Input((4,)), *layers, keras.layers.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    client = batchwell.Client(url)
    history = batchwell.fit(
        model,
        client.batches("iris", batch_size=8, seed=0),
        checkpoint=checkpoint,
        save_every=5,
        epochs=4,
        validation_data=client.batches("iris", "val"),
        callbacks=[keras.callbacks.LearningRateScheduler(lambda _, rate: rate * 0.9), *callbacks],
        verbose=0,
    )
    return model, history


class KillProcess(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        if self.model.optimizer.iterations == 12 + 7:
            os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    train_model(*sys.argv[1:], seed=0, callbacks=[KillProcess()])
