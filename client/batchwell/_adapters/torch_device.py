"""`to_torch(device=)`: copy batches to a device, ahead of the training step on CUDA."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import torch

from batchwell._streaming.prefetch import prefetch

Steps: TypeAlias = Iterator[tuple[int, Any]]  # The end position and the batch of each step.


def copy_to_device(steps: Steps, device: torch.device) -> Steps:
    if device.type == "cuda":
        return _copy_to_cuda(steps, device)
    return ((end, _map_tensors(lambda tensor: tensor.to(device), batch)) for end, batch in steps)


def _copy_to_cuda(steps: Steps, device: torch.device) -> Steps:
    if device.index is None:  # The current device is thread-local.
        device = torch.device("cuda", torch.cuda.current_device())
    for end_position, batch, tensors, copied in prefetch(_start_copies(steps, device)):
        compute_stream = torch.cuda.current_stream(device)
        compute_stream.wait_event(copied)
        for tensor in tensors:
            # Otherwise the allocator could reuse the memory while the step still reads it.
            tensor.record_stream(compute_stream)
        yield end_position, batch


def _start_copies(
    steps: Steps, device: torch.device
) -> Iterator[tuple[int, Any, list[torch.Tensor], torch.cuda.Event]]:
    """Run in the prefetch thread: pin each batch, and enqueue its copy on a side stream."""
    torch.cuda.set_device(device)
    copy_stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
    torch.cuda.set_stream(copy_stream)
    tensors: list[torch.Tensor] = []

    def start_copy(tensor: torch.Tensor) -> torch.Tensor:
        tensors.append(tensor.pin_memory().to(device, non_blocking=True))
        return tensors[-1]

    for end_position, batch in steps:
        tensors = []
        device_batch = _map_tensors(start_copy, batch)
        yield end_position, device_batch, tensors, copy_stream.record_event()


def _map_tensors(function: Callable[[torch.Tensor], torch.Tensor], value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, dict):
        return type(value)({key: _map_tensors(function, item) for key, item in value.items()})
    if isinstance(value, tuple | list):
        items = [_map_tensors(function, item) for item in value]
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    return value
