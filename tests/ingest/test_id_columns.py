"""Which columns identify a row instead of describing it."""

import pytest

from tests.ingest.tables import make_table

pytestmark = pytest.mark.slow


def make_table_with_column(name, values, is_first=True):
    if is_first:
        return make_table(
            f"{name},a,label", lambda n: f"{values[n]},{n % 7}.5,{n % 2}", len(values)
        )
    return make_table(f"a,{name},label", lambda n: f"{n % 7}.5,{values[n]},{n % 2}", len(values))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Unnamed: 0", [n % 7 for n in range(30)]),
        ('""', [f"{n}.1" for n in range(30)]),
        (",case", [f"{n},{n + 1}" for n in range(30)]),
        ("PID", [500 + n * n for n in range(30)]),
        ("Order No", range(10001, 10031)),
        ("Sl No", range(1, 31)),
        ("n", range(30)),
        ("n", range(1, 31)),
    ],
)
def test_id_or_row_number_is_left_out(add, name, values):
    assert add(make_table_with_column(name, values)).info.features == ["a"]
    assert add.get_columns("left_out_id")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("temperature", range(20, 60)),
        ("dose", range(1001, 1061)),
        ("depth", [n for n in range(160, 100, -1) if n % 7]),
        ("Jahr", range(1960, 2020)),
        ("Age", range(18, 80)),
        ("Loan", range(500, 5000, 75)),
    ],
)
def test_unique_integers_that_do_not_count_from_zero_or_one_are_feature(add, name, values):
    assert add(make_table_with_column(name, values)).info.features == [name, "a"]
    assert add.get_columns("possible_id") == [name]


@pytest.mark.parametrize("name", ["account_number", "Mach number", "NO"])
def test_name_that_fits_id_and_measurement_requires_flag(add, expect_error, name):
    text = make_table_with_column(name, [n * 7 % 31 for n in range(30)], is_first=False)
    assert "--id" in expect_error(text)
    assert add(text, keep=[name]).info.features == ["a", name]
    assert add(text, id=name).info.features == ["a"]


def test_only_feature_may_count_up(add):
    text = make_table("hours,score", lambda n: f"{n + 1},{n * 3}.5")
    assert add(text, label=["score"]).info.features == ["hours"]


@pytest.mark.parametrize("row_count", [8, 40, 400])
def test_mixed_codes_are_left_out_at_any_length(add, row_count):
    codes = [f"{'QX ' * (n % 6 == 0)}{38240 + 7919 * n}" for n in range(row_count)]
    assert add(make_table_with_column("code", codes, is_first=False)).info.features == ["a"]
    assert add.get_columns("left_out_text") == ["code"]
