"""Decoding many image files on threads, identically for `add` and for `Preprocessor`."""

import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
from PIL import Image

from batchwell._core.arrays import Array
from batchwell._core.errors import BatchwellError
from batchwell._core.threads import count_usable_cores
from batchwell._encoding import png
from batchwell._encoding.pixels import Source, load_image, open_image, open_source, resize_to_array

Item = TypeVar("Item")
Result = TypeVar("Result")
NamedSource: TypeAlias = tuple[Source | png.Scanlines, str]

MAX_BATCH_IMAGES = 256
MAX_BATCH_PIXELS = 1 << 22
MAX_BATCH_FILE_BYTES = 1 << 18  # A small JPEG can decode to many times its size.
SMALL_FILE_BYTES = 1 << 15


class DecodedBlock(NamedTuple):
    """Consecutive images whose files have one size."""

    pixels: Array  # (rows, height, width, channels) uint8
    original_size: tuple[int, ...]  # (height, width), upright and before resizing.


def decode_images(sources: Sequence[Source], names: Sequence[str], shape: tuple[int, ...]) -> Array:
    """Return the images as uint8 rows of `shape`. `names` are for error messages."""
    rows = np.empty((len(sources), *shape), np.uint8)
    row_count = 0
    with warnings.catch_warnings(action="ignore"):  # Pillow warns about damaged metadata.
        for block in iter_decoded_blocks(sources, names, shape):
            if isinstance(block, BatchwellError):
                raise block
            rows[row_count : row_count + len(block.pixels)] = block.pixels
            row_count += len(block.pixels)
    return rows


def iter_decoded_blocks(
    sources: Iterable[Source], names: Iterable[str], shape: tuple[int, ...] | None
) -> Iterator[DecodedBlock | BatchwellError]:
    """Yield the images in order, with an error in place of each unreadable one.

    `shape` is (height, width) or (height, width, channels). Without channels, a greyscale image
    has one and any other has three.
    """
    pixels_per_image = shape[0] * shape[1] if shape else 1
    batch_size = min(MAX_BATCH_IMAGES, MAX_BATCH_PIXELS // pixels_per_image)
    batches = _iter_batches(sources, names, batch_size)
    return map_batches(partial(_decode_batch, shape=shape), batches)


def map_batches(
    function: Callable[[Item], list[Result]], batches: Iterable[Item]
) -> Iterator[Result]:
    """Call `function` on threads and yield its results in order, with few batches in flight."""
    pending: deque[Future[list[Result]]] = deque()
    thread_count = count_usable_cores()
    with ThreadPoolExecutor(thread_count) as pool:
        for batch in batches:
            pending.append(pool.submit(function, batch))
            if len(pending) > 2 * thread_count:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()


def _iter_batches(
    sources: Iterable[Source], names: Iterable[str], batch_size: int
) -> Iterator[list[NamedSource]]:
    """Yield small files up to `batch_size` at a time, and large files one at a time."""
    batch: list[NamedSource] = []
    byte_count = 0
    for source, name in zip(sources, names, strict=True):
        if isinstance(source, Image.Image):
            # It loads lazily, so an image that is passed twice must not reach two threads.
            batch.append((source, name))
            continue
        content = _read_small_file(source)
        if content is None:
            batch.append((source, name))
        else:
            batch.append((png.decompress_scanlines(content) or content, name))
            byte_count += len(content)
        if content is None or len(batch) >= batch_size or byte_count >= MAX_BATCH_FILE_BYTES:
            yield batch
            batch, byte_count = [], 0
    yield batch


def _read_small_file(source: str | Path | bytes | memoryview) -> bytes | None:
    try:
        with open_source(source, buffering=0) as file:
            content = file.read(SMALL_FILE_BYTES)
    except OSError:
        return None  # Decoding reports the error.
    return content if len(content) < SMALL_FILE_BYTES else None


def _decode_batch(
    batch: list[NamedSource], shape: tuple[int, ...] | None
) -> list[DecodedBlock | BatchwellError]:
    blocks: list[DecodedBlock | BatchwellError] = []
    for _, group in groupby(batch, _get_scanlines_shape):
        scanlines = []
        for source, name in group:
            if isinstance(source, png.Scanlines):
                scanlines.append(source)
            else:
                blocks.append(_decode_file(source, name, shape))
        if scanlines:
            blocks.append(_decode_scanlines(scanlines, shape))
    return blocks


def _get_scanlines_shape(named_source: NamedSource) -> tuple[int, ...] | None:
    source, _ = named_source
    return source.shape if isinstance(source, png.Scanlines) else None


def _decode_scanlines(images: list[png.Scanlines], shape: tuple[int, ...] | None) -> DecodedBlock:
    pixels = png.unfilter_images(images)
    original_size = pixels.shape[1:3]
    if shape not in (None, original_size, pixels.shape[1:]):
        rows = pixels[..., 0] if pixels.shape[3] == 1 else pixels
        pixels = np.stack([resize_to_array(Image.fromarray(row), shape) for row in rows])
    return DecodedBlock(pixels, original_size)


def _decode_file(
    source: Source, name: str, shape: tuple[int, ...] | None
) -> DecodedBlock | BatchwellError:
    try:
        with open_image(source, name) as opened:
            image = load_image(opened)
            return DecodedBlock(resize_to_array(image, shape)[None], (image.height, image.width))
    except BatchwellError as error:
        return error
