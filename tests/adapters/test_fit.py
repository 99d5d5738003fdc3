"""The checkpoint of `batchwell.fit`."""

import signal

import numpy as np
import pytest

import batchwell
from batchwell import BatchwellError
from tests.adapters.support import start_program
from tests.support import require_module

pytestmark = pytest.mark.slow
tf, keras = require_module("tensorflow"), require_module("keras")

from tests.adapters.programs import dropout_run  # noqa: E402


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs" / "run.npz"


@pytest.fixture
def fit(open_stream, path):
    def fit(model, train=None, **arguments):
        arguments = {"checkpoint": path, "verbose": 0} | arguments
        return batchwell.fit(model, train or open_stream(normalize="standard"), **arguments)

    return fit


def create_linear_model(optimizer="sgd", seed=0, layers=(), **dense):
    """It has no Input, so that a checkpoint is loaded into an unbuilt model."""
    keras.utils.set_random_seed(seed)
    model = keras.Sequential([*layers, keras.layers.Dense(1, **dense)])
    model.compile(optimizer, "mse")
    return model


def assert_same_weights(model, other):
    for actual, expected in zip(model.get_weights(), other.get_weights(), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_killed_run_resumes_to_same_weights(server, tmp_path, path):
    with start_program("dropout_run.py", server.url, path) as child:
        unbroken, whole_history = dropout_run.train_model(
            server.url, tmp_path / "unbroken.npz", seed=0
        )
        assert child.wait(timeout=200) == -signal.SIGKILL

    steps = []
    count = keras.callbacks.LambdaCallback(on_train_batch_end=lambda i, logs: steps.append(i))
    resumed, history = dropout_run.train_model(server.url, path, seed=99, callbacks=[count])
    assert steps == [*range(12 - 5), *range(12), *range(12)]
    assert_same_weights(resumed, unbroken)
    assert (history.epoch, history.history) == ([0, 1, 2, 3], whole_history.history)
    assert list(path.parent.iterdir()) == [path]


def test_callback_state_is_restored_and_early_stop_persists(fit, tmp_path):
    class Scores(keras.callbacks.Callback):
        def on_train_begin(self, logs=None):
            self.best = self.best_weights = self.history = object()  # Must not be saved.

        def on_epoch_end(self, epoch, logs):
            logs["score"] = [3, 1, 2, 2, 2, 2, 2, 2][epoch]

    def train_model(epochs, patience=4, **arguments):
        monitoring = {"monitor": "score", "mode": "min"}
        callbacks = [
            Scores(),
            keras.callbacks.ReduceLROnPlateau(patience=2, **monitoring),
            keras.callbacks.EarlyStopping(
                patience=patience, restore_best_weights=True, **monitoring
            ),
        ]
        model = create_linear_model()
        return model, fit(model, epochs=epochs, callbacks=callbacks, **arguments).history

    unbroken, whole_history = train_model(8, checkpoint=tmp_path / "unbroken.npz")
    assert len(whole_history["score"]) == 6
    train_model(3)
    for _ in range(2):
        model, history = train_model(8)
        assert history == whole_history
        assert_same_weights(model, unbroken)
    assert len(train_model(8, patience=5)[1]["score"]) == 7


def test_reports_resumed_or_finished_run(fit, path, capsys, caplog):
    fit(create_linear_model(), epochs=1, verbose=2)
    assert str(path) not in capsys.readouterr().out
    fit(create_linear_model(), epochs=2, verbose=2)
    assert f"Continuing the run in {path}" in capsys.readouterr().out
    assert "has ended" not in caplog.text
    fit(create_linear_model(), epochs=2)
    assert f"{path} has ended" in caplog.text


def test_a_callback_gets_the_url_of_its_batch(fit, open_stream):
    train, urls = open_stream(), []

    def record_url(step, logs):
        urls.append(train.url(step))

    fit(
        create_linear_model(),
        train,
        callbacks=[keras.callbacks.LambdaCallback(on_train_batch_end=record_url)],
    )
    assert urls == list(map(open_stream().url, range(6))) == list(map(train.url, range(6)))


def test_rejected_checkpoint_leaves_weights_unchanged(fit):
    fit(create_linear_model())
    model, untouched = create_linear_model(use_bias=False), create_linear_model(use_bias=False)
    for each in (model, untouched):
        each.build((None, 1))
    untouched.set_weights(model.get_weights())
    with pytest.raises(BatchwellError, match="another model"):
        fit(model)
    assert_same_weights(model, untouched)


def test_bfloat16_weights_and_unseeded_noise_are_restored(fit, tmp_path):
    class Noise(keras.layers.Layer):
        def call(self, x):
            return x + keras.random.normal(keras.ops.shape(x))

    def train_model(epochs, seed=0, **arguments):
        keras.backend.clear_session(free_memory=False)
        model = create_linear_model(seed=seed, layers=[Noise()], dtype="bfloat16")
        fit(model, epochs=epochs, **arguments)
        return model

    train_model(1)
    assert_same_weights(
        train_model(2, seed=1), train_model(2, checkpoint=tmp_path / "unbroken.npz")
    )


def test_a_run_under_a_strategy_continues_with_its_metrics(fit, mirrored, tmp_path):
    def train_model(*callbacks, **arguments):
        with mirrored.scope():
            model = create_linear_model(
                "adam", layers=[keras.Input((1,)), keras.layers.Dropout(0.5, seed=0)]
            )
        return model, fit(model, epochs=2, callbacks=callbacks, **arguments).history

    class Stop(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            self.model.stop_training = batch == 2

    train_model(Stop())
    (model, history), (unbroken, whole_history) = (
        train_model(),
        train_model(checkpoint=tmp_path / "unbroken.npz"),
    )
    assert_same_weights(model, unbroken)
    assert history["loss"] == pytest.approx(whole_history["loss"])


def test_mismatched_or_corrupt_checkpoint_is_rejected_and_kept(fit, open_stream, path):
    fit(create_linear_model())
    saved = path.read_bytes()
    with pytest.raises(BatchwellError, match="seed=1 in the state, but 2 here"):
        fit(create_linear_model(), open_stream(normalize="standard", seed=2))
    with pytest.raises(BatchwellError, match="another model"):
        fit(create_linear_model(use_bias=False))
    with pytest.raises(BatchwellError, match="another optimizer"):
        fit(create_linear_model("adam"))
    assert path.read_bytes() == saved

    for content in (saved[:-100], b"", b"my notes"):
        path.write_bytes(content)
        with pytest.raises(BatchwellError, match="not a checkpoint"):
            fit(create_linear_model())
        assert path.read_bytes() == content


def test_nan_weights_do_not_overwrite_checkpoint(fit, path, caplog):
    model = create_linear_model()
    fit(model)
    saved = path.read_bytes()
    corrupt_weights = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda *_: model.weights[0].assign([[np.nan]])
    )
    fit(model, epochs=2, callbacks=[corrupt_weights, keras.callbacks.TerminateOnNaN()])
    assert path.read_bytes() == saved
    assert "NaN" in caplog.text


def test_invalid_arguments_are_rejected_before_training(fit, open_stream, tmp_path):
    (tmp_path / "file").touch()
    for message, arguments in {
        "Cannot write": {"checkpoint": tmp_path / "file" / "run.npz"},
        "not a checkpoint": {"checkpoint": tmp_path / "file"},
        "model.save": {"checkpoint": tmp_path / "run.keras"},
        "is a directory": {"checkpoint": tmp_path},
        "shuffle=True": {"train": open_stream(shuffle=False), "shuffle": True},
        "without to_tf": {"train": open_stream().to_tf()},
        "batch_size to client.batches": {"batch_size": 4},
        "save_every": {"save_every": 0},
        "never end": {"validation_data": open_stream(repeat=True)},
    }.items():
        model = create_linear_model()
        with pytest.raises(BatchwellError, match=message):
            fit(model, **arguments)
        assert not model.built


def test_keras_shuffle_argument_changes_nothing(fit, tmp_path):
    models = [create_linear_model(), create_linear_model()]
    for model, shuffle in zip(models, (False, True), strict=True):
        fit(model, checkpoint=tmp_path / f"{shuffle}.npz", shuffle=shuffle)
    assert_same_weights(*models)


def test_resume_inside_dropped_remainder_starts_next_epoch(fit, open_stream):
    model = create_linear_model()
    stop = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda step, logs: setattr(model, "stop_training", step == 3)
    )
    fit(model, open_stream(remainder="drop", normalize="standard"), callbacks=[stop])
    model, larger = (
        create_linear_model(),
        open_stream(remainder="drop", normalize="standard", batch_size=20),
    )
    fit(model, larger, epochs=3)
    assert int(model.optimizer.iterations) == 4 + 2 * 2
    assert larger.state_dict()["epoch"] == 3


def test_repeating_dataset_has_autotune_disabled(open_stream):
    from batchwell._adapters.keras_progress import ProgressCallback

    assert (
        ProgressCallback(open_stream(repeat=True)._stream, 3, 0)
        .create_dataset()
        .options()
        .autotune.enabled
        is False
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"activation": "tanh"}, "activation is 'relu' in its Dense, but 'tanh' here"),
        ({"optimizer": "adamw"}, "another optimizer: class is 'Adam'"),
    ],
)
def test_checkpoint_with_equal_shapes_but_other_architecture_is_rejected(fit, changes, message):
    settings = {"optimizer": "adam", "activation": "relu"}
    fit(create_linear_model(**settings))
    model = create_linear_model(**settings | changes)
    with pytest.raises(BatchwellError, match=message) as error:
        fit(model, epochs=2)
    assert error.value.code == "bad_state"
    assert int(model.optimizer.iterations) == 0


def test_rejected_checkpoint_leaves_no_step_in_optimizer(fit, client):
    fit(create_linear_model("adagrad"))
    model, untrained = (
        create_linear_model("adagrad", layers=[keras.Input((1,))]) for _ in range(2)
    )
    untrained.optimizer.build(untrained.trainable_variables)
    model.unused = keras.Variable(0.0, trainable=False)  # Only the shapes differ.
    with pytest.raises(BatchwellError, match="its variables have the shapes"):
        fit(model, epochs=2)
    np.testing.assert_equal(
        *([value.numpy() for value in each.optimizer.variables] for each in (model, untrained))
    )
    np.testing.assert_equal(model.layers[0].get_weights(), untrained.get_weights())


def test_run_resumes_with_another_dropout_rate(fit):
    fit(create_linear_model(layers=[keras.layers.Dropout(0.1)]))
    history = fit(create_linear_model(layers=[keras.layers.Dropout(0.2)]), epochs=2)
    assert history.epoch == [0, 1]
