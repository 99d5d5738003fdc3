"""Decoding and resizing, compared with Pillow."""

from io import BytesIO

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from batchwell._core import hashing
from batchwell._core.arrays import EncodedRows
from batchwell._core.schema import Roles, Schema
from batchwell._transforms.crop_boxes import Box, compute_centre_box, draw_random_box
from batchwell._transforms.decoding import decode_box, decode_image
from tests.support import encode_image
from tests.transforms.support import (
    assert_bit_identical,
    build_batch,
    describe_field,
    transform_x,
)

SIZES = st.tuples(st.integers(1, 70), st.integers(1, 70))


def generate_smooth_image(height, width, seed=0):
    noise = np.random.default_rng(seed).integers(0, 256, (5, 6, 3), np.uint8)
    return np.asarray(Image.fromarray(noise).resize((width, height), Image.Resampling.BICUBIC))


def get_random_box(size, position):
    return draw_random_box(size, 0.08, int(hashing.derive_key("resized_crop", 0)), position)


def resize_with_pillow(image, box, size):
    right, bottom = min(box.left + box.width, image.width), min(box.top + box.height, image.height)
    corners = box.left, box.top, right, bottom
    return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR, corners), float)


def resize_and_crop_centre(image, short_side, size):
    """torchvision's `Resize(short_side)` and `CenterCrop(size)`."""
    resized_size = [int(short_side * side / min(image.size)) for side in image.size]
    left, top = (round((side - size) / 2) for side in resized_size)
    resized = image.resize(resized_size, Image.Resampling.BILINEAR)
    return np.asarray(resized.crop((left, top, left + size, top + size)), float)


def decode_files(files, **options):
    return transform_x(EncodedRows.from_files(files), normalize="none", **options)


@pytest.mark.slow
@settings(max_examples=60)
@given(SIZES, SIZES, st.integers(1, 6), st.booleans(), st.sampled_from(["uint8", "float32"]))
def test_resize_equals_pillow_up_to_rounding(size, output_size, channel_count, is_random, dtype):
    images = np.random.default_rng(0).integers(0, 256, (1, *size, channel_count)).astype(dtype)
    options = {"augment": "resized_crop"} if is_random else {"crop_fraction": 0.9}
    [actual] = transform_x(images, image_size=output_size, normalize="none", **options)
    box = get_random_box(size, 0) if is_random else compute_centre_box(size, output_size, 0.9)
    for channel in range(channel_count):
        plane = Image.fromarray(images[0, ..., channel].astype(np.float32))
        difference = actual[..., channel] - resize_with_pillow(plane, box, output_size)
        assert np.abs(difference).max() < (0.51 if dtype == "uint8" else 0.01)


@pytest.mark.parametrize("size", [(75, 100), (101, 67), (32, 32), (9, 300)])
def test_centre_crop_equals_resize_followed_by_crop(size):
    pixels = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    [actual] = decode_files([encode_image(pixels, "PNG")], image_size=28, crop_fraction=0.875)
    assert np.abs(actual - resize_and_crop_centre(Image.fromarray(pixels), 32, 28)).max() <= 1


@pytest.mark.parametrize("augment", [None, "resized_crop"])
def test_each_stored_file_type_decodes_like_pillow(augment):
    colour, large = generate_smooth_image(190, 150), generate_smooth_image(801, 1003)
    files = [
        encode_image(colour, "JPEG", quality=90),
        encode_image(colour, "JPEG", quality=90, progressive=True, subsampling=0),
        encode_image(colour[..., 0], "JPEG"),
        encode_image(large, "JPEG", quality=90),
        encode_image(colour[:1, :1], "JPEG"),
        encode_image(colour, "PNG"),
        encode_image(colour[..., 0], "PNG"),
    ]
    images = decode_files(files, image_size=48, augment=augment)
    for position, (file, actual) in enumerate(zip(files, images, strict=True)):
        image = Image.open(BytesIO(file)).convert("RGB")
        if augment:
            box = get_random_box(image.size[::-1], position)
            expected = resize_with_pillow(image, box, (48, 48))
        else:
            expected = resize_and_crop_centre(image, 48, 48)
        assert np.abs(actual - expected).mean() < 1.5, position


@pytest.mark.parametrize(
    "save_options",
    [{}, {"progressive": True}, {"restart_marker_rows": 1}, {"comment": b"\xff\xc0" * 9}],
)
def test_lines_below_box_are_not_decoded(save_options):
    pixels = np.random.default_rng(0).integers(0, 256, (200, 64, 3), np.uint8)
    file = encode_image(pixels, "JPEG", **save_options)
    for bottom in range(40, 60):
        box = Box(0, 0, bottom, 64)
        actual, _ = decode_box(memoryview(file), box, (64, 64, 3), is_approximate=False)
        assert len(actual) < 70
        assert np.array_equal(actual[: bottom + 1], decode_image(file, 3)[: bottom + 1])


def test_encoded_images_default_to_224_pixels():
    files = [encode_image(generate_smooth_image(30, 40), "JPEG")]
    assert decode_files(files).shape == (1, 224, 224, 3)


def test_pixels_do_not_depend_on_thread_count():
    files = [encode_image(generate_smooth_image(40 + n, 90 - n, n), "JPEG") for n in range(40)]
    options = {"augment": "resized_crop,flip", "image_size": 32}
    expected = decode_files(files, num_threads=1, **options)
    for num_threads in (2, 7):
        assert_bit_identical(decode_files(files, num_threads=num_threads, **options), expected)


@pytest.mark.parametrize("options", [{"crop_fraction": 0.7}, {"augment": "resized_crop,flip"}])
def test_encoded_mask_holds_label_of_nearest_image_pixel(options):
    # A ramp's value is its coordinate, and a bilinear filter interpolates it.
    ramps = [np.indices((30 + n, 50 - n), np.uint8).transpose(1, 2, 0) for n in range(12)]
    images = [encode_image(5 * ramp[..., [0, 1, 1]], "PNG") for ramp in ramps]
    stored = {"x": EncodedRows.from_files(images)}
    for axis, name in enumerate(["row", "column"]):
        masks = [encode_image(5 * ramp[..., axis], "PNG") for ramp in ramps]
        stored[name] = EncodedRows.from_files(masks)
    fields = {name: describe_field(stored[name], "mask") for name in ("row", "column")}
    schema = Schema(fields=fields | {"x": describe_field(stored["x"])}, roles=Roles(x="x"))
    options |= {"image_size": (64, 56), "normalize": "none"}

    [images] = build_batch(schema, stored, ["x"], **options)
    for axis, name in enumerate(["row", "column"]):
        [masks] = build_batch(schema, {name: stored[name]}, [name], **options)
        assert not (masks % 5).any()
        assert np.abs(masks.astype(int) - images[..., axis]).max() <= 3


def test_random_boxes_have_torchvision_distribution():
    boxes = np.array([draw_random_box((375, 500), 0.08, 1, position) for position in range(4000)])
    top, left, height, width = boxes.T
    rng = np.random.default_rng(0)
    areas = rng.uniform(0.08, 1, 40_000) * 375 * 500
    ratios = np.exp(rng.uniform(np.log(3 / 4), np.log(4 / 3), 40_000))
    heights, widths = np.sqrt(areas / ratios).round(), np.sqrt(areas * ratios).round()
    is_accepted = (heights <= 375) & (widths <= 500)

    quantiles = np.linspace(0.1, 0.9, 9)
    for actual, expected in [
        (height * width, areas[is_accepted]),
        (width / height, ratios[is_accepted]),
        ((top + 0.5) / (376 - height), rng.random(40_000)),
        ((left + 0.5) / (501 - width), rng.random(40_000)),
    ]:
        fractions = (actual[:, None] < np.quantile(expected, quantiles)).mean(axis=0)
        assert np.abs(fractions - quantiles).max() < 0.03
    assert (top + height).max() == 375
    assert (left + width).max() == 500


def test_panorama_gets_centre_box_of_widest_aspect_ratio():
    assert draw_random_box((30, 3000), 0.08, 1, 0) == (0, 1480, 30, 40)


@pytest.mark.slow
def test_photographs_are_within_two_grey_levels_of_pillow(shared):
    paths = sorted(shared.glob("data/photos/*.JPEG"))[::5]
    files = [path.read_bytes() for path in paths]
    centre_crops = decode_files(files, crop_fraction=0.875)
    random_crops = decode_files(files, augment="resized_crop")
    differences = []
    for position, path in enumerate(paths):
        image = Image.open(path).convert("RGB")
        top, left, height, width = get_random_box(image.size[::-1], position)
        cropped = image.crop((left, top, left + width, top + height))
        expected = np.asarray(cropped.resize((224, 224), Image.Resampling.BILINEAR), float)
        centre_difference = centre_crops[position] - resize_and_crop_centre(image, 256, 224)
        differences.append([centre_difference, random_crops[position] - expected])
    centre_mean, random_mean = np.abs(differences).mean(axis=(0, 2, 3, 4))
    assert centre_mean < 0.5
    assert random_mean < 2
