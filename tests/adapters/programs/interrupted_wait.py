"""Waits inside TensorFlow for a stopped server, then exits in the middle of a stream."""

import logging
import sys

import tensorflow as tf

import batchwell

sys.stdout.reconfigure(line_buffering=True)
logging.getLogger("batchwell").addHandler(logging.StreamHandler(sys.stdout))
stopped_client, live_client = map(batchwell.Client, sys.argv[1:])
dataset, reader = stopped_client.batches("iris").to_tf(), stopped_client.batches("iris").reader()
print("ready")
sys.stdin.read()

for name, read in {
    "to_tf": lambda: next(iter(dataset)),
    "reader": tf.function(lambda: [reader.next_batch(2), tf.random.normal((9, 9))]),
}.items():
    try:
        read()
    except (KeyboardInterrupt, RuntimeError) as error:
        # A RuntimeError if Python handles the signal just as TensorFlow builds its own error.
        print(name, "interrupted" if "KeyboardInterrupt" in repr(error) else error)

unfinished = iter(live_client.batches("mnist_sample", repeat=True).to_tf().prefetch(2))
next(unfinished)
