"""The rows of each Keras epoch, with plain `model.fit` and with `batchwell.fit`."""

from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from threading import Event

import numpy as np
import pytest

import batchwell
from batchwell import BatchwellError
from tests.adapters.support import ROW_COUNT, flatten, get_row_numbers, read_passes, run_ranks
from tests.support import require_module

pytestmark = pytest.mark.slow
tf, keras = require_module("tensorflow"), require_module("keras")

from tests.adapters.recorder import Recorder  # noqa: E402


class RaiseAtStep(keras.callbacks.Callback):
    """Raises before a step of an epoch."""

    def __init__(self, epoch, step):
        super().__init__()
        self.target = epoch, step

    def on_epoch_begin(self, epoch, logs=None):
        self.epoch = epoch

    def on_train_batch_begin(self, batch, logs=None):
        if (self.epoch, batch) == self.target:
            raise InterruptedError


@pytest.fixture
def fit(tmp_path):
    """A function that runs `batchwell.fit` and returns the recorded epochs."""

    def fit(model, train, **arguments):
        batchwell.fit(model, train, checkpoint=tmp_path / "run.npz", save_every=1, **arguments)
        return model.epochs

    return fit


def merge_replica_batches(epochs):
    """Two replicas record their halves of a batch in either order."""
    return [[set(flatten(e[i : i + 2])) for i in range(0, len(e), 2)] for e in epochs]


@pytest.mark.parametrize("steps_per_execution", [1, 4])
def test_short_resumed_pass_does_not_truncate_later_epochs(open_stream, steps_per_execution):
    first, *later = read_passes(open_stream(batch_size=3), 3)
    model = Recorder(steps_per_execution=steps_per_execution)
    model.fit(open_stream(batch_size=3, start=30).to_tf(), epochs=3)
    assert model.epochs == [first[10:], *later]


@pytest.mark.parametrize(("start", "first_epoch"), [(0, 1), (8, 0)])
def test_peek_under_strategy_loses_no_rows(open_stream, mirrored, start, first_epoch):
    with mirrored.scope():
        model = Recorder()
    model.fit(open_stream(batch_size=4, start=start).to_tf().map(lambda x, y: (x, y)), epochs=2)
    expected = read_passes(open_stream(batch_size=4, start=start, epoch=first_epoch), 2)
    assert merge_replica_batches(model.epochs) == [list(map(set, epoch)) for epoch in expected]


@pytest.mark.parametrize("start", [20, 30, 40])
def test_short_resumed_pass_under_strategy_is_rejected(open_stream, mirrored, start):
    with mirrored.scope():
        model = Recorder()
    with pytest.raises(tf.errors.OpError, match=r"batchwell\.fit"):
        model.fit(open_stream(start=start).to_tf(), epochs=2)


def test_second_fit_on_repeating_stream_continues_like_numpy_loop(open_stream):
    model, train, expected = Recorder(), open_stream(repeat=True), open_stream(repeat=True)
    for step_count in (30, 16, 5):
        model.fit(train.to_tf(), steps_per_epoch=step_count)
        assert model.epochs == [get_row_numbers(islice(expected, step_count))]


def test_epochs_advance_while_another_thread_builds_a_model(open_stream):
    is_building, may_finish = Event(), Event()

    class BlockingLayer(keras.layers.Layer):
        def build(self, input_shape):
            is_building.set()
            may_finish.wait(timeout=60)

        def call(self, x):
            return x

    other_model = keras.Sequential([BlockingLayer()])
    other_model.compile("sgd", "mse")
    dataset, batch = open_stream().to_tf(), (np.ones((2, 1)), np.ones(2))
    with ThreadPoolExecutor(1) as pool:
        build = pool.submit(other_model._symbolic_build, data_batch=batch)
        assert is_building.wait(timeout=60)
        epochs = read_passes(dataset, 2)
        may_finish.set()
        build.result()
    assert epochs == read_passes(open_stream(), 2)


def test_steps_per_epoch_on_finite_stream_warns_or_raises(open_stream, fit):
    model = Recorder()
    with pytest.warns(UserWarning, match="ran out of data"):
        model.fit(open_stream().to_tf(), epochs=4, steps_per_epoch=4)
    assert flatten(model.epochs) == flatten(read_passes(open_stream(), 2))
    with pytest.raises(BatchwellError, match="repeat=True"):
        fit(model, open_stream(), steps_per_epoch=4)


def test_neither_a_peek_nor_initial_epoch_shifts_the_epochs(open_stream, fit):
    train = open_stream()
    next(iter(train))
    assert fit(Recorder(), train, initial_epoch=2, epochs=4) == read_passes(open_stream(), 4)[2:]
    assert (train.state_dict()["epoch"], train.state_dict()["start"]) == (4, 0)


@pytest.mark.parametrize(("steps_per_execution", "step"), [(1, 0), (1, 5), (4, 4)])
def test_fit_continues_at_the_batch_and_not_just_the_epoch(
    open_stream, fit, steps_per_execution, step
):
    model = Recorder(steps_per_execution=steps_per_execution)
    with pytest.raises(InterruptedError):
        fit(model, open_stream(), epochs=4, callbacks=[RaiseAtStep(1, step)])
    _, second, *later = read_passes(open_stream(), 4)
    assert fit(model, open_stream(seed=None), epochs=4, initial_epoch=3) == [second[step:], *later]


def test_fit_continues_under_another_batch_size(open_stream, fit):
    model = Recorder()
    with pytest.raises(InterruptedError):
        fit(model, open_stream(), callbacks=[RaiseAtStep(0, 2)])
    first, second = map(flatten, read_passes(open_stream(), 2))
    assert list(map(flatten, fit(model, open_stream(batch_size=4), epochs=2))) == [
        first[20:],
        second,
    ]


@pytest.mark.parametrize("steps_per_execution", [1, 3])
def test_an_endless_stream_gives_epochs_of_exactly_steps_per_epoch(
    open_stream, fit, steps_per_execution
):
    model, run = (
        Recorder(steps_per_execution=steps_per_execution),
        {"epochs": 4, "steps_per_epoch": 7},
    )
    with pytest.raises(InterruptedError):
        fit(model, open_stream(repeat=True), callbacks=[RaiseAtStep(1, 3)], **run)
    steps = get_row_numbers(islice(open_stream(repeat=True), 28))
    assert model.epochs == [steps[:7], steps[7:10]]
    assert fit(model, open_stream(repeat=True), **run) == [steps[10:14], steps[14:21], steps[21:]]


@pytest.mark.parametrize("repeat", [False, True])
def test_fit_is_exact_under_a_strategy(open_stream, fit, mirrored, repeat):
    with mirrored.scope():
        model = Recorder()
    with pytest.raises(InterruptedError):
        fit(model, open_stream(repeat=repeat), epochs=2, callbacks=[RaiseAtStep(0, 5)])
    train = open_stream(repeat=repeat)
    steps = list(
        map(set, get_row_numbers(islice(train, 12)) if repeat else flatten(read_passes(train, 2)))
    )
    assert merge_replica_batches(fit(model, open_stream(repeat=repeat), epochs=2)) == [
        steps[5:6],
        steps[6:],
    ]


def test_epoch_stopped_by_callback_is_completed_on_resume(open_stream, fit):
    model = Recorder()
    stop = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: setattr(model, "stop_training", batch == 1)
    )
    first, second = read_passes(open_stream(), 2)
    assert fit(model, open_stream(), epochs=2, callbacks=[stop]) == [first[:2]]
    assert fit(model, open_stream(), epochs=2) == [first[2:], second]


def test_keras_evaluates_exactly_with_keep_and_rejects_padding(open_stream, fit):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Identity()])
    model.compile("sgd", "mae", metrics=["mse"])
    errors = [row - row % 3 for row in range(ROW_COUNT)]
    expected = [sum(errors) / ROW_COUNT, sum(error**2 for error in errors) / ROW_COUNT]
    assert model.evaluate(open_stream().to_tf(), verbose=0) == pytest.approx(expected)
    with pytest.raises(BatchwellError, match="rows of weight 0"):
        open_stream(remainder="pad", fields=("x", "y", "weight"))
    with pytest.raises(BatchwellError, match="padding rows"):
        fit(model, open_stream(remainder="pad", fields={"x": "x", "weight": "weight"}))


def test_peek_of_torch_backend_keeps_rest_of_resumed_epoch(server, row_number_dataset, open_stream):
    require_module("torch")
    [trained] = run_ranks("keras_on_torch.py", 1, server.url, row_number_dataset)
    assert trained == flatten(read_passes(open_stream(start=30), 2))
