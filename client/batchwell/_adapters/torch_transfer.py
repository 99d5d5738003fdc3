"""Batch containers that a loader worker sends to the main process with little overhead.

PyTorch sends each tensor through a new shared-memory file, whose descriptor costs a connection
and an authentication handshake. For a small tensor, pickling its bytes is faster.
"""

from typing import Any, Self

import torch
from torch.utils.data._utils.collate import default_collate_fn_map

from batchwell._adapters.torch_tensors import DictBatch, TupleBatch, collate_whole_batch

MAX_INLINE_BYTES = 1 << 20


def wrap_for_transfer(batch: Any) -> Any:
    if isinstance(batch, TupleBatch):
        return _TransferList(map(wrap_for_transfer, batch))
    return _TransferDict(batch) if isinstance(batch, DictBatch) else batch


class _TransferList(list[Any]):
    """Unpickles as a plain list, which is what a DataLoader makes of a tuple."""

    def __copy__(self) -> Self:
        return type(self)(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, ([_wrap_small_tensor(value) for value in self],)


class _TransferDict(dict[str, Any]):
    def __copy__(self) -> Self:
        return type(self)(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, ({key: _wrap_small_tensor(value) for key, value in self.items()},)


class _InlineTensor:
    def __init__(self, tensor: torch.Tensor) -> None:
        self._array = tensor.numpy()

    def __reduce__(self) -> tuple[Any, ...]:
        return torch.from_numpy, (self._array,)


def _wrap_small_tensor(value: Any) -> Any:
    if type(value) is not torch.Tensor or value.nbytes > MAX_INLINE_BYTES:
        return value
    try:
        return _InlineTensor(value)
    except (RuntimeError, TypeError):  # NumPy has no equivalent, as for bfloat16.
        return value


default_collate_fn_map[_TransferList] = default_collate_fn_map[_TransferDict] = collate_whole_batch
