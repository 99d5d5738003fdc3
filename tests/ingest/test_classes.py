"""Whether a label holds classes or a regression target, and the names of the classes."""

import numpy as np
import pytest

from tests.ingest.tables import count_split_rows, make_table, read_y
from tests.readers.samples import encode_npz

LONG_INTEGERS = [123456789012345670 + n for n in range(5)]


@pytest.mark.parametrize(
    ("get_label", "classes"),
    [
        (lambda n: n / 7, None),
        (lambda n: 1000 + n * n, None),
        (lambda n: [10, 2, -1][n % 3], ["-1", "2", "10"]),
        (lambda n: float(n % 2), ["0", "1"]),
        (lambda n: ["007", "010"][n % 2], ["007", "010"]),
        (lambda n: ["a", "A"][n % 2], ["A", "a"]),
        (lambda n: ["cat", "cat", " Cat.", "None"][n % 4], ["None", "cat"]),
        (lambda n: ["10³", "103"][n % 2], ["103", "10³"]),
    ],
)
def test_values_determine_classes_or_regression(add, get_label, classes):
    assert add(make_table("a,target", lambda n: f"{n}.5,{get_label(n)}")).info.classes == classes


@pytest.mark.parametrize("short_row_count", [0, 1200])  # Within the sampled lines, and past them.
def test_long_integer_labels_in_text_keep_exact_names(add, short_row_count):
    labels = [7] * short_row_count + LONG_INTEGERS * 4
    dataset = add(make_table("a,label", lambda n: f"{n}.5,{labels[n]}", len(labels)))
    assert [int(dataset.info.classes[number]) for number in read_y(dataset)] == labels


def test_long_integer_labels_in_array_keep_exact_names(add):
    x = np.arange(40.0).reshape(20, 2)
    dataset = add({"a.npz": encode_npz(x_train=x, y_train=LONG_INTEGERS * 4, x_test=x[:2] + 0.5)})
    assert dataset.info.classes == list(map(str, LONG_INTEGERS))
    assert read_y(dataset).tolist() == [*range(5)] * 4 + [-1, -1]


@pytest.mark.parametrize(("row_shape", "is_target"), [((3,), True), ((8, 8), False)])
def test_scattered_integers_are_target_only_for_flat_rows(add, row_shape, is_target):
    files = {"a.npz": encode_npz(x=np.ones((40, *row_shape)), y=25 + np.arange(40) * 7)}
    assert (add(files).info.classes is None) == is_target


def test_scattered_integers_in_small_table_are_target(add):
    text = make_table("a,age", lambda n: f"{n}.5,{5 + 4 * n}", 18)
    assert add(text, label=["age"]).info.classes is None


def test_class_name_is_spelled_without_final_period(add):
    train = "a,label\n1,low\n2,low\n3,high\n4,high\n5,high\n"
    test = "a,label\n6,low.\n7,low.\n8,low.\n9,high.\n"
    assert add({"train.csv": train, "test.csv": test}).info.classes == ["high", "low"]


def test_one_letter_answers_merge_but_other_letters_do_not(add):
    def add_letters(letters):
        return add(make_table("a,label", lambda n: f"{n}.5,{letters[n % 5]}", 20)).info.classes

    assert add_letters("ynYNy") == ["n", "y"]
    assert add.get_columns("merged_spellings") == ["label"]
    assert add_letters("abABa") == ["A", "B", "a", "b"]
    assert add.get_columns("distinct_spellings") == ["label"]


def test_target_range_and_unit_are_noted(add):
    add("fee,price\n$5,$34900.5\n$6,$755000\n", label=["price"])
    assert add.get_note("target_range").details == {"minimum": 34900.5, "maximum": 755000}
    assert add.get_note("stripped_units").details == {"units": ["$ in 'price'", "$ in 'fee'"]}


def test_missing_marker_in_label_is_noted(add):
    dataset = add("a,label\n1.5,x\n2,y\n2.5,.\n3.5,x\n")
    assert add.get_note("missing_label_marker").details == {"marker": "."}
    assert count_split_rows(dataset)["unlabelled"] == 1


def test_target_beyond_float32_is_error_that_names_cell(expect_error):
    text = make_table("a,target", lambda n: f"{n}.5,{1e60 if n == 3 else n / 7}")
    assert "line 5, column 'target'" in expect_error(text)
