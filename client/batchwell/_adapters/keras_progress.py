"""The progress of a Keras run, and the dataset that yields the rest of each epoch."""

from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from batchwell._adapters.tf_dataset import create_dataset, declare_cardinality, disable_autotune
from batchwell._adapters.tf_passes import read_blocks
from batchwell._core.schedule import Schedule
from batchwell._streaming.source import FinishedBlock
from batchwell._streaming.stream import Stream


class ProgressCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """Runs first, and keeps the stream's cursor after the last batch that was trained on."""

    def __init__(self, stream: Stream, steps_per_epoch: int | None, epoch: int) -> None:
        super().__init__()
        self._stream, self._given_steps_per_epoch = stream, steps_per_epoch
        self.epoch, self.step, self._is_training = epoch, 0, False
        epoch_rows = stream.row_count
        if stream.options.repeat:
            epoch_rows = self._steps_per_epoch * stream.step_rows
        configured_start = Schedule(stream.options, stream.row_count).origin
        first_position = stream.cursor.skip_dropped_remainder(configured_start)
        stream.run_start = max(first_position, epoch * epoch_rows)
        self._seek_position(stream.run_start)
        self._begin_pass()

    @property
    def is_pass_done(self) -> bool:
        return self.step == self._first_step + self._pass_steps

    @property
    def _steps_per_epoch(self) -> int:
        return self._given_steps_per_epoch or self._stream.steps_per_epoch

    def create_record(self) -> dict[str, Any]:
        data_state = self._stream.create_state(self._position)
        return {"epoch": self.epoch, "step": self.step, "data": data_state}

    def restore_record(self, record: dict[str, Any]) -> None:
        stream, options = self._stream, self._stream.options
        stream.load_state(record["data"])
        # A later run on this stream, with another checkpoint, starts where the options say.
        stream.options = stream.options.replace(epoch=options.epoch, start=options.start)
        self.epoch, self.step = record["epoch"], record["step"]
        self._position = stream.cursor.skip_dropped_remainder(stream.cursor.origin)
        if self._position != stream.cursor.origin:
            self.epoch, self.step = self.epoch + 1, 0
        self._begin_pass()

    def create_dataset(self) -> tf.data.Dataset:
        """Return a dataset whose iterators all read the current pass, so that a peek is harmless.

        With repeat=True it also ends each epoch: given `steps_per_epoch`, Keras would round it up
        to whole executions, and could not shorten a resumed epoch.
        """
        dataset = create_dataset(self._stream, self._read_current_pass)
        if not self._stream.options.repeat:
            return dataset
        step_counts = tf.data.Dataset.from_generator(
            lambda: [self._pass_steps], output_signature=tf.TensorSpec((), tf.int64)
        )
        take_steps = tf.autograph.experimental.do_not_convert(lambda count: dataset.take(count))
        epoch_dataset = declare_cardinality(step_counts.flat_map(take_steps), self._steps_per_epoch)
        return disable_autotune(epoch_dataset)  # `flat_map` drops the inner dataset's options.

    def on_train_begin(self, logs: Any = None) -> None:
        self._is_training = True

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        # Keras counts whole executions, even past the end of the pass.
        completed_steps = min(batch + 1, self._pass_steps)
        self.step = self._first_step + completed_steps
        self._seek_position(self._schedule.get_step_range(completed_steps - 1).end)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if not self.is_pass_done:
            return
        self.epoch, self.step = epoch + 1, 0
        if not self._stream.options.repeat:
            self._seek_position(self._stream.cursor.round_up_to_epoch(self._schedule.origin + 1))
        self._begin_pass()

    def _read_current_pass(self) -> Iterator[FinishedBlock]:
        # A peek gets the first batch of epoch 0: under a strategy, Keras fails on a short one.
        return read_blocks(self._stream, self._schedule.origin if self._is_training else 0)

    def _begin_pass(self) -> None:
        """A pass is the rest of an epoch. Keras creates an iterator for each."""
        self._schedule = self._stream.get_pass_schedule(self._position)
        self._first_step, self._pass_steps = self.step, self._schedule.steps
        if self._stream.options.repeat:
            self._pass_steps = max(0, self._steps_per_epoch - self.step)

    def _seek_position(self, position: int) -> None:
        self._position = position
        self._stream.cursor.seek(position)
