"""`--group`: rows with the same key stay on one side of splits and folds."""

from itertools import combinations

import pytest

from batchwell._core.options import Options
from batchwell_service.sampling.row_sets import get_selected_rows
from tests.ingest.tables import count_split_rows, make_table


def make_visits(patient_count, get_label=lambda row, _: row % 2):
    def format_row(n):
        return f"p{n % patient_count},{n}.5,{get_label(n, n % patient_count)}"

    return make_table("patient_id,a,label", format_row, 5 * patient_count)


@pytest.mark.parametrize("patient_count", [10, 60])
@pytest.mark.parametrize("get_label", [lambda row, _: row % 7, lambda _, patient: patient % 3])
def test_group_stays_on_one_side_of_splits_and_folds(add, patient_count, get_label):
    dataset = add(make_visits(patient_count, get_label), group=["patient_id"])
    patients = [set(indexes % patient_count) for indexes in dataset.splits.values()]
    assert [len(split) / patient_count for split in patients] == [0.8, 0.1, 0.1]
    assert not any(first & second for first, second in combinations(patients, 2))
    train, val = (
        get_selected_rows(dataset, Options(split=split, fold=(1, 3))) for split in ("train", "val")
    )
    assert not set(train % patient_count) & set(val % patient_count)
    assert dataset.info.features == ["a"]


@pytest.mark.parametrize("name", ["patient_id", "Subject", "USUBJID"])
def test_repeating_id_is_noted(add, name):
    add(make_visits(10).replace("patient_id", name))
    note = add.get_note("possible_group")
    assert (note.column, note.flag) == (name, "--group")


def test_leak_report_counts_groups_in_two_given_splits(add):
    files = {f"{split}.csv": make_visits(10) for split in ("train", "val")}
    grouped = add(files, group=["patient_id"]).info
    assert grouped.leaks.shared_rows["a group of train/val"] == 50
    assert grouped.fingerprint != add(files).info.fingerprint  # Its folds differ.


def test_identical_rows_do_not_merge_groups(add):
    text = make_table("patient_id,a,label", lambda n: f"p{n // 5},{n % 11},{n % 2}", 100)
    assert list(count_split_rows(add(text, group=["patient_id"])).values()) == [80, 10, 10]


def test_every_labelled_row_needs_group(add, expect_error):
    text = make_visits(10)
    assert "line 52 has no 'patient_id'" in expect_error(f"{text},1,0\n", group=["patient_id"])
    assert count_split_rows(add(f"{text},1,\n", group=["patient_id"]))["unlabelled"] == 1


def test_several_columns_make_one_key(add):
    text = make_table(
        "site,bed,a,label", lambda n: f"{'ab'[n % 2]},{n // 2 % 10},{n}.5,{n % 3}", 100
    )
    dataset = add(text, group=["site,bed"])
    assert (dataset.groups.tolist(), dataset.info.features) == ([*range(20)] * 5, ["a"])


def test_like_notes_that_groups_are_not_compared(add, expect_error):
    text = make_visits(10)
    first = add(text, group=["patient_id"])
    add(text, like=first)
    assert "groups_not_compared" in add.codes
    assert "no column 'other'" in expect_error(text, first, code="bad_option", group=["other"])


def test_few_large_groups_give_each_split_one(add):
    text = make_table("site,a,label", lambda n: f"s{n % 4},{n / 7},{'ab'[n // 4 % 2]}", 80)
    sites = [set(indexes % 4) for indexes in add(text, group=["site"]).splits.values()]
    assert list(map(len, sites)) == [2, 1, 1]
    assert set().union(*sites) == {0, 1, 2, 3}
