import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchwell._core import hashing
from batchwell._core.options import Options
from batchwell._core.schedule import Schedule
from batchwell_service.sampling import order as order_module
from batchwell_service.sampling.order import Order
from batchwell_service.sampling.selection import get_selection
from batchwell_service.sampling.shuffle import compute_permutations
from tests.support import make_dataset


def create_order(labels, **options):
    dataset, options = (
        make_dataset("d", np.arange(len(labels))[:, None], labels),
        Options(**options),
    )
    return Order(dataset, get_selection(dataset, options), options)


def test_order_is_pinned():
    order = create_order([0] * 12, seed=0)
    assert order.get_epoch(0).tolist() == [7, 1, 0, 9, 6, 11, 2, 10, 5, 8, 3, 4]
    assert order.get_epoch(1).tolist() == [6, 3, 8, 4, 9, 0, 2, 7, 5, 11, 10, 1]


def test_generator_is_splitmix64():
    # The first outputs of the reference generator for the seed 1234567.
    expected = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert hashing.draw_bits(np.uint64(1234567), np.arange(1, 4)).tolist() == expected


def test_seed_and_epoch_are_not_added():
    assert (
        create_order([0] * 90, seed=1).get_epoch(0) != create_order([0] * 90, seed=0).get_epoch(1)
    ).any()


def assert_uniform(counts):
    """Chi-squared lies within five standard deviations of its mean."""
    chi_squared = ((counts - counts.mean()) ** 2 / counts.mean()).sum()
    assert abs(chi_squared - counts.size) < 5 * np.sqrt(2 * counts.size)


def compute_shuffles(rows, count):
    return compute_permutations(rows, hashing.derive_key("order", 0), np.arange(count))


@pytest.mark.parametrize("rows", [7, 90, 300])
def test_every_row_is_equally_likely_at_every_position(rows):
    cells = compute_shuffles(rows, 9000) * rows + np.arange(rows)
    assert_uniform(np.bincount(cells.ravel(), minlength=rows * rows))


def test_every_row_is_equally_likely_after_every_other():
    orders = compute_shuffles(90, 9000)
    pairs = np.bincount((orders[:, :-1] * 90 + orders[:, 1:]).ravel(), minlength=8100)
    assert_uniform(pairs.reshape(90, 90)[~np.eye(90, dtype=bool)])


def test_all_permutations_are_equally_likely():
    counts = np.unique(compute_shuffles(5, 24_000), axis=0, return_counts=True)[1]
    assert len(counts) == 120
    assert_uniform(counts)


@given(st.integers(1, 40), st.integers(1, 50), st.integers(1, 4), st.booleans(), st.booleans())
def test_any_step_range_matches_global_order(rows, size, shards, shuffle, balance):
    options = {"shuffle": shuffle, "balance": balance, "repeat": True, "batch_size": size}
    order = create_order(np.arange(rows) % 3, **options)
    step_range = Schedule(Options(shard=(shards - 1, shards), **options), rows).get_step_range(
        1, 100
    )
    expected = [order.get_epoch(p // rows)[p % rows] for p in step_range.get_positions().tolist()]
    assert order.get_indexes(step_range).tolist() == expected


@given(st.lists(st.integers(0, 5), min_size=1, max_size=80), st.booleans(), st.integers(0, 9))
def test_balanced_epoch_keeps_length_and_equalizes_class_counts(labels, shuffle, epoch):
    labels = np.array(labels)
    rows = create_order(labels, balance=True, shuffle=shuffle).get_epoch(epoch)
    assert len(rows) == len(labels)
    assert np.ptp(np.bincount(labels[rows], minlength=6)[np.unique(labels)]) <= 1
    visits = np.bincount(rows, minlength=len(labels))
    for label in np.unique(labels):
        assert np.ptp(visits[labels == label]) <= 1


def test_balanced_epochs_reach_every_row_of_a_large_class():
    order = create_order([0] * 45 + [1] * 5, balance=True)
    assert len(np.unique([order.get_epoch(epoch) for epoch in range(20)])) == 50


@pytest.mark.slow
@pytest.mark.parametrize("margin_deviations", [8, 0])
@pytest.mark.parametrize("shuffle", [True, False])
def test_windowed_order_equals_whole_order(monkeypatch, shuffle, margin_deviations):
    options = {"shuffle": shuffle, "seed": 5, "repeat": True, "batch_size": 70, "shard": (1, 3)}
    whole = create_order([0] * 1000, **options)
    monkeypatch.setattr(order_module, "MAX_WHOLE_EPOCH_ROWS", 100)
    monkeypatch.setattr(order_module, "MIN_WINDOW_ROWS", 90)
    margin_setting = "batchwell_service.sampling.shuffle_window.MARGIN_DEVIATIONS"
    monkeypatch.setattr(margin_setting, margin_deviations)
    windowed = create_order([0] * 1000, **options)

    for step in range(12):
        step_range = Schedule(Options(**options), 1000).get_step_range(step, 300)
        assert windowed.get_indexes(step_range).tolist() == whole.get_indexes(step_range).tolist()
    assert windowed.get_epoch(7).tolist() == whole.get_epoch(7).tolist()


def test_position_of_row_is_found():
    order = create_order([0] * 12, seed=0)
    assert order.find_positions(9, epoch=1).tolist() == [4]
