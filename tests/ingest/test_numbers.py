"""How numbers may be written, and which cells are not numbers."""

import numpy as np
import pytest

from tests.ingest.tables import make_table, read_x
from tests.readers.samples import encode_npz

pytestmark = pytest.mark.slow


def make_column_table(cells):
    return make_table("v;label", lambda n: f"{cells[n]};{'ab'[n % 2]}", len(cells))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$2,745.58", "($165.12)", "$(3.00)", "0"], [2745.58, -165.12, -3, 0]),
        ([" $ -   ", " $ 2.50 ", "-", " $ 4.00 "], [0, 2.5, np.nan, 4]),
        (["$1,799", "$2,100"], [1799, 2100]),
        (["$73,075", "$950"], [73_075, 950]),
        (["1 year", "2 years", "11 years"], [1, 2, 11]),
        (["\uff11\uff12", "\u22123", "1\u202f200"], [12, -3, 1200]),
    ],
)
def test_formatted_numbers_are_parsed(add, cells, expected):
    np.testing.assert_equal(read_x(add(make_column_table(cells)))[:, 0], np.float32(expected))


@pytest.mark.parametrize(
    "values", [["1 m", "2 ms"], ["500", "10³", "10⁵"], ["1", "2", "2-", "3-"], ["1", "½", "②"]]
)
def test_few_values_that_only_resemble_numbers_are_categories(add, values):
    features = add(make_column_table(values * 10)).info.features
    assert sorted(features) == sorted(f"v={value}" for value in values)


@pytest.mark.parametrize(
    ("format_cell", "invalid_cell"),
    [
        (lambda n: "10³" if n == 3 else n / 4, "10³"),
        (lambda n: f"{n / 4}{'-' * (n % 5 > 0)}", "0.25-"),
        (lambda n: f"{'<' * (n % 3 == 0)}{n / 100}", "<0.03"),
        (lambda n: "ND" if n % 3 else n / 4, "ND"),
    ],
)
def test_word_among_many_numbers_is_error(expect_error, format_cell, invalid_cell):
    message = expect_error(make_column_table(list(map(format_cell, range(1, 99)))))
    assert f"{invalid_cell!r} is not a number" in message and "--missing" in message


@pytest.mark.parametrize("period", [2, 5, 10])
@pytest.mark.parametrize("word", ["unknown", "Not recorded", "#DIV/0!"])
def test_no_answer_word_among_scores_is_error_however_frequent(add, expect_error, word, period):
    text = make_column_table([n % 11 if n % period else word for n in range(99)])
    assert f"{word!r} is not a number" in expect_error(text)
    assert add(text, missing=[word]).info.features == ["v"]
    assert f"v={word}" in add(text, categorical=["v"]).info.features


@pytest.mark.parametrize(
    "cells", [["1,234", "950"], ["1.234", "950"], ["€1,234", "€950"], ["1,799 $", "2,100 $"]]
)
def test_ambiguous_separator_requires_decimal_flag(expect_error, cells):
    message = expect_error(make_column_table(cells))
    assert f"line 2, column 'v': the separator in {cells[0]!r}" in message
    assert "--decimal" in message


def test_decimal_flag_resolves_ambiguous_separator(add):
    text = make_column_table(["1,234", "950"])
    assert read_x(add(text, decimal="."))[0] == 1234
    assert read_x(add(text, decimal=","))[0] == np.float32(1.234)


def test_missing_flag_takes_words_and_numbers(add):
    x = read_x(add(make_column_table([1200, "lots", 31000, 18]), missing=["lots", "18"]))
    assert np.isnan(x[:, 0]).tolist() == [False, True, False, True]


def test_grouped_thousands_below_sample_follow_decimal_comma(add):
    x = read_x(add("a;b;label\n" + "1,5;2;x\n" * 1100 + "2,5;1.200;y\n"))
    assert x[-1].tolist() == [2.5, 1200]


@pytest.mark.parametrize("marker", ["-1.7976931348623157e308", "1e200"])
def test_huge_no_data_marker_is_error_that_names_cell(add, expect_error, marker):
    text = make_column_table([marker if n == 5 else n / 4 for n in range(40)])
    assert "line 7, column 'v'" in expect_error(text)
    x = read_x(add(text, missing=[marker]))
    assert (x.dtype, np.flatnonzero(np.isnan(x)).tolist()) == (np.float32, [5])


@pytest.mark.parametrize("value", [np.inf, -1e300])
def test_huge_array_value_is_error_that_names_row(expect_error, value):
    files = {"a.npz": encode_npz(x=[[1, 2, 3], [1, value, 3]], y=[0, 1])}
    assert "a.npz, row 2, column 1" in expect_error(files)


def test_several_invalid_cells_are_reported_at_once(expect_error):
    text = make_table("a,b,label", lambda n: f"{n}.5,{n}.25,{'xy'[n % 2]}", 40)
    text = text.replace("\n3.5", "\n#DIV/0!").replace("\n9.5", "\n<0.01").replace("20.25", "lots")
    assert [line.partition(" is not")[0] for line in expect_error(text).splitlines()] == [
        "data.csv, line 5, column 'a': '#DIV/0!'",
        "data.csv, line 11, column 'a': '<0.01'",
        "data.csv, line 22, column 'b': 'lots'",
    ]
