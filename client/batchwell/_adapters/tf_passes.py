"""Which pass each iterator of a `tf.data.Dataset` reads, and how far it has read.

tf.data requests a block only when the previous one is used up. Splitting the blocks therefore
shows how far a consumer has come, with no work per batch.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from batchwell._adapters import allocator
from batchwell._adapters.interrupts import prefetch_interruptibly
from batchwell._adapters.tf_signature import convert_to_arrays
from batchwell._core.arrays import Array
from batchwell._core.errors import BatchwellError
from batchwell._core.schedule import Schedule
from batchwell._streaming.source import FinishedBlock
from batchwell._streaming.stream import Stream

# Each call of the generator wakes several threads, which costs as much as transforming 4 MB.
BLOCK_BYTES = 24 << 20
# Keras takes one step to build a model, and a distribution strategy prefetches a few more.
MAX_PEEK_STEPS = 6
TORCH_PEEK_STEPS = 2


def read_blocks(
    stream: Stream, start_position: int, shard: tuple[int, int] | None = None
) -> Iterator[FinishedBlock]:
    """Read a pass in a thread, without moving the cursor. With a transform, a block is one step."""
    allocator.restore_malloc_thresholds()
    options = stream.get_pass_options(start_position)
    if shard is not None:
        options = options.replace(shard=shard)
    if stream.source.transform is None:
        return prefetch_interruptibly(stream.source.read_pass(options, block_bytes=BLOCK_BYTES))
    return prefetch_interruptibly(
        FinishedBlock(np.array([end_position]), [], iter([convert_to_arrays(batch)]))
        for end_position, batch in stream.read_batches(options)
    )


@dataclass
class _PassProgress:
    start_position: int
    seek_count: int
    may_be_peek: bool
    step_count: int = 0


class CursorPasses:
    """Makes each iterator read the stream's next pass.

    Under a strategy or another backend, Keras reads a batch and discards the iterator. After a
    whole epoch was peeked at, the next pass is simply the next epoch. The rest of a resumed epoch
    would be lost, however, so that pass is read again if it ends within MAX_PEEK_STEPS.

    Args:
        stream: The stream whose cursor is followed.
        shard: Another shard than the stream's own.
        peek_steps: How many steps a peek may prefetch, or 0 where Keras cannot be peeking. A peek
            at a resumed pass of no more steps looks like training on it, so that pass is rejected.
    """

    def __init__(
        self, stream: Stream, shard: tuple[int, int] | None = None, *, peek_steps: int
    ) -> None:
        self._stream, self._shard, self._peek_steps = stream, shard, peek_steps
        self._progress = _PassProgress(0, 0, may_be_peek=False)

    @property
    def start_position(self) -> int:
        """The first position of the latest pass."""
        return self._progress.start_position

    def read_next_pass(self) -> Iterator[FinishedBlock]:
        progress = self._progress = self._begin_pass()
        self._check_resumed_length(progress.start_position)
        for block in read_blocks(self._stream, progress.start_position, self._shard):
            for part in self._split_block(block, progress):
                progress.step_count += len(part.end_positions)
                progress.may_be_peek &= progress.step_count <= MAX_PEEK_STEPS
                end_position = int(part.end_positions[-1])
                self._stream.cursor.record_prefetch(progress.start_position, end_position)
                yield part
        progress.may_be_peek = False

    def _begin_pass(self) -> _PassProgress:
        cursor, previous = self._stream.cursor, self._progress
        is_unmoved = (cursor.seek_count, cursor.pass_start) == (
            previous.seek_count,
            previous.start_position,
        )
        if previous.may_be_peek and is_unmoved:
            return _PassProgress(previous.start_position, cursor.seek_count, may_be_peek=False)
        start_position = cursor.begin_pass(is_prefetched=True)
        is_inside_epoch = start_position % cursor.row_count != 0
        return _PassProgress(start_position, cursor.seek_count, may_be_peek=is_inside_epoch)

    def _check_resumed_length(self, start_position: int) -> None:
        options = self._stream.get_pass_options(start_position)
        if self._shard is not None:
            options = options.replace(shard=self._shard)
        step_count = Schedule(options, self._stream.row_count).steps
        if options.start and step_count <= self._peek_steps:
            raise BatchwellError(
                f"The resumed epoch has {step_count} step(s) left, which Keras could discard while "
                "it builds the model. Resume Keras with batchwell.fit(model, train, checkpoint=), "
                "or pass positions=True in a custom loop.",
                "bad_state",
            )

    def _split_block(self, block: FinishedBlock, progress: _PassProgress) -> list[FinishedBlock]:
        """Split after the steps of a peek, and before each step that enters a new epoch."""
        step_count = len(block.end_positions)
        boundaries = {0, step_count}
        if progress.may_be_peek:
            boundaries.add(min(step_count, MAX_PEEK_STEPS - progress.step_count))
        if self._stream.options.repeat:
            epochs: Array = (block.end_positions - 1) // self._stream.row_count
            boundaries.update((np.flatnonzero(np.diff(epochs)) + 1).tolist())
        return [
            block._replace(
                end_positions=block.end_positions[start:stop],
                arrays=[array[start:stop] for array in block.arrays],
            )
            for start, stop in pairwise(sorted(boundaries))
        ]
