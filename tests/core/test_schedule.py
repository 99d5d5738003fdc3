import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchwell import BatchwellError
from batchwell._core.options import Options
from batchwell._core.schedule import Schedule

ROWS, SIZES, SHARDS = st.integers(1, 120), st.integers(1, 20), st.integers(1, 9)
REMAINDERS = st.sampled_from(["keep", "drop", "pad"])


def list_steps_by_shard(rows, shards, max_rows=50, **options):
    """Return, for each shard, each step's (positions, padding, resume position)."""
    passes = []
    for shard in range(shards):
        schedule = Schedule(Options(shard=(shard, shards), **options), rows)
        passes.append(
            [
                (positions.tolist(), step_range.padding, end)
                for step_range in schedule.iter_step_ranges(0, max_rows)
                for positions, end in zip(
                    step_range.get_positions().reshape(step_range.steps, step_range.size),
                    schedule.get_end_positions(step_range),
                    strict=True,
                )
            ]
        )
        assert len(passes[-1]) == schedule.steps
    return passes


def flatten_in_step_order(passes):
    return [p for step in zip(*passes, strict=True) for positions, *_ in step for p in positions]


@settings(max_examples=300)
@given(ROWS, SIZES, SHARDS, REMAINDERS, st.integers(0, 3), st.data())
def test_shards_take_equal_steps_and_each_position_once(rows, size, shards, remainder, epoch, data):
    start = data.draw(st.integers(0, rows))
    options = {"batch_size": size, "remainder": remainder, "epoch": epoch, "start": start}
    passes = list_steps_by_shard(rows, shards, **options)
    expected = list(range(epoch * rows + start, (epoch + 1) * rows))
    sizes = [len(positions) for steps in passes for positions, *_ in steps]

    if remainder == "drop":
        full = max(1, min(size, rows // shards))
        assert set(sizes) <= {full}
        expected = expected[: len(expected) - len(expected) % (full * shards)]
    assert flatten_in_step_order(passes) == expected
    assert max(sizes, default=0) <= size
    if len(expected) >= len(sizes):
        assert 0 not in sizes
    for positions, padding, _ in (step for steps in passes for step in steps):
        assert padding == (size - len(positions) if remainder == "pad" else 0)


@given(ROWS, SIZES, SHARDS, REMAINDERS, st.data())
def test_resuming_after_any_step_gives_the_same_batches(rows, size, shards, remainder, data):
    options = {"batch_size": size, "remainder": remainder}
    uninterrupted = list_steps_by_shard(rows, shards, **options)
    if not uninterrupted[0]:
        return
    step = data.draw(st.integers(0, len(uninterrupted[0]) - 1))
    [end] = {steps[step][2] for steps in uninterrupted}
    if step == len(uninterrupted[0]) - 1:
        assert end == rows
    assert list_steps_by_shard(rows, shards, start=end, **options) == [
        steps[step + 1 :] for steps in uninterrupted
    ]


@given(ROWS, SIZES, SHARDS, st.integers(0, 500))
def test_endless_batches_are_full_and_skip_nothing(rows, size, shards, step):
    step_ranges = [
        Schedule(Options(batch_size=size, repeat=True, shard=(shard, shards)), rows).get_step_range(
            step
        )
        for shard in range(shards)
    ]
    first = step * size * shards
    positions = np.concatenate([step_range.get_positions() for step_range in step_ranges])
    assert positions.tolist() == list(range(first, first + size * shards))


@given(ROWS, SIZES, st.integers(1, 4), st.integers(0, 60))
def test_parallel_readers_partition_the_steps(rows, size, every, max_rows):
    schedule = Schedule(Options(batch_size=size), rows)
    for first in range(every):
        step_ranges = [
            part
            for step_range in schedule.iter_step_ranges(first, max_rows, every)
            for part in step_range.split_steps(7)
        ]
        steps = [step for step_range in step_ranges for step in step_range.step_numbers]
        assert steps == list(range(first, schedule.steps, every))
        positions = [p for step_range in step_ranges for p in step_range.get_positions()]
        assert positions == [
            p for step in steps for p in schedule.get_step_range(step).get_positions()
        ]


def test_last_step_with_fewer_rows_than_shards_takes_rows_from_previous_step():
    passes = list_steps_by_shard(13, 3, batch_size=4)
    assert [[len(positions) for positions, *_ in steps] for steps in passes] == [
        [4, 1],
        [3, 1],
        [3, 1],
    ]


def test_start_past_end_of_epoch_is_rejected():
    with pytest.raises(BatchwellError, match="start=11 is past the end"):
        Schedule(Options(start=11), 10)


@given(ROWS, SIZES, SHARDS, REMAINDERS)
@settings(max_examples=50)
def test_locate_position_inverts_the_schedule(rows, size, shards, remainder):
    options = {"batch_size": size, "remainder": remainder, "epoch": 1, "start": rows // 3}
    expected = {
        position: (step, shard, offset)
        for shard, steps in enumerate(list_steps_by_shard(rows, shards, **options))
        for step, (positions, *_) in enumerate(steps)
        for offset, position in enumerate(positions)
    }
    schedule = Schedule(Options(shard=(0, shards), **options), rows)
    for position in range(rows, 2 * rows):
        assert schedule.locate_position(position) == expected.get(position)
