"""Pairing image files with mask files."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from tests.readers.samples import (
    decode_image,
    encode_image,
    encode_npy,
    get_read_error,
    get_skipped_files,
    make_noise,
    read_files,
    write_files,
)

IMAGES = make_noise(3, 8, 6, 3)
MASKS = IMAGES[..., 0] % 3 * 2


def make_pairs(image_pattern="images/{}.png", mask_pattern="masks/{}.png", masks=MASKS):
    files = {image_pattern.format(n): encode_image(image) for n, image in enumerate(IMAGES)}
    return files | {mask_pattern.format(n): encode_image(mask) for n, mask in enumerate(masks)}


def to_palette_image(indexes):
    image = Image.fromarray(indexes)
    image.putpalette(make_noise(768).tobytes())
    return image


@pytest.mark.parametrize(
    ("image_pattern", "mask_pattern", "split"),
    [
        ("images/{}.png", "masks/{}.png", None),
        ("images/{}.jpg", "annotations/trimaps/{}.png", None),
        ("JPEGImages/{}.jpg", "SegmentationClass/{}.png", None),
        ("train/images/{}.png", "train/labels/{}.png", "train"),
        ("img_dir/val/{}.png", "ann_dir/val/{}.png", "val"),
        ("train_images/{}.png", "train_masks/{}.png", "train"),
        ("train/car{}.jpg", "train_masks/car{}_mask.gif", "train"),
        ("images/scene{0}/a.png", "masks/scene{0}/a.png", None),
        ("scan{}.png", "scan{}_mask.png", None),
    ],
)
def test_each_image_gets_its_own_mask(tmp_path, image_pattern, mask_pattern, split):
    [part] = read_files(write_files(tmp_path, make_pairs(image_pattern, mask_pattern)))
    assert (part.kinds, part.split) == ({"image": "image", "mask": "mask"}, split)
    assert_array_equal(part.x, IMAGES)
    assert_array_equal(part.arrays["mask"], MASKS, strict=True)
    assert part.label == "mask"


def test_masks_with_equal_names_are_paired_within_their_split_or_class(tmp_path):
    for directory, masks in (("cat", MASKS), ("dog", MASKS + 1)):
        write_files(tmp_path / directory, make_pairs(masks=masks))
    [part] = read_files(tmp_path)
    assert part.columns[part.label].tolist() == ["cat"] * 3 + ["dog"] * 3
    assert_array_equal(part.arrays["mask"], [*MASKS, *MASKS + 1])


@pytest.mark.parametrize("keep_encoded", [False, True])
@pytest.mark.parametrize(
    ("masks", "expected"),
    [
        (list(map(to_palette_image, MASKS)), MASKS),
        (np.stack([MASKS] * 3, -1), MASKS),
        (MASKS > 0, (MASKS > 0).astype(np.uint8)),
        (
            [MASKS[0], *MASKS[1:] * np.uint16(1000)],
            np.uint16([MASKS[0], *MASKS[1:] * np.uint16(1000)]),
        ),
    ],
    ids=["palette", "grey as RGB", "one bit", "8 and 16 bits"],
)
def test_masks_keep_their_class_numbers(tmp_path, masks, expected, keep_encoded):
    [part] = read_files(write_files(tmp_path, make_pairs(masks=masks)), keep_encoded=keep_encoded)
    rows = part.arrays["mask"]
    assert rows.dtype == expected.dtype
    assert_array_equal(list(map(decode_image, rows.sources)) if keep_encoded else rows, expected)


@pytest.mark.parametrize("options", [{"shape": (4, 3)}, {"short_side": 3}])
def test_masks_are_resized_with_nearest_neighbour(tmp_path, options):
    [part] = read_files(write_files(tmp_path, make_pairs()), **options)
    rows = part.arrays["mask"]
    masks = rows if "shape" in options else list(map(decode_image, rows.sources))
    assert_array_equal(masks, MASKS[:, 1::2, 1::2])


@pytest.mark.parametrize("options", [{}, {"shape": (4, 3)}, {"keep_encoded": True}])
def test_mask_of_another_size_is_refused(tmp_path, options):
    write_files(tmp_path, make_pairs() | {"masks/1.png": encode_image(MASKS[1].T.copy())})
    expected = "images/1.png, field 'mask': the mask is 6 x 8 and its image is 8 x 6"
    assert expected in get_read_error(tmp_path, **options)


def test_image_without_a_mask_is_refused_unless_masks_are_dropped(tmp_path):
    write_files(tmp_path, make_pairs(masks=MASKS[:2]))
    assert "images/2.png, field 'mask': the image has no mask" in get_read_error(tmp_path)
    [part] = read_files(tmp_path, dropped_names=["mask"])
    assert (part.row_count, part.arrays, part.dropped) == (3, {}, ["mask"])


def test_mask_without_an_image_is_reported(tmp_path):
    parts = read_files(write_files(tmp_path, make_pairs(masks=[*MASKS, MASKS[0]])))
    assert list(get_skipped_files(parts)) == ["masks/3.png"]


def test_colour_coded_mask_is_refused(tmp_path):
    message = get_read_error(write_files(tmp_path, make_pairs(masks=IMAGES)))
    assert "field 'mask'" in message and "one class number per pixel" in message


def test_masks_beside_a_directory_of_unknown_role_are_not_a_class(tmp_path):
    assert "rename scans/" in get_read_error(write_files(tmp_path, make_pairs("scans/{}.png")))


def test_row_is_skipped_if_its_image_or_its_mask_is_unreadable(tmp_path):
    write_files(tmp_path, make_pairs() | {"images/0.png": b"", "masks/2.png": b""})
    [part] = read_files(tmp_path, skip_unreadable=True)
    assert_array_equal(part.x, IMAGES[1:2])
    assert_array_equal(part.arrays["mask"], MASKS[1:2])


@pytest.mark.parametrize("extensions", [("npy", "npy"), ("npy", "png"), ("png", "npy")], ids=str)
def test_images_or_masks_may_be_npy_files(tmp_path, extensions):
    for directory, rows, extension in zip(
        ("images", "masks"), (IMAGES, MASKS), extensions, strict=True
    ):
        encode = encode_npy if extension == "npy" else encode_image
        write_files(tmp_path / directory, {f"{n}.{extension}": encode(rows[n]) for n in range(3)})
    [part] = read_files(tmp_path)
    assert_array_equal(part.x, IMAGES)
    assert_array_equal(part.arrays["mask"], MASKS)
    assert not get_skipped_files([part])
