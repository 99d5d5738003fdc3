"""Datasets whose rows or labels are in several files."""

import numpy as np
import pytest

from tests.ingest.tables import make_table, read_x, read_y
from tests.readers.samples import encode_npy

TRAIN = make_table("a,b,label", lambda n: f"{n}.5,1,{n % 2}")


def test_columns_and_classes_match_across_spellings(add):
    train = make_table("a,Size B,label", lambda n: f"{n}.5,{n * 2},{['cat', 'dog'][n % 2]}")
    dataset = add({"train.csv": train, "test.csv": "LABEL,size_b,extra,a\nDOG ,7,1,8\n"})
    assert dataset.info.classes == ["cat", "dog"]
    assert (read_x(dataset)[-1].tolist(), read_y(dataset)[-1]) == ([8, 7], 1)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"train.csv": TRAIN, "test.csv": "a,c,label\n1,1,0\n"}, "test.csv has no column 'b'"),
        ({"train.csv": TRAIN, "full.csv": TRAIN}, "full.csv, line 2 belongs to no split"),
        ({"x_train.csv": "1,2\n3,4\n", "y_train.csv": "1\n0\n1\n"}, "y_train.csv has 3 labels"),
        ({"x.csv": ",a,b\n7,1,1\n8,2,2\n", "y.csv": ",kind\n8,dog\n7,cat\n"}, "different orders"),
        (
            {"x_train.npy": encode_npy(np.ones((4, 3))), "x_test.npy": encode_npy(np.ones((4, 2)))},
            "x_test.npy, row 1, field 'x'",
        ),
    ],
)
def test_inconsistent_files_are_error(expect_error, files, expected):
    assert expected in expect_error(files)


def test_label_file_is_matched_by_id(add):
    dataset = add({"x.csv": "id,a,b\n7,1,1\n8,2,2\n", "y.csv": "id,kind\n8,dog\n7,cat\n"})
    assert (dataset.info.classes, read_y(dataset).tolist()) == (["cat", "dog"], [0, 1])


def test_arrays_are_concatenated_in_chunks_with_common_dtype(add, monkeypatch):
    monkeypatch.setattr("batchwell_service.ingest.field_rows.CHUNK_BYTES", 40)
    x = np.arange(60, dtype=np.int16).reshape(20, 3)
    arrays = {"x_train": x, "y_train": np.arange(20) % 2, "x_test": np.float32(x[:2] + 0.5)}
    dataset = add({f"{name}.npy": encode_npy(array) for name, array in arrays.items()})
    expected = np.concatenate([x, arrays["x_test"]])
    np.testing.assert_array_equal(read_x(dataset), expected, strict=True)
    assert dataset.splits["unlabelled"].tolist() == [20, 21]
