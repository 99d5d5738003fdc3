import gzip
import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from batchwell_service.readers import examples, records
from tests.readers.samples import (
    encode_image,
    get_read_error,
    make_noise,
    read_files,
    write_file,
)
from tests.support import require_module

pytestmark = pytest.mark.slow

IMAGES = make_noise(3, 6, 4, 1)
SIZES = {"height": [6], "width": [4]}


@pytest.fixture
def write_examples(tmp_path):
    """Return a function with which TensorFlow writes an Example for each dict of lists."""
    tf = require_module("tensorflow")

    def make_feature(values):
        values = list(values)
        if not values or isinstance(values[0], bytes):
            return tf.train.Feature(bytes_list={"value": values})
        kind = "int64_list" if isinstance(values[0], int) else "float_list"
        return tf.train.Feature(**{kind: {"value": values}})

    def write(rows, name="a.tfrecord", options=None):
        with tf.io.TFRecordWriter(str(tmp_path / name), options) as writer:
            for row in rows:
                features = {"feature": {key: make_feature(values) for key, values in row.items()}}
                writer.write(tf.train.Example(features=features).SerializeToString())
        return tmp_path / name

    return write


def test_dtype_feature_determines_the_dtype(write_examples):
    images = IMAGES.astype(np.uint16)
    [part] = read_files(
        write_examples({"i": [row.tobytes()], "i/dtype": [b"uint16"]} | SIZES for row in images)
    )
    assert_array_equal(part.x, images, strict=True)


def test_serialized_tensors_keep_dtype_and_shape(write_examples):
    tf, rows = require_module("tensorflow"), IMAGES / 7
    [part] = read_files(
        write_examples({"t": [tf.io.serialize_tensor(row).numpy()]} for row in rows)
    )
    assert_array_equal(part.x, rows, strict=True)


def test_encoded_images_of_any_size_in_a_gzipped_shard(write_examples):
    rows = [
        {
            "image/encoded": [encode_image(make_noise(side, side, 3))],
            "image/height": [side],
            "box": [1, 2],
        }
        for side in (3, 5)
    ]
    [part] = read_files(write_examples(rows, "train-00000-of-00001", "GZIP").parent, shape=(2, 2))
    assert (part.x.shape, part.columns) == ((2, 2, 2, 3), {})
    assert part.arrays["box"].tolist() == [[1, 2]] * 2


@pytest.mark.parametrize("name", ["a.tfrecord", "a.tfrecord.zlib", "train-00000-of-00001"])
def test_zlib_compressed_file_is_read(write_examples, name):
    rows = [{"x": [float(n), 0.5], "label": [n]} for n in range(5000)]
    [part] = read_files(write_examples(rows, name, "ZLIB").parent)
    assert part.x.tolist() == [row["x"] for row in rows]


def test_integer_lists_are_x_and_one_hot_labels_are_class_numbers(write_examples):
    values = [[-1, 300, 2**62], [0, 127, 128]]
    [part] = read_files(
        write_examples({"v": values[n], "label": [1.0 - n, 0.0 + n]} for n in (0, 1))
    )
    assert (part.x.tolist(), part.columns["label"].tolist()) == (values, [0, 1])


@pytest.mark.parametrize("labels", [np.uint8([2, 0, 1]), np.int64([2, 0, 1]), np.eye(3)[[2, 0, 1]]])
def test_labels_in_raw_bytes_are_decoded(write_examples, labels):
    [part] = read_files(
        write_examples({"v": [0.5, 1.5], "label": [label.tobytes()]} for label in labels)
    )
    assert part.columns["label"].tolist() == [2, 0, 1]


def test_one_feature_per_column_across_batches(write_examples, monkeypatch):
    monkeypatch.setattr(examples, "BATCH_BYTES", 60)
    rows = [{"height": [3], "w": [0.5], "town": ["Köln".encode()]}, {"height": [-4], "town": []}]
    [part] = read_files(write_examples(rows * 3))
    assert part.x is None
    assert part.columns["height"].tolist() == [3, -4] * 3
    assert part.columns["town"].tolist() == ["Köln", None] * 3
    assert_array_equal(part.columns["w"], [0.5, np.nan] * 3)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([{"x": [b"cats/1.png"], "y": [0]}], "file paths"),
        ([{f"a{n}": [1]} for n in range(7100)], "values are absent"),
        ([{"a": [1]}, {"a": [1.5]}], "changes its type"),
        ([{"image": [0.5] * 5} | SIZES], "stated shape"),
        ([{"image": [b"\0\1\2"], "label": [bytes([n, 0])]} for n in (0, 1)], "as an int64 list"),
    ],
)
def test_unreadable_feature_error_names_the_cause(write_examples, rows, cause):
    assert cause in get_read_error(write_examples(rows))


def test_public_files_are_read(shared):
    directory = shared / "files/tfrecord"
    [mnist], [cifar] = (
        read_files(directory / "tfx_mnist.tfrecord"),
        read_files(*directory.glob("*cifar*")),
    )
    assert (mnist.x.shape, list(mnist.columns)) == ((1000, 784), ["image_class"])
    assert (cifar.x.shape, cifar.columns["id"][0]) == ((128, 32, 32, 3), "test_09933")
    assert "not pixels" in get_read_error(directory / "paths_not_pixels.tfrecords")


def test_damage_error_names_the_record(tmp_path):
    entries = [examples.encode_entry("x", examples.FLOATS, [bytes(8)])]
    valid = records.frame_record(examples.encode_example(entries)) * 3
    huge = struct.pack("<Q", 1 << 60)
    cases = {
        "ends inside record 3": valid[:-1],
        "record 3 fails its checksum": valid[:-9] + b"?" + valid[-8:],
        "ends inside record 1": huge + records.frame_record(huge)[-4:],
        "tf.train.Example": records.frame_record(b"plain text"),
        "truncated": gzip.compress(valid)[:-20],
        "ends early": zlib.compress(valid)[:-2],
        "follows its end": zlib.compress(valid) * 2,
    }
    for cause, content in cases.items():
        assert cause in get_read_error(write_file(tmp_path, "a.tfrecord", content))


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64", "int32", "int64"])
def test_shape_features_determine_the_dtype_of_raw_bytes(write_examples, dtype):
    images = IMAGES.astype(dtype)
    rows = ({"image": [row.tobytes()], "label": [1], "depth": [1]} | SIZES for row in images)
    [part] = read_files(write_examples(rows))
    assert_array_equal(part.x, images, strict=True)
    assert list(part.columns) == ["label"]


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("sizes", [{}, SIZES], ids=["no shape", "no depth"])
def test_ambiguous_raw_bytes_need_the_dtype_option(write_examples, dtype, sizes):
    bright_pixels = 180 + make_noise(3, 96) % 25  # Every four are an ordinary float32 too.
    path = write_examples({"image": [row.tobytes()]} | sizes for row in bright_pixels)
    assert "Pass --dtype" in get_read_error(path)
    [part] = read_files(path, dtype=dtype)
    assert_array_equal(part.x.reshape(3, -1), bright_pixels.view(dtype), strict=True)
    assert part.x.shape[1:3] == (6, 4) or not sizes


def test_shape_option_determines_the_dtype_of_raw_bytes(write_examples):
    path = write_examples({"image": [row.tobytes()]} for row in IMAGES)
    [part] = read_files(path, shape=(6, 4, 1))
    assert_array_equal(part.x, IMAGES.reshape(3, -1), strict=True)


def test_several_lists_stay_named_arrays(write_examples):
    rows = [{"input_ids": [n, 7], "attention_mask": [1, n], "labels": [n]} for n in (0, 1)]
    [part] = read_files(write_examples(rows))
    assert (part.x, part.kinds, part.columns["labels"].tolist()) == (None, {}, [0, 1])
    assert part.arrays["input_ids"].tolist() == [[0, 7], [1, 7]]
    assert part.arrays["attention_mask"].tolist() == [[1, 0], [1, 1]]


@pytest.mark.parametrize("values", [([1, 2], [1, 2], [1, 2, 3]), ([b"\0"], [b"\0"], [b"\0\1"])])
def test_feature_of_varying_length_is_reported_with_its_row(write_examples, values):
    [part] = read_files(write_examples({"v": row, "label": [0]} for row in values))
    assert (part.ragged, part.arrays) == ({"v": 2}, {})


def test_images_and_masks_of_different_sizes_stay_encoded(write_examples):
    images = [encode_image(make_noise(side, 9, 3), "JPEG") for side in (8, 12)]
    masks = [encode_image(make_noise(side, 9) % 3) for side in (8, 12)]
    rows = (
        {"image/encoded": [image], "image/segmentation/class/encoded": [mask]}
        for image, mask in zip(images, masks, strict=True)
    )
    [part] = read_files(write_examples(rows))
    assert part.kinds == {"image": "image", part.label: "mask"}
    assert list(part.x.sources) == images
    assert list(part.arrays[part.label].sources) == masks
