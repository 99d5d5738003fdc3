"""Duplicates and the leak report, against direct comparisons of rows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchwell_service.storage import duplicates
from batchwell_service.storage.duplicates import compute_row_hashes, find_duplicates
from batchwell_service.storage.leaks import add_shared_training_rows, find_leak_pairs
from tests.storage.support import expect_error
from tests.support import encode_image, make_dataset

SPLITS = {"train": [0, 1], "test": [2, 3]}
IMAGES = [encode_image(np.full((2, 2), value, np.uint8)) for value in (0, 1, 2)]


@settings(max_examples=40)
@given(
    values=st.lists(st.integers(0, 7), min_size=1, max_size=40),
    width=st.sampled_from([3, 8, 200]),
    dtype=st.sampled_from(["uint8", "float16", "float32", "int64"]),
)
def test_duplicates_are_the_first_equal_rows(values, width, dtype):
    rows = np.zeros((len(values), width), dtype)
    rows[:, [0, 1, -1]] = np.array(values)[:, None] >> np.arange(3) & 1
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(duplicates, "PARTITION_ROWS", 8)
        assert find_duplicates(rows).tolist() == [values.index(value) for value in values]


def test_small_integers_and_floats_do_not_collide():
    grid = np.indices((20, 20, 20, 20)).reshape(4, -1).T
    for dtype in ("int64", "float64", "float32", "uint8"):
        assert len(np.unique(compute_row_hashes(grid.astype(dtype)))) == len(grid)


def test_every_nan_and_both_zeros_are_equal():
    rows = np.array([[np.nan, 0.0], [-np.nan, -0.0], [0.0, np.nan]])
    assert find_duplicates(rows).tolist() == [0, 0, 2]


def test_without_x_all_fields_but_label_and_weight_are_compared():
    fields = {"tokens": [[1], [1], [1], [2]], "type": [0, 1, 0, 0], "weight": [1.0, 1.0, 2.0, 1.0]}
    dataset = make_dataset("d", y=[0, 0, 1, 1], fields=fields, splits=SPLITS)
    assert dataset.groups.tolist() == [0, 1, 0, 3]
    assert dataset.info.leaks.shared_rows == {"train/test": 1}
    assert find_leak_pairs(dataset, "train/test").tolist() == [[0, 2]]


@pytest.mark.parametrize(
    ("y", "kinds", "expected_pairs"),
    [
        ([0, 1, 0, 1], {}, [[1, 0], [0, 1], [1, 2]]),
        ([0, -1, 0, 1], {}, []),
        ([np.nan, 1.0, 2.0, 3.0], {}, [[2, 1], [1, 2]]),
        ([[1, 0], [1, 1], [1, 0], [0, 0]], {}, [[1, 0], [0, 1], [1, 2]]),
        ([[1, np.nan], [np.nan, np.nan], [1, np.nan], [0, 0]], {}, []),
        ([IMAGES[0], IMAGES[0], IMAGES[1], IMAGES[1]], {"y": "mask"}, [[2, 0], [2, 1], [0, 2]]),
    ],
    ids=["class", "unlabelled", "target", "vector", "partly missing vector", "mask"],
)
def test_identical_rows_with_different_labels_conflict(y, kinds, expected_pairs):
    dataset = make_dataset("d", [IMAGES[0]] * 3 + [IMAGES[2]], y, kinds=kinds)
    assert dataset.info.leaks.conflicting_rows == len(expected_pairs)
    assert find_leak_pairs(dataset, "conflicting_rows").tolist() == expected_pairs


def test_groups_and_duplicates_are_reported_separately():
    dataset = make_dataset("d", [[1], [2], [3], [2]], groups=[7, 8, 7, 9], splits=SPLITS)
    assert dataset.info.leaks.shared_rows == {"train/test": 1, "a group of train/test": 1}
    assert find_leak_pairs(dataset, "train/test").tolist() == [[1, 3]]
    assert find_leak_pairs(dataset, "a group of train/test").tolist() == [[0, 2]]
    with expect_error("bad_option"):
        find_leak_pairs(dataset, "train/val")


def test_only_training_rows_of_the_reference_are_shared():
    reference = make_dataset("first", [[1], [2], [3], [4]], splits=SPLITS)
    hashes = compute_row_hashes(np.array([[2], [3], [5]]))
    leaks = add_shared_training_rows(
        reference.info.leaks, reference, hashes, {"test": np.arange(3)}
    )
    assert leaks.shared_rows == {"train of first/test": 1}
