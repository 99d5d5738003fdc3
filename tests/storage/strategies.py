"""Hypothesis strategies for datasets of any schema, and a comparison of two datasets."""

import numpy as np
from hypothesis import strategies as st

from batchwell._core.arrays import DTYPES, EncodedRows
from tests.support import encode_image, make_dataset, read_field

FIELD_NAMES = ["tokens", "label", "split", "Label_number", "a/b", 'q"uote', "größe", "x0", "=1+1"]
CLASS_NAMES = ["zebra", "=1+1", "NA", 'a, "b"\nc', "007", ""]


def generate_array(rng, shape, dtype):
    """Return values that include the extremes of an integer dtype, or NaN and -0.0."""
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        values = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        special_values = [limits.min, limits.max]
    else:
        values, special_values = rng.normal(size=shape).astype(dtype), [np.nan, -0.0]
    is_special = rng.random(shape) < 0.2
    values[is_special] = rng.choice(np.array(special_values, dtype), is_special.sum())
    return values


@st.composite
def datasets(draw, allow_encoded=True):
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    row_count, is_encoded = draw(st.integers(1, 9)), allow_encoded and draw(st.booleans())
    names = draw(st.lists(st.sampled_from(FIELD_NAMES), min_size=1, max_size=4, unique=True))
    kinds = {
        name: draw(st.sampled_from(["features", "image", "mask", "class", "raw"])) for name in names
    }
    fields = {
        name: _draw_rows(draw, rng, row_count, kind, is_encoded) for name, kind in kinds.items()
    }

    roles = {}
    if kinds[names[0]] in ("features", "image", "raw") and draw(st.booleans()):
        roles["x"] = names[0]
    if len(names) > 1 and draw(st.booleans()):
        roles["y"] = names[1]
    if draw(st.booleans()):
        fields["weight"] = rng.random(row_count, np.float32)
    split_names = draw(st.sampled_from([["train"], ["test"], ["train", "val", "test"]]))[:row_count]
    split_rows = np.array_split(rng.permutation(row_count), len(split_names))
    return make_dataset(
        "random",
        classes=CLASS_NAMES,
        splits=dict(zip(split_names, split_rows, strict=True)),
        fields=fields,
        kinds=kinds,
        roles=roles,
        groups=rng.integers(0, 3, row_count) if draw(st.booleans()) else None,
        ids=[f"é{index}" * index for index in range(row_count)] if draw(st.booleans()) else (),
    )


def _draw_rows(draw, rng, row_count, kind, is_encoded):
    if kind == "class":
        return np.append(rng.integers(-1, 4, row_count - 1), 3)
    if is_encoded and kind in ("image", "mask"):
        channels = (3,) if kind == "image" else ()
        shapes = [(2 + index, 3, *channels) for index in range(row_count)]
        return [encode_image(generate_array(rng, shape, "uint8")) for shape in shapes]
    if kind == "mask":
        return generate_array(rng, (row_count, 2, 3), draw(st.sampled_from(["uint8", "int32"])))
    shapes = {"features": [(1,), (3,), (2, 2)], "image": [(2, 3, 1)], "raw": [(), (1,), (2, 2)]}
    shape, dtype = draw(st.sampled_from(shapes[kind])), draw(st.sampled_from(sorted(DTYPES)))
    return generate_array(rng, (row_count, *shape), dtype)


def assert_same_dataset(actual, expected):
    """Compare everything but the name, the source and the source files."""
    excluded_keys = {"name", "source"}
    np.testing.assert_equal(
        actual.info.model_dump(exclude=excluded_keys),
        expected.info.model_dump(exclude=excluded_keys),
    )
    for name in expected.info.fields:
        actual_rows, expected_rows = read_field(actual, name), read_field(expected, name)
        if isinstance(expected_rows, EncodedRows):
            np.testing.assert_array_equal(actual_rows.offsets, expected_rows.offsets)
            actual_rows, expected_rows = actual_rows.data, expected_rows.data
        np.testing.assert_array_equal(actual_rows, expected_rows, strict=True)
    np.testing.assert_array_equal(actual.members, expected.members)
    np.testing.assert_array_equal(actual.groups, expected.groups)
    np.testing.assert_array_equal(actual.origins.ids[:], expected.origins.ids[:])
