"""Helpers that the tests of several frameworks share."""

import json
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

ROW_COUNT = 53


def get_row_numbers(batches):
    """Return the row numbers in each batch of `row_number_dataset`."""
    return [np.asarray(x).ravel().astype(int).tolist() for x, _ in batches]


def read_passes(batches, count):
    return [get_row_numbers(batches) for _ in range(count)]


def flatten(lists):
    return [item for items in lists for item in items]


@contextmanager
def start_program(name, *arguments):
    """Run a script of programs/ in a subprocess, which is killed when the block exits."""
    command = [sys.executable, Path(__file__).parent / "programs" / name, *map(str, arguments)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def run_ranks(name, count, *arguments):
    """Run `count` processes with their rank as first argument, and parse their JSON output."""
    with ExitStack() as stack:
        processes = [
            stack.enter_context(start_program(name, rank, *arguments)) for rank in range(count)
        ]
        outputs = [process.communicate(timeout=900)[0] for process in processes]
    assert [process.returncode for process in processes] == [0] * count
    return [json.loads(output.splitlines()[-1]) for output in outputs]


def fit_softmax_regression(train, epochs, rate):
    """Return the Iris weights after gradient descent from zero on summed losses."""
    weights = np.zeros((4, 3))
    for _ in range(epochs):
        for x, y in train:
            exponentials = np.exp(x @ weights)
            weights -= (
                rate * x.T @ (exponentials / exponentials.sum(1, keepdims=True) - np.eye(3)[y])
            )
    return weights
