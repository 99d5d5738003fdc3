from itertools import permutations

import numpy as np
import pytest

from batchwell import BatchwellError
from tests.transforms.support import create_schema, transform_x

IMAGES = np.random.default_rng(0).integers(1, 256, (300, 6, 8, 3), np.uint8)
SCHEMA = create_schema(IMAGES)


def augment_images(augment, images=IMAGES, **options):
    return transform_x(images, SCHEMA, augment=augment, normalize="none", **options)


def test_crop_takes_every_window_of_padded_image():
    corners = set()
    for image, cropped in zip(IMAGES, augment_images("crop:2"), strict=True):
        padded = np.pad(image, [(2, 2), (2, 2), (0, 0)])
        [corner] = [
            (y, x) for y, x in np.ndindex(5, 5) if (padded[y:, x:][:6, :8] == cropped).all()
        ]
        corners.add(corner)
    assert len(corners) == 25


def test_flip_mirrors_about_half():
    actual = augment_images("flip")
    is_mirrored = (actual == IMAGES[:, :, ::-1]).all(axis=(1, 2, 3))
    assert np.array_equal(actual[~is_mirrored], IMAGES[~is_mirrored])
    assert 120 < is_mirrored.sum() < 180


def test_cutout_fills_one_square_with_mean_colour():
    actual, sizes = augment_images("cutout:4"), set()
    is_filled = (actual != IMAGES).any(axis=3)
    assert (actual[is_filled] == IMAGES.mean(axis=(0, 1, 2)).round()).all()
    for square in is_filled:
        height, width = square.any(axis=1).sum(), square.any(axis=0).sum()
        assert square.sum() == height * width
        sizes.add((height, width))
    assert sizes == {(height, width) for height in (2, 3, 4) for width in (2, 3, 4)}


@pytest.mark.parametrize(
    "augment", [*map(",".join, permutations(["crop:2", "flip", "cutout:3"])), "resized_crop"]
)
def test_augmentation_depends_only_on_seed_and_position(augment):
    original = IMAGES.copy()
    expected = augment_images(augment)
    assert np.array_equal(augment_images(augment, IMAGES[77:], start=77), expected[77:])
    assert not np.array_equal(augment_images(augment, seed=1), expected)
    assert not np.array_equal(augment_images(augment, start=300), expected)
    assert np.array_equal(IMAGES, original)


@pytest.mark.parametrize(("side", "padding"), [(256, 224), (32, 28), (28, 24), (32, 64)])
def test_crop_of_mostly_padding_is_an_error_that_names_the_fix(side, padding):
    images = np.zeros((1, side, side, 1), np.uint8)
    with pytest.raises(BatchwellError, match=f"image_size={padding} with augment='resized_crop'"):
        transform_x(images, augment=f"crop:{padding}")


def test_cutout_larger_than_image_is_an_error():
    with pytest.raises(BatchwellError, match="only 6 pixels"):
        augment_images("cutout:7")
