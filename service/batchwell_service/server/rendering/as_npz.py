"""A batch as NumPy's .npz, sent while it is written, so that a whole split needs little memory."""

from collections.abc import Iterator
from io import RawIOBase
from typing import Any
from zipfile import ZipFile, ZipInfo

import numpy as np

from batchwell._core.arrays import iter_chunk_slices
from batchwell._core.schedule import StepRange
from batchwell._core.wire import CHUNK_BYTES, ChunkedArray
from batchwell_service.sampling.batch_producer import BatchProducer
from batchwell_service.storage.npy import iter_npy_bytes


def render_npz(producer: BatchProducer, step_range: StepRange) -> Iterator[bytes]:
    arrays = producer.create_lazy_batch(step_range)
    if producer.info.classes:
        arrays.setdefault("classes", _to_string_array(producer.info.classes))
    output = _UnseekableBuffer()
    with ZipFile(output, "w") as archive:
        for name, array in arrays.items():
            # A ZipInfo has a fixed date, so the same URL gives the same bytes.
            with archive.open(ZipInfo(f"{name}.npy"), "w", force_zip64=True) as file:
                for buffer in iter_npy_bytes(array):
                    file.write(buffer)
                    yield from output.drain()
    yield from output.drain()


def _to_string_array(strings: list[str]) -> ChunkedArray:
    """Return fixed-width strings, which `np.load` reads without pickle."""
    dtype = np.dtype(f"U{max(1, *map(len, strings))}")
    slices = iter_chunk_slices(len(strings), dtype.itemsize, CHUNK_BYTES)
    chunks = (np.array(strings[chunk], dtype) for chunk in slices)
    return ChunkedArray(dtype, (len(strings),), chunks)


class _UnseekableBuffer(RawIOBase):
    """A file that cannot seek, so that ZipFile writes each size after its data."""

    def __init__(self) -> None:
        self._buffers: list[bytes] = []

    def write(self, data: Any) -> int:
        self._buffers.append(bytes(data))
        return len(data)

    def drain(self) -> list[bytes]:
        buffers, self._buffers = self._buffers, []
        return buffers
