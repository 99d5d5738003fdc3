"""Files as people really save them, each against what it is known to hold."""

import numpy as np
import pytest

from batchwell_service.readers import read_parts
from tests.ingest.tables import read_x, read_y

pytestmark = pytest.mark.slow


@pytest.fixture
def files(shared):
    return shared / "files"


@pytest.mark.parametrize(
    ("path", "rows", "shape", "classes"),
    [
        ("csv/uci/iris.data", 150, (4,), 3),
        ("csv/kaggle/Iris.csv", 150, (4,), 3),
        ("csv/iris_r_write_csv.csv", 150, (4,), 3),
        ("parquet/iris_r_rownames.parquet", 150, (4,), 3),
        ("csv/iris_semicolon_decimal_comma.csv", 150, (4,), 3),
        ("csv/iris_bom_crlf.csv", 150, (4,), 3),
        ("csv/iris_blank_rows_missing.csv", 132, (4,), 3),
        ("csv/seeds_dataset.txt", 210, (7,), 3),
        ("csv/penguins.csv", 344, (11,), 3),
        ("csv/mnist_kaggle_head.csv", 229, (784,), 10),
        ("cifar/cifar-100-binary", 12, (32, 32, 3), 100),
        ("tfrecord/tfx_mnist.tfrecord", 1000, (784,), 10),
        ("tfrecord/tfx_cifar10_test.tfrecord", 128, (32, 32, 3), 10),
    ],
)
def test_file_gives_known_rows_features_and_classes(add, files, path, rows, shape, classes):
    dataset = add(files / path, label=["name"] if "semicolon" in path else [])
    assert (read_x(dataset).shape, len(dataset.info.classes)) == ((rows, *shape), classes)
    assert sorted(dataset.members) == list(range(rows))
    if "iris" in path.lower():
        assert read_x(dataset)[0] == pytest.approx([5.1, 3.5, 1.4, 0.2])


def test_left_out_column_and_missing_values_are_noted(add, files):
    dataset = add(files / "csv/iris_blank_rows_missing.csv")
    assert add.get_columns("left_out_id") == ["Id"]
    assert add.get_note("missing_values").details["count"] == 6
    assert np.isnan(read_x(dataset)).sum() == 6
    assert dataset.origins.lines[:2].tolist() == [2, 4]


@pytest.mark.parametrize(("directory", "train"), [("tensorflow", 120), ("iris_presplit", 90)])
def test_given_splits_are_kept(add, files, directory, train):
    dataset = add(files / "csv" / directory)
    assert dataset.splits["test"].tolist() == list(range(train, train + 30))
    assert read_x(dataset).shape == (train + 30, 4)
    if directory == "tensorflow":
        assert dataset.info.classes == ["setosa", "versicolor", "virginica"]


def test_one_hot_columns_become_classes(add, expect_error, files):
    path = files / "csv/iris_onehot_noheader.csv"
    assert "--label" in expect_error(path)
    dataset = add(path, label=["4,5,6"])
    assert (read_x(dataset).shape, len(dataset.info.classes)) == ((120, 4), 3)
    assert dataset.info.splits["unlabelled"].rows == 1


def test_numbered_classes_keep_their_names(add, files):
    assert add(files / "csv/seeds_dataset.txt").info.classes == ["1", "2", "3"]


def test_wine_quality_is_classes_or_target(add, files):
    path = files / "csv/winequality-red.csv"
    dataset = add(path, label=["quality"])
    assert (read_x(dataset).shape, len(dataset.info.classes)) == ((1599, 11), 6)
    assert dataset.info.leaks.shared_rows == {}
    assert read_y(add(path, label=["quality"], regression=True)).dtype == np.float32


def test_pixel_columns_become_images(add, expect_error, files):
    images = add(files / "csv/mnist_kaggle_head.csv", shape=(28, 28, 1))
    assert (read_x(images).shape, read_x(images).dtype) == ((229, 28, 28, 1), np.uint8)
    path = files / "csv/mnist_noheader_test_10.csv"
    assert "--label" in expect_error(path)
    digits = add(path, label=["0"])
    assert "".join(digits.info.classes[number] for number in read_y(digits)) == "7210414959"


def test_files_without_features_are_errors(expect_error, files):
    assert "file paths" in expect_error(files / "tfrecord/paths_not_pixels.tfrecords")
    assert "not an IDX file" in expect_error(files / "idx/not_idx/train-image")
    assert "labels alone" in expect_error(files / "idx/official/t10k-labels-idx1-ubyte.gz")


def test_qmnist_label_table_matches_label_file(files):
    labels = []
    for path in sorted((files / "idx/qmnist").iterdir()):
        with read_parts([path]) as [part]:
            labels += [column.tolist() for column in part.columns.values()]
    assert len(labels[0]) == 60_000 and labels[0] == labels[1]
