"""The endless global order from a position on, in batches of any size."""

from collections.abc import Iterator

from batchwell._core.arrays import Array
from batchwell._core.options import Options
from batchwell._streaming.rows import RowQueue, RowsByField
from batchwell._streaming.source import Source

MAX_ALIGNED_BATCH_BYTES = 32 << 20
MAX_BOUNDED_STEP_COUNT = 256


class RowReader:
    """Reads a pass whose batch size is that of the first call, so that equal calls copy nothing.

    Without shards, its rows are the global order, and it can serve calls of any size. With shards,
    a worker's rows depend on the batch size, so another size needs another RowReader.
    """

    def __init__(self, source: Source, options: Options, batch_size: int) -> None:
        self._is_sharded = options.shard[1] > 1
        is_large = batch_size * source.builder.row_bytes > MAX_ALIGNED_BATCH_BYTES
        # A large batch size would make every later, smaller call read that far ahead.
        self._batch_size = 1 if is_large and not self._is_sharded else batch_size
        self.options = options.replace(batch_size=self._batch_size, repeat=True)
        self._queue = RowQueue(_iter_chunks(source, self.options))

    def supports_batch_size(self, batch_size: int) -> bool:
        return not self._is_sharded or batch_size == self._batch_size

    def read_batch(self, batch_size: int) -> list[Array]:
        return list(self._queue.take(batch_size).values())  # type: ignore[arg-type]


def _iter_chunks(source: Source, options: Options) -> Iterator[RowsByField]:
    for step, stop in _iter_request_bounds(is_sharded=options.shard[1] > 1):
        for block in source.read_pass(options, step=step, stop=stop):
            # A field can be requested twice, so the keys are not the fields' names.
            yield {
                str(field_index): array.reshape(-1, *array.shape[2:])
                for field_index, array in enumerate(block.arrays)
            }


def _iter_request_bounds(*, is_sharded: bool) -> Iterator[tuple[int, int | None]]:
    """With shards, request as many steps as were read so far: the batch size may change."""
    step = 0
    while is_sharded and step < MAX_BOUNDED_STEP_COUNT:
        stop = max(1, 2 * step)
        yield step, stop
        step = stop
    yield step, None
