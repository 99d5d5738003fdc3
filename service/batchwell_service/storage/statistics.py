"""Per-channel statistics of selected rows, in float64 and bounded memory."""

from collections.abc import Iterable, Iterator
from math import prod

import numpy as np

from batchwell._core.arrays import Array, EncodedRows, iter_chunk_slices
from batchwell._core.hashing import derive_key, draw_bits
from batchwell._core.schema import FieldInfo, Stats
from batchwell_service.storage.chunks import release_pages
from batchwell_service.storage.mapped import (
    MappedEncodedRows,
    ReadableArray,
    ReadableRows,
)

CHUNK_BYTES = 1 << 20
SAMPLE_IMAGE_COUNT = 512
SAMPLE_GRID_SIDE = 64


def compute_field_statistics(field: FieldInfo, rows: ReadableRows, indexes: Array) -> Stats:
    """Return the statistics of a features or image field over the rows at `indexes`."""
    if isinstance(rows, ReadableArray):
        return compute_statistics(rows, indexes)
    channel_count = field.shape[-1]
    return _accumulate_statistics(_iter_sample_pixels(rows, indexes, channel_count), channel_count)


def compute_statistics(array: ReadableArray, indexes: Array) -> Stats:
    """Return statistics of `array[indexes]` for each entry of the last axis, ignoring NaN."""
    return _accumulate_statistics(_iter_values(array, np.sort(indexes)), array.shape[-1])


def _iter_values(array: ReadableArray, indexes: Array) -> Iterator[Array]:
    float64_row_bytes = 8 * prod(array.shape[1:])
    for row_slice in iter_chunk_slices(len(indexes), float64_row_bytes, CHUNK_BYTES):
        chunk_indexes = indexes[row_slice]
        yield array.take(chunk_indexes, axis=0)
        if isinstance(array, np.ndarray):
            release_pages(array[chunk_indexes[0] : chunk_indexes[-1]])


def _iter_sample_pixels(
    images: EncodedRows | MappedEncodedRows, indexes: Array, channel_count: int
) -> Iterator[Array]:
    """Yield a grid of pixels from each image of a fixed sample, so that all have equal weight."""
    from batchwell._transforms.decoding import decode_image  # Imports the image libraries.

    sort_keys = draw_bits(derive_key("statistics"), indexes)
    sample = np.sort(indexes[np.argsort(sort_keys)[:SAMPLE_IMAGE_COUNT]])
    grid = (np.arange(SAMPLE_GRID_SIDE) + 0.5) / SAMPLE_GRID_SIDE
    for index in sample.tolist():
        pixels = decode_image(images[index : index + 1].get_file(0), channel_count)
        height, width, _ = pixels.shape
        yield pixels[np.ix_((grid * height).astype(int), (grid * width).astype(int))]


@np.errstate(over="ignore", invalid="ignore")  # Callers check that the results are finite.
def _accumulate_statistics(chunks: Iterable[Array], width: int) -> Stats:
    count, mean, squared_deviations = np.zeros((3, width))
    minimum, maximum = np.full((2, width), np.nan)
    for chunk in chunks:
        stored = chunk.reshape(-1, width)
        # NumPy reduces quickly only along long contiguous runs.
        values = stored.astype(np.float64, order="F" if len(stored) > width else "C")
        minimum = np.fmin(minimum, np.fmin.reduce(values))
        maximum = np.fmax(maximum, np.fmax.reduce(values))

        chunk_count, chunk_mean, chunk_deviations = _compute_moments(values)
        # Chan's parallel update stays accurate where a sum of squares would cancel.
        chunk_weight = chunk_count / np.maximum(count + chunk_count, 1)
        squared_deviations += chunk_deviations + (chunk_mean - mean) ** 2 * count * chunk_weight
        mean += (chunk_mean - mean) * chunk_weight
        count += chunk_count

    minimum, maximum = np.nan_to_num(minimum), np.nan_to_num(maximum)
    is_constant = minimum == maximum  # Rounding must not give a constant feature a nonzero std.
    std = np.sqrt(squared_deviations / np.maximum(count, 1))
    return Stats(
        mean=np.where(is_constant, minimum, mean).tolist(),
        std=np.where(is_constant, 0, std).tolist(),
        min=minimum.tolist(),
        max=maximum.tolist(),
        count=count.astype(np.int64).tolist(),
    )


def _compute_moments(values: Array) -> tuple[Array, Array, Array]:
    """Return each column's count, mean and sum of squared deviations. Overwrites `values`."""
    count, total = np.full(values.shape[1], len(values)), values.sum(axis=0)
    is_missing = np.isnan(values) if np.isnan(total).any() else None
    if is_missing is not None:
        count, total = count - is_missing.sum(axis=0), np.nansum(values, axis=0)
    mean = total / np.maximum(count, 1)
    values -= mean
    if is_missing is not None:
        values[is_missing] = 0
    return count, mean, np.einsum("ij,ij->j", values, values)
