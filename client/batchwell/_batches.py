"""`Batches`: the object that a training loop iterates over, saves and passes to a framework."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn, SupportsInt
from weakref import WeakSet

from batchwell._adapters import require_framework
from batchwell._adapters.notebook import (
    BatchImage,
    BatchTable,
    fetch_batch_view,
    format_stream_html,
)
from batchwell._adapters.progress import get_current_state
from batchwell._adapters.rank_check import RankCheck
from batchwell._adapters.ranks import get_torch_group
from batchwell._core.errors import BatchwellError, NotASequence
from batchwell._core.options import TransformOptions, parse_integer_argument
from batchwell._preprocessor import Preprocessor
from batchwell._reader import Reader
from batchwell._streaming.stream import Stream
from batchwell._streaming.structure import Batch


class Batches:
    """A stream of batches from `Client.batches`. Each pass over it is the next epoch."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._readers: WeakSet[Reader] = WeakSet()

    @property
    def rows(self) -> int:
        """The number of rows in an epoch, over all shards."""
        return self._stream.row_count

    @property
    def batch_size(self) -> int:
        """The number of rows in a full batch of one shard."""
        return self._stream.batch_size

    @property
    def steps_per_epoch(self) -> int:
        """The number of batches in a whole epoch."""
        return self._stream.steps_per_epoch

    @property
    def shape(self) -> tuple[int, ...] | None:
        """The shape of one row of `x` before `transform`, or None if the dataset has no `x`."""
        return self._stream.source.x_shape

    @property
    def classes(self) -> list[str] | None:
        """The class names of `y`, or None if it has no classes."""
        return self._stream.source.info.classes

    @property
    def seed(self) -> int:
        """The seed of the shuffle, the augmentation and `transform`."""
        return self._stream.cursor.seed

    def __repr__(self) -> str:
        return (
            f"<Batches of {self._stream.source.name} {self._stream.options.split}: "
            f"{self.rows:,} rows, batch_size={self.batch_size}, seed={self.seed}; "
            "frameworks take its to_tf() or to_torch()>"  # Keras prints this when it rejects one.
        )

    def _repr_html_(self) -> str:
        return format_stream_html(self._stream)

    def __reduce__(self) -> tuple[Any, ...]:
        return Batches, (self._stream,)  # Without the readers.

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return self._stream.get_length()

    def __iter__(self) -> Iterator[Batch]:
        stream, cursor = self._stream, self._stream.cursor
        options = stream.get_pass_options(cursor.begin_pass(is_prefetched=False))
        steps = stream.read_batches(options)
        if rank_check := RankCheck.create(get_torch_group(), stream, options):
            steps = rank_check.monitor_steps(steps)
        for end_position, batch in steps:
            cursor.position = end_position
            yield batch

    def __getitem__(self, index: object) -> NoReturn:
        raise NotASequence(
            "A stream is iterable, but cannot be indexed. Pass train.to_torch() to a DataLoader, "
            "or use client.arrays() for a whole split."
        )

    def reader(self) -> Reader:
        """Return a `Reader`, which reads any number of rows at each call, across epochs."""
        reader = Reader(self._stream)
        self._readers.add(reader)
        return reader

    def state_dict(self, position: SupportsInt | None = None) -> dict[str, Any]:
        """Return the state after the last consumed batch.

        Args:
            position: The position that `positions=True` yielded with the last batch that was
                trained on. Required if tf.data or loader workers prefetch.

        Returns:
            A small dict that JSON can hold.

        Raises:
            BatchwellError: If the position is unknown or ambiguous.
        """
        if position is not None:
            return self._stream.create_state(parse_integer_argument(position, "position"))
        if any(reader._is_detached() for reader in self._readers):
            raise BatchwellError(
                "state_dict() is ambiguous: a Reader and another loop are at different positions "
                "of this stream. Create a stream for each with client.batches().",
                "bad_state",
            )
        return get_current_state(self._stream)

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Make the next pass continue at a saved state, under any batch size or shard.

        If the dataset was replaced since, the stream switches to the version of the state.

        Args:
            saved: The result of `state_dict`.

        Raises:
            BatchwellError: If the state was saved on other data or with other options.
        """
        self._stream.load_state(saved)

    def url(self, step: int, epoch: int = 0) -> str:
        """Return the URL of one batch, before `transform`.

        Args:
            step: The batch's number in its epoch, which a resume does not change. After a resume
                between two steps of this batch size, that epoch's steps count from there.
            epoch: The epoch number.

        Raises:
            BatchwellError: If the epoch has no such step.
        """
        return self._stream.source.get_url("batch", self._create_batch_query(step, epoch))

    def show_batch(self, step: int = 0, epoch: int = 0) -> BatchImage | BatchTable:
        """Fetch one batch for display, before `transform`. The stream's position is unchanged.

        Args:
            step: The batch's number in its epoch, as in `url`.
            epoch: The epoch number.

        Returns:
            An object that a notebook displays inline. Its `png` attribute holds a picture of
            images, and for other data its `csv` attribute holds the rows.

        Raises:
            BatchwellError: If the epoch has no such step.
        """
        return fetch_batch_view(self._stream, self._create_batch_query(step, epoch))

    def preprocessor(self) -> Preprocessor:
        """Return a `Preprocessor`, which converts raw rows or images as this stream does."""
        values = self._stream.options.model_dump(include=set(TransformOptions.model_fields))
        return Preprocessor(self._stream.source.info, TransformOptions.parse(values))

    def to_tf(self, *, positions: bool = False) -> Any:
        """Return a `tf.data.Dataset` of whole batches.

        Args:
            positions: Whether to yield `(position, batch)`, for `state_dict`.

        Raises:
            BatchwellError: If TensorFlow is missing, or Keras or a cluster would misuse the rows.
        """
        require_framework("tensorflow")
        from batchwell._adapters.tf_strategies import create_plain_dataset

        return create_plain_dataset(self._stream, positions=positions)

    def distribute(self, strategy: Any, *, positions: bool = False) -> Any:
        """Return a distributed dataset in which each replica is a shard of `batch_size` rows.

        Args:
            strategy: A `tf.distribute.Strategy`.
            positions: Whether to yield `(position, batch)`, for `state_dict`.

        Raises:
            BatchwellError: If the stream has a `shard`, or several workers have no common seed.
        """
        from batchwell._adapters.tf_strategies import create_distributed_dataset

        return create_distributed_dataset(self._stream, strategy, positions=positions)

    def to_torch(self, *, positions: bool = False, device: Any = None) -> Any:
        """Return an `IterableDataset` of whole batches.

        It has `state_dict`, `load_state_dict` and `set_epoch`, and shares this stream's position.

        Args:
            positions: Whether to yield `(position, batch)`, for `state_dict`.
            device: The device of the tensors. On CUDA, the copy overlaps the training step.

        Raises:
            BatchwellError: If PyTorch is missing.
        """
        require_framework("torch")
        from batchwell._adapters.torch_dataset import TorchBatches

        return TorchBatches(self._stream, positions=positions, device=device)

    def _create_batch_query(self, step: int, epoch: int) -> dict[str, str]:
        stream = self._stream
        step, epoch = parse_integer_argument(step, "step"), parse_integer_argument(epoch, "epoch")
        step_zero_position = stream.get_step_zero_position(epoch)
        schedule = stream.get_pass_schedule(step_zero_position)
        if step >= schedule.steps:
            raise schedule.create_out_of_range_error(step)
        options = stream.get_pass_options(step_zero_position)
        query = options.to_query() | {"step": str(step)}
        if options.start == 0:
            del query["start"]
        field_names = stream.source.structure.fields
        if not {*field_names} <= {"x", "y", "index"}:  # A URL returns these by default.
            query["fields"] = ",".join(dict.fromkeys([*field_names, "index"]))
        return query


def fit(
    model: Any,
    train: Batches,
    *,
    checkpoint: str | os.PathLike[str],
    save_every: int | None = None,
    **arguments: Any,
) -> Any:
    """Run `model.fit` with a checkpoint, and continue from that checkpoint if it exists.

    Args:
        model: A compiled Keras model.
        train: The training stream, without `to_tf()`.
        checkpoint: The file that holds the run. It is saved after each epoch.
        save_every: The steps between saves within an epoch. By default it saves every minute.
        **arguments: Passed to `model.fit`. `validation_data` may be a stream.

    Returns:
        The Keras `History` of the whole run.

    Raises:
        BatchwellError: If the checkpoint is of another model, optimizer or stream, or cannot be
            written.
    """
    if not isinstance(train, Batches):
        raise BatchwellError("batchwell.fit takes what client.batches() returns, without to_tf().")
    require_framework("tensorflow")
    from batchwell._adapters.keras_fit import fit_from_checkpoint

    if isinstance(validation := arguments.get("validation_data"), Batches):
        if validation._stream.options.repeat and not arguments.get("validation_steps"):
            raise BatchwellError("validation_data would never end. Remove its repeat=True.")
        arguments["validation_data"] = validation.to_tf()
    return fit_from_checkpoint(model, train._stream, Path(checkpoint), save_every, **arguments)
