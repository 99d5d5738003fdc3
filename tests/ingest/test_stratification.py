import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchwell_service.ingest.stratification import interleave_strata, select_held_out


def hold_out(labels, group_names, share=0.1, seed=0, is_grouped=True):
    """Return a mask of the held-out rows, after checking that every group stays whole."""
    _, first_rows, inverse = np.unique(group_names, return_index=True, return_inverse=True)
    groups, rows = first_rows[inverse], np.arange(len(labels))
    options = {"seed": seed, "purpose": "test", "has_classes": True, "is_grouped": is_grouped}
    held_out = select_held_out(rows, share, np.asarray(labels, np.uint8), groups, **options)
    assert len(set(held_out)) == len(held_out)
    is_held_out = np.isin(rows, held_out)
    assert not set(groups[is_held_out]) & set(groups[~is_held_out])
    return is_held_out


def compute_class_shares(labels, is_held_out):
    return np.bincount(labels, is_held_out) / np.bincount(labels)


@given(
    st.integers(0, 10_000),
    st.integers(1, 4),
    st.integers(0, 400),
    st.sampled_from(["shuffled", "by class", "reversed"]),
    st.sampled_from([0.1, 0.3]),
)
def test_class_shares_hold_under_groups_and_row_order(seed, group_size, large_size, order, share):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat([0, 1, 2], [700, 240, 60]))
    group_names = rng.integers(1000 // group_size * 2, size=1000)
    # One large group, such as blank readings, with a few rows of the rare class.
    group_names[np.flatnonzero(labels == 0)[:large_size]] = -1
    group_names[np.flatnonzero(labels == 2)[:3]] = -1
    by_class = np.argsort(labels, kind="stable")
    rows = {"shuffled": np.arange(1000), "by class": by_class, "reversed": by_class[::-1]}[order]

    is_held_out = hold_out(labels[rows], group_names[rows], share, seed)
    shares = compute_class_shares(labels[rows], is_held_out)
    assert shares == pytest.approx([share] * 3, abs=0.04)


@pytest.mark.parametrize("rare_row", [0, 150, 300])
def test_large_mixed_group_does_not_inflate_rare_class_quota(rare_row):
    labels = np.repeat([0, 1, 0], [301, 20, 200])
    labels[rare_row] = 1
    group_names = np.maximum(np.arange(len(labels)), 300)
    assert np.bincount(labels[hold_out(labels, group_names)]).tolist() == [50, 2]


def test_groups_and_single_rows_are_held_out_at_same_rate():
    group_names = np.concatenate([np.arange(500).repeat(2), np.arange(500, 1500)])
    is_held_out = hold_out(np.zeros(2000, int), group_names)
    assert (is_held_out[:1000].sum(), is_held_out[1000:].sum()) == (100, 100)


def test_few_groups_per_class_still_fill_the_split():
    group_names = np.arange(300).repeat(10)
    labels = group_names // 3
    is_held_out = hold_out(labels, group_names)
    assert is_held_out.sum() == 300
    assert compute_class_shares(labels, is_held_out).max() < 0.5


def test_smallest_group_is_held_out_where_all_are_too_large():
    group_names = np.repeat([0, 1, 2], [40, 30, 50])
    is_held_out = hold_out(np.arange(120) % 2, group_names)
    assert set(group_names[is_held_out]) == {1}


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 12)), min_size=1), st.booleans())
def test_no_class_loses_its_last_row(pairs, is_grouped):
    labels, group_names = np.array(pairs).T
    is_held_out = hold_out(labels, group_names, 0.5, is_grouped=is_grouped)
    assert set(labels[~is_held_out]) == set(labels)


def test_every_slice_of_interleaved_rows_has_its_class_shares():
    strata = np.repeat(np.arange(3, dtype=np.uint8), [600, 300, 100])
    rows = interleave_strata(np.arange(1000), strata, seed=0)
    assert sorted(rows) == list(range(1000))
    for tenth in rows.reshape(10, 100):
        assert np.bincount(strata[tenth]).tolist() == [60, 30, 10]
