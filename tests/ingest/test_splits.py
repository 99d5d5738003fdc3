"""The splits that the source gives, those that `add` makes, and duplicate rows."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from batchwell_service.ingest.options import IngestOptions
from batchwell_service.ingest.pipeline import ingest_parts
from batchwell_service.readers.part import Part
from batchwell_service.storage.store import Store
from tests.ingest.tables import count_split_rows, make_table, read_x, read_y
from tests.readers.samples import encode_npz

SORTED = make_table("a,label", lambda n: f"{n}.5,{n // 100}", 300)
MIXED = make_table("a,label", lambda n: f"{n}.5,{n % 3}", 300)


def is_in_source_order(indexes):
    return (np.diff(indexes.astype(int)) > 0).all()


def test_made_splits_are_stratified_seeded_and_shuffled(add):
    dataset = add(SORTED)
    counts = [split.class_counts for split in dataset.info.splits.values()]
    assert counts == [[80] * 3, [10] * 3, [10] * 3]
    assert np.bincount(read_y(dataset)[dataset.splits["train"][:24]]).tolist() == [8, 8, 8]
    assert dataset.splits["test"][:4].tolist() == [172, 284, 83, 104]
    assert add(SORTED, seed=1).info.fingerprint != dataset.info.fingerprint
    assert count_split_rows(add(SORTED, val=0, test=0.3)) == {"train": 210, "test": 90}


def test_small_regression_gets_every_split(add):
    dataset = add(make_table("a,target", lambda n: f"{n * n},{n}.5", 20))
    assert count_split_rows(dataset) == {"train": 16, "val": 2, "test": 2}


def test_given_splits_keep_order_and_val_is_taken_from_train(add):
    files = {"test.csv": "a,label\n0.5,1\n-1,0\n", "train.csv": MIXED}
    dataset = add(files)
    assert count_split_rows(dataset) == {"train": 270, "val": 30, "test": 2}
    assert all(map(is_in_source_order, dataset.splits.values()))
    note = add.get_note("splits_from_names")
    assert (note.details["files"], note.flag) == (
        ["train.csv is train", "test.csv is test"],
        "--resplit",
    )
    assert add.get_note("conflicting_labels").details == {
        "first": "train.csv, line 2",
        "second": "test.csv, line 2",
    }
    leaks = dataset.info.leaks
    assert (leaks.conflicting_rows, sum(leaks.shared_rows.values())) == (2, 1)
    assert leaks.missing_classes == {"test": ["2"]}
    assert count_split_rows(add(files, resplit=True))["test"] == 30


def test_test_split_is_taken_from_given_train_only_on_request(add):
    files = {"train.csv": MIXED, "val.csv": "a,label\n-1,0\n"}
    assert count_split_rows(add(files)) == {"train": 300, "val": 1}
    assert count_split_rows(add(files, test=0.2)) == {"train": 240, "val": 1, "test": 60}


@pytest.mark.parametrize("get_class", [lambda n: n // 100, lambda n: 2 - n // 50 % 3])
def test_given_train_sorted_by_class_is_shuffled(add, get_class):
    train = make_table("a,label", lambda n: f"{n}.5,{get_class(n)}", 300)
    files = {"train.csv": train, "test.csv": "a,label\n-3,0\n-2,0\n-1,1\n"}
    dataset = add(files)
    assert np.bincount(read_y(dataset)[dataset.splits["train"][:27]]).tolist() == [9, 9, 9]
    assert dataset.splits["test"].tolist() == [300, 301, 302]
    assert add.get_note("shuffled_sorted_train").flag == "--keep-order"
    assert all(map(is_in_source_order, add(files, keep_order=True).splits.values()))


def test_keep_order_applies_to_made_splits(add):
    assert all(map(is_in_source_order, add(SORTED, keep_order=True).splits.values()))


@pytest.mark.parametrize(
    ("get_label", "classes"),
    [(lambda n: n % 2, ["0", "1"]), (lambda n: "pq"[n % 2], ["p", "q"]), (lambda n: n / 7, None)],
)
@pytest.mark.parametrize("options", [{}, {"resplit": True}])
def test_test_labels_of_minus_one_are_placeholders(add, get_label, classes, options):
    train = make_table("a,label", lambda n: f"{n}.5,{get_label(n)}", 40)
    dataset = add({"train.csv": train, "test.csv": "a,label\n-1,-1\n-2,-1\n"}, **options)
    assert (dataset.info.classes, dataset.splits["unlabelled"].tolist()) == (classes, [40, 41])
    assert add.get_note("placeholder_labels").details == {"split": "test"}


def test_placeholder_labels_in_arrays(add):
    x = np.arange(40.0).reshape(20, 2)
    content = encode_npz(x_train=x, y_train=np.arange(20) % 2, x_test=-x[1:3], y_test=[-1, -1])
    dataset = add({"a.npz": content})
    assert (dataset.info.classes, count_split_rows(dataset)["unlabelled"]) == (["0", "1"], 2)


def test_minus_one_is_class_if_train_has_it(add):
    train = make_table("a,label", lambda n: f"{n}.5,{[-1, 1][n % 2]}")
    dataset = add({"train.csv": train, "test.csv": "a,label\n-1,-1\n-2,-1\n"})
    assert (dataset.info.classes, count_split_rows(dataset)["test"]) == (["-1", "1"], 2)


def test_column_names_splits(add):
    dataset = add("a,split,label\n1,test,x\n2,Training,y\n3,validation,x\n4,train,x\n")
    splits = {name: indexes.tolist() for name, indexes in dataset.splits.items()}
    assert splits == {"train": [1, 3], "val": [2], "test": [0]}


def test_split_column_may_be_empty_only_for_unlabelled_rows(add, expect_error):
    text = "a,label,split\n1.5,x,train\n2.5,y,train\n3.5,x,val\n4.5,,\n"
    assert [indexes.tolist() for indexes in add(text).splits.values()] == [[0, 1], [2], [3]]
    assert "line 6 belongs to no split" in expect_error(text + "5.5,x,\n")


def test_unknown_split_name_is_error(add, expect_error):
    text = make_table("a,split,label", lambda n: f"{n}.5,{['train', 'holdout'][n % 2]},{n % 3}", 9)
    assert "'holdout' is not train, val or test" in expect_error(text)
    assert add(text, drop=["split"]).info.features == ["a"]


def test_data_without_labels_is_unlabelled(add):
    assert list(add("a,b\n1,2\n3,4\n", no_label=True).splits) == ["unlabelled"]


@pytest.mark.slow
@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 40), st.integers(-1, 5)), min_size=1, max_size=120))
@example([(0, 1), (0, 1), (0, 1), (1, 0), (1, 1)])
def test_made_splits_keep_duplicates_together_and_every_row_once(tmp_path_factory, pairs):
    x, y = np.array(pairs).T
    wide_x = np.repeat(x[:, None], 40, axis=1)  # Too wide for duplicates to count as coincidental.
    part = Part("a", wide_x, {"label": y}, "label", {"label": "abcdef"})
    store = Store(tmp_path_factory.mktemp("store"))
    info, _ = ingest_parts("mine", [part], IngestOptions(), store, source="test")
    dataset = store.open("mine")
    assert sorted(dataset.members) == list(range(len(x)))
    assert all("unlabelled" in pair for pair in info.leaks.shared_rows)
    assert set(y[dataset.splits.get("train", [])]) == set(y[y >= 0])


def test_duplicates_are_noted(add):
    add("a,b,label\n1,2,x\n3,4,y\n1,2,x\n")
    expected = {"count": 1, "first": "data.csv, line 2", "second": "data.csv, line 4"}
    assert add.get_note("duplicates").details == expected


def test_coincidental_duplicates_are_split_independently(add):
    answers = np.random.default_rng(0).integers(0, 2, (1000, 3))
    lines = [f"{'fm'[a]},{b},{c},{['well', 'ill'][a & b]}\n" for a, b, c in answers]
    survey = add("sex,smokes,drinks,label\n" + "".join(lines))
    x, y = read_x(survey), read_y(survey)
    for indexes in survey.splits.values():
        assert y[indexes].mean() == pytest.approx(y.mean(), abs=0.01)
        assert len(np.unique(x[indexes], axis=0)) == 8
    assert "coincidental_duplicates" in add.codes
    assert (len(set(survey.groups)), survey.info.leaks.coincidental_rows) == (1000, 992)


def test_duplicates_of_correlated_answers_are_coincidental(add):
    rng = np.random.default_rng(0)
    mood = rng.normal(3.4, 1.2, (2000, 1))
    answers = (mood + rng.normal(0, 0.6, (2000, 5))).round().clip(1, 5).astype(int)
    lines = [f"{','.join(map(str, row))},{int(row.sum() > 17)}\n" for row in answers]
    assert len(set(add("a,b,c,d,e,label\n" + "".join(lines)).groups)) == 2000


def test_oversampled_rows_stay_in_one_split(add):
    values = np.random.default_rng(0).integers(0, 50, (220, 3))
    lines = [f"{a},{b},{c},{int(n >= 200)}\n" for n, (a, b, c) in enumerate(values)]
    dataset = add("a,b,c,label\n" + "".join(lines[:200] + lines[200:] * 10))
    assert not dataset.info.leaks.shared_rows
    assert "coincidental_duplicates" not in add.codes
