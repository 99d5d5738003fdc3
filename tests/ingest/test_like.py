"""`--like`: later data is read with the plan of an earlier dataset."""

import numpy as np
import pytest

from batchwell_service.storage.store import Store
from tests.compatibility.cases import FIXTURE_DIRECTORY
from tests.ingest.tables import count_split_rows, make_table, read_x, read_y
from tests.readers.samples import encode_npz

pytestmark = pytest.mark.slow

DECIMAL_COMMAS = make_table("height;weight;label", lambda n: f"17{n},1;7{n},5;{'ab'[n % 2]}", 10)


def test_like_uses_earlier_columns_classes_and_statistics(add, expect_error):
    first = add(make_table("id,a,kind,label", lambda n: f"{n},{n}.5,{'pq'[n % 2]},{'xyz'[n % 3]}"))
    later = add("KIND;label;a;id\nq;Z;1,5;70\nnew;;;71\n", like=first)
    np.testing.assert_equal(read_x(later), [[1.5, 0, 1], [np.nan, 0, 0]])
    assert (read_y(later).tolist(), list(later.splits)) == ([2, -1], ["test", "unlabelled"])
    assert (later.info.x_stats, later.info.classes) == (first.info.x_stats, first.info.classes)
    assert later.origins.ids[:].tolist() == [b"70", b"71"]
    assert add.get_note("new_categories").details == {"count": 1, "example": "new"}
    assert add.get_note("missing_values").details["source"] == "the earlier dataset"
    assert "line 2, column 'label': 'w' is none" in expect_error("a,kind,label\n1,p,w\n", first)
    assert "no column 'kind'" in expect_error("a,id,label\n1,2,x\n", first)


def test_table_can_be_added_like_array(add):
    first = add({"a.npz": encode_npz(x=np.arange(40.0).reshape(20, 2), y=np.arange(20) % 2 + 3)})
    later = add("p,q,label\n1,2,4\n", like=first)
    assert (read_x(later).tolist(), read_y(later).tolist()) == ([[1, 2]], [1])
    assert count_split_rows(add("1,2\n3,4\n", like=first)) == {"unlabelled": 2}


def test_leak_report_compares_with_earlier_train(add):
    text = make_table("a,b,label", lambda n: f"{n}.5,{n}.25,{n % 2}", 40)
    later = add(text + "99,99,1\n", like=add(text))
    assert later.info.leaks.shared_rows == {"train of mine/test": 32}


@pytest.mark.parametrize("text", ["a,label\n1,0\n", "a,b,label\n1,2,0\n2,3,0\n3,soon,1\n"])
def test_errors_do_not_suggest_changing_columns(add, expect_error, text):
    first = add(make_table("a,b,label", lambda n: f"{n}.5,{n}.25,{n % 2}"))
    assert "--drop" not in expect_error(text, first)


def test_checkbox_accepts_other_spellings(add):
    first = add("member,a,label\n1,1.5,x\n,2.5,y\n1,3.5,y\n")
    later = add("member,a,label\nTrue,1,x\nFalse,2,y\n0,3,x\n", like=first)
    assert read_x(later)[:, 0].tolist() == [1, 0, 0]
    assert "new_categories" not in add.codes


def test_word_in_boolean_column_is_error(add, expect_error):
    first = add(make_table("paid,label", lambda n: f"{n % 3 == 0},{n % 2}"))
    assert "'yes' is not True or False" in expect_error("paid,label\nyes,0\nTrue,1\n", first)


@pytest.mark.parametrize(
    ("unit", "other"), [(" m", " mm"), (" g", " kg"), (" s", " ms"), ("", " m")]
)
def test_other_unit_is_error_in_features_and_target(add, expect_error, unit, other):
    first = add(make_table("length,target", lambda n: f"{n}.5{unit},{n}.25{unit}"))
    assert "column 'length'" in expect_error(f"length,target\n500{other},1{unit}\n", first)
    assert "column 'target'" in expect_error(f"length,target\n1{unit},500{other}\n", first)


def test_encoding_is_remembered(add):
    text = make_table("town,label", lambda n: f"{['Köln', 'Genève'][n % 2]},{n % 3}")
    files = {"data.csv": text.encode("cp1252")}
    first = add(files, encoding="cp1252")
    assert np.array_equal(read_x(add(files, like=first)), read_x(first))


@pytest.mark.parametrize("row", ["180.5;80.125", "180;80.125"])
def test_ambiguous_number_in_other_convention_requires_decimal_flag(add, expect_error, row):
    first, text = add(DECIMAL_COMMAS), f"height;weight\n{row}\n"
    assert "'80.125'" in expect_error(text, first)
    assert read_x(add(text, like=first, decimal="."))[0, 1] == 80.125


def test_columns_keep_their_own_separators(add):
    first = add("a;b;label\n1.5;1.200,5;x\n2.5;1.300,5;y\n3.5;7,5;x\n4.5;8,5;y\n")
    assert read_x(add("a;b\n1.5;1.200\n2;3,5\n", like=first)).tolist() == [[1.5, 1200], [2, 3.5]]


def test_labels_of_minus_one_are_placeholders(add):
    first = add(make_table("a,label", lambda n: f"{n}.5,{n % 2}"))
    assert count_split_rows(add("a,label\n1,-1\n2,-1\n", like=first)) == {"unlabelled": 2}


def test_dataset_of_release_0_1_0_keeps_nan_for_missing_category(add):
    first = Store(FIXTURE_DIRECTORY / "store").open("table")
    x = read_x(add("height;width;colour\n1,5;2;\n2,5;3;red\n", like=first))
    is_colour = [name.startswith("colour=") for name in first.info.features]
    assert np.isnan(x).tolist() == [is_colour, [False] * len(is_colour)]


def test_earlier_flags_may_be_repeated_but_not_changed(add, expect_error):
    text = make_table("a,b,label", lambda n: f"{n}.5,{n % 7},{'xy'[n % 2]}")
    flags = {"label": ["label"], "regression": False, "drop": ["b"]}
    first = add(text, **flags)
    assert add(text, like=first, **flags).info.features == ["a"]
    others = {"regression": True, "drop": ["a"], "keep": ["b"], "shape": (2, 2), "val": 0.2}
    for flag, value in (others | {"weight": "b"}).items():
        message = expect_error(text, first, code="bad_option", **{flag: value})
        assert f"--{flag} has no effect with --like" in message
