"""A Keras model that does not learn, and records the rows that it is trained on."""

import keras
import numpy as np
import tensorflow as tf


class Recorder(keras.Model):
    """`epochs` has the row numbers of each batch. Under a strategy, each replica adds its own."""

    def __init__(self, **compile_options):
        super().__init__()
        self.batches = BatchLog()
        self.compile("sgd", "mse", jit_compile=False, **compile_options)

    def call(self, x):
        return x

    def train_step(self, data):
        tf.numpy_function(self.batches.record_batch, [data[0]], [])
        return {"loss": tf.constant(0.0)}

    def fit(self, *arguments, callbacks=(), **options):
        options = {"verbose": 0, "shuffle": False} | options
        return super().fit(*arguments, callbacks=[self.batches, *callbacks], **options)

    @property
    def epochs(self):
        return self.batches.epochs


class BatchLog(keras.callbacks.Callback):
    def on_train_begin(self, logs=None):
        self.epochs = []

    def on_epoch_begin(self, epoch, logs=None):
        self.epochs.append([])

    def record_batch(self, x):
        self.epochs[-1].append(np.ravel(x).astype(int).tolist())
