"""A fast path for small, plain PNG files, where Pillow's overhead per file exceeds the decoding."""

import struct
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from batchwell._core.arrays import Array

FILE_PREFIX = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
FIRST_CHUNK_OFFSET = 33  # After the signature and the IHDR chunk.
# By IHDR's bit depth, colour type, compression, filter and interlace bytes.
CHANNELS_BY_FORMAT = {b"\x08\0\0\0\0": 1, b"\x08\x02\0\0\0": 3}
# Chunks that change no pixel. Text chunks are excluded, since they can hold an EXIF orientation.
IGNORED_CHUNKS = frozenset({b"bKGD", b"cHRM", b"gAMA", b"iCCP", b"pHYs", b"sBIT", b"sRGB", b"tIME"})
MAX_PIXELS = 128 * 128
MAX_FILTER_TYPE = 4


class Scanlines(NamedTuple):
    """A decompressed image. Each line is a filter type, then differences from nearby pixels."""

    shape: tuple[int, int, int]
    lines: bytes


def decompress_scanlines(content: bytes) -> Scanlines | None:
    """Return None unless `content` is a small, valid, non-interlaced 8-bit grey or RGB PNG."""
    channels = CHANNELS_BY_FORMAT.get(content[24:29])
    if not channels or not content.startswith(FILE_PREFIX):
        return None
    try:
        width, height, checksum = struct.unpack_from(">II5xI", content, 16)
        if not 0 < width * height <= MAX_PIXELS or checksum != zlib.crc32(content[12:29]):
            return None
        stride = 1 + width * channels
        decompressor = zlib.decompressobj()
        lines = decompressor.decompress(_join_data_chunks(content), height * stride + 1)
    except (struct.error, zlib.error):
        return None
    if not decompressor.eof or len(lines) != height * stride:
        return None
    if max(lines[::stride]) > MAX_FILTER_TYPE:
        return None
    return Scanlines((height, width, channels), lines)


def unfilter_images(images: Sequence[Scanlines]) -> Array:
    """Return the pixels of images of one shape, which Pillow decodes as a single tall image."""
    height, width, channels = images[0].shape
    mode = "L" if channels == 1 else "RGB"
    # Filters assume a line of zeros above an image, so one is inserted before each.
    zero_line = bytes(1 + width * channels)
    data = zlib.compress(b"".join(zero_line + image.lines for image in images), level=0)
    stacked = Image.frombytes(mode, (width, len(images) * (height + 1)), data, "zip", mode)
    return np.asarray(stacked).reshape(len(images), height + 1, width, channels)[:, 1:]


def _join_data_chunks(content: bytes) -> bytes:
    """Return the IDAT data, or no bytes if another chunk may change the pixels."""
    data_chunks: list[bytes] = []
    offset = FIRST_CHUNK_OFFSET
    while True:
        length, chunk_type = struct.unpack_from(">I4s", content, offset)
        if chunk_type == b"IEND":
            return b"".join(data_chunks)
        if chunk_type == b"IDAT":
            data_chunks.append(content[offset + 8 : offset + 8 + length])
        elif chunk_type not in IGNORED_CHUNKS:
            return b""
        offset += length + 12
