import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchwell import BatchwellError
from batchwell._core.options import Options
from batchwell_service.sampling import views
from batchwell_service.sampling.selection import get_selection
from tests.support import make_dataset

LABELS = st.lists(st.integers(0, 3), min_size=6, max_size=80).map(np.array)


def create_dataset(labels, x=None):
    """The last two rows are test, and the two before them val."""
    rows = range(len(labels))
    x = np.arange(len(labels), dtype=np.float32)[:, None] if x is None else x
    return make_dataset(
        "d", x, labels, splits={"train": rows[:-4], "val": rows[-4:-2], "test": rows[-2:]}
    )


def select_rows(dataset, **options):
    return get_selection(dataset, Options.parse(options)).get_indexes(dataset).tolist()


@pytest.mark.parametrize(
    ("split", "expected"),
    [
        ("train[:30%]", [0, 1, 2]),
        ("train[-20%:]", [8, 9]),
        ("train[2:4]", [2, 3]),
        ("train[-1:]", [9]),
        ("train[8:500]", [8, 9]),
        ("test+validation", [12, 13, 10, 11]),
        (" Train[ :1 ] + eval ", [0, 10, 11]),
        ("val test", [10, 11, 12, 13]),
    ],
)
def test_slices_and_sums(split, expected):
    assert select_rows(create_dataset([0] * 14), split=split) == expected


@given(st.integers(100, 999), st.sets(st.integers(1, 49), max_size=6))
def test_adjacent_percent_slices_tile_a_split(rows, cuts):
    bounds = [0, *sorted(2 * cut + 0.5 for cut in cuts), 100]
    dataset = create_dataset([0] * (rows + 4))
    slices = [
        select_rows(dataset, split=f"train[{a}%:{b}%]") for a, b in itertools.pairwise(bounds)
    ]
    assert [row for rows in slices for row in rows] == list(range(rows))


def test_statistics_come_from_fit_on_whatever_the_split_or_view():
    dataset = create_dataset(np.arange(14) % 2)

    def get_mean(**options):
        return get_selection(dataset, Options.parse(options)).info.get_field("x").stats.mean

    assert get_mean(split="test") == get_mean(classes=[1]) == get_mean(partition="iid:0/3") == [4.5]
    assert get_mean(split="test", fit_on="train+val") == [5.5]


def test_classes_are_relabelled_in_the_order_given():
    dataset = create_dataset(np.arange(14) % 4)
    selection = get_selection(dataset, Options.parse({"classes": "c3,0"}))
    assert selection.get_indexes(dataset).tolist() == [0, 3, 4, 7, 8]
    assert selection.read_rows(dataset, "y", selection.get_indexes(dataset)).tolist() == [
        1,
        0,
        1,
        0,
        1,
    ]
    assert selection.info.classes == ["c3", "c0"]


@given(LABELS, st.integers(2, 4))
def test_folds_are_stratified_and_hold_out_each_row_once(labels, folds):
    dataset, pool = create_dataset(labels), list(range(len(labels) - 2))
    held_out = [select_rows(dataset, split="val", fold=(i, folds)) for i in range(folds)]
    assert sorted(row for rows in held_out for row in rows) == pool
    counts = np.array([np.bincount(labels[rows], minlength=4) for rows in held_out])
    assert np.ptp(counts, axis=0).max() <= 1
    assert np.ptp(counts.sum(axis=1)) <= 1
    for i, rows in enumerate(held_out):
        assert sorted(rows + select_rows(dataset, fold=(i, folds), seed=i)) == pool
    assert select_rows(dataset, split="test", fold=(0, folds)) == select_rows(dataset, split="test")


@given(LABELS, st.integers(3, 9))
def test_identical_rows_share_a_fold(labels, kinds):
    x = np.arange(len(labels))[:, None] % kinds
    dataset = create_dataset(labels, x)
    for i in range(3):
        sides = [x[select_rows(dataset, split=split, fold=(i, 3))] for split in ("train", "val")]
        assert not np.intersect1d(*sides).size


def test_fold_statistics_ignore_held_out_rows():
    labels, x = np.arange(40) % 3, np.random.default_rng(0).normal(size=(40, 2))
    options = Options(split="val", fold=(1, 4))
    before = get_selection(create_dataset(labels, x), options)
    changed = x.copy()
    changed[before.retained_indexes] += 1000
    after = get_selection(create_dataset(labels, changed), options)
    assert after.retained_indexes.tolist() == before.retained_indexes.tolist()
    assert after.info.get_field("x").stats == before.info.get_field("x").stats
    assert np.allclose(
        after.info.get_field("x").stats.mean,
        np.delete(x[:38], before.retained_indexes, 0).mean(axis=0),
    )


@given(LABELS, st.sampled_from(["iid", "dirichlet:0.00001", "dirichlet:0.5"]), st.data())
def test_parts_are_disjoint_cover_the_split_and_are_never_empty(labels, kind, data):
    dataset, rows = create_dataset(labels), len(labels) - 4
    count = data.draw(st.integers(1, min(rows, 12)))
    parts = [select_rows(dataset, partition=f"{kind}:{i}/{count}", seed=i) for i in range(count)]
    assert all(parts)
    assert sorted(row for part in parts for row in part) == list(range(rows))


def test_smaller_concentration_gives_more_skewed_parts():
    labels = np.arange(4004) % 10
    dataset = create_dataset(labels)

    def compute_largest_share(kind):
        parts = [labels[select_rows(dataset, partition=f"{kind}:{i}/10")] for i in range(10)]
        return np.mean([np.bincount(part).max() / len(part) for part in parts])

    assert (
        compute_largest_share("dirichlet:0.05") > 0.5 > compute_largest_share("dirichlet:1") > 0.2
    )
    assert max(compute_largest_share("dirichlet:1000"), compute_largest_share("iid")) < 0.15


def test_views_are_pinned():
    dataset = create_dataset(np.arange(24) % 3)
    assert select_rows(dataset, split="val", fold=(0, 4)) == [0, 4, 5, 6, 7, 14]
    assert select_rows(dataset, partition="iid:1/4") == [1, 9, 10, 11, 17]
    assert select_rows(dataset, partition="dirichlet:0.5:1/4") == [
        2,
        3,
        6,
        8,
        11,
        12,
        14,
        15,
        17,
        18,
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "trian"}, "Did you mean 'train'"),
        ({"fit_on": "dev"}, "Choose from: train, val, test"),
        ({"split": "train[5:5]"}, "selects no rows"),
        ({"split": "+".join(["train"] * 9)}, "past the limit"),
        ({"fold": (0, 13)}, "Cannot make 13 folds"),
        ({"fold": (0, 1)}, "at least 2 folds"),
        ({"partition": "iid:0/11"}, "Cannot make 11 parts from 10 rows"),
        ({"classes": [2]}, "no class number 2"),
        ({"classes": ["cat"]}, "Unknown class 'cat'"),
        ({"classes": [1, "c1"]}, "twice"),
    ],
)
def test_errors_name_the_cause(options, message):
    with pytest.raises(BatchwellError, match=message):
        select_rows(create_dataset(np.arange(14) % 2), **options)


@pytest.mark.parametrize(
    "options", [{"classes": [0]}, {"balance": True}, {"partition": "dirichlet:1:0/2"}]
)
def test_class_views_reject_regression(options):
    with pytest.raises(BatchwellError, match="class label"):
        select_rows(create_dataset(np.linspace(0, 1, 14)), **options)


def create_grouped_dataset(labels, groups):
    """Rows with the same entry of `groups` are duplicates, and the dataset is marked as grouped."""
    dataset = create_dataset(labels, groups[:, None].astype(np.float32))
    inputs = dataset.info.inputs.model_copy(update={"group": ["patient"]})
    return replace(dataset, info=dataset.info.model_copy(update={"inputs": inputs}))


def assert_groups_are_whole(subsets, groups, row_count):
    assert sorted(row for rows in subsets for row in rows) == list(range(row_count))
    for first, second in itertools.combinations(subsets, 2):
        assert not set(groups[first]) & set(groups[second])


@given(st.integers(0, 99), st.sampled_from(["80%", "50%", "-30%", "57"]))
def test_slices_keep_groups_whole(seed, bound):
    groups = np.random.default_rng(seed).integers(40, size=204)
    dataset = create_grouped_dataset(np.arange(204) % 2, groups)
    head, tail = (select_rows(dataset, split=f"train[{s}]") for s in (f":{bound}", f"{bound}:"))
    assert_groups_are_whole([head, tail], groups, 200)
    exact_size = {"80%": 160, "50%": 100, "-30%": 140, "57": 57}[bound]
    assert 0 <= len(head) - exact_size < np.bincount(groups).max()


@given(st.integers(0, 99), st.sampled_from(["iid", "dirichlet:0.1"]))
def test_partitions_keep_groups_whole(seed, kind):
    groups = np.random.default_rng(seed).integers(40, size=204)
    dataset = create_grouped_dataset(np.arange(204) % 3, groups)
    parts = [select_rows(dataset, partition=f"{kind}:{index}/5") for index in range(5)]
    assert all(parts)
    assert_groups_are_whole(parts, groups, 200)


@pytest.mark.parametrize("partition", ["iid:1/4", "dirichlet:5:2/4"])
def test_federated_client_owns_same_rows_in_every_fold(partition):
    dataset = create_dataset(np.arange(202) % 3)
    owned = select_rows(dataset, split="train+val", partition=partition)
    held_out = []
    for index in range(3):
        train, val = (
            select_rows(dataset, split=split, fold=(index, 3), partition=partition)
            for split in ("train", "val")
        )
        assert sorted(train + val) == owned
        held_out += val
    assert sorted(held_out) == owned


def test_dirichlet_parts_are_assigned_once(monkeypatch):
    calls, assign_parts = [], views.assign_dirichlet_parts

    def record_call(*arguments):
        calls.append(arguments)
        return assign_parts(*arguments)

    monkeypatch.setattr(views, "assign_dirichlet_parts", record_call)
    dataset = create_dataset(np.arange(104) % 3)
    assert sum(len(select_rows(dataset, partition=f"dirichlet:1:{i}/5")) for i in range(5)) == 100
    assert len(calls) == 1


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 30)), min_size=12), st.integers(0, 1))
def test_folds_match_their_definition(pairs, fold_index):
    labels, x = np.array(pairs).T
    x[:2] = 31, 32  # At least one group for each fold.
    _, firsts, groups, sizes = np.unique(x[:-2], True, True, True)
    tie_breakers = views.compute_fixed_permutation(len(x) - 2, "fold")[firsts]
    ranks = np.lexsort((tie_breakers, -sizes, labels[firsts])).argsort()
    expected = np.flatnonzero(ranks[groups] % 2 == fold_index).tolist()
    dataset = create_dataset(labels, x[:, None])
    assert select_rows(dataset, split="val", fold=(fold_index, 2)) == expected
