"""`to_torch()`: a stateful `IterableDataset` with one order for any number of workers."""

from collections.abc import Iterator, Mapping
from dataclasses import astuple
from typing import Any, Self

import torch
from torch.utils.data import IterableDataset, get_worker_info

from batchwell._adapters import accelerate_loader
from batchwell._adapters.progress import get_current_state
from batchwell._adapters.rank_check import RankCheck
from batchwell._adapters.ranks import TorchGroup, get_torch_group
from batchwell._adapters.shared_cursor import SharedCursor
from batchwell._adapters.torch_device import Steps, copy_to_device
from batchwell._adapters.torch_tensors import TensorConverter, TupleBatch
from batchwell._adapters.torch_transfer import wrap_for_transfer
from batchwell._core.errors import BatchwellError
from batchwell._core.options import Options, parse_integer_argument
from batchwell._streaming.stream import Stream


class TorchBatches(IterableDataset[Any]):
    """Whole batches of tensors. `Batches.to_torch` creates it, and shares its position with it."""

    def __init__(self, stream: Stream, *, positions: bool, device: Any) -> None:
        if not isinstance(stream.cursor, SharedCursor):
            stream.cursor = SharedCursor(*astuple(stream.cursor))
        self.stream, self._cursor = stream, stream.cursor
        self._has_positions = positions
        self._device = None if device is None else torch.device(device)
        self._worker_pass_count = 0
        self._is_dispatched = False  # Accelerate reads on rank 0, and sends batches to the others.
        self._parent_group: TorchGroup | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker has no process group of its own."""
        return self.__dict__ | {"_parent_group": get_torch_group()}

    def __len__(self) -> int:
        return self.stream.get_length()

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        if worker is None:
            return _MainProcessIterator(self)
        if self._device is not None and self._device.type != "cpu":
            raise BatchwellError(
                f"A loader worker cannot copy to device={str(self._device)!r}. Iterate over "
                "to_torch(device=...) directly, or remove device= and pass pin_memory=True."
            )
        # The workers of one loader share a base seed, and persistent ones count the same passes.
        # They join now, because after an early `break` some are never asked for a batch.
        self._worker_pass_count += 1
        key = worker.seed - worker.id, worker.num_workers, self._worker_pass_count
        start_position = self._cursor.join_pass(key, worker.id, worker.num_workers)
        return _WorkerIterator(self, start_position, worker.id, worker.num_workers)

    def state_dict(self) -> dict[str, Any]:
        """Return the state after the last consumed batch, as `Batches.state_dict` does.

        Raises:
            BatchwellError: If the workers of a plain `DataLoader` have prefetched.
        """
        # In a worker, StatefulDataLoader saves the iterator's state as well, which is complete.
        return {} if get_worker_info() else get_current_state(self.stream)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next pass continue at a saved state, as `Batches.load_state_dict` does.

        Args:
            state_dict: The result of `state_dict`.

        Raises:
            BatchwellError: If the state was saved on other data or with other options.
        """
        if get_worker_info() is None:
            self.stream.load_state(state_dict)

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass read `epoch`. Without this call, each pass is the next epoch.

        A position inside `epoch` that a loaded state gave is kept. With `repeat=True`, and under
        Accelerate, which counts from 0 again after a resume, the stream only moves forward.

        Args:
            epoch: The epoch number, from 0.

        Raises:
            BatchwellError: If a state that was just loaded is past `epoch`, or if Accelerate
                would lose or repeat rows.
        """
        epoch = parse_integer_argument(epoch, "epoch")
        stream, cursor = self.stream, self._cursor
        loader = accelerate_loader.find_active_loader(self)
        self._is_dispatched = loader is not None
        if loader is not None or stream.options.repeat:
            cursor.skip_to_epoch(epoch)
        elif epoch != cursor.next_pass_position // cursor.row_count:
            if stream.has_unread_state and epoch < stream.options.epoch:
                raise BatchwellError(
                    f"set_epoch({epoch}) would repeat rows: the loaded state continues in epoch "
                    f"{stream.options.epoch}. Start the loop at state['epoch'].",
                    "bad_state",
                )
            cursor.seek(epoch * cursor.row_count)
        if loader is not None:
            accelerate_loader.attach_loader(stream, loader)

    def _create_rank_check(self, options: Options, worker_count: int = 0) -> RankCheck | None:
        if self._is_dispatched:
            return None
        group = get_torch_group() or (self._parent_group if worker_count else None)
        return RankCheck.create(group, self.stream, options, worker_count)

    def _read_steps(self, options: Options, step: int = 0, every: int = 1) -> Steps:
        source = self.stream.source
        converter = TensorConverter(source)
        for block in source.read_pass(options, step=step, every=every):
            end_positions, batches = block.end_positions.tolist(), converter.iter_batches(block)
            if self._has_positions:
                batches = map(TupleBatch, zip(end_positions, batches, strict=True))
            yield from zip(end_positions, batches, strict=True)


class _MainProcessIterator:
    """Begins its pass at the first batch, because Lightning calls `iter` to test a loader."""

    def __init__(self, dataset: TorchBatches) -> None:
        self._dataset, self._stream = dataset, dataset.stream
        self._steps: Steps | None = None
        self._start_position: int | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._steps is None:
            self._steps = self._begin_pass()
        self._stream.cursor.position, batch = next(self._steps)
        return batch

    def state_dict(self) -> dict[str, Any]:
        """For StatefulDataLoader, in which a pass saved after its last batch resumes as empty."""
        stream, cursor = self._stream, self._stream.cursor
        position = cursor.position
        if self._start_position is None or position is None:
            is_exhausted = self._steps is not None
            position = cursor.next_pass_position
        else:
            is_new_epoch = position // cursor.row_count > self._start_position // cursor.row_count
            is_exhausted = is_new_epoch and not stream.options.repeat
        return {"stream": stream.create_state(position), "is_exhausted": is_exhausted}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._stream.load_state(state_dict["stream"])
        self._steps = iter(()) if state_dict["is_exhausted"] else None

    def _begin_pass(self) -> Steps:
        dataset = self._dataset
        self._start_position = self._stream.cursor.begin_pass(is_prefetched=False)
        options = self._stream.get_pass_options(self._start_position)
        steps = dataset._read_steps(options)
        if dataset._device is not None:
            steps = copy_to_device(steps, dataset._device)
        rank_check = dataset._create_rank_check(options)
        return rank_check.monitor_steps(steps) if rank_check else steps


class _WorkerIterator:
    """Reads the steps `worker_id`, `worker_id + worker_count`, ... of a pass."""

    def __init__(
        self, dataset: TorchBatches, start_position: int, worker_id: int, worker_count: int
    ) -> None:
        self._dataset, self._stream, self._cursor = dataset, dataset.stream, dataset._cursor
        self._worker_id, self._worker_count = worker_id, worker_count
        self._open_pass(start_position, worker_id)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        end_position, batch = next(self._steps)
        self._next_step += self._worker_count
        if self._options.repeat:
            with self._cursor.lock:
                self._cursor.record_prefetch(self._start_position, end_position)
        return wrap_for_transfer(batch)

    def state_dict(self) -> dict[str, Any]:
        """For StatefulDataLoader, which keeps the state that came with the last consumed batch."""
        return {"stream": self._start_state, "step": self._next_step, "layout": self._get_layout()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        with self._cursor.lock:
            self._stream.load_state(state_dict["stream"])
            start_position = self._cursor.begin_pass(is_prefetched=True)
        if state_dict["layout"] != self._get_layout():
            raise BatchwellError(
                f"The loader's state was saved with {state_dict['layout']}, but this loader has "
                f"{self._get_layout()}. Resume with the saved values.",
                "bad_state",
            )
        self._open_pass(start_position, state_dict["step"])

    def _open_pass(self, start_position: int, first_step: int) -> None:
        self._start_position, self._next_step = start_position, first_step
        self._options = self._stream.get_pass_options(start_position)
        self._start_state = self._stream.create_state(start_position)
        self._steps = self._dataset._read_steps(self._options, first_step, self._worker_count)
        if self._worker_id > 0:
            return
        if rank_check := self._dataset._create_rank_check(self._options, self._worker_count):
            # Whether a worker is asked for a batch depends on timing, so the pass counts now.
            rank_check.publish_progress(0)
            self._steps = rank_check.monitor_steps(self._steps)

    def _get_layout(self) -> dict[str, int]:
        return {
            "num_workers": self._worker_count,
            "batch_size": self._stream.batch_size,
            "shard_count": self._options.shard[1],
        }
