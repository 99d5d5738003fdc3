"""Prints the page faults of making and freeing a tensor of 1,024 pages, after a `to_tf()` pass."""

import resource
import sys

import tensorflow as tf

import batchwell


def count_page_faults(times):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(times):
        tf.ones(1024 * 1024)
    return (resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before) / times


list(batchwell.Client(sys.argv[2]).batches("iris").to_tf())
print(count_page_faults(100))
