"""Image files become decoded rows, or stay encoded once they are verified."""

import shutil
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
import simplejpeg
from numpy.testing import assert_array_equal
from PIL import Image

from batchwell._encoding.images import decode_images
from batchwell._encoding.storable import to_storable_image
from batchwell._transforms.decoding import decode_image as decode_stored_image
from batchwell_service.readers import ReadOptions, read_parts
from batchwell_service.readers.encoded_images import EncodedImages
from tests.readers.samples import (
    decode_image,
    encode_image,
    get_read_error,
    make_noise,
    read_files,
    write_files,
)

GREY, COLOUR = make_noise(4, 6), make_noise(4, 6, 3)
PHOTO = np.asarray(Image.fromarray(COLOUR).resize((60, 40), Image.Resampling.BICUBIC))
JPEG = encode_image(PHOTO, "JPEG")


def make_exif(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def encode_16_bit_png(pixels):
    """Pillow cannot write 16-bit colour."""
    height, width = pixels.shape[:2]
    header = struct.pack(">IIBBBBB", width, height, 16, 2 if pixels.ndim == 3 else 0, 0, 0, 0)
    lines = b"".join(b"\0" + line.astype(">u2").tobytes() for line in pixels)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(lines), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def write_images(directory, contents):
    return write_files(directory, {f"{n}.JPEG": content for n, content in enumerate(contents)})


UNCHANGED_FILES = {
    "baseline": JPEG,
    "progressive": encode_image(PHOTO, "JPEG", progressive=True),
    "greyscale": encode_image(PHOTO[..., 0], "JPEG"),
    "upright EXIF": encode_image(PHOTO, "JPEG", exif=make_exif(1)),
    "PNG": encode_image(PHOTO),
}
CONVERTED_FILES = {
    "CMYK": encode_image(Image.fromarray(PHOTO).convert("CMYK"), "JPEG"),
    "rotated JPEG": encode_image(PHOTO, "JPEG", exif=make_exif(6)),
    "rotated PNG": encode_image(PHOTO, exif=make_exif(8)),
    "alpha": encode_image(np.dstack([PHOTO, PHOTO[..., 0]])),
    "transparent colour": encode_image(PHOTO, transparency=tuple(PHOTO[0, 0].tolist())),
    "palette": encode_image(Image.fromarray(PHOTO).quantize()),
    "16 bits": encode_16_bit_png(PHOTO.astype(np.uint16) * 257),
    "WebP": encode_image(PHOTO, "WEBP"),
    "extraneous bytes": JPEG[:-2] + b"padding " * 4 + JPEG[-2:],
}


def test_one_colour_image_gives_all_rows_three_channels(tmp_path):
    cmyk = encode_image(Image.fromarray(COLOUR).convert("CMYK"), "TIFF")
    files = [*[encode_image(GREY)] * 300, encode_image(COLOUR), cmyk, encode_image(GREY)]
    [part] = read_files(write_images(tmp_path, files))
    expanded = np.dstack([GREY] * 3)
    assert_array_equal(part.x, [*[expanded] * 300, COLOUR, COLOUR, expanded])


def test_images_of_different_sizes_stay_encoded_with_their_pixels(tmp_path):
    originals = list((UNCHANGED_FILES | CONVERTED_FILES).values())
    [part] = read_files(write_images(tmp_path, originals))
    stored = list(map(bytes, part.x.sources))
    assert part.x.shape == (len(originals), 0, 0, 3)
    assert stored[: len(UNCHANGED_FILES)] == list(UNCHANGED_FILES.values())
    assert not set(stored) & set(CONVERTED_FILES.values())
    for original, content in zip(originals, stored, strict=True):
        assert to_storable_image(original, "image") == content
        pixels = decode_stored_image(memoryview(content), 3)
        [expected] = decode_images([original], ["image"], pixels.shape)
        assert np.abs(pixels.astype(int) - expected).max() <= (2 if content == original else 0)
    assert decode_image(stored[len(UNCHANGED_FILES) + 1]).shape == (60, 40, 3)


def test_images_of_one_size_stay_encoded_only_on_request(tmp_path):
    write_images(tmp_path, [UNCHANGED_FILES["greyscale"]] * 2)
    assert read_files(tmp_path)[0].x.shape == (2, 40, 60, 1)
    assert read_files(tmp_path, keep_encoded=True)[0].x.shape == (2, 0, 0, 1)


def test_one_channel_option_converts_colour_images(tmp_path):
    [part] = read_files(write_images(tmp_path, [JPEG]), keep_encoded=True, channels=1)
    assert (part.x.shape, decode_image(part.x.sources[0]).shape) == ((1, 0, 0, 1), (40, 60))


def test_short_side_shrinks_only_larger_images_to_jpeg(tmp_path):
    files = [encode_image(PHOTO), CONVERTED_FILES["rotated JPEG"], encode_image(COLOUR)]
    [part] = read_files(write_images(tmp_path, files), short_side=20)
    landscape, portrait, small = map(bytes, part.x.sources)
    assert simplejpeg.decode_jpeg(landscape).shape == (20, 30, 3)
    assert simplejpeg.decode_jpeg(portrait).shape == (30, 20, 3)
    assert small == files[2]


def test_chunks_hold_every_file_in_order(monkeypatch):
    monkeypatch.setattr("batchwell_service.readers.encoded_images.CHUNK_BYTES", 4)
    files = [b"a", b"bcd", b"efghi", b"j"]
    chunks = list(EncodedImages.from_sources(map(memoryview, files)).iter_chunks())
    assert [len(chunk) for chunk in chunks] == [2, 1, 1]
    assert b"".join(chunk.data.tobytes() for chunk in chunks) == b"abcdefghij"


@pytest.mark.parametrize(
    "damaged",
    [b"", b"<html>", JPEG[:-200], JPEG[:-300] + JPEG[-2:], encode_image(PHOTO)[:-200]],
    ids=[
        "empty",
        "not an image",
        "truncated JPEG",
        "JPEG without its last blocks",
        "truncated PNG",
    ],
)
def test_damaged_file_is_found_although_it_stays_encoded(tmp_path, damaged):
    write_images(tmp_path, [JPEG, damaged, encode_image(COLOUR)])
    message = get_read_error(tmp_path)
    assert "1.JPEG" in message and "--skip-unreadable" in message
    [part] = read_files(tmp_path, skip_unreadable=True)
    assert (part.row_files, part.unreadable) == (["0.JPEG", "2.JPEG"], {"1.JPEG"})
    assert list(part.x.sources) == [JPEG, encode_image(COLOUR)]


@pytest.mark.parametrize("keep_encoded", [False, True])
@pytest.mark.parametrize("pixels", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("scale", [1, 16])
def test_16_bit_files_that_would_turn_black_are_refused(tmp_path, pixels, scale, keep_encoded):
    write_images(tmp_path, [encode_16_bit_png(pixels.astype(np.uint16) * scale)] * 2)
    assert "12 of their 16 bits" in get_read_error(tmp_path, keep_encoded=keep_encoded)


@pytest.mark.parametrize("pixels", [GREY.astype(np.uint16) * 257, GREY // 64])
def test_full_range_16_bit_files_and_dark_8_bit_files_are_read(tmp_path, pixels):
    [part] = read_files(write_images(tmp_path, [encode_image(pixels)]))
    assert_array_equal(part.x[0, ..., 0], pixels.astype(np.uint8))


def test_white_drawings_on_transparency_are_refused(tmp_path):
    drawings = make_noise(2, 4, 4, 4)
    drawings[..., :3] = 255
    assert "transparency" in get_read_error(write_images(tmp_path, map(encode_image, drawings)))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shape": (4, 6, 2)}, "1 or 3 channels"),
        ({"shape": (4, 6), "keep_encoded": True}, "--keep-encoded"),
        ({"shape": (4, 6), "short_side": 4}, "--short-side"),
    ],
)
def test_invalid_image_options_are_refused(tmp_path, options, cause):
    assert cause in get_read_error(write_images(tmp_path, [JPEG]), code="bad_option", **options)


def test_decoded_images_that_exceed_the_free_space_are_refused(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    write_images(tmp_path, [encode_image(COLOUR)] * 100)
    assert "--keep-encoded" in get_read_error(tmp_path, code="too_large")


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"keep_encoded": True}], ids=["decoded", "encoded"])
def test_memory_does_not_grow_with_the_pixels(tmp_path, monkeypatch, options):
    monkeypatch.setattr("batchwell._encoding.images.count_usable_cores", lambda: 2)
    image = make_noise(200, 200, 3)
    write_images(
        tmp_path, [encode_image(image, "BMP")] + [encode_image(image, "JPEG", quality=99)] * 300
    )
    tracemalloc.start()
    with read_parts([tmp_path], ReadOptions(**options)) as [part]:
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak_bytes < part.row_count * image.nbytes / 8
