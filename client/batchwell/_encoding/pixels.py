"""Decoding one file with Pillow: an image to upright grey or RGB pixels, a mask to its values."""

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import IO, TypeAlias

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from batchwell._core.arrays import Array
from batchwell._core.errors import BatchwellError

Source: TypeAlias = str | Path | bytes | memoryview | Image.Image

# Pillow supports dozens more, and passes some of them to external programs.
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "PPM", "WEBP")
MAX_PIXELS = 80_000_000
TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# In the arguments of Pillow's decoder: a raw mode such as RGB;16B, or a PPM file's maximum.
_16_BIT_DECODER_ARGUMENT = re.compile(r";16[BLN]|'\w+', 65535")


@contextmanager
def translate_image_errors(name: str) -> Iterator[None]:
    """Raise `BatchwellError` for whatever reading or decoding the image `name` raises."""
    try:
        yield
    except BatchwellError:
        raise
    except Image.DecompressionBombError as error:
        raise BatchwellError(
            f"{name} has more than the limit of {MAX_PIXELS:,} pixels. Shrink or remove it.",
            "too_large",
        ) from error
    except UnidentifiedImageError as error:
        raise BatchwellError(
            f"{name} is not an image in one of the formats {', '.join(FORMATS)}. "
            "Replace or remove it.",
            "bad_file",
        ) from error
    except Exception as error:  # Pillow's decoders raise many exception types on damaged data.
        system_error = getattr(error, "strerror", None)
        if system_error:
            problem = f"{system_error}. Check its path"
        else:
            problem = f"{error}. Replace or remove it"
        raise BatchwellError(f"The image {name} cannot be read: {problem}.", "bad_file") from error


@contextmanager
def open_image(source: Source, name: str) -> Iterator[Image.Image]:
    """Open `source` without decoding it. Errors in the `with` block name the image too."""
    with translate_image_errors(name):
        if isinstance(source, Image.Image):
            check_pixel_count(source.height, source.width)
            yield source
            return
        # Given a path, Pillow memory-maps an uncompressed TIFF, and corrupts a rotated one.
        with open_source(source) as file, Image.open(file, formats=FORMATS) as image:
            check_pixel_count(image.height, image.width)
            yield image


def open_source(source: str | Path | bytes | memoryview, buffering: int = -1) -> IO[bytes]:
    if isinstance(source, bytes | memoryview):
        return BytesIO(source)
    return open(source, "rb", buffering=buffering)  # noqa: PTH123 (a Path per file is slow)


def check_pixel_count(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise Image.DecompressionBombError


def has_16_bit_samples(image: Image.Image) -> bool:
    """Call before the image is loaded: Pillow reduces 16-bit colour to 8 bits as it decodes."""
    decoder_arguments = [str(tile[3]) for tile in getattr(image, "tile", ())]
    return image.mode.startswith("I") or any(
        map(_16_BIT_DECODER_ARGUMENT.search, decoder_arguments)
    )


def get_exif_transpose(image: Image.Image) -> Image.Transpose | None:
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, struct.error):  # Image viewers ignore unreadable EXIF too.
        return None
    return TRANSPOSE_BY_ORIENTATION.get(orientation)


def load_image(image: Image.Image) -> Image.Image:
    """Decode `image` to an upright image of mode L or RGB."""
    image = _apply_orientation(image)
    if image.mode in ("L", "RGB") and "transparency" not in image.info:
        return image
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips 16-bit values instead of scaling them.
        return Image.fromarray((_to_uint16(image) >> 8).astype(np.uint8))
    mode = "L" if _is_greyscale(image) else "RGB"
    if image.has_transparency_data:
        # Dropping the alpha channel would turn a black drawing on transparency all black.
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image.convert(mode)


def load_mask(image: Image.Image) -> Image.Image:
    """Decode `image` to an upright image of mode L or I;16. A palette image gives its indexes."""
    is_16_bit = has_16_bit_samples(image)
    image = _apply_orientation(image)
    if image.mode.startswith(("I", "F")):
        return Image.fromarray(_to_uint16(image))
    values = np.atleast_3d(np.asarray(image))
    if image.mode == "1":
        values = values != 0
    value_channels = values[..., :-1] if image.mode.endswith("A") else values
    alpha = values[..., value_channels.shape[2] :]
    has_one_value_per_pixel = (value_channels == values[..., :1]).all() and (alpha == 255).all()
    if is_16_bit or not has_one_value_per_pixel:
        raise ValueError(
            "a mask needs one class number per pixel, as in a greyscale or palette PNG, and this "
            f"one has the channels {image.mode}"
        )
    return Image.fromarray(values[..., 0].astype(np.uint8))


def resize_to_array(image: Image.Image, shape: tuple[int, ...] | None) -> Array:
    """Return an image of mode L or RGB as (height, width, channels), resized to `shape` if any."""
    if shape is not None:
        image = image.resize((shape[1], shape[0]), Image.Resampling.BILINEAR)
        # Converted last, so that stating the channels that would be detected changes no byte.
        if shape[2:]:
            image = image.convert("L" if shape[2] == 1 else "RGB")
    return np.frombuffer(image.tobytes(), np.uint8).reshape(image.height, image.width, -1)


def resize_mask(mask: Image.Image, size: tuple[int, ...]) -> Image.Image:
    """Resize to `size`, which is (height, width), without creating new values."""
    return mask.resize((size[1], size[0]), Image.Resampling.NEAREST)


def _apply_orientation(image: Image.Image) -> Image.Image:
    """`ImageOps.exif_transpose` also rewrites the other tags, and fails on a malformed one."""
    image.load()  # This transposes a TIFF, and removes its orientation tag.
    transpose = get_exif_transpose(image)
    return image if transpose is None else image.transpose(transpose)


def _to_uint16(image: Image.Image) -> Array:
    values = np.asarray(image)
    if image.mode == "F" or values.min() < 0 or values.max() > 0xFFFF:
        raise ValueError("its pixels are not 8-bit or 16-bit values")
    return values.astype(np.uint16)


def _is_greyscale(image: Image.Image) -> bool:
    if image.mode in ("P", "PA"):
        colours = np.asarray(image.convert("RGBA"))[..., :3]
        return bool((colours == colours[..., :1]).all())
    return Image.getmodebase(image.mode) == "L"
