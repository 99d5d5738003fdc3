import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.readers.samples import (
    encode_image,
    encode_npy,
    encode_tar,
    encode_zip,
    get_read_error,
    get_skipped_files,
    make_noise,
    read_files,
    write_file,
    write_files,
)

PNG = encode_image(make_noise(2, 2))


def describe_directories(parts):
    """Return SPLIT:LABEL for each directory of images."""
    return {
        file.rpartition("/")[0]: f"{part.split or ''}:{label}"
        for part in parts
        for file, label in zip(
            part.row_files, part.columns.get("label", [""] * len(part.x)), strict=True
        )
    }


@pytest.mark.parametrize(
    "layout",
    [
        {"cat": ":cat", "dog": ":dog"},
        {"data/pets/cat": ":cat", "data/pets/dog/old": ":dog"},
        {"Training/cat": "train:cat", "Training/dog": "train:dog", "valid/dog": "val:dog"},
        {"train/cat": "train:cat", "train/dog": "train:dog", "test": "test:"},
        {"train/cat": "train:cat", "train/dog": "train:dog", "test/images": "test:"},
        {"train/train/a": "train:a", "train/train/b": "train:b", "test/test": "test:"},
        {"train/a": "train:a", "train/b": "train:b", "predict/predict": ":"},
        {"covered/cloth_masks": ":covered", "covered/n95": ":covered", "bare": ":bare"},
        {"a": ":a", "b": ":b", "copy/a": ":a", "copy/b": ":b"},
        {"positive test": ":positive test", "negative test": ":negative test"},
        {"golf": ":golf", "test match": ":test match", "dog training": ":dog training"},
        {"Train Images": "train:", "Test Set": "test:"},
        {"bus/train": "train:bus", "bus/test": "test:bus"}
        | {"train/train": "train:train", "train/test": "test:train"},
        {"cat": ":cat", "dog": ":dog", "Unlabeled": ":"},
        {"mask": ":mask", "no_mask": ":no_mask"},
        {"mask_images": ":mask_images", "other_images": ":other_images"},
        {"bus": ":bus", "train": ":train"},
        {"valid": ":valid", "invalid": ":invalid"},
        {"train/bus": "train:bus", "train/train": "train:train", "test/train": "test:train"},
        {"cat/train": "train:cat", "cat/test": "test:cat", "dog/train": "train:dog"},
    ],
    ids=" ".join,
)
def test_directories_give_splits_and_labels(tmp_path, layout):
    write_files(tmp_path, {f"{directory}/1.png": PNG for directory in layout})
    assert describe_directories(read_files(tmp_path)) == layout


def test_given_paths_are_classes_only_if_they_hold_images_directly(tmp_path):
    write_files(
        tmp_path, {f"{top}/{label}/1.png": PNG for top in ("may", "june") for label in "ab"}
    )
    assert set(describe_directories(read_files(tmp_path / "may", tmp_path / "june")).values()) == {
        ":a",
        ":b",
    }
    assert describe_directories(read_files(tmp_path / "may/a", tmp_path / "may/b")) == {
        "a": ":a",
        "b": ":b",
    }


def test_each_row_has_its_own_pixels_in_natural_order(tmp_path):
    names, images = ["a/1.PNG", "a/2.bmp", "a/10.png", "b/1.png"], make_noise(4, 3, 2, 3)
    [part] = read_files(
        write_files(tmp_path, dict(zip(names, map(encode_image, images), strict=True)))
    )
    assert part.row_files == names
    assert_array_equal(part.x, images)


def test_hidden_and_unrelated_files_are_not_rows(tmp_path):
    other_files = "a/.1.png a/Thumbs.db __MACOSX/a/1.png .git/1.png LICENSE.txt notes.txt b/x.xcf"
    files = {"a/1.png": PNG, "b/1.png": PNG, "banner.png": encode_image(make_noise(9, 9))}
    [part] = read_files(write_files(tmp_path, files | dict.fromkeys(other_files.split(), b"junk")))
    assert part.row_files == ["a/1.png", "b/1.png"]
    assert get_skipped_files([part]).keys() == {"banner.png", "notes.txt", "b/x.xcf"}


def test_archive_beside_its_extracted_copy_is_read_once(tmp_path):
    files = {"a/1.png": PNG, "b/1.png": PNG}
    write_files(tmp_path, {"pets.zip": encode_zip(files)})
    write_files(tmp_path / "pets", files)
    assert describe_directories(read_files(tmp_path)) == {"pets/a": ":a", "pets/b": ":b"}


def test_images_beside_a_table_are_read_only_if_it_names_them(tmp_path):
    write_files(tmp_path, {"images/1.png": PNG, "t.csv": b"a,label\n1,x\n2,y\n"})
    assert [part.file for part in read_files(tmp_path)] == ["t.csv"]
    write_files(tmp_path, {"t.csv": b"file,label\n1.png,x\n"})
    assert [part.file for part in read_files(tmp_path)] == ["images", "t.csv"]


def test_class_directory_without_rows_is_reported(tmp_path):
    write_files(tmp_path, {"ant/1.png": PNG, "bee/.DS_Store": b"x", "wasp/1.png": PNG})
    write_files(tmp_path, {"ant/2.HEIC": b"x", "fly/1.HEIC": b"x"})
    reasons = get_skipped_files(read_files(tmp_path))
    assert reasons["bee/"] == "the directory is empty"
    assert reasons["fly/"] == "nothing in the directory can be read"


def test_images_in_a_tar_are_read_in_natural_order(tmp_path):
    names, images = ["b/1.png", "a/10.png", "a/2.png", "a/._2.png"], make_noise(4, 3, 2, 3)
    archive = encode_tar(dict(zip(names, map(encode_image, images), strict=True)))
    [part] = read_files(write_file(tmp_path, "pets.tar", archive))
    assert part.row_files == ["a/2.png", "a/10.png", "b/1.png"]
    assert_array_equal(part.x, images[[2, 1, 0]])


@pytest.mark.parametrize(
    ("archive_names", "labels"),
    [(["part-0.tar", "part-1.tar"], []), (["n01.tar", "n02.tar"], ["n01.tar", "n02.tar"])],
)
def test_archives_are_classes_unless_named_as_shards(tmp_path, archive_names, labels):
    write_files(tmp_path, dict.fromkeys(archive_names, encode_tar({"1.png": PNG})))
    parts = read_files(tmp_path)
    assert [label for part in parts for label in part.columns.get("label", ())] == labels


def test_each_npy_file_in_class_directories_is_a_row(tmp_path):
    rows = make_noise(4, 5, 3) / 2
    names = ["calm/0.npy", "calm/1.npy", "storm/0.npy", "storm/1.npy"]
    [part] = read_files(write_files(tmp_path, dict(zip(names, map(encode_npy, rows), strict=True))))
    assert_array_equal(part.x, rows, strict=True)
    assert part.columns[part.label].tolist() == ["calm", "calm", "storm", "storm"]

    write_file(tmp_path, "storm/1.npy", encode_npy(rows[0, :4]))
    assert "storm/1.npy, field 'x': the shape is (4, 3)" in get_read_error(tmp_path)


@pytest.mark.parametrize("names", ["a/x.npy b/x.npy", "a/part-0.npy a/part-1.npy b/part-0.npy"])
def test_npy_shards_in_directories_are_not_rows(tmp_path, names):
    write_files(tmp_path, dict.fromkeys(names.split(), encode_npy(np.ones((5, 3)))))
    assert [part.x.shape for part in read_files(tmp_path)] == [(5, 3)] * len(names.split())
