"""Features in one file and their labels in another."""

import pytest
from numpy.testing import assert_array_equal

from tests.readers.samples import encode_npy, make_noise
from tests.support import read_field

FEATURES = "barcode,visit,a,b\nk7,1,1.5,2\nk3,1,2.5,3\nk7,2,3.5,4\n"


@pytest.mark.parametrize(
    ("name", "text", "flags", "labels"),
    [
        ("labels.csv", "barcode,dx\nk3,x\nk7,y\n", {}, "yxy"),
        ("outcomes.csv", "barcode,dx\nk3,x\nk7,y\n", {"id": "barcode"}, "yxy"),
        ("labels.csv", "barcode,grade,dx\nk3,1,x\nk7,2,y\n", {"label": ["dx"]}, "yxy"),
        ("y.csv", "Visit,Barcode,dx\n2,k7,x\n1,k7,y\n1,k3,z\n", {"drop": ["barcode"]}, "yzx"),
    ],
)
def test_rows_are_matched_by_the_columns_that_both_have(add, name, text, flags, labels):
    dataset = add({"features.csv": FEATURES, name: text}, **flags)
    assert "".join(dataset.info.classes[y] for y in read_field(dataset, "y")) == labels
    assert dataset.info.features == ["visit", "a", "b"]


@pytest.mark.parametrize(("rows", "key"), [("k3,x\n", "k7"), ("k3,x\nk7,y\nk3,y\n", "k3")])
def test_key_without_exactly_one_label_is_named_in_the_error(expect_error, rows, key):
    assert f"as in '{key}'" in expect_error(
        {"a.csv": FEATURES, "labels.csv": f"barcode,dx\n{rows}"}
    )


def test_a_whole_table_may_have_labels_in_its_name(add):
    files = {"train_with_labels.csv": "a,b,dx\n1.5,2,x\n2.5,3,y\n", "test.csv": "a,b\n7.5,8\n"}
    assert (add(files).info.features, read_field(add(files), "y").tolist()) == (
        ["a", "b"],
        [0, 1, -1],
    )


def test_a_feature_in_both_files_stays_a_feature(add):
    files = {"X.csv": "a,age\n1.5,30\n2.5,30\n3.5,41\n", "y.csv": "age,target\n30,x\n30,y\n41,x\n"}
    assert add(files).info.features == ["a", "age"]


def test_file_of_label_counts_is_not_joined(expect_error):
    files = {"data.csv": "a,b,label\n1.5,2,x\n2.5,3,y\n", "label_counts.csv": "label,n\nx,1\ny,1\n"}
    assert "label_counts.csv" in expect_error(files)


def test_one_of_several_labels_must_be_named(expect_error):
    files = {"a.csv": FEATURES, "labels.csv": "barcode,grade,dx\nk3,1,x\nk7,2,y\n"}
    assert "several labels: grade, dx" in expect_error(files)


def test_several_label_columns_make_a_multi_label_vector(add):
    files = {"a.csv": FEATURES, "labels.csv": "barcode,p,q\nk3,1,1\nk7,0,1\n"}
    dataset = add(files, label=["p,q"], multi_label=True)
    assert read_field(dataset, "y").tolist() == [[0, 1], [1, 1], [0, 1]]


def test_label_array_with_several_values_per_row_is_a_vector(add):
    targets = make_noise(6, 2) / 4
    dataset = add({"x.npy": encode_npy(make_noise(6, 3) / 2), "y.npy": encode_npy(targets)})
    assert_array_equal(read_field(dataset, "y"), targets)


@pytest.mark.parametrize("name", ["masks.npy", "y.npy"])
def test_file_of_masks_is_paired_with_the_file_of_images(add, expect_error, name):
    images = make_noise(6, 8, 8)
    dataset = add({"images.npy": encode_npy(images), name: encode_npy(images % 3)})
    assert dataset.info.get_field("y").kind == "mask"
    assert_array_equal(read_field(dataset, "y"), images % 3)
    assert "row 6" in expect_error({"images.npy": encode_npy(images), name: encode_npy(images[:5])})
