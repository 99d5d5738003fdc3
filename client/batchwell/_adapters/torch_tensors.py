"""Convert NumPy batches to tensors that share their memory, and to types that loaders accept."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_convert
from torch.utils.data._utils.collate import default_collate_fn_map

from batchwell._core.arrays import Array
from batchwell._core.errors import BatchwellError
from batchwell._streaming.source import FinishedBlock, Source


class TupleBatch(tuple[Any, ...]):
    __slots__ = ()


class DictBatch(dict[str, Any]):
    __slots__ = ()


def collate_whole_batch(batches: list[Any], **_: Any) -> Any:
    """A DataLoader's default `batch_size=1` would add an axis of length 1 to each batch."""
    if len(batches) > 1:
        raise BatchwellError(
            "to_torch() yields whole batches. Pass batch_size to client.batches(), and "
            "batch_size=None to the DataLoader."
        )
    return default_convert(batches[0])  # type: ignore[no-untyped-call]


default_collate_fn_map[TupleBatch] = default_collate_fn_map[DictBatch] = collate_whole_batch


class TensorConverter:
    """Integer fields become int64, which losses and embeddings require. Pixels keep their dtype."""

    def __init__(self, source: Source) -> None:
        self._keys, self._has_transform = source.structure.keys, source.transform is not None
        fields = [source.info.find_field(name) for name in source.structure.fields]
        self._widens = [not field or field.kind not in ("image", "features") for field in fields]

    def iter_batches(self, block: FinishedBlock) -> Iterator[Any]:
        if self._has_transform:
            return map(self._convert_transformed_batch, block.batches)
        # Each tensor gets its own storage: views from `unbind` would reject in-place changes
        # under autograd, and a loader worker would send the whole block with each of them.
        columns = [
            map(torch.from_numpy, _widen_integers(array) if widens else array)
            for array, widens in zip(block.arrays, self._widens, strict=True)
        ]
        rows, keys = zip(*columns, strict=True), self._keys
        if keys is None:
            return map(TupleBatch, rows)
        return (DictBatch(zip(keys, tensors, strict=True)) for tensors in rows)

    def _convert_transformed_batch(self, batch: Any) -> Any:
        """A value with the key or index of a requested field is converted like that field."""
        widens = dict(zip(self._keys or range(len(self._widens)), self._widens, strict=True))
        if isinstance(batch, Mapping):
            return DictBatch({key: _convert_value(batch[key], widens.get(key)) for key in batch})
        if type(batch) in (tuple, list):
            if len(batch) != len(widens):
                widens = {}
            return TupleBatch(_convert_value(item, widens.get(i)) for i, item in enumerate(batch))
        return _convert_value(batch, None)


def _convert_value(value: Any, widens: bool | None) -> Any:
    """If `widens` is None, the field is unknown, and uint8 is taken to be pixels."""
    if isinstance(value, np.ndarray | np.generic):
        # PyTorch supports neither read-only arrays nor the negative strides of a reversed view.
        array = np.asarray(value)
        if not array.flags.writeable or any(stride < 0 for stride in array.strides):
            array = array.copy()
        if widens is None:
            widens = array.dtype != np.uint8
        return torch.from_numpy(_widen_integers(array) if widens else array)
    if isinstance(value, Mapping):
        return {key: _convert_value(item, widens) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [_convert_value(item, widens) for item in value]
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    return value


def _widen_integers(array: Array) -> Array:
    is_narrow_integer = array.dtype.kind in "iu" and array.dtype.itemsize < 8
    return array.astype(np.int64) if is_narrow_integer else array
