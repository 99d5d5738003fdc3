"""Accelerate's prepared loaders, which prefetch one step and may read on the first rank only.

Accelerate is never imported here. Its public `GradientState` names the loader that is running.
"""

import sys
from typing import Any
from weakref import ReferenceType, WeakKeyDictionary, ref

from batchwell._core.errors import BatchwellError
from batchwell._streaming.stream import Stream

_loader_by_stream: WeakKeyDictionary[Stream, ReferenceType[Any]] = WeakKeyDictionary()


def find_active_loader(dataset: object) -> Any:
    """Return the prepared loader that is iterating over `dataset`, or None."""
    state_module = sys.modules.get("accelerate.state")
    loader = state_module and state_module.GradientState().active_dataloader
    if loader is None:
        return None
    # With dispatch_batches=False, an IterableDatasetShard wraps the dataset.
    inner_dataset = getattr(loader.dataset, "dataset", loader.dataset)
    return loader if inner_dataset is dataset else None


def attach_loader(stream: Stream, loader: Any) -> None:
    """Check that `loader` reads every row of `stream` once, and remember it for `state_dict`."""
    if _get_process_count() > 1:
        _check_distributed_loader(stream, loader)
    is_inside_epoch = stream.cursor.next_pass_position % stream.row_count != 0
    if loader.skip_batches and is_inside_epoch:
        raise BatchwellError(
            "The stream already resumes inside the epoch, so skip_first_batches() would skip "
            "rows that were not trained on. Iterate over the prepared loader itself."
        )
    _loader_by_stream[stream] = ref(loader)


def get_consumed_position(stream: Stream) -> int | None:
    """Return the position that the training loop has reached, or None if it is unknown."""
    cursor = stream.cursor
    loader = _loader_by_stream[stream]() if stream in _loader_by_stream else None
    if loader is None or cursor.pass_start is None:
        return cursor.position
    if loader.end_of_dataloader:
        return cursor.next_pass_position if cursor.position is None else cursor.position
    if cursor.position is None:
        return None
    fetched_count = stream.count_steps(cursor.pass_start, cursor.position)
    batches_per_step = 1 if getattr(loader, "split_batches", True) else _get_process_count()
    # The loader has already fetched the batches of the next step.
    consumed_count = max(0, fetched_count - 1) // batches_per_step * batches_per_step
    return stream.advance_position(cursor.pass_start, consumed_count)


def _get_process_count() -> int:
    return int(sys.modules["accelerate.state"].PartialState().num_processes)


def _check_distributed_loader(stream: Stream, loader: Any) -> None:
    if stream.options.shard[1] > 1:
        raise BatchwellError(
            "accelerator.prepare() divides the batches among the ranks, so a stream with "
            f"shard={stream.options.shard} would lose rows. Remove shard=, or keep it and iterate "
            "over train.to_torch(device=accelerator.device) without prepare()."
        )
    if hasattr(loader.dataset, "dataset"):
        raise BatchwellError(
            "With dispatch_batches=False, Accelerate reads every row on each rank and repeats "
            'batches to fill the last step. Remove that setting, or pass shard="auto" and '
            "iterate over train.to_torch(device=accelerator.device) without prepare()."
        )
    if loader.use_stateful_dataloader:
        raise BatchwellError(
            "With use_stateful_dataloader=True, every rank writes its loader's state to one file, "
            "but only rank 0 has read the stream, so a resumed run could repeat rows. Remove that "
            "setting, and call accelerator.register_for_checkpointing(train)."
        )
