"""Decoding of the image files that a store holds: upright greyscale or RGB, as JPEG or PNG."""

import math
import struct
from io import BytesIO

import numpy as np
import simplejpeg

from batchwell._core.arrays import Array
from batchwell._transforms.crop_boxes import Box

_PNG_SIGNATURE = b"\x89PNG"
_PNG_SIZE_OFFSET = 16
_JPEG_FRAME_MARKERS = (0xC0, 0xC1, 0xC2)  # Baseline, extended and progressive.
_JPEG_HEADER_MARKERS = {0xC4, 0xDB, 0xDD, 0xFE, *range(0xE0, 0xF0)}  # Tables and metadata.
_JPEG_REDUCTION_FACTORS = (8, 4, 2)  # For others, libjpeg-turbo has no SIMD code.
_MIN_REDUCED_SIDE = 16  # In a smaller image, several factors would give the same size.


def read_image_size(file: bytes | memoryview) -> tuple[int, int]:
    """Return the height and width from the file's header."""
    if _is_png(file):
        width, height = struct.unpack_from(">II", file, _PNG_SIZE_OFFSET)
    else:
        height, width, _, _ = simplejpeg.decode_jpeg_header(file)
    return height, width


def _is_png(file: bytes | memoryview) -> bool:
    return file[: len(_PNG_SIGNATURE)] == _PNG_SIGNATURE


def decode_image(file: bytes | memoryview, channel_count: int) -> Array:
    """Return uint8 pixels of shape (height, width, channel_count), for 1 or 3 channels."""
    if not _is_png(file):
        pixels: Array = simplejpeg.decode_jpeg(file, _get_colorspace(channel_count))
        return pixels
    return np.atleast_3d(_decode_png(file, "L" if channel_count == 1 else "RGB"))


def decode_box(
    file: memoryview, box: Box, output_shape: tuple[int, ...], *, is_approximate: bool
) -> tuple[Array, Box]:
    """Decode no more of an image than is needed to resize `box` to `output_shape`.

    With `is_approximate`, a JPEG is decoded with the fast inverse DCT and chroma upsampling.

    Returns:
        The pixels, and the coordinates of `box` in them.
    """
    output_height, output_width, channel_count = output_shape
    if _is_png(file):
        return decode_image(file, channel_count), box

    max_factor = min(
        box.height / max(output_height, _MIN_REDUCED_SIDE),
        box.width / max(output_width, _MIN_REDUCED_SIDE),
    )
    if not is_approximate:
        max_factor /= 2  # The resize filter antialiases better than the reduced inverse DCT.
    factor = next((factor for factor in _JPEG_REDUCTION_FACTORS if factor <= max_factor), 1)

    height, width = read_image_size(file)
    filter_margin = box.height / output_height + 4 * factor
    needed_height = math.ceil(box.top + box.height + filter_margin)
    if needed_height < height and (height_offset := _find_jpeg_height(file)):
        # The decoder stops at the height in the header, and skips the remaining data.
        file, height = memoryview(bytearray(file)), needed_height
        struct.pack_into(">H", file, height_offset, height)
    pixels = simplejpeg.decode_jpeg(
        file,
        _get_colorspace(channel_count),
        fastdct=is_approximate,
        fastupsample=is_approximate,
        min_height=math.ceil(height / factor),
        min_width=math.ceil(width / factor),
        strict=False,  # Skipped data is a warning. `add` has decoded the whole file strictly.
    )
    return pixels, Box(*(coordinate / factor for coordinate in box))


def _get_colorspace(channel_count: int) -> str:
    return "GRAY" if channel_count == 1 else "RGB"


def _find_jpeg_height(file: memoryview) -> int | None:
    """Return the offset of the height in the frame header, or None for an unusual layout."""
    offset = 2
    while offset + 4 <= len(file):
        prefix, marker, segment_length = struct.unpack_from(">BBH", file, offset)
        if marker in _JPEG_FRAME_MARKERS:
            return offset + 5
        if prefix != 0xFF or marker not in _JPEG_HEADER_MARKERS:
            break
        offset += 2 + segment_length
    return None


def decode_mask(file: bytes | memoryview) -> Array:
    """Return the values of a single-channel PNG, with the shape (height, width)."""
    return _decode_png(file, mode=None)


def _decode_png(file: bytes | memoryview, mode: str | None) -> Array:
    from PIL import Image  # Slow to import, and JPEG files do not need it.

    with Image.open(BytesIO(file), formats=["PNG"]) as image:
        return np.asarray(image if mode in (None, image.mode) else image.convert(mode))
