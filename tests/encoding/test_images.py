import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

from batchwell import BatchwellError
from batchwell._encoding import png
from batchwell._encoding.images import decode_images, iter_decoded_blocks
from tests.readers.samples import (
    encode_image,
    make_noise,
    read_files,
    write_file,
    write_files,
)

GREY, COLOUR = make_noise(4, 6), make_noise(4, 6, 3)


def decode_all(*sources, shape=None):
    """Without a `shape`, the images keep the size and channels that they all have."""
    names = [f"image{index}" for index in range(len(sources))]
    if shape is not None and len(shape) == 3:
        return decode_images(sources, names, shape)
    blocks = list(iter_decoded_blocks(sources, names, shape))
    for block in blocks:
        if isinstance(block, BatchwellError):
            raise block
    return np.concatenate([block.pixels for block in blocks])


def encode_chunk(chunk_type, content):
    body = chunk_type + content
    return struct.pack(">I", len(content)) + body + struct.pack(">I", zlib.crc32(body))


def encode_png(width, height, colour, lines):
    header = struct.pack(">IIBBBBB", width, height, 8, colour, 0, 0, 0)
    data = zlib.compress(lines)
    chunks = [(b"IHDR", header), (b"IDAT", data[:5]), (b"IDAT", data[5:]), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(encode_chunk(*pair) for pair in chunks)


@given(st.integers(1, 9), st.integers(1, 9), st.sampled_from([1, 3]), st.integers(0, 99))
def test_png_fast_path_equals_pillow_for_every_filter(width, height, channels, seed):
    lines = make_noise(5, height, 1 + width * channels, seed=seed)
    lines[..., 0] %= 5
    files = [encode_png(width, height, channels - 1, image.tobytes()) for image in lines]
    assert all(map(png.decompress_scanlines, files))
    expected = [np.atleast_3d(Image.open(io.BytesIO(file))) for file in files]
    assert_array_equal(decode_all(*files), expected)


def test_every_greyscale_mode_has_one_channel():
    grey = Image.fromarray(GREY)
    variants = [grey, grey.convert("P"), grey.convert("LA"), GREY.astype(np.uint16) * 257]
    assert_array_equal(decode_all(*map(encode_image, variants)), [GREY[..., None]] * 4)


def test_transparency_becomes_white():
    pixels = np.array([[[0, 0, 0, 0], [9, 8, 7, 255]]], np.uint8)
    assert decode_all(encode_image(pixels)).tolist() == [[[[255, 255, 255], [9, 8, 7]]]]


@pytest.mark.parametrize("image_format", ["PNG", "TIFF", "WEBP"])
def test_exif_rotation_is_applied(image_format):
    exif = Image.Exif()
    exif[0x0112] = 6
    file = encode_image(COLOUR, image_format, exif=exif, lossless=True)
    assert_array_equal(decode_all(file, file), [np.rot90(COLOUR, -1)] * 2)


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("image_format", ["PNG", "TIFF"])
def test_every_orientation_equals_pillow_exif_transpose(tmp_path, image_format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    file = encode_image(GREY, image_format, exif=exif)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    # Padded, since small files are read whole before Pillow sees them.
    assert_array_equal(
        decode_all(write_file(tmp_path, "a", file + bytes(1 << 15)))[0, ..., 0], expected
    )


def test_malformed_exif_is_ignored():
    rotated = struct.pack("<HHII", 0x0112, 3, 1, 6)
    resolution_as_text = struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + rotated + resolution_as_text + bytes(4)
    assert decode_all(encode_image(COLOUR, "JPEG", exif=exif)).shape == (1, 6, 4, 3)
    assert_array_equal(decode_all(encode_image(COLOUR, exif=b"Exif\0\0not a header")), [COLOUR])


@pytest.mark.parametrize("shape", [None, (3, 9), (7, 2, 1), (4, 6, 3)])
@pytest.mark.parametrize("image_format", ["PNG", "JPEG", "GIF"])
def test_single_image_decodes_to_the_pixels_that_add_stored(tmp_path, shape, image_format):
    files = [
        encode_image(COLOUR, image_format),
        encode_image(GREY, image_format),
        encode_image(COLOUR, image_format),
    ]
    [part] = read_files(
        write_files(tmp_path, {f"{n}.png": file for n, file in enumerate(files)}), shape=shape
    )
    for file, row in zip(files, part.x, strict=True):
        for source in (file, write_file(tmp_path, "image", file), Image.open(io.BytesIO(file))):
            assert_array_equal(decode_all(source, shape=row.shape)[0], row)


@pytest.mark.parametrize(
    ("sources", "shape", "cause"),
    [
        ([encode_image(GREY), encode_image(COLOUR)[:-40]], None, "image1 cannot be read"),
        ([encode_image(COLOUR, "PCX")], None, "image0 is not an image"),
        ([encode_image(GREY.astype(np.float32), "TIFF")], None, "8-bit or 16-bit"),
        ([encode_png(9000, 9000, 0, b"")], (8, 8), "limit of 80,000,000 pixels"),
        ([encode_png(90_000, 90_000, 0, b"")], None, "limit of 80,000,000 pixels"),
    ],
)
def test_unreadable_image_error_names_the_cause(sources, shape, cause):
    with pytest.raises(BatchwellError, match=cause):
        decode_all(*sources, shape=shape)
