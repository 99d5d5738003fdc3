"""Verifying image files for a field that stays encoded, and converting those that it cannot hold.

An encoded image is an upright greyscale or RGB file: a JPEG, or an 8-bit PNG without
transparency. An encoded mask is an 8-bit or 16-bit greyscale PNG.
"""

import re
import warnings
from io import BytesIO
from typing import NamedTuple

import simplejpeg
from PIL import Image

from batchwell._encoding import pixels, png
from batchwell._encoding.pixels import Source

JPEG_QUALITY = 90
JPEG_MAX_SIDE = 65_500
JPEG_MAGIC = b"\xff\xd8\xff"
CHANNELS_BY_COLORSPACE = {"Gray": 1, "YCbCr": 3, "RGB": 3}
# libjpeg's warnings that pixel data is lost. Pillow ignores them and returns wrong pixels.
_JPEG_DATA_LOSS = re.compile("premature end|bad Huffman|bad arithmetic|instead of RST", re.I)
_PLAIN_PNG_FORMATS = (b"\x08\x00", b"\x08\x02")  # Bit depth and colour type, in IHDR.
_MASK_PNG_FORMATS = (b"\x08\x00", b"\x10\x00")


class VerifiedFile(NamedTuple):
    """An image or mask that decodes without error."""

    converted: bytes | None  # None if the file is stored unchanged.
    original_size: tuple[int, ...]  # (height, width), upright and before shrinking.
    bytes_per_pixel: int  # An image's channel count, or a mask's item size.


def to_storable_image(
    source: Source, name: str, short_side: int | None = None, channels: int | None = None
) -> bytes:
    """Return the bytes that `add` stores for an image. Arguments are as for `verify_image`."""
    content = _read_content(source, name)
    with warnings.catch_warnings(action="ignore"):  # Pillow warns about damaged metadata.
        converted = verify_image(source, name, short_side, channels).converted
    return converted or content


def verify_image(
    source: Source, name: str, short_side: int | None, channels: int | None
) -> VerifiedFile:
    """Decode an image, and convert it if it cannot be stored unchanged.

    Args:
        source: The image.
        name: Its name in error messages.
        short_side: An image whose shorter side is longer is shrunk to it, and becomes a JPEG.
        channels: If 1, a colour image becomes greyscale.

    Raises:
        BatchwellError: The image is damaged, too large or in an unknown format.
    """
    content = _read_content(source, name)
    if content.startswith(JPEG_MAGIC) and (jpeg := _verify_jpeg(content, name)):
        keeps_size = compute_shrunk_size(jpeg.original_size, short_side) == jpeg.original_size
        if keeps_size and jpeg.bytes_per_pixel <= (channels or 3):
            return jpeg

    with pixels.open_image(content or source, name) as opened:
        image = pixels.load_image(opened)
        if channels == 1 and image.mode != "L":
            image = image.convert("L")
        size = (image.height, image.width)
        height, width = compute_shrunk_size(size, short_side)
        if (height, width) != size:
            converted = _encode_jpeg(image.resize((width, height), Image.Resampling.BILINEAR))
        elif image is opened and _get_png_format(content) in _PLAIN_PNG_FORMATS:
            converted = None
        else:
            converted = _encode_png(image)
        return VerifiedFile(converted, size, len(image.getbands()))


def verify_mask(source: Source, name: str, short_side: int | None) -> VerifiedFile:
    """Decode a mask, and convert it if it cannot be stored unchanged or its image is shrunk."""
    content = _read_content(source, name)
    with pixels.open_image(content or source, name) as opened:
        mask = pixels.load_mask(opened)
        size = (mask.height, mask.width)
        shrunk_size = compute_shrunk_size(size, short_side)
        is_storable = (
            shrunk_size == size
            and _get_png_format(content) in _MASK_PNG_FORMATS
            and "transparency" not in opened.info
            and pixels.get_exif_transpose(opened) is None
        )
        converted = None if is_storable else _encode_png(pixels.resize_mask(mask, shrunk_size))
        return VerifiedFile(converted, size, 1 if mask.mode == "L" else 2)


def compute_shrunk_size(size: tuple[int, ...], short_side: int | None) -> tuple[int, ...]:
    if short_side is None or min(size) <= short_side:
        return size
    return tuple(round(side * short_side / min(size)) for side in size)


def _read_content(source: Source, name: str) -> bytes:
    """Return the file's bytes, or no bytes for an image that is already open."""
    if isinstance(source, Image.Image):
        return b""
    with pixels.translate_image_errors(name), pixels.open_source(source, buffering=0) as file:
        return file.read()


def _verify_jpeg(content: bytes, name: str) -> VerifiedFile | None:
    """Return None for a JPEG that has to be converted, or that only Pillow can diagnose."""
    with pixels.translate_image_errors(name):
        try:
            height, width, colorspace, _ = simplejpeg.decode_jpeg_header(content)
            pixels.check_pixel_count(height, width)
            if colorspace not in CHANNELS_BY_COLORSPACE:
                return None
            # The smallest scale is the fastest, and still decodes every Huffman code.
            simplejpeg.decode_jpeg(content, "GRAY", min_height=1, min_width=1)
        except (ValueError, KeyError) as error:  # KeyError: unusual chroma subsampling.
            if _JPEG_DATA_LOSS.search(str(error)):
                raise
            return None
    if b"Exif\0" in content or b"tiff:Orientation" in content:
        with pixels.open_image(content, name) as image:
            if pixels.get_exif_transpose(image) is not None:
                return None
    return VerifiedFile(None, (height, width), CHANNELS_BY_COLORSPACE[colorspace])


def _get_png_format(content: bytes) -> bytes | None:
    return content[24:26] if content.startswith(png.FILE_PREFIX) else None


def _encode_png(image: Image.Image) -> bytes:
    image = image.copy()
    image.info = {}  # Pillow would write the source's colour profile and transparency.
    image.save(file := BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def _encode_jpeg(image: Image.Image) -> bytes:
    if max(image.size) > JPEG_MAX_SIDE:
        return _encode_png(image)
    image.info = {}  # Pillow would write the source's XMP, with its orientation.
    image.save(file := BytesIO(), "JPEG", quality=JPEG_QUALITY)
    return file.getvalue()
