"""Images whose labels are in a table beside them."""

from io import BytesIO

import pytest
from PIL import Image

from batchwell import Preprocessor
from batchwell._core.options import TransformOptions
from tests.readers.samples import write_files
from tests.support import read_field, require_module

pytestmark = pytest.mark.slow

COUNT = 24


def encode_png(grey_level):
    Image.new("L", (2, 2), grey_level).save(file := BytesIO(), "png")
    return file.getvalue()


def make_images(pattern, grey_levels=range(COUNT)):
    return {pattern.format(n): encode_png(grey_level) for n, grey_level in enumerate(grey_levels)}


def get_class(grey_level):
    return ["cat", "dog", "eel"][grey_level % 3]


def make_table(header, row, numbers=range(COUNT)):
    return header + "".join(row.format(n, get_class(n), n % 2) + "\n" for n in reversed(numbers))


def get_labels(dataset):
    """Return each image's class name by its grey level."""
    names = [*dataset.info.classes, None]
    return {
        int(x[0, 0, 0]): names[y]
        for x, y in zip(read_field(dataset, "x"), read_field(dataset, "y"), strict=True)
    }


@pytest.mark.parametrize(
    ("pattern", "name", "header", "row"),
    [
        ("images/{}.png", "labels.csv", "file,label\n", "{0}.png,{1}"),
        ("pets/a {}.png", "pets.csv", "breed,image\n", "{1},pets/a {0}.png"),
        ("p{}.png", "labels.txt", "", "p{0}.png {1}"),
        ("train/{:04}.png", "trainLabels.csv", "id,label\n", "{0},{1}"),
        ("img/p{}.png", "a.csv", ",image,width,class\n", "{0},C:\\img\\p{0}.png,{2},{1}"),
        (
            "images/x{}.png",
            "metadata.jsonl",
            "",
            '{{"file_name": "images/x{0}.png", "label": "{1}"}}',
        ),
        ("images/x{}.png", "a.csv", "image,kind\n", "x{0},{1}"),
    ],
)
def test_each_image_gets_its_own_label(add, pattern, name, header, row):
    files = make_images(pattern) | {name: make_table(header, row)}
    dataset = add(files)
    assert get_labels(dataset) == {n: get_class(n) for n in range(COUNT)}
    assert get_labels(add(files, like=dataset)) == get_labels(dataset)


def test_equal_file_names_in_train_and_test_are_matched_by_split(add):
    files = make_images("train/{}.png") | make_images("test/{}.png", [100, 101])
    files |= {
        "train.csv": make_table("id,label\n", "{0},{1}"),
        "sample_submission.csv": "id,label\n0,a",
    }
    for extra in ({}, {"test.csv": "id\n1\n0\n"}):
        dataset = add(files | extra)
        assert get_labels(dataset) == {n: get_class(n) for n in range(COUNT)} | {
            100: None,
            101: None,
        }
    assert dataset.origins.ids[dataset.splits["unlabelled"]].tolist() == [b"1", b"0"]


def test_numbered_directories_are_not_classes_and_split_column_applies(add):
    files = make_images("images_part_1/a{}.png", [0, 1]) | make_images(
        "images_part_2/b{}.png", [2, 3]
    )
    dataset = add(files | {"meta.csv": "image_id,dx,split\na0,p,train\na1,q,train\nb0,p,val\n"})
    assert get_labels(dataset) == {0: "p", 1: "q", 2: "p", 3: None}
    assert [len(rows) for rows in dataset.splits.values()] == [2, 1, 1]
    assert not any(code.startswith("left_out") for code in add.codes)


def test_class_directories_label_train_and_a_table_labels_test(add):
    files = {
        "train/cat/a.png": encode_png(0),
        "train/dog/b.png": encode_png(1),
        "test/c.png": encode_png(2),
    }
    dataset = add(files | {"test_labels.csv": "file,animal\nc.png,dog\n"})
    assert get_labels(dataset) == {0: "cat", 1: "dog", 2: "dog"}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("0.png,a\n99.png,b\n", "line 3, column 'file': '99.png' is none of the images"),
        ("0.png,a\n1.png,a\n0.png,b\n", "line 4, column 'file': '0.png' has a row in t.csv"),
        ("p.png,a\nq.png,a\n", "No column of t.csv names the images"),
    ],
)
def test_table_that_does_not_match_the_images_is_refused(expect_error, rows, message):
    assert message in expect_error(make_images("{}.png") | {"t.csv": f"file,label\n{rows}"})


@pytest.mark.parametrize("spelling", ["{0}", "{0}.png"])
def test_images_outside_the_table_get_ids_in_its_format(add, spelling):
    files = make_images("train/{}.png") | {
        "test/70.png": encode_png(70),
        "test/71.png": encode_png(71),
    }
    dataset = add(files | {"train.csv": make_table("id,label\n", spelling + ",{1}")})
    ids = dataset.origins.ids[dataset.splits["unlabelled"]]
    assert ids.tolist() == [spelling.format(n).encode() for n in (70, 71)]


def test_the_preprocessor_takes_a_column_of_paths(add, tmp_path):
    dataset = add(make_images("{}.png") | {"t.csv": make_table("file,label\n", "{0}.png,{1}")})
    (tmp_path / "new.png").write_bytes(encode_png(5))
    paths = require_module("pandas").Series([str(tmp_path / "new.png")], index=[7])
    prepare = Preprocessor(dataset.info, TransformOptions())
    assert (prepare(paths) == prepare(encode_png(5))).all()


def test_unlabelled_images_that_sort_first_do_not_hide_the_classes(add):
    files = {
        "pred/a.png": encode_png(0),
        "train/cat/b.png": encode_png(1),
        "train/dog/c.png": encode_png(2),
    }
    assert get_labels(add(files)) == {0: None, 1: "cat", 2: "dog"}


def test_unlabelled_images_get_a_note(add):
    assert list(add(make_images("train/cat.{}.png")).splits) == ["unlabelled"]
    assert "unlabelled_images" in add.codes
    add(make_images("cat.{}.png"), no_label=True)
    assert "unlabelled_images" not in add.codes


def test_partial_table_beside_class_directories_is_read_only_if_given(add, expect_error, tmp_path):
    files = {f"images/patient{n % 4}/{n}.png": encode_png(n) for n in range(COUNT)}
    write_files(
        tmp_path,
        files | {"notes.csv": make_table("file,kind\n", "{0}.png,{1}", range(20)).encode()},
    )
    assert add(tmp_path).info.classes[0] == "patient0"
    assert add.get_note("skipped_files").details["files"] == ["notes.csv"]
    assert "Skipped notes.csv" in expect_error(tmp_path, code="bad_option", label=["kind"])
    for directory in (tmp_path / "images", tmp_path):
        paths = [directory, tmp_path / "notes.csv"]
        dataset = add(paths, label=["kind"], group=["folder"])
        assert get_labels(dataset) == {n: get_class(n) if n < 20 else None for n in range(COUNT)}
    assert "--label folder, or --label COLUMN" in expect_error(paths)
    for flags in ({"label": ["folder"]}, {"drop": ["kind"]}):
        dataset = add(paths, **flags)
        assert get_labels(dataset) == {n: f"patient{n % 4}" for n in range(COUNT)}


@pytest.mark.parametrize(
    "tables",
    [
        {
            "a.csv": "file,split\n"
            + "".join(f"{n}.png,{['train', 'test'][n > 20]}\n" for n in range(COUNT))
        },
        {
            "train.txt": make_table("", "{1}/{0}.png", range(21)),
            "test.txt": make_table("", "{1}/{0}", [21, 22, 23]),
        },
    ],
)
def test_directories_give_labels_while_tables_give_splits(add, tmp_path, tables):
    write_files(tmp_path, {f"images/{get_class(n)}/{n}.png": encode_png(n) for n in range(COUNT)})
    write_files(tmp_path, {name: text.encode() for name, text in tables.items()})
    dataset = add([tmp_path, *(tmp_path / name for name in tables)])
    assert get_labels(dataset) == {n: get_class(n) for n in range(COUNT)}
    assert sorted(read_field(dataset, "x")[dataset.splits["test"], 0, 0, 0]) == [21, 22, 23]


@pytest.mark.parametrize("flags", [{}, {"label": ["1"]}])
def test_annotation_list_labels_the_split_without_class_directories(add, tmp_path, flags):
    write_files(
        tmp_path, {f"train/{get_class(n)}/images/a{n}.png": encode_png(n) for n in range(12)}
    )
    write_files(tmp_path, {f"val/images/b{n}.png": encode_png(n) for n in range(12, COUNT)})
    write_files(tmp_path, {"train/cat/cat_boxes.txt": b"a0.png\t0\t1\na3.png\t1\t1\n"})
    (tmp_path / "val/val_annotations.txt").write_text(
        make_table("", "b{0}.png\t{1}\t{2}", range(12, COUNT))
    )
    dataset = add(tmp_path, **flags)
    assert dataset.splits["val"].size == COUNT - 12
    assert get_labels(dataset) == {n: get_class(n) for n in range(COUNT)}


def test_the_column_that_names_the_images_is_the_id(add):
    rows = make_table("lesion_id,image_id,label\n", "L{2},p{0},{1}")
    assert set(add(make_images("p{}.png") | {"a.csv": rows}).origins.ids[:]) == {
        b"p%d" % n for n in range(COUNT)
    }
    assert add.get_note("possible_group").column == "lesion_id"


def test_without_a_table_the_id_is_the_files_name(add):
    files = {
        "train/cat/a.png": encode_png(0),
        "train/dog/b.png": encode_png(1),
        "test/300.png": encode_png(2),
    }
    assert add(files).origins.ids[:].tolist() == [b"a", b"b", b"300"]


def test_a_table_of_labels_alone_asks_for_its_images(expect_error):
    assert "give those too" in expect_error(make_table("id_code,diagnosis\n", "p{0},{1}"))


def test_every_unreadable_image_is_named_at_once(expect_error):
    damaged = {"a/0.png": b"", "a/5.png": encode_png(5)[:-30], "b/z.jpg": b"<html>"}
    *lines, hint = expect_error(make_images("a/{}.png") | damaged).splitlines()
    assert "--skip-unreadable" in hint
    assert (
        [sum(name in line for line in lines) for name in damaged] == [1, 1, 1] == [1] * len(lines)
    )


@pytest.mark.parametrize("name", ["dog", "Dog", "eel"])
def test_table_overrides_the_directories_of_the_images_it_names(add, name):
    files = {
        "cat/a.png": encode_png(0),
        "cat/b.png": encode_png(1),
        "dog/c.png": encode_png(2),
        "dog/d.png": encode_png(3),
    }
    dataset = add(files | {"labels.csv": f"file,label\nb.png,{name}\n"})
    assert get_labels(dataset) == {0: "cat", 1: name.lower(), 2: "dog", 3: "dog"}


@pytest.mark.parametrize("extra", ["", "p0.png,twice\n"])
def test_table_without_a_label_column_never_overrides_directories(add, expect_error, extra):
    files = {f"{get_class(n)}/p{n}.png": encode_png(n) for n in range(COUNT)}
    files["credits.csv"] = make_table("file,category\n", "p{0}.png,licence{2}") + extra
    assert "--label folder" in expect_error(files)
    assert get_labels(add(files, label=["folder"])) == {n: get_class(n) for n in range(COUNT)}
    files["credits.csv"] = make_table("file,animal,size\n", "p{0}.png,{1},{2}")
    assert get_labels(add(files)) == {n: get_class(n) for n in range(COUNT)}


def test_table_of_all_images_beside_directories_is_never_skipped(add, expect_error):
    files = {f"part_{n % 2}/p{n}.png": encode_png(n) for n in range(COUNT)}
    files["meta.csv"] = make_table("image,dx,age\n", "p{0},{1},{2}")
    assert "--label folder, or --label COLUMN" in expect_error(files)
    assert get_labels(add(files, label=["dx"])) == {n: get_class(n) for n in range(COUNT)}


def test_slice_of_given_class_directories_has_every_class(add):
    files = {f"train/{get_class(n)}/{n}.png": encode_png(n) for n in range(60)}
    dataset = add(files | {f"test/{get_class(n)}/{n}.png": encode_png(n) for n in range(60, 69)})
    for split in ("train", "test"):
        assert sorted(read_field(dataset, "y")[dataset.splits[split][:3]]) == [0, 1, 2]


def test_integer_labels_in_a_table_of_images_get_a_note(add):
    rows = "".join(f"p{n}.png,{n % 4}\n" for n in range(COUNT))
    add(make_images("p{}.png") | {"a.csv": f"file,count\n{rows}"})
    assert "integer_classes" in add.codes


def test_unreadable_images_are_skipped_with_their_rows_if_asked(add, expect_error):
    files = make_images("pictures/{}.png") | {"labels.csv": make_table("file,label\n", "{}.png,{}")}
    files |= {"pictures/0.png": b"", "pictures/7.png": encode_png(7)[:45]}
    assert "pictures/7.png" in expect_error(files)
    dataset = add(files, skip_unreadable=True)
    assert get_labels(dataset) == {n: get_class(n) for n in range(COUNT) if n not in (0, 7)}
    assert len(read_field(dataset, "x")) == COUNT - 2
    assert add.get_note("skipped_images").details["files"] == ["pictures/0.png", "pictures/7.png"]


def test_any_number_of_images_may_be_skipped_but_not_all(add, expect_error):
    damaged = {f"eel/{n}.png": b"?" for n in range(60)}
    dataset = add(
        make_images("cat/{}.png") | damaged | make_images("dog/{}.png"), skip_unreadable=True
    )
    assert (dataset.info.classes, len(read_field(dataset, "x"))) == (["cat", "dog"], 2 * COUNT)
    assert "eel/0.png is not an image" in expect_error(damaged, skip_unreadable=True)
