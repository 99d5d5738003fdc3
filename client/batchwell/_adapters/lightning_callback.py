"""The hooks of the callback that makes `Trainer.fit(ckpt_path=...)` resume a stream.

A dataset alone cannot resume exactly there: Lightning saves no state of a plain `DataLoader`,
loads none from an end-of-epoch checkpoint, and prefetches from a loader that has no length.
"""

from dataclasses import dataclass
from typing import Any

from batchwell._adapters.torch_dataset import TorchBatches
from batchwell._core.errors import BatchwellError
from batchwell._streaming.stream import Stream

CHECKPOINT_KEY = "batchwell"


@dataclass
class _StreamProgress:
    stream: Stream
    start_position: int
    step_count: int = 0  # Of the steps that were trained on since `start_position`.

    def get_position(self, *, is_epoch_over: bool) -> int:
        position = self.stream.advance_position(self.start_position, self.step_count)
        return self.stream.cursor.round_up_to_epoch(position) if is_epoch_over else position


class ResumeHooks:
    """Counts the steps of each training stream, and keeps their states in the checkpoint."""

    def __init__(self) -> None:
        self._progresses: list[_StreamProgress] = []
        self._checkpoint_states: list[dict[str, Any]] | None = None
        self._has_ended_epoch = False

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._checkpoint_states = None

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        self._checkpoint_states = checkpoint.get(CHECKPOINT_KEY, [])

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if self._progresses:
            checkpoint[CHECKPOINT_KEY] = [
                progress.stream.create_state(
                    progress.get_position(is_epoch_over=_is_epoch_over(trainer, progress))
                )
                for progress in self._progresses
            ]

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        streams = _find_streams(trainer.train_dataloader)
        is_resuming = bool(streams) and self._checkpoint_states is not None
        if is_resuming:
            # Lightning has already created the iterator, and its workers have begun a pass.
            _get_data_fetcher(trainer).teardown()
            self._restore_streams(streams, trainer.current_epoch)
        self._track_streams(streams)
        self._has_ended_epoch = False
        if is_resuming:
            iter(_get_data_fetcher(trainer))

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        if not (self._progresses and self._has_ended_epoch):
            return
        # The workers of an unused iterator could begin their pass after the seek below. Lightning
        # creates another iterator next.
        if trainer.reload_dataloaders_every_n_epochs or self._progresses[0].step_count == 0:
            _get_data_fetcher(trainer).teardown()
        streams = _find_streams(trainer.train_dataloader)
        for stream, progress in zip(streams, self._progresses, strict=False):
            if stream is progress.stream:
                stream.cursor.seek(progress.get_position(is_epoch_over=progress.step_count > 0))
            else:
                _rewind_to_epoch(stream, trainer.current_epoch)
        self._track_streams(streams)

    def on_train_batch_start(
        self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int
    ) -> None:
        for progress in self._progresses:
            pass_start = progress.stream.cursor.pass_start
            if progress.step_count == 0 and pass_start is not None:
                progress.start_position = pass_start
            progress.step_count += 1

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._has_ended_epoch = True

    def _track_streams(self, streams: list[Stream]) -> None:
        self._progresses = [_StreamProgress(stream, stream.cursor.origin) for stream in streams]

    def _restore_streams(self, streams: list[Stream], epoch: int) -> None:
        states = self._checkpoint_states or []
        if len(states) != len(streams):
            for stream in streams:
                _rewind_to_epoch(stream, epoch)
            return
        for stream, state in zip(streams, states, strict=True):
            steps_per_epoch = stream.steps_per_epoch
            stream.load_state(state)
            if stream.steps_per_epoch != steps_per_epoch:
                raise BatchwellError(
                    "The checkpoint was saved on an earlier version of the dataset, with another "
                    f"length. Pass fingerprint={state['fingerprint']!r} to client.batches().",
                    "bad_state",
                )


def _find_streams(loaders: Any) -> list[Stream]:
    """Return the streams in a loader, or in nested lists and dicts of loaders."""
    if isinstance(loaders, dict):
        return _find_streams(list(loaders.values()))
    if isinstance(loaders, list | tuple):
        return [stream for loader in loaders for stream in _find_streams(loader)]
    dataset = getattr(loaders, "dataset", loaders)
    return [dataset.stream] if isinstance(dataset, TorchBatches) else []


def _is_epoch_over(trainer: Any, progress: _StreamProgress) -> bool:
    return bool(trainer.is_last_batch) and progress.step_count > 0


def _rewind_to_epoch(stream: Stream, epoch: int) -> None:
    """Discard any pass that Lightning began, and start at `epoch` or the stream's later origin."""
    stream.cursor.seek(max(stream.cursor.origin, epoch * stream.row_count))


def _get_data_fetcher(trainer: Any) -> Any:
    """Lightning has no public way to restart the training iterator."""
    return trainer.fit_loop._data_fetcher
