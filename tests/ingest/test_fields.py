"""Named fields, weights and vector labels."""

import numpy as np
import pytest

from batchwell._core.schema import Roles
from batchwell_service.ingest.options import IngestOptions
from batchwell_service.ingest.pipeline import ingest_parts
from batchwell_service.readers.part import Part
from batchwell_service.storage.store import Store
from tests.ingest.tables import count_split_rows, make_table, read_x, read_y
from tests.readers.samples import encode_image, encode_npz, make_noise
from tests.support import read_field

pytestmark = pytest.mark.slow

TOKENS = np.arange(240).reshape(40, 6) + 30_000
ATTENTION = (TOKENS % 3 > 0).astype(np.int8)
IMAGES = make_noise(20, 8, 8, 3)
MASKS = IMAGES[..., 0] % 3
TABLE = make_table(
    "a,age,site,sample_weight,label",
    lambda n: f"{n}.5,{20 + n % 9},{'pq'[n % 2]},{n % 4 / 2},{n % 3}",
)


def describe_fields(dataset):
    return {
        name: (field.kind, field.dtype, field.shape) for name, field in dataset.info.fields.items()
    }


def test_columns_become_fields_of_given_kind(add):
    dataset = add(TABLE, fields=["age", "site:class", "sample_weight:features"])
    assert describe_fields(dataset) == {
        "x": ("features", "float32", (1,)),
        "y": ("class", "int32", ()),
        "age": ("raw", "int64", ()),
        "site": ("class", "int32", ()),
        "sample_weight": ("features", "float32", (1,)),
    }
    assert read_field(dataset, "age")[:3].tolist() == [20, 21, 22]
    assert read_field(dataset, "site")[:3].tolist() == [0, 1, 0]
    later = add("a,age,site,sample_weight\n1,50,q,2\n", like=dataset)
    assert [read_field(later, name).tolist() for name in ("age", "site")] == [[50], [1]]


@pytest.mark.parametrize(
    ("field", "code", "expected"),
    [
        ("agee", "bad_option", "Did you mean 'age'"),
        ("age:number", "bad_option", "one of features, image, mask, class, raw"),
        ("age:mask", "bad_option", "needs an array"),
        ("site", "bad_file", "line 2, column 'site'"),
    ],
)
def test_invalid_field_flag_is_error(expect_error, field, code, expected):
    assert expected in expect_error(TABLE, code=code, fields=[field])


def test_reserved_field_name_is_error(expect_error):
    text = TABLE.replace("age", "x")
    assert "reserved" in expect_error(text, code="bad_option", fields=["x"])


def test_sample_weight_column_is_weight(add):
    dataset = add(TABLE)
    assert (dataset.info.roles.weight, add.get_columns("weight")) == ("weight", ["sample_weight"])
    assert read_field(dataset, "weight")[:4].tolist() == [0, 0.5, 1, 1.5]
    assert "sample_weight" not in dataset.info.features
    assert add(TABLE, keep=["sample_weight"]).info.roles.weight is None


def test_column_named_weight_is_feature_unless_flagged(add):
    text = TABLE.replace("sample_weight", "weight")
    assert "weight" in add(text).info.features
    assert add(text, weight="weight").info.roles.weight == "weight"


def test_file_without_weight_column_has_weight_one(add):
    dataset = add({"train.csv": TABLE, "test.csv": "a,age,site,label\n1,20,p,0\n"})
    assert read_field(dataset, "weight")[-1] == 1
    assert read_field(add("a,age,site\n1,20,p\n", like=dataset), "weight").tolist() == [1]


@pytest.mark.parametrize("weight", ["-1", "", "inf"])
def test_invalid_weight_error_names_cell(expect_error, weight):
    assert "line 32, column 'sample_weight'" in expect_error(f"{TABLE}1,20,p,{weight},0\n")


@pytest.mark.parametrize(("option", "scale"), [("multi_label", 1), ("regression", 2.5)])
def test_several_label_columns_make_vector(add, option, scale):
    text = make_table("a,p,q", lambda n: f"{n}.5,{n % 2 * scale},{n // 2 % 2 * scale}", 40)
    dataset = add(text + "99,,\n", label=["p,q"], **{option: True})
    assert describe_fields(dataset)["y"] == ("raw", "float32", (2,))
    assert (read_y(dataset)[:4] / scale).tolist() == [[0, 0], [1, 0], [0, 1], [1, 1]]
    assert count_split_rows(dataset) == {"train": 32, "val": 4, "test": 4, "unlabelled": 1}
    assert read_y(add("q,a,p\n1,7,0\n", like=dataset)).tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("row", "options", "expected"),
    [
        ("3,1,1", {}, "--multi-label"),
        ("3,1,2", {"multi_label": True}, "'q' holds 2"),
        ("3,1,", {"multi_label": True}, "line 4, column 'q'"),
        ("3,,2.5", {"regression": True}, "line 4, column 'p'"),
    ],
)
def test_invalid_label_vector_is_error(expect_error, row, options, expected):
    assert expected in expect_error(f"a,p,q\n1,0,1\n2,1,0\n{row}\n", label=["p,q"], **options)


def test_label_array_stays_vector_even_if_its_rows_are_one_hot(add):
    x, y = np.arange(60.0).reshape(20, 3), np.eye(4, dtype=np.float32)[np.arange(20) % 4]
    files = {"a.npz": encode_npz(x=x, y=y)}
    dataset = add(files, multi_label=True)
    assert np.array_equal(read_y(dataset), y)
    assert np.array_equal(read_y(add(files, like=dataset)), y)


def test_label_array_row_of_nan_is_unlabelled(add):
    x, y = np.arange(60.0).reshape(20, 3), np.arange(40.0).reshape(20, 2)
    y[7] = np.nan
    assert add({"a.npz": encode_npz(x=x, y=y)}).splits["unlabelled"].tolist() == [7]


def test_arrays_without_evident_x_are_raw_fields(add):
    arrays = {"input_ids": TOKENS, "attention_mask": ATTENTION, "length": ATTENTION.sum(axis=1)}
    files = {"a.npz": encode_npz(**arrays, labels=np.arange(40) % 2)}
    dataset = add(files)
    assert (dataset.info.roles, dataset.info.classes) == (Roles(y="labels"), ["0", "1"])
    for name, array in arrays.items():
        assert dataset.info.fields[name].kind == "raw"
        np.testing.assert_array_equal(read_field(dataset, name), array, strict=True)
    assert np.array_equal(read_field(add(files, like=dataset), "input_ids"), TOKENS)
    assert list(add(files, drop=["attention_mask,length"]).info.fields) == ["labels", "input_ids"]


def test_raw_fields_without_label_get_random_splits(add):
    dataset = add({"a.npz": encode_npz(input_ids=TOKENS, attention_mask=ATTENTION)})
    assert dataset.info.roles == Roles()
    assert count_split_rows(dataset) == {"train": 32, "val": 4, "test": 4}


def test_mask_array_is_label(add):
    dataset = add({"a.npz": encode_npz(image=IMAGES, mask=MASKS)})
    assert dataset.info.roles == Roles(x="image", y="mask")
    assert [field.kind for field in dataset.info.fields.values()] == ["image", "mask"]
    assert np.array_equal(read_y(dataset), MASKS)
    assert count_split_rows(dataset) == {"train": 16, "val": 2, "test": 2}


def test_parts_are_added_without_files(tmp_path):
    store = Store(tmp_path)
    parts = [
        Part(split, split=split, arrays={"photo": IMAGES[rows, ..., 0], "outline": MASKS[rows]})
        for split, rows in [("test", slice(10, 20)), ("train", slice(10))]
    ]
    options = IngestOptions(x="photo", label=("outline",), fields=("photo:image", "outline:mask"))
    info, _ = ingest_parts("pets", parts, options, store, source="upload")
    assert info.roles == Roles(x="photo", y="outline")
    assert np.array_equal(read_x(store.open("pets")), IMAGES[..., :1])
    assert count_split_rows(store.open("pets")) == {"train": 9, "val": 1, "test": 10}


@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        ({"image": IMAGES, "mask": MASKS[:19]}, ["'mask'", "row 20"]),
        ({"image": IMAGES, "mask": MASKS[:, :4]}, ["'mask'", "row"]),
        (
            {"input_ids_train": TOKENS, "extra_train": TOKENS, "input_ids_test": TOKENS},
            ["'extra'", "row 1"],
        ),
        ({"input_ids_train": TOKENS, "input_ids_test": TOKENS, "extra_test": TOKENS}, ["'extra'"]),
        ({"input_ids_train": TOKENS, "input_ids_test": TOKENS[:, :4]}, ["'input_ids'", "row 1"]),
    ],
)
def test_inconsistent_field_error_names_field_and_row(expect_error, arrays, expected):
    message = expect_error({"a.npz": encode_npz(**arrays)})
    assert all(text in message for text in expected), message


@pytest.mark.parametrize("options", [{"keep_encoded": True}, {"short_side": 4}])
def test_image_files_stay_encoded_and_so_do_later_ones(add, options):
    files = {f"{'ab'[n % 2]}/{n}.png": encode_image(IMAGES[n]) for n in range(4)}
    dataset = add(files, **options)
    assert describe_fields(dataset)["x"] == ("image", "uint8", (0, 0, 3))
    stored_file = bytes(read_x(dataset).get_file(0))
    assert (stored_file == files["a/0.png"]) == ("keep_encoded" in options)
    later = add({"a/0.png": files["a/0.png"]}, like=dataset)
    assert bytes(read_x(later).get_file(0)) == stored_file
