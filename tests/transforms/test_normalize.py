import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchwell import BatchwellError
from tests.transforms.support import create_schema, transform_x

IMAGES = np.random.default_rng(0).integers(1, 256, (300, 6, 8, 3), np.uint8) | np.uint8(
    [0, 32, 128]
)
IMAGES_SCHEMA = create_schema(IMAGES)
FLOAT32_MAX = np.finfo(np.float32).max


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_each_mode_matches_its_definition(dtype):
    def assert_normalized(rows, normalize, expected):
        actual = transform_x(rows, normalize=normalize, dtype=dtype)
        assert actual.dtype == dtype
        assert np.allclose(actual, expected, rtol=0, atol=8 * np.finfo(dtype).eps + 1e-13)

    x, axes = IMAGES.astype(float), (0, 1, 2)
    assert_normalized(IMAGES, "standard", (x - x.mean(axes)) / x.std(axes))
    assert_normalized(IMAGES, "global", (x - x.mean()) / x.std())
    assert_normalized(IMAGES, "unit", x / 255)
    assert_normalized(x, "unit", (x - x.min(axes)) / np.ptp(x, axes))
    assert_normalized(IMAGES, "imagenet", (x / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225])
    assert_normalized(IMAGES, "none", x)


def test_none_keeps_stored_dtype():
    actual = transform_x(IMAGES, normalize="none")
    assert actual.dtype == np.uint8
    assert np.array_equal(actual, IMAGES)


def test_unit_is_an_exact_division():
    assert np.array_equal(transform_x(IMAGES, normalize="unit"), IMAGES / np.float32(255))


@pytest.mark.parametrize("images", [IMAGES, IMAGES / np.float32(255)])
def test_explicit_mean_and_std_are_on_unit_scale(images):
    actual = transform_x(images, mean=(0.1, 0.2, 0.3), std=0.5)
    assert np.allclose(actual, (IMAGES / 255 - [0.1, 0.2, 0.3]) / 0.5, atol=1e-6)


@pytest.mark.parametrize(
    ("images", "message"),
    [(IMAGES[..., :1], "have 1 channel"), (IMAGES.astype(np.float32), "values from 0 to 1")],
)
def test_imagenet_refuses_images_of_other_channels_or_scale(images, message):
    with pytest.raises(BatchwellError, match=message):
        transform_x(images, normalize="imagenet")


def test_layout_options_only_move_values():
    default = transform_x(IMAGES)
    assert np.array_equal(transform_x(IMAGES, flatten=True), default.reshape(300, -1))
    assert np.array_equal(transform_x(IMAGES, channels_first=True), default.transpose(0, 3, 1, 2))


@settings(max_examples=25)
@given(st.integers(0, 299), st.integers(0, 299))
def test_row_does_not_depend_on_its_block(start, stop):
    actual = transform_x(IMAGES[start:stop], IMAGES_SCHEMA)
    assert np.array_equal(actual, transform_x(IMAGES, IMAGES_SCHEMA)[start:stop])


@pytest.mark.parametrize("normalize", ["standard", "unit"])
def test_constant_feature_becomes_zero(normalize):
    rows = np.float32([[0.1, number] for number in range(7)])
    assert not transform_x(rows, normalize=normalize)[:, 0].any()


def test_missing_values_are_filled_with_mean():
    rows = np.float32([[1, np.nan], [np.nan, np.nan], [5, np.nan]])
    assert transform_x(rows, normalize="none").tolist() == [[1, 0], [3, 0], [5, 0]]
    assert transform_x(rows).tolist() == [[-1, 0], [0, 0], [1, 0]]


def test_large_offsets_keep_their_precision():
    timestamps = 1.7e9 + np.arange(3.0)[:, None]
    assert np.allclose(transform_x(timestamps).ravel(), [-(1.5**0.5), 0, 1.5**0.5])


@pytest.mark.parametrize("normalize", ["standard", "global", "unit"])
@pytest.mark.parametrize(
    "column",
    [[2e-38] + [0] * 199, [1e-45, 0], [-FLOAT32_MAX, 0, FLOAT32_MAX], [-3e38] + [3e38] * 9],
)
def test_extreme_float32_columns_are_normalized_correctly(column, normalize):
    rows = np.float32(column)[:, None]
    x = rows.astype(np.float64)
    expected = (x - x.min()) / np.ptp(x) if normalize == "unit" else (x - x.mean()) / x.std()
    assert np.allclose(transform_x(rows, normalize=normalize), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("value", "dtype"), [(np.float32(70_000), "float16"), (np.float64(-1e39), "float32")]
)
@pytest.mark.parametrize("is_in_statistics", [True, False])
def test_value_past_range_of_dtype_is_an_error(value, dtype, is_in_statistics):
    rows = np.array([[0], [1], [value]], value.dtype)
    schema = create_schema(rows if is_in_statistics else rows[:2])
    with pytest.raises(BatchwellError, match=f"past the range of {dtype}") as raised:
        transform_x(rows, schema, normalize="none", dtype=dtype)
    assert raised.value.code == "bad_option"


def test_pixel_that_overflows_after_normalization_is_an_error():
    training_rows = np.zeros((100_000, 1), np.uint8)
    training_rows[0] = 1
    with pytest.raises(BatchwellError, match="past the range of float16"):
        transform_x(np.uint8([[255]]), create_schema(training_rows), dtype="float16")
