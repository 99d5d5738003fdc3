"""zstd for clients that accept it, on data that it compresses well."""

import re
from collections.abc import Hashable, Sequence
from threading import Lock

import numpy as np
from cachetools import LRUCache, cached
from zstandard import ZstdCompressionParameters, ZstdCompressor

from batchwell._core.wire import Buffer
from batchwell_service.sampling.batch_producer import estimate_row_bytes
from batchwell_service.storage.dataset import Dataset

MIN_RATIO = 1.5
SAMPLE_VALUES = 32_768
MAX_SAMPLE_VALUES_PER_ROW = 8192

_NUMBER_PARAMETERS = ZstdCompressionParameters.from_level(1)
# In pixels only plain background repeats. A smaller hash table is faster, and compresses better.
_BYTE_PARAMETERS = ZstdCompressionParameters.from_level(1, hash_log=6)
_ZSTD_OFFER = re.compile(r"\bzstd\b(?P<zero_quality>\s*;\s*q=0(\.0*)?\s*(,|$))?")


def accepts_zstd(accept_encoding: str) -> bool:
    offer = _ZSTD_OFFER.search(accept_encoding.lower())
    return offer is not None and not offer["zero_quality"]


def _make_key(dataset: Dataset, names: Sequence[str]) -> Hashable:
    return dataset.identity, *names


@cached(LRUCache(256), _make_key, lock=Lock())
def select_parameters(dataset: Dataset, names: Sequence[str]) -> ZstdCompressionParameters | None:
    """Return the parameters for the stored fields `names`, or None if they compress poorly."""
    if not names:
        return None
    largest_name = max(names, key=lambda name: estimate_row_bytes(dataset, [name]))
    field = dataset.info.get_field(largest_name)
    if field.encoded:
        return None
    parameters = _BYTE_PARAMETERS if np.dtype(field.dtype).itemsize == 1 else _NUMBER_PARAMETERS
    sample = _read_sample(dataset, largest_name)
    is_compressible = len(sample) >= MIN_RATIO * len(compress_chunk(sample, parameters))
    return parameters if is_compressible else None


def _read_sample(dataset: Dataset, name: str) -> bytes:
    """Read evenly spaced rows. Of a wide row take the middle, since an image's edge is plain."""
    row_values = int(np.prod(dataset.info.get_field(name).shape))
    width = min(row_values, MAX_SAMPLE_VALUES_PER_ROW)
    start = (row_values - width) // 2
    indexes = np.arange(0, dataset.row_count, max(1, dataset.row_count * width // SAMPLE_VALUES))
    rows = dataset.read_array(name, indexes).reshape(len(indexes), row_values)
    return rows[:, start : start + width].tobytes()


def compress_chunk(chunk: Buffer, parameters: ZstdCompressionParameters) -> bytes:
    """Return a complete zstd frame, so that a paused stream holds no compressor."""
    return ZstdCompressor(compression_params=parameters).compress(chunk)
