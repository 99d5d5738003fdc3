"""`to_tf()` and `distribute()`, with the guards that keep tf.distribute from losing rows.

A dataset is never told how it will be distributed, so the guards depend on the visible devices.
"""

import sys
from collections import Counter
from collections.abc import Iterator
from functools import partial, reduce
from typing import Any

import tensorflow as tf

from batchwell._adapters.ranks import get_process_shard
from batchwell._adapters.tf_dataset import PassReader, create_dataset, declare_cardinality
from batchwell._adapters.tf_passes import (
    MAX_PEEK_STEPS,
    TORCH_PEEK_STEPS,
    CursorPasses,
    read_blocks,
)
from batchwell._core.errors import BatchwellError
from batchwell._core.schedule import Schedule
from batchwell._streaming.source import FinishedBlock
from batchwell._streaming.stream import Stream

DISTRIBUTE_HINT = "Use train.distribute(strategy), on a stream with a seed and without shard=."


def create_plain_dataset(stream: Stream, *, positions: bool) -> tf.data.Dataset:
    check_keras_distribution()
    worker_shard = get_worker_shard()
    if worker_shard[1] > 1 and stream.options.shard != worker_shard:
        raise BatchwellError(
            f"This TensorFlow worker is shard={worker_shard}, but its stream has "
            f"shard={stream.options.shard}, so rows would be repeated or lost. {DISTRIBUTE_HINT} "
            "To read on one worker only, iterate over the stream or use client.arrays()."
        )
    # With static shapes, `distribute_datasets_from_function` drops a last step that has no batch
    # for some replica. Padded batches would lose real rows that way.
    is_padded_pass = stream.options.remainder == "pad" and not stream.options.repeat
    dataset = create_dataset(
        stream,
        CursorPasses(stream, peek_steps=0 if positions else _estimate_peek_steps()).read_next_pass,
        positions=positions,
        allows_static_size=not (is_padded_pass and _count_local_replicas() > 1),
    )
    if worker_shard[1] == 1:
        return dataset
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return dataset.with_options(options)


def create_distributed_dataset(
    stream: Stream, strategy: tf.distribute.Strategy, *, positions: bool
) -> Any:
    if stream.options.shard != (0, 1):
        raise BatchwellError("distribute() gives each replica its own shard. Remove shard=.")
    return strategy.distribute_datasets_from_function(
        partial(_create_worker_dataset, stream, positions)
    )


def get_worker_shard() -> tuple[int, int]:
    """Return this worker's index in the cluster and the worker count, as in `InputContext`."""
    tasks = {_get_task(device.name) for device in tf.config.list_logical_devices()}
    if len(tasks) == 1:
        return 0, 1
    chief_first = sorted(tasks, key=lambda task: (task[0] != "chief", task))
    with tf.init_scope():
        local_task = _get_task(tf.constant(0).device)
    return chief_first.index(local_task), len(tasks)


def check_keras_distribution() -> None:
    keras = sys.modules.get("keras")
    distribution = keras and keras.distribution.distribution()
    # Early releases of Keras 3 have no `auto_shard_dataset`, and always shard.
    is_auto_sharded = distribution and getattr(distribution, "auto_shard_dataset", True)
    if is_auto_sharded and get_process_shard() not in (None, (0, 1)):
        raise BatchwellError(
            "keras.distribution would shard this dataset again, so rows could be repeated or lost. "
            "Create the distribution with auto_shard_dataset=False, and pass the same seed= and "
            'shard="auto" in each process.'
        )


def _estimate_peek_steps() -> int:
    """Keras peeks on another backend, and under a strategy, whose scope may be closed by now."""
    keras = sys.modules.get("keras")
    backend = keras.backend.backend() if keras else "tensorflow"
    if backend == "torch":
        return TORCH_PEEK_STEPS
    has_replicas = _count_local_replicas() > 1 or get_worker_shard()[1] > 1
    may_peek = backend != "tensorflow" or tf.distribute.has_strategy() or has_replicas
    return MAX_PEEK_STEPS if may_peek else 0


def _get_task(device_name: str) -> tuple[str, int]:
    spec = tf.DeviceSpec.from_string(device_name)
    return spec.job, spec.task


def _count_local_replicas() -> int:
    """Return the most replicas that a strategy could place on the visible devices."""
    return max(Counter(device.device_type for device in tf.config.list_logical_devices()).values())


def _create_worker_dataset(
    stream: Stream, positions: bool, context: tf.distribute.InputContext
) -> tf.data.Dataset:
    """Give each replica of this worker one shard. The first replica begins the pass for all."""
    if context.num_input_pipelines > 1:
        stream.options.check_shareable(seed_is_given=stream.seed_is_given)
    shard_count = context.num_replicas_in_sync
    replica_count = shard_count // context.num_input_pipelines
    first_index = context.input_pipeline_id * replica_count
    shards = [(first_index + offset, shard_count) for offset in range(replica_count)]
    leader = CursorPasses(stream, shards[0], peek_steps=0 if positions else MAX_PEEK_STEPS)

    def follow_leader(shard: tuple[int, int]) -> Iterator[FinishedBlock]:
        return read_blocks(stream, leader.start_position, shard)

    readers: list[PassReader] = [leader.read_next_pass]
    readers += [partial(follow_leader, shard) for shard in shards[1:]]
    datasets = [
        create_dataset(stream, read_pass, shard=shard, positions=positions)
        for read_pass, shard in zip(readers, shards, strict=True)
    ]
    if replica_count == 1:
        return datasets[0]
    # A worker assigns consecutive elements to its replicas, round robin.
    interleaved = tf.data.Dataset.zip(*datasets).flat_map(_concatenate_elements)
    if stream.options.repeat:
        return declare_cardinality(interleaved, None)
    epoch_options = stream.options.replace(shard=shards[0], start=0)
    step_count = Schedule(epoch_options, stream.row_count).steps
    return declare_cardinality(interleaved, step_count * replica_count)


@tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
def _concatenate_elements(*elements: Any) -> tf.data.Dataset:
    return reduce(tf.data.Dataset.concatenate, map(tf.data.Dataset.from_tensors, elements))
