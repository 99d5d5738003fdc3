"""`batchwell.fit`: one call of `model.fit`, with callbacks that track and save the run."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from batchwell._adapters import keras_state
from batchwell._adapters.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from batchwell._adapters.keras_architecture import check_architecture, describe_model
from batchwell._adapters.keras_progress import ProgressCallback
from batchwell._adapters.tf_dataset import create_dataset
from batchwell._adapters.tf_passes import read_blocks
from batchwell._adapters.tf_strategies import (
    DISTRIBUTE_HINT,
    check_keras_distribution,
    get_worker_shard,
)
from batchwell._core.errors import BatchwellError
from batchwell._streaming.stream import Stream

logger = logging.getLogger("batchwell")

SAVE_INTERVAL_SECONDS = 60


def fit_from_checkpoint(
    model: keras.Model,
    stream: Stream,
    path: Path,
    save_every: int | None,
    *,
    epochs: int = 1,
    initial_epoch: int = 0,
    steps_per_epoch: int | None = None,
    callbacks: Any = None,
    shuffle: bool = False,
    **arguments: Any,
) -> keras.callbacks.History:
    _check_stream(stream, steps_per_epoch, shuffle=shuffle)
    _check_arguments(arguments | {"save_every": save_every, "steps_per_epoch": steps_per_epoch})
    progress = ProgressCallback(stream, steps_per_epoch, initial_epoch)
    callbacks = [*keras.tree.flatten(callbacks or []), keras.callbacks.History()]
    first_epoch = initial_epoch
    if saved := read_checkpoint(path):
        progress.restore_record(saved.record)
        _restore_model(model, saved, stream, arguments.get("class_weight"))
        first_epoch = epochs if keras_state.has_stopped_early(callbacks, saved) else progress.epoch
        if first_epoch >= epochs:
            logger.warning("batchwell: The run in %s has ended. Delete it to train again.", path)
        elif arguments.get("verbose", "auto"):
            print(f"Continuing the run in {path}.")
    saver = CheckpointCallback(progress, callbacks, path, save_every, saved)
    return model.fit(
        progress.create_dataset(),
        epochs=epochs,
        initial_epoch=first_epoch,
        callbacks=[progress, *callbacks, saver],
        shuffle=False,  # Keras never shuffles a dataset, and warns unless this is False.
        **arguments,
    )


def _check_stream(stream: Stream, steps_per_epoch: int | None, *, shuffle: bool) -> None:
    check_keras_distribution()
    if get_worker_shard()[1] > 1:
        raise BatchwellError(
            f"Keras cannot fit on several TensorFlow workers. Write a loop. {DISTRIBUTE_HINT}"
        )
    if shuffle and not stream.options.shuffle:
        raise BatchwellError(
            "Keras cannot shuffle a stream. Pass shuffle=True to client.batches()."
        )
    if stream.options.remainder == "pad":
        raise BatchwellError('Keras would count padding rows in its metrics. Use remainder="keep".')
    if steps_per_epoch not in (None, stream.steps_per_epoch) and not stream.options.repeat:
        raise BatchwellError(
            f"A pass has {stream.steps_per_epoch:,} steps, so steps_per_epoch={steps_per_epoch} "
            "would give epochs of unequal length. Remove it, or pass repeat=True to "
            "client.batches()."
        )


def _check_arguments(arguments: dict[str, Any]) -> None:
    for name in ("save_every", "steps_per_epoch"):
        if arguments[name] is not None and not arguments[name] >= 1:
            raise BatchwellError(f"{name} must be at least 1, not {arguments[name]!r}.")
    if "batch_size" in arguments:
        raise BatchwellError("Pass batch_size to client.batches(), not to fit().")


def _restore_model(
    model: keras.Model, saved: Checkpoint, stream: Stream, class_weight: Any
) -> None:
    """Load the variables. A checkpoint that is rejected leaves no trace of a training step."""
    if model.built or isinstance(model, keras.Sequential):  # Others may create layers in `build`.
        check_architecture(model, saved)
    initial_values = keras_state.copy_variable_values(model)
    # Under a custom `train_step`, only a step creates all optimizer and metric variables.
    first_batch = create_dataset(stream, lambda: read_blocks(stream, 0)).take(1)
    model.fit(first_batch, class_weight=class_weight, shuffle=False, verbose=0)
    try:
        check_architecture(model, saved)
        keras_state.check_variable_shapes(model, saved)
    except BatchwellError:
        keras_state.revert_training_step(model, initial_values)
        raise
    keras_state.restore_variables(model, saved)


class CheckpointCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """Runs last, so it saves what the other callbacks changed and restores what they reset."""

    def __init__(
        self,
        progress: ProgressCallback,
        callbacks: Sequence[Any],
        path: Path,
        save_every: int | None,
        saved: Checkpoint | None,
    ) -> None:
        super().__init__()
        self._progress, self._callbacks = progress, callbacks
        self._path, self._save_every, self._saved = path, save_every, saved
        self._saved_step, self._saved_time = progress.step, time.monotonic()

    def on_train_begin(self, logs: Any = None) -> None:
        if self._saved:
            keras_state.restore_callbacks(self._callbacks, self._saved)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        # In a resumed epoch, revert the reset of the metrics and a second update of the learning
        # rate by a scheduler.
        if self._saved and self._progress.step:
            keras_state.restore_variables(self.model, self._saved)
        self._saved = None

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        # Validation follows the last step, and `on_epoch_end` saves after it.
        if (self._is_save_due() or self.model.stop_training) and not self._progress.is_pass_done:
            self._save_checkpoint()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self._progress.epoch > epoch:  # Keras also calls this after `stop_training`.
            self._save_checkpoint()

    def _is_save_due(self) -> bool:
        if self._save_every:
            return self._progress.step - self._saved_step >= self._save_every
        return time.monotonic() - self._saved_time >= SAVE_INTERVAL_SECONDS

    def _save_checkpoint(self) -> None:
        if keras_state.has_nan_weights(self.model):
            logger.warning("batchwell: The weights contain NaN, so %s is not updated.", self._path)
        else:
            record = self._progress.create_record() | {"architecture": describe_model(self.model)}
            checkpoint = keras_state.capture_state(self.model, self._callbacks, record)
            write_checkpoint(self._path, checkpoint)
        self._saved_step, self._saved_time = self._progress.step, time.monotonic()
