"""Several epochs of a tiny selection in one request, which costs more than such an epoch."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from batchwell._core.arrays import Array
from batchwell._core.options import Options
from batchwell._core.schedule import Schedule
from batchwell._streaming.blocks import StoredBlock
from batchwell._streaming.rows import RowsByField, concatenate_rows, take_rows

MAX_BYTES = 1 << 20
MIN_EPOCH_COUNT = 8

# Takes options, their schedule, the steps to read and the rows per block.
BlockReader: TypeAlias = Callable[[Options, Schedule, range, int], Iterator[StoredBlock]]


class FetchedEpochs(NamedTuple):
    """The global order of consecutive epochs, concatenated."""

    seed: int
    epochs: range
    indexes: Array
    rows: RowsByField


class EpochLookahead:
    """It fetches as many epochs as have been read so far, so at most half of them go unused."""

    def __init__(self, row_count: int, row_bytes: int) -> None:
        self._row_count = row_count
        self._max_epoch_count = MAX_BYTES // (row_count * row_bytes)
        self._pass_count = 0
        self._fetched: FetchedEpochs | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_fetched": None}  # A checkpoint must not contain rows.

    def read_pass(
        self, read_blocks: BlockReader, options: Options, schedule: Schedule
    ) -> Iterator[StoredBlock] | None:
        """Return the blocks of a whole pass, or None if it should be streamed."""
        self._pass_count += 1
        epoch_count = min(self._pass_count, self._max_epoch_count)
        if epoch_count < MIN_EPOCH_COUNT or options.repeat:
            return None
        fetched = self._fetched
        if fetched is None or fetched.seed != options.seed or options.epoch not in fetched.epochs:
            fetched = self._fetched = self._fetch_epochs(read_blocks, options, epoch_count)
        return self._iter_blocks(fetched, schedule)

    def _fetch_epochs(
        self, read_blocks: BlockReader, options: Options, epoch_count: int
    ) -> FetchedEpochs:
        epoch_per_step = options.replace(
            batch_size=self._row_count, shard=(0, 1), start=0, repeat=True
        )
        schedule = Schedule(epoch_per_step, self._row_count)
        steps = range(min(epoch_count, schedule.steps))
        blocks = list(
            read_blocks(epoch_per_step, schedule, steps, 8 * len(steps) * self._row_count)
        )
        return FetchedEpochs(
            options.seed,
            range(options.epoch, options.epoch + len(steps)),
            np.concatenate([block.indexes for block in blocks]),
            concatenate_rows([block.load_rows() for block in blocks]),
        )

    def _iter_blocks(self, fetched: FetchedEpochs, schedule: Schedule) -> Iterator[StoredBlock]:
        for step_range in schedule.iter_step_ranges(0, MAX_BYTES):
            offsets = step_range.get_positions() - fetched.epochs.start * self._row_count
            yield StoredBlock(
                step_range, fetched.indexes[offsets], take_rows(fetched.rows, offsets)
            )
