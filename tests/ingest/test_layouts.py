"""Layouts of public datasets, from the files to the stored fields."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from batchwell_service.readers import examples, records
from tests.readers.samples import (
    decode_image,
    encode_image,
    encode_npy,
    encode_npz,
    encode_tar,
    make_noise,
)
from tests.support import read_field, require_module

ROWS = range(12)
IMAGES = make_noise(len(ROWS), 8, 8, 3)
MASKS = IMAGES[..., 0] % 3
LABELS = np.arange(len(ROWS)) % 3
PHOTOS = [encode_image(make_noise(8 + row, 10, 3), "JPEG") for row in ROWS]
PHOTO_MASKS = [make_noise(8 + row, 10) % 3 for row in ROWS]
TOKENS = {"input_ids": IMAGES[:, 0, :, 0] * np.int64(100), "attention_mask": MASKS[:, 0] % 2}


def get_kinds(dataset):
    return {name: field.kind for name, field in dataset.info.fields.items()}


def get_class_names(dataset):
    return [dataset.info.classes[number] for number in read_field(dataset, "y")]


def get_files(dataset, name):
    rows = read_field(dataset, name)
    return [bytes(rows.get_file(row)) for row in range(len(rows))]


def encode_parquet(columns):
    pyarrow, parquet = require_module("pyarrow"), require_module("pyarrow.parquet")
    table = pyarrow.table({name: list(values) for name, values in columns.items()})
    parquet.write_table(table, sink := pyarrow.BufferOutputStream())
    return sink.getvalue().to_pybytes()


def encode_tfrecord(columns):
    def encode_feature(name, value):
        if isinstance(value, bytes):
            return examples.encode_entry(name, examples.BYTES, [value])
        packed = examples.pack_integers(np.ravel(value).tolist())
        return examples.encode_entry(name, examples.INTEGERS, [packed])

    return b"".join(
        records.frame_record(examples.encode_example(map(encode_feature, columns, row)))
        for row in zip(*columns.values(), strict=True)
    )


def encode_shard(rows):
    members = {f"s{row:02}.jpg": PHOTOS[row] for row in rows}
    return encode_tar(members | {f"s{row:02}.cls": b"%d" % LABELS[row] for row in rows})


def test_images_and_masks_are_two_fields_of_each_row(add):
    files = {f"images/{row}.png": encode_image(IMAGES[row]) for row in ROWS}
    files |= {f"masks/{row}.png": encode_image(MASKS[row]) for row in ROWS}
    dataset = add(files)
    assert get_kinds(dataset) == {"image": "image", "mask": "mask"}
    assert_array_equal(read_field(dataset, "x"), IMAGES)
    assert_array_equal(read_field(dataset, "y"), MASKS)
    assert_array_equal(read_field(add(files, like=dataset), "y"), MASKS)
    assert get_kinds(add(files, drop=["mask"])) == {"x": "image"}


def test_photographs_and_masks_of_different_sizes_stay_encoded(add):
    files = {f"images/{row}.jpg": PHOTOS[row] for row in ROWS}
    files |= {f"masks/{row}.png": encode_image(PHOTO_MASKS[row]) for row in ROWS}
    for dataset in (first := add(files), add(files, like=first)):
        assert get_files(dataset, "image") == PHOTOS
        for content, expected in zip(get_files(dataset, "mask"), PHOTO_MASKS, strict=True):
            assert_array_equal(decode_image(content), expected)


@pytest.mark.parametrize(
    "make_files",
    [
        lambda: {f"{LABELS[row]}/{row}.JPEG": PHOTOS[row] for row in ROWS},
        lambda: {"a.tar": encode_tar({f"{LABELS[row]}/{row}.jpg": PHOTOS[row] for row in ROWS})},
        lambda: {"part-0.tar": encode_shard(ROWS[:5]), "part-1.tar": encode_shard(ROWS[5:])},
        lambda: {"a.parquet": encode_parquet({"image": PHOTOS, "label": LABELS})},
        lambda: {
            "a.tfrecord": encode_tfrecord({"image/encoded": PHOTOS, "image/class/label": LABELS})
        },
    ],
    ids=["directories", "tar", "WebDataset", "Parquet", "TFRecord"],
)
def test_photographs_keep_their_bytes_and_labels(add, make_files):
    dataset = add(make_files())
    assert dataset.info.get_field("x").encoded
    stored = dict(zip(get_files(dataset, "x"), get_class_names(dataset), strict=True))
    assert stored == dict(zip(PHOTOS, map(str, LABELS), strict=True))
    assert add(make_files(), shape=(4, 4)).info.get_field("x").shape == (4, 4, 3)


@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("a.npz", lambda columns: encode_npz(**columns)),
        ("a.parquet", encode_parquet),
        ("a.tfrecord", encode_tfrecord),
    ],
)
def test_token_arrays_are_raw_fields(add, name, encode):
    dataset = add({name: encode(TOKENS | {"labels": LABELS})})
    assert get_kinds(dataset) == {"input_ids": "raw", "attention_mask": "raw", "labels": "class"}
    assert (dataset.info.roles.x, dataset.info.roles.y) == (None, "labels")
    for field_name, expected in TOKENS.items():
        assert_array_equal(read_field(dataset, field_name), expected)


@pytest.mark.parametrize(
    ("name", "encode"), [("a.parquet", encode_parquet), ("a.tfrecord", encode_tfrecord)]
)
@pytest.mark.parametrize("other_columns", [{}, {"labels": [0, 1, 0]}], ids=len)
def test_rows_of_varying_length_are_refused_by_field_and_row(
    expect_error, name, encode, other_columns
):
    message = expect_error({name: encode({"input_ids": [[1, 2], [3, 4], [5]]} | other_columns)})
    assert "row 3" in message and "'input_ids'" in message


def test_npy_files_are_labelled_by_directory_or_by_table(add):
    rows = MASKS / 2
    dataset = add({f"{'ab'[row // 6]}/{row}.npy": encode_npy(rows[row]) for row in ROWS})
    assert_array_equal(read_field(dataset, "x")[..., 0], rows)
    assert get_class_names(dataset) == list("aaaaaabbbbbb")

    table = "id,label\n" + "".join(f"s{row},{'ab'[row % 2]}\n" for row in ROWS)
    dataset = add({f"all/s{row}.npy": encode_npy(rows[row]) for row in ROWS} | {"t.csv": table})
    assert get_class_names(dataset) == list("ab" * 6)


def test_hugging_face_metadata_overrides_directories_in_each_split(add):
    files = {}
    for split, rows in (("train", ROWS[:8]), ("test", ROWS[8:])):
        names = {row: f"day{row // 2 % 2}/{row % 8}.png" for row in rows}
        files |= {f"{split}/{name}": encode_image(IMAGES[row]) for row, name in names.items()}
        lines = [{"file_name": name, "label": "ab"[row % 2]} for row, name in names.items()]
        files[f"{split}/metadata.jsonl"] = "\n".join(map(json.dumps, lines))
    dataset = add(files)
    stored = dict(zip(map(bytes, read_field(dataset, "x")), get_class_names(dataset), strict=True))
    assert stored == {bytes(IMAGES[row]): "ab"[row % 2] for row in ROWS}
    assert dataset.info.splits["test"].rows == 4


def test_dtype_flag_reaches_the_tfrecord_reader(add, expect_error):
    pixels = 180 + IMAGES.reshape(len(ROWS), -1) % 25
    files = {"a.tfrecord": encode_tfrecord({"image": list(map(bytes, pixels)), "label": LABELS})}
    assert "--dtype" in expect_error(files)
    dataset = add(files, dtype="uint8")
    assert_array_equal(read_field(dataset, "x"), pixels, strict=True)
    assert_array_equal(read_field(add(files, like=dataset), "x"), pixels, strict=True)
