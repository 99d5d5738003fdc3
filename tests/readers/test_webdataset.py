import gzip
import json

import pytest
from numpy.testing import assert_array_equal

from tests.readers.samples import (
    encode_image,
    encode_npy,
    encode_tar,
    get_read_error,
    make_noise,
    read_files,
    write_file,
    write_files,
)

IMAGES = make_noise(4, 5, 6, 3)
MASKS = IMAGES[..., 0] % 3


def make_members(rows=range(4), **encoders):
    """Return the members for `rows`. Each keyword is an extension, with _ for a dot."""
    encoders = {"png": lambda row: encode_image(IMAGES[row])} | encoders
    return {
        f"s{row}.{extension.replace('_', '.')}": encode(row)
        for extension, encode in encoders.items()
        for row in rows
    }


def encode_class(row):
    return b"%d\n" % (row % 3)


def test_cls_members_are_the_labels_of_every_shard(tmp_path):
    shards = {
        "train-0.tar": encode_tar(make_members([0, 1], cls=encode_class)),
        "val-0.tar.gz": gzip.compress(encode_tar(make_members([2, 3], cls=encode_class))),
    }
    train, val = read_files(write_files(tmp_path, shards))
    assert (train.inferred_split, val.inferred_split) == ("train", "val")
    assert [part.columns[part.label].tolist() for part in (train, val)] == [[0, 1], [2, 0]]
    assert train.row_files == ["train-0.tar/s0.png", "train-0.tar/s1.png"]
    assert_array_equal([*train.x, *val.x], IMAGES)


def test_json_and_text_members_are_columns(tmp_path):
    members = make_members(
        json=lambda row: json.dumps({"label": "ab"[row % 2], "score": row / 2}).encode(),
        txt=lambda row: b"caption %d" % row,
    )
    [part] = read_files(write_file(tmp_path, "00000.tar", encode_tar(members)))
    assert part.columns["label"].tolist() == list("abab")
    assert part.columns["score"].tolist() == [0, 0.5, 1, 1.5]
    assert part.columns["txt"][3] == "caption 3"


def test_further_images_and_arrays_are_fields(tmp_path):
    members = make_members(
        seg_png=lambda row: encode_image(MASKS[row]), box_npy=lambda row: encode_npy([row, 1.5])
    )
    [part] = read_files(write_file(tmp_path, "a.tar", encode_tar(members)))
    assert (part.kinds, part.label) == ({"image": "image", "seg": "mask"}, "seg")
    assert_array_equal(part.arrays["seg"], MASKS)
    assert part.arrays["box"].tolist() == [[row, 1.5] for row in range(4)]


def test_boxes_in_class_directories_do_not_make_a_webdataset(tmp_path):
    members = make_members(txt=lambda row: b"0 0.5 0.5 1 1")
    members = {f"{label}/{name}": data for label in "ab" for name, data in members.items()}
    [part] = read_files(write_file(tmp_path, "pets.tar", encode_tar(members)))
    assert part.columns[part.label].tolist() == list("aaaabbbb")


@pytest.mark.parametrize(
    ("extra_members", "cause"),
    [
        ({"s9.cls": b"1"}, "s9, field 'image'"),
        ({"s0.jpg": encode_image(IMAGES[0], "JPEG")}, "both s0.png and s0.jpg"),
        ({"s0.json": b"{"}, "s0.json is not valid JSON"),
    ],
)
def test_invalid_sample_is_named_in_the_error(tmp_path, extra_members, cause):
    archive = encode_tar(make_members(cls=encode_class) | extra_members)
    assert cause in get_read_error(write_file(tmp_path, "a.tar", archive))


def test_extracted_shards_are_refused(tmp_path):
    for shard in ("a", "b"):
        write_files(tmp_path / shard, make_members(cls=encode_class))
    assert "WebDataset" in get_read_error(tmp_path)
