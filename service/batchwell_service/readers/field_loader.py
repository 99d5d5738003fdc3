"""Decoding or verifying the image files of one field, on all cores and in bounded memory."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from batchwell._core.arrays import Array
from batchwell._core.errors import BatchwellError
from batchwell._encoding import pixels, storable
from batchwell._encoding.images import DecodedBlock, iter_decoded_blocks, map_batches
from batchwell_service.readers.encoded_images import EncodedImages, ImageSource
from batchwell_service.readers.options import ReadOptions
from batchwell_service.readers.part import PartArray
from batchwell_service.readers.progress import show_progress
from batchwell_service.readers.spool import ArraySpool, ByteSpool

Result = TypeVar("Result")

MAX_REPORTED_ERRORS = 50
FILES_PER_BATCH = 32
# After this many images of one size, the others are assumed to have it when estimating disk space.
SIZE_SAMPLE_COUNT = 100


class LoadedField(NamedTuple):
    rows: PartArray  # Of the readable files only.
    is_readable: Array  # For every file.
    original_sizes: Array  # Every file's (height, width), upright and before resizing.


class _VerifiedRow(NamedTuple):
    spooled_range: slice | None  # Of the converted file, if there is one.
    original_size: tuple[int, ...]
    bytes_per_pixel: int


class _SizeMismatchError(Exception):
    """The images differ in size, so they cannot be decoded into one array."""


class FieldLoader:
    """Loads `sources`. It continues after an unreadable file, so that one run reports them all."""

    def __init__(self, sources: Array, names: Sequence[str], options: ReadOptions) -> None:
        self._sources = sources
        self._names = names
        self._options = options
        self._is_readable = np.ones(len(sources), bool)
        self._original_sizes = np.zeros((len(sources), 2), np.int32)
        self._errors: dict[int, BatchwellError] = {}

    def load_images(self) -> LoadedField:
        options = self._options
        if not options.keep_encoded and not options.short_side:
            try:
                blocks = iter_decoded_blocks(self._sources, self._names, options.shape)
                return self._collect_blocks(blocks)
            except _SizeMismatchError:
                pass
        verify = partial(
            storable.verify_image, short_side=options.short_side, channels=options.channels
        )
        sources, channels = self._verify_files(verify)
        return self._finish_field(EncodedImages(sources, options.channels or channels))

    def load_masks(self, images: PartArray | None) -> LoadedField:
        """Load the files as masks, which are stored in the same way as the loaded `images`."""
        assert images is not None
        if isinstance(images, EncodedImages):
            verify = partial(storable.verify_mask, short_side=self._options.short_side)
            sources, item_size = self._verify_files(verify)
            return self._finish_field(EncodedImages(sources, 0, np.dtype(f"u{item_size}")))
        decode = partial(_decode_mask, size=images.shape[1:3])
        return self._collect_blocks(self._map_files(decode, batch_size=8))

    def _collect_blocks(self, blocks: Iterator[DecodedBlock | BatchwellError]) -> LoadedField:
        spool = ArraySpool()
        stored_size = None
        row = 0
        with show_progress("Decoding images", len(self._sources)) as set_progress:
            for block in blocks:
                if isinstance(block, BatchwellError):
                    self._record_error(row, block)
                    row += 1
                    continue
                if stored_size not in (None, block.pixels.shape[1:3]):
                    raise _SizeMismatchError
                stored_size = block.pixels.shape[1:3]
                stop = row + len(block.pixels)
                if row < SIZE_SAMPLE_COUNT <= stop:
                    _check_free_space(len(self._sources), block.pixels[0])
                spool.append(block.pixels)
                self._original_sizes[row:stop] = block.original_size
                row = stop
                set_progress(row)
        return self._finish_field(spool.finish())

    def _verify_files(
        self, verify: Callable[[ImageSource, str], storable.VerifiedFile]
    ) -> tuple[Array, int]:
        """Return the storable sources of the readable files, and their most bytes per pixel."""
        spool = ByteSpool()

        def verify_and_spool(source: ImageSource, name: str) -> _VerifiedRow:
            converted, original_size, bytes_per_pixel = verify(source, name)
            spooled_range = None if converted is None else spool.append(converted)
            return _VerifiedRow(spooled_range, original_size, bytes_per_pixel)

        spooled_ranges = {}
        bytes_per_pixel = 1
        with show_progress("Checking images", len(self._sources)) as set_progress:
            for row, result in enumerate(self._map_files(verify_and_spool, FILES_PER_BATCH)):
                if isinstance(result, BatchwellError):
                    self._record_error(row, result)
                    continue
                if result.spooled_range is not None:
                    spooled_ranges[row] = result.spooled_range
                self._original_sizes[row] = result.original_size
                bytes_per_pixel = max(bytes_per_pixel, result.bytes_per_pixel)
                set_progress(row + 1)

        sources = self._sources.copy()
        converted_files = spool.finish()
        for row, spooled_range in spooled_ranges.items():
            sources[row] = converted_files[spooled_range]
        return sources[self._is_readable], bytes_per_pixel

    def _map_files(
        self, function: Callable[[ImageSource, str], Result], batch_size: int
    ) -> Iterator[Result | BatchwellError]:
        def process_batch(start: int) -> list[Result | BatchwellError]:
            results: list[Result | BatchwellError] = []
            for row in range(start, min(start + batch_size, len(self._sources))):
                try:
                    results.append(function(self._sources[row], self._names[row]))
                except BatchwellError as error:
                    results.append(error)
            return results

        return map_batches(process_batch, range(0, len(self._sources), batch_size))

    def _record_error(self, row: int, error: BatchwellError) -> None:
        self._is_readable[row] = False
        if len(self._errors) < MAX_REPORTED_ERRORS:
            # A copy, since the traceback refers to the file's content.
            self._errors[row] = BatchwellError(str(error), error.code)
        elif not self._options.skip_unreadable:
            raise self._combine_errors()

    def _finish_field(self, rows: PartArray) -> LoadedField:
        may_skip = self._options.skip_unreadable and self._is_readable.any()
        if self._errors and not may_skip:
            raise self._combine_errors()
        return LoadedField(rows, self._is_readable, self._original_sizes)

    def _combine_errors(self) -> BatchwellError:
        errors = list(self._errors.values())
        lines = [str(error) for error in errors]
        if len(errors) == MAX_REPORTED_ERRORS:
            lines.append("There may be more.")
        if not self._options.skip_unreadable:
            lines.append("To leave out such files, pass --skip-unreadable.")
        return BatchwellError("\n".join(lines), errors[0].code)


def _decode_mask(source: ImageSource, name: str, size: tuple[int, ...]) -> DecodedBlock:
    with pixels.open_image(source, name) as image:
        mask = pixels.load_mask(image)
        values = np.asarray(pixels.resize_mask(mask, size))
        return DecodedBlock(values[None], (mask.height, mask.width))


def _check_free_space(row_count: int, row: Array) -> None:
    required_bytes = row_count * row.nbytes
    free_bytes = shutil.disk_usage(tempfile.gettempdir()).free
    if required_bytes > free_bytes:
        raise BatchwellError(
            f"{row_count:,} decoded images of shape {row.shape} need {required_bytes / 1e9:,.1f} "
            f"GB, and TMPDIR has {free_bytes / 1e9:,.1f} GB free. Pass --keep-encoded or a "
            "smaller --shape.",
            "too_large",
        )
