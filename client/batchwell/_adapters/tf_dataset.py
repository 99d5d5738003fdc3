"""Build a `tf.data.Dataset`: `from_generator` yields blocks of batches, and tf.data splits them."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import tensorflow as tf

from batchwell._adapters import interrupts
from batchwell._adapters.tf_signature import create_signature, infer_transformed_signature
from batchwell._core.errors import BatchwellError
from batchwell._core.options import Options
from batchwell._core.schedule import Schedule
from batchwell._streaming.source import FinishedBlock
from batchwell._streaming.stream import Stream

PassReader: TypeAlias = Callable[[], Iterator[FinishedBlock]]  # Called once for each iterator.


def create_dataset(
    stream: Stream,
    read_pass: PassReader,
    *,
    shard: tuple[int, int] | None = None,
    positions: bool = False,
    allows_static_size: bool = True,
) -> tf.data.Dataset:
    """Return the dataset of `stream`, or of another `shard` of it."""
    _check_third_field(stream)
    interrupts.install_wakeup_socket()
    options = stream.options.replace(shard=shard) if shard else stream.options
    epoch_schedule = Schedule(options.replace(start=0, repeat=False), stream.row_count)
    batch_size = Schedule(options, stream.row_count).batch_size
    # With "keep" the size is dynamic even for repeat=True, so that all splits share one spec.
    is_static = allows_static_size and options.remainder != "keep"

    def read_checked_pass() -> Iterator[FinishedBlock]:
        _check_same_version(stream, options)
        return read_pass()

    # Only the last steps of a shard can be short before the end of the pass, or empty.
    has_full_batches = options.shard[1] == 1 or options.repeat or options.remainder != "keep"
    if stream.source.transform is not None:
        signature = infer_transformed_signature(stream, options, is_static=is_static)
        dataset = _create_transformed_dataset(read_checked_pass, signature, positions)
    elif has_full_batches and not positions:
        dataset = _create_row_dataset(stream, read_checked_pass)
        dataset = dataset.rebatch(batch_size, drop_remainder=is_static)
    else:
        signature = create_signature(stream, None, batch_size if is_static else None)
        dataset = _create_sliced_dataset(stream, read_checked_pass, signature, positions)
    step_count = None if options.repeat else epoch_schedule.steps
    return disable_autotune(declare_cardinality(dataset, step_count))


def disable_autotune(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """The blocks are already prefetched, and the tuner's thread can delay the end of a loop."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options)


def declare_cardinality(dataset: tf.data.Dataset, step_count: int | None) -> tf.data.Dataset:
    """Declare a cardinality without asserting it, because a resumed first pass is shorter.

    `assert_cardinality` would fail that pass, and without a cardinality Keras would truncate every
    later epoch to its length. An empty dataset that repeats has infinite cardinality but ends at
    once, and `take` turns an infinite cardinality into its own count.
    """
    if step_count is None:
        return dataset.apply(tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY))
    return dataset.concatenate(dataset.take(0).repeat()).take(step_count)


def _check_third_field(stream: Stream) -> None:
    source = stream.source
    fields = source.structure.fields
    if source.structure.keys is not None or source.transform is not None or len(fields) < 3:
        return
    if fields[2] not in ("weight", source.info.roles.weight):
        example = {name: name for name in fields}
        raise BatchwellError(
            f"Keras would use {fields[2]!r}, the third field of a tuple, as sample weights. "
            f"Request dict batches with fields={example}."
        )


def _check_same_version(stream: Stream, options: Options) -> None:
    if stream.cursor.fingerprint != options.fingerprint:
        raise BatchwellError(
            "The loaded state belongs to an earlier version of the dataset, whose length and "
            "shapes may differ. Call load_state_dict() before to_tf() or distribute().",
            "bad_state",
        )


def _create_row_dataset(stream: Stream, read_pass: PassReader) -> tf.data.Dataset:
    """Each element holds the rows of a block. `rebatch` is the fastest way to split them."""

    def generate_rows() -> Iterator[Any]:
        for block in read_pass():
            row_count = block.arrays[0].shape[0] * block.arrays[0].shape[1]
            rows = (array.reshape(row_count, *array.shape[2:]) for array in block.arrays)
            yield stream.source.structure.pack(rows)

    signature = create_signature(stream, None)
    return tf.data.Dataset.from_generator(generate_rows, output_signature=signature)


def _create_sliced_dataset(
    stream: Stream, read_pass: PassReader, signature: Any, positions: bool
) -> tf.data.Dataset:
    def generate_blocks() -> Iterator[Any]:
        for block in read_pass():
            yield block.end_positions, stream.source.structure.pack(block.arrays)

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def slice_block(end_positions: tf.Tensor, batches: Any) -> tf.data.Dataset:
        elements = (end_positions, batches) if positions else batches
        return tf.data.Dataset.from_tensor_slices(elements)

    signature = tf.TensorSpec([None], tf.int64), signature
    blocks = tf.data.Dataset.from_generator(generate_blocks, output_signature=signature)
    return blocks.flat_map(slice_block)


def _create_transformed_dataset(
    read_pass: PassReader, signature: Any, positions: bool
) -> tf.data.Dataset:
    def generate_batches() -> Iterator[Any]:
        for block in read_pass():
            for end_position, batch in zip(block.end_positions, block.batches, strict=True):
                yield (end_position, batch) if positions else batch

    if positions:
        signature = tf.TensorSpec((), tf.int64), signature
    return tf.data.Dataset.from_generator(generate_batches, output_signature=signature)
