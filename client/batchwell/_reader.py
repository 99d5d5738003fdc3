"""`Reader`: batches whose size is chosen at each step."""

import sys
from threading import Lock
from types import ModuleType
from typing import Any

from batchwell._core.arrays import Array
from batchwell._core.errors import BatchwellError
from batchwell._core.options import parse_integer_argument
from batchwell._streaming.row_reader import RowReader
from batchwell._streaming.stream import Stream
from batchwell._streaming.structure import Batch


class Reader:
    """Reads a stream's global order across epochs. Create one with `Batches.reader`.

    It advances the stream's position, so `state_dict` covers it. Other loops and readers of the
    stream do not move it; only `load_state_dict` does. Inside `tf.function`, its methods and
    properties are evaluated when the graph runs, not when it is traced.
    """

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._position = stream.cursor.next_pass_position
        self._seek_count = stream.cursor.seek_count  # As of the time when `_position` was set.
        self._row_reader: RowReader | None = None
        self._last_arrays: list[Array] | None = None
        self._last_batch: Batch = None
        self._lock = Lock()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_row_reader": None, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state | {"_lock": Lock()}

    def next_batch(self, n: Any) -> Batch:
        """Read the next rows.

        Args:
            n: The number of rows. With shards, the call consumes `n` rows for every worker and
                returns this worker's part.

        Returns:
            A batch of `n` rows, with the stream's fields.

        Raises:
            BatchwellError: If `n` is not a positive integer or too large, or the read fails.
        """
        if tf_reader := _get_tracing_adapter():
            self._reject_transform_in_graph()
            return tf_reader.create_batch_op(self._stream, self._read_arrays, n)
        return self._read_batch(n)[1]

    @property
    def cached_batch(self) -> Batch:
        """The batch that was read last. Accessing it does not advance the position."""
        if tf_reader := _get_tracing_adapter():
            self._reject_transform_in_graph()
            return tf_reader.create_batch_op(self._stream, self._get_last_arrays)
        self._get_last_arrays()
        return self._last_batch

    @property
    def num_examples(self) -> int:
        """The number of rows in an epoch."""
        return self._stream.row_count

    @property
    def epochs_completed(self) -> Any:
        """The number of epochs whose last row has been read."""
        return self._get_traceable_position() // self.num_examples

    @property
    def index_in_epoch(self) -> Any:
        """The number of rows of the current epoch that have been read."""
        return self._get_traceable_position() % self.num_examples

    def _is_detached(self) -> bool:
        """Return whether another loop or reader has moved the stream since this one read."""
        cursor = self._stream.cursor
        has_read = self._last_arrays is not None and cursor.seek_count == self._seek_count
        return has_read and cursor.position != self._position

    def _get_traceable_position(self) -> Any:
        if tf_reader := _get_tracing_adapter():
            return tf_reader.create_integer_op(self._get_position)
        return self._get_position()

    def _get_position(self) -> int:
        cursor = self._stream.cursor
        return self._position if cursor.seek_count == self._seek_count else cursor.origin

    def _get_last_arrays(self) -> list[Array]:
        if self._last_arrays is None:
            raise BatchwellError("There is no cached_batch before the first next_batch(n).")
        return self._last_arrays

    def _read_arrays(self, n: Any) -> list[Array]:
        return self._read_batch(n)[0]

    def _read_batch(self, n: Any) -> tuple[list[Array], Batch]:
        """Return the next `n` rows as arrays, and as a batch after `transform`."""
        stream, cursor = self._stream, self._stream.cursor
        batch_size = parse_integer_argument(n, "The n of next_batch", 1)
        stream.source.check_batch_size(batch_size)
        with self._lock:
            row_reader = self._detach_row_reader(batch_size)
            arrays = row_reader.read_batch(batch_size)
            shard_index, shard_count = row_reader.options.shard
            first_position = self._position + shard_index * batch_size
            batch = stream.source.structure.pack(arrays)
            batch = stream.source.apply_transform(batch, row_reader.options, first_position)

            self._row_reader, self._last_arrays, self._last_batch = row_reader, arrays, batch
            self._position += batch_size * shard_count
            cursor.record_position(self._position)
        return arrays, batch

    def _detach_row_reader(self, batch_size: int) -> RowReader:
        """The caller reattaches it on success, so an exception or Ctrl-C cannot skip rows."""
        cursor = self._stream.cursor
        row_reader, self._row_reader = self._row_reader, None
        if cursor.seek_count != self._seek_count:
            self._position, self._seek_count, row_reader = cursor.origin, cursor.seek_count, None
        if row_reader is not None and row_reader.supports_batch_size(batch_size):
            return row_reader
        options = self._stream.get_pass_options(self._position)
        return RowReader(self._stream.source, options, batch_size)

    def _reject_transform_in_graph(self) -> None:
        if self._stream.source.transform is not None:
            raise BatchwellError(
                "A Reader with transform= cannot be used inside tf.function. Call next_batch(n) "
                "outside the function and pass the batch in, or use to_tf()."
            )


def _get_tracing_adapter() -> ModuleType | None:
    """Return the module that turns reads into operations, if TensorFlow is building a graph."""
    tensorflow = sys.modules.get("tensorflow")
    if tensorflow is None or tensorflow.executing_eagerly():
        return None
    from batchwell._adapters import tf_reader

    return tf_reader
