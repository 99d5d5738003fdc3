"""Which positions of the global order each step of a shard takes.

A position counts rows from the start of epoch 0: `epoch * rows + offset`. Batch sizes, shards,
remainders and resuming are all arithmetic on positions, and all of it is here.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from batchwell._core import limits
from batchwell._core.arrays import Array, iter_chunk_slices
from batchwell._core.errors import BatchwellError
from batchwell._core.options import Options

# Every epoch that a step range touches must be shuffled, so a range spans at most one epoch's
# length, or this many positions if that is more.
MIN_SPAN_LIMIT = 1 << 18


class StepRange(NamedTuple):
    """Steps of one shard that have the same size and are evenly spaced."""

    step: int  # The first step.
    steps: int
    every: int  # The difference between consecutive step numbers.
    size: int  # Rows in each batch, without padding.
    padding: int  # Padding rows after them.
    first: int  # The position of the first row.
    stride: int  # The difference between the first positions of consecutive batches.
    end: int  # The position that all shards together have reached after the first step.

    @classmethod
    def from_position(cls, first: int, row_count: int) -> "StepRange":
        """Return one batch of `row_count` rows from position `first`, outside any schedule."""
        return cls(0, 1, 1, row_count, 0, first, row_count, first + row_count)

    @property
    def rows(self) -> int:
        return self.steps * self.size

    @property
    def step_numbers(self) -> range:
        return range(self.step, self.step + self.steps * self.every, self.every)

    def get_positions(self) -> Array:
        if self.steps == 1 or self.stride == self.size:
            return np.arange(self.first, self.first + self.rows)
        batch_starts = self.first + self.stride * np.arange(self.steps)
        return np.add.outer(batch_starts, np.arange(self.size)).ravel()

    def split_steps(self, max_rows: int) -> Iterator["StepRange"]:
        """Yield ranges of about `max_rows` rows, each of at least one step."""
        for steps in iter_chunk_slices(self.steps, self.size, max_rows):
            yield self._replace(
                step=self.step_numbers[steps.start],
                steps=steps.stop - steps.start,
                first=self.first + steps.start * self.stride,
                end=self.end + steps.start * self.stride,
            )

    def iter_chunks(self, max_rows: int) -> Iterator["StepRange"]:
        """Yield ranges of at most `max_rows` rows, dividing a batch that is larger."""
        if self.rows + self.padding <= max_rows:
            yield self
        elif self.size + self.padding <= max_rows:
            yield from self.split_steps(max_rows)
        else:
            for batch_start in range(
                self.first, self.first + self.steps * self.stride, self.stride
            ):
                yield from self._iter_batch_chunks(batch_start, max_rows)

    def _iter_batch_chunks(self, batch_start: int, max_rows: int) -> Iterator["StepRange"]:
        for chunk in iter_chunk_slices(self.size + self.padding, 1, max_rows):
            size = len(range(self.size)[chunk])
            padding = chunk.stop - chunk.start - size
            first = batch_start + min(chunk.start, self.size)
            yield self._replace(steps=1, first=first, size=size, padding=padding)


class BatchLocation(NamedTuple):
    """The batch that holds a position, and the position's offset in that batch."""

    step: int
    shard: int
    offset: int


class Schedule:
    """One pass over `row_count` rows, from `options.epoch` and `options.start` to step `stop`."""

    def __init__(self, options: Options, row_count: int, stop: int | None = None) -> None:
        if options.start > row_count:
            raise BatchwellError(
                f"start={options.start} is past the end: an epoch has {row_count:,} rows.",
                "step_out_of_range",
            )
        self.batch_size = _resolve_batch_size(options, row_count)
        self.origin = options.epoch * row_count + options.start
        self.is_endless = options.repeat
        self.stop = stop
        self._row_count = row_count
        self._next_epoch_position = (options.epoch + 1) * row_count
        self._shard, self._shard_count = options.shard
        self._rows_per_step = self.batch_size * self._shard_count
        self._pads_remainder = options.remainder == "pad"
        # The smallest number of rows that makes a step.
        self.min_step_rows = self._rows_per_step if _drops_remainder(options) else 1

        if self.is_endless:
            position_count = (limits.MAX_EPOCH + 1) * row_count - self.origin
            division = self._divide_into_steps(position_count, "drop")
        else:
            division = self._divide_into_steps(row_count - options.start, options.remainder)
        self._full_step_count, self._short_step_sizes = division
        self.steps = self._full_step_count + len(self._short_step_sizes)
        if stop is not None:
            self.steps = min(self.steps, stop)

    def _divide_into_steps(self, row_count: int, remainder: str) -> tuple[int, list[int]]:
        """Return the number of full steps, and the rows (of all shards) in each later step."""
        full_steps, remaining_rows = divmod(row_count, self._rows_per_step)
        if remaining_rows == 0 or remainder == "drop":
            return full_steps, []
        if remaining_rows < self._shard_count and full_steps > 0 and self.batch_size > 1:
            # Move rows from the previous step to the last, so that no shard gets an empty batch.
            previous_size = self._rows_per_step + remaining_rows - self._shard_count
            return full_steps - 1, [previous_size, self._shard_count]
        return full_steps, [remaining_rows]

    def get_step_range(self, step: int, max_rows: int = 0, every: int = 1) -> StepRange:
        """Return the steps `step`, `step + every`, ... that fit in `max_rows`, and at least one."""
        if step >= self.steps:
            raise self.create_out_of_range_error(step)
        stride = self._rows_per_step * every
        remaining_full_steps = len(range(step, min(self._full_step_count, self.steps), every))
        max_span = max(self._row_count, MIN_SPAN_LIMIT)
        max_steps = min(max_rows // self.batch_size, max_span // stride)
        step_count = max(1, min(max_steps, remaining_full_steps))

        step_positions = self._get_step_positions(step)
        batch = self._get_shard_positions(step_positions, self._shard)
        padding = self.batch_size - len(batch) if self._pads_remainder else 0
        return StepRange(
            step, step_count, every, len(batch), padding, batch.start, stride, step_positions.stop
        )

    def _get_step_positions(self, step: int) -> range:
        """Return the positions that all shards together take at `step`."""
        start = self.origin + min(step, self._full_step_count) * self._rows_per_step
        if step < self._full_step_count:
            return range(start, start + self._rows_per_step)
        *earlier_sizes, size = self._short_step_sizes[: step - self._full_step_count + 1]
        start += sum(earlier_sizes)
        return range(start, start + size)

    def _get_shard_positions(self, step_positions: range, shard: int) -> range:
        base_size, larger_shard_count = divmod(len(step_positions), self._shard_count)
        start = step_positions.start + shard * base_size + min(shard, larger_shard_count)
        return range(start, start + base_size + (shard < larger_shard_count))

    def iter_step_ranges(self, step: int, max_rows: int, every: int = 1) -> Iterator[StepRange]:
        """Yield the pass from `step` on. The first ranges are short, to reduce the latency."""
        range_rows = max_rows // 8
        while step < self.steps:
            step_range = self.get_step_range(step, range_rows, every)
            yield step_range
            step = step_range.step_numbers.stop
            range_rows = min(4 * range_rows + 4, max_rows)

    def get_end_positions(self, step_range: StepRange) -> Array:
        """Return the resume position after each step. After the last, that is the next epoch."""
        ends = step_range.end + step_range.stride * np.arange(step_range.steps)
        if not self.is_endless and step_range.step_numbers[-1] == self.steps - 1:
            ends[-1] = self._next_epoch_position  # This skips any dropped remainder.
        return ends

    def locate_position(self, position: int) -> BatchLocation | None:
        """Return where `position` is served, by any shard, or None if the pass omits it."""
        if position < self.origin:
            return None
        first_candidate = (position - self.origin) // self._rows_per_step
        # A shortened second-to-last step moves positions to the step after it.
        for step in range(first_candidate, min(first_candidate + 2, self.steps)):
            step_positions = self._get_step_positions(step)
            for shard in range(self._shard_count):
                batch = self._get_shard_positions(step_positions, shard)
                if position in batch:
                    return BatchLocation(step, shard, position - batch.start)
        return None

    def create_out_of_range_error(self, step: int) -> BatchwellError:
        extent = f"its steps run from 0 to {self.steps - 1:,}" if self.steps else "it is empty"
        return BatchwellError(
            f"Step {step:,} is past the end of the pass: {extent}.", "step_out_of_range"
        )


def _drops_remainder(options: Options) -> bool:
    return options.remainder == "drop" and not options.repeat


def _resolve_batch_size(options: Options, row_count: int) -> int:
    shard_count = options.shard[1]
    if _drops_remainder(options):
        rows_per_shard = max(1, row_count // shard_count)
    else:
        rows_per_shard = -(-row_count // shard_count)
    if options.batch_size is None:
        return rows_per_shard
    if options.repeat or options.remainder == "pad":  # Both can fill a batch of any size.
        return options.batch_size
    return min(options.batch_size, rows_per_shard)
