"""The compiled kernels give the same bits as NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchwell._core.arrays import IndexedRows
from batchwell._core.options import Options
from tests.transforms import reference
from tests.transforms.support import assert_bit_identical, create_schema, transform_x

pytestmark = pytest.mark.slow

NORMALIZE_MODES = st.sampled_from(["standard", "global", "unit", "none"])
# Each pair of a stored and an output dtype is compiled separately.
IMAGE_DTYPE_PAIRS = [
    ("uint8", None),
    ("uint8", "float16"),
    ("uint8", "float64"),
    ("float16", None),
    ("float32", None),
]
TABLE_DTYPE_PAIRS = [*IMAGE_DTYPE_PAIRS, ("float64", None), ("int64", "float32")]


def generate_rows(shape, dtype, seed):
    rng = np.random.default_rng(seed)
    if dtype == "int64":
        return rng.integers(-(2**60), 2**60, shape)
    rows = rng.uniform(0, 255, shape).astype(dtype)
    if rows.dtype.kind == "f":
        rows[rng.random(shape) < 0.1] = np.nan
    return rows


def assert_equals_reference(rows, start, **options):
    options = {name: value for name, value in options.items() if value is not None}
    schema = create_schema(rows)
    indexes = np.random.default_rng(start).integers(len(rows), size=9).astype(np.uint32)
    rows.flags.writeable = False
    actual = transform_x(IndexedRows(rows, indexes), schema, start=start, **options)
    expected = reference.transform_rows(
        rows[indexes], schema.fields["x"].stats, Options.parse(options), start + np.arange(9)
    )
    assert_bit_identical(actual, expected)


@pytest.mark.parametrize(("stored_dtype", "dtype"), IMAGE_DTYPE_PAIRS)
@settings(max_examples=40)
@given(
    shape=st.tuples(st.integers(5, 24), st.integers(5, 24), st.integers(1, 5)),
    steps=st.lists(st.sampled_from(["crop:2", "flip", "cutout:5"]), unique=True),
    normalize=NORMALIZE_MODES,
    channels_first=st.booleans(),
    flatten=st.booleans(),
    seed=st.integers(0, 2**64 - 1),
    start=st.integers(0, 2**62),
)
def test_images_equal_numpy(
    stored_dtype, dtype, shape, steps, normalize, channels_first, flatten, seed, start
):
    rows = generate_rows((6, *shape), stored_dtype, seed)
    options = {"normalize": normalize, "channels_first": channels_first, "flatten": flatten}
    assert_equals_reference(rows, start, seed=seed, augment=",".join(steps), dtype=dtype, **options)


@pytest.mark.parametrize(("stored_dtype", "dtype"), TABLE_DTYPE_PAIRS)
@settings(max_examples=20)
@given(
    shape=st.tuples(st.integers(1, 700)) | st.tuples(st.integers(1, 300), st.integers(1, 4)),
    normalize=NORMALIZE_MODES,
    start=st.integers(0, 1000),
)
def test_features_equal_numpy(stored_dtype, dtype, shape, normalize, start):
    rows = generate_rows((12, *shape), stored_dtype, start)
    assert_equals_reference(rows, start, dtype=dtype, normalize=normalize)


@pytest.mark.parametrize("index", [-1, 3])
def test_index_outside_source_is_refused(index):
    rows = np.eye(3, dtype=np.float32)
    with pytest.raises(IndexError):
        transform_x(IndexedRows(rows, np.array([0, index])), create_schema(rows))


@pytest.mark.parametrize("options", [{}, {"augment": "flip", "normalize": "none"}])
def test_rows_of_wrong_shape_are_refused(options):
    schema = create_schema(np.zeros((2, 8, 8, 3), np.uint8))
    with pytest.raises(ValueError, match="reshape"):
        transform_x(np.zeros((2, 9, 8, 3), np.uint8), schema, **options)


@pytest.mark.parametrize("num_threads", [1, 3])
def test_large_block_is_split_into_tasks_without_changing_values(num_threads):
    rows = generate_rows((500, 32, 32, 3), "uint8", 0)
    options = {"augment": "crop:4,flip,cutout:8", "channels_first": True}
    schema = create_schema(rows[:10])
    stats = schema.fields["x"].stats
    expected = reference.transform_rows(rows, stats, Options.parse(options), range(500))
    assert_bit_identical(transform_x(rows, schema, num_threads=num_threads, **options), expected)
