"""States, shards and the reader, against a real server."""

import json
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchwell import BatchwellError
from tests.support import fetch_batch, make_dataset

FIELDS = {"index": "index", "weight": "weight"}
LAYOUTS = st.tuples(st.integers(1, 12), st.integers(1, 4))


def open_shards(client, rows, size, shards, **options):
    options |= {"batch_size": size, "seed": 9, "fields": FIELDS}
    return [
        client.batches("iris", f"train[:{rows}]", shard=(shard, shards), **options)
        for shard in range(shards)
    ]


def read_indexes(streams, steps=None):
    """Return the indexes that the shards read, step by step and without padding."""
    passes = [list(islice(stream, steps)) for stream in streams]
    batches = [batch for step in zip(*passes, strict=True) for batch in step]
    return [index for batch in batches for index in batch["index"][batch["weight"] > 0].tolist()]


def read_global_order(client, epochs, split="train"):
    train = client.batches("iris", split, seed=9, fields="index", batch_size=None)
    return [index for _ in range(epochs) for index in next(iter(train))[0].tolist()]


@pytest.mark.slow
@settings(max_examples=40)
@given(st.integers(1, 90), LAYOUTS, LAYOUTS, st.sampled_from(["keep", "pad"]), st.data())
def test_a_run_resumes_exactly_under_another_layout(client, rows, before, after, remainder, data):
    old = open_shards(client, rows, *before, remainder=remainder)
    steps = data.draw(st.integers(0, len(old[0])))
    actual = read_indexes(old, steps)
    [state] = {json.dumps(stream.state_dict()) for stream in old}

    new = open_shards(client, rows, *after, remainder=remainder)
    for stream in new:
        stream.load_state_dict(json.loads(state))
    actual += read_indexes(new) + read_indexes(new)
    assert actual == read_global_order(client, 3 if steps == len(old[0]) else 2, f"train[:{rows}]")


@pytest.mark.slow
@settings(max_examples=20)
@given(LAYOUTS, LAYOUTS, st.integers(0, 30))
def test_an_endless_run_resumes_exactly(client, before, after, steps):
    old, new = (
        open_shards(client, 20, *before, repeat=True),
        open_shards(client, 20, *after, repeat=True),
    )
    actual = read_indexes(old, steps)
    for stream in new:
        stream.load_state_dict(old[0].state_dict())
    actual += read_indexes(new, 10)
    assert actual == read_global_order(client, len(actual) // 20 + 1, "train[:20]")[: len(actual)]


def test_state_after_dropped_remainder_is_next_epoch(client):
    train = client.batches("iris", remainder="drop")
    assert len(list(train)) == 2
    assert (train.state_dict()["epoch"], train.state_dict()["start"]) == (1, 0)


def test_unseeded_stream_adopts_seed_of_state(client):
    old, new = client.batches("iris"), client.batches("iris")
    loop = iter(old)
    next(loop)
    new.load_state_dict(old.state_dict())
    assert new.seed == old.seed
    np.testing.assert_equal(list(new), list(loop))


def test_version_1_state_loads(client):
    train = client.batches("iris", fields="index")
    train.load_state_dict(
        {
            "version": 1,
            "dataset": "iris",
            "fingerprint": "92e1c16a7d858880",
            "seed": 7,
            "epoch": 2,
            "start": 32,
            "options": {
                "split": "train",
                "fit_on": "train",
                "classes": None,
                "balance": False,
                "fold": None,
                "partition": None,
                "normalize": "standard",
                "flatten": False,
                "channels_first": False,
                "one_hot": False,
                "dtype": "float32",
                "shuffle": True,
                "repeat": False,
                "remainder": "keep",
                "augment": None,
            },
        }
    )
    assert next(iter(train))[0][:6].tolist() == [57, 11, 104, 107, 106, 88]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "mnist_sample"}, "other data: 'iris'"),
        ({"split": "train+val"}, "split='train' in the state, but 'train.val' here"),
        ({"seed": 2}, "seed=1 in the state, but 2 here"),
        ({"normalize": "unit"}, "normalize='standard' in the state"),
        ({"classes": [0, 1]}, "classes=None in the state"),
    ],
)
def test_state_of_another_stream_is_rejected(client, options, message):
    state = client.batches("iris", seed=1).state_dict()
    with pytest.raises(BatchwellError, match=message):
        client.batches(**{"name": "iris"} | options).load_state_dict(state)


@pytest.mark.parametrize("state", [{}, [], "state.json", {"version": 2}])
def test_malformed_state_is_rejected(client, state):
    with pytest.raises(BatchwellError, match="not a state"):
        client.batches("iris").load_state_dict(state)


@pytest.mark.slow
@settings(max_examples=25)
@given(st.lists(st.integers(1, 200), min_size=1, max_size=8), st.integers(1, 3))
def test_sharded_readers_skip_no_rows(client, sizes, shards):
    readers = [stream.reader() for stream in open_shards(client, 90, 32, shards)]
    actual = []
    for size in sizes:
        for reader in readers:
            batch = reader.next_batch(size)["index"].tolist()
            assert len(batch) == size
            assert reader.cached_batch["index"].tolist() == batch
            actual += batch
        for reader in readers:
            assert (reader.epochs_completed, reader.index_in_epoch) == divmod(len(actual), 90)
    assert actual == read_global_order(client, len(actual) // 90 + 1)[: len(actual)]


def test_reader_matches_iterator_across_blocks(client):
    options = {"seed": 0, "augment": "flip", "fields": "x"}
    reader = client.batches("mnist_sample", **options).reader()
    read = [reader.next_batch(n)[0] for n in (1, 1500, 700, 4000, 30)]
    looped = islice(client.batches("mnist_sample", batch_size=100, repeat=True, **options), 63)
    assert np.array_equal(np.concatenate(read), np.concatenate([x for (x,) in looped])[:6231])


def test_a_shards_reader_skips_whole_blocks(client):
    options = {"seed": 0, "augment": "flip", "fields": ("x", "index")}
    whole = client.batches("mnist_sample", **options).reader()
    shard = client.batches("mnist_sample", shard=(2, 4), **options).reader()
    for n in (3, 3000, 40, 333, 7, 900):
        expected = [array[2 * n : 3 * n] for array in whole.next_batch(4 * n)]
        np.testing.assert_equal(list(shard.next_batch(n)), expected)


def test_reader_position_is_saved_and_restored(client):
    train = client.batches("iris", fields="index")
    reader = train.reader()
    reader.next_batch(100)
    state, expected = train.state_dict(), reader.next_batch(50)
    train.load_state_dict(state)
    assert (reader.epochs_completed, reader.index_in_epoch, reader.num_examples) == (1, 10, 90)
    np.testing.assert_equal(reader.next_batch(50), expected)


@pytest.mark.parametrize("n", [0, -1, 2.5, None, 10**12])
def test_reader_rejects_invalid_size_without_advancing(client, n):
    reader = client.batches("iris").reader()
    reader.next_batch(5)
    with pytest.raises(BatchwellError):
        reader.next_batch(n)
    assert reader.index_in_epoch == 5


def test_reader_position_is_independent_of_other_consumers(client):
    train = client.batches("iris", seed=9, fields="index")
    reader, other, actual = train.reader(), train.reader(), []
    for _ in range(4):
        actual += reader.next_batch(30)[0].tolist()
        other.next_batch(7)
        list(train)
    assert actual == read_global_order(client, 2)[:120]
    assert (reader.epochs_completed, reader.index_in_epoch) == (1, 30)


def test_peek_beside_reader_makes_state_ambiguous(client):
    train = client.batches("iris", seed=9, fields="index")
    reader = train.reader()
    next(iter(train))
    assert reader.epochs_completed == 0
    assert reader.next_batch(50)[0].tolist() == read_global_order(client, 1)[:50]
    assert (train.state_dict()["epoch"], train.state_dict()["start"]) == (0, 50)
    next(iter(train))
    with pytest.raises(BatchwellError, match="ambiguous"):
        train.state_dict()
    del reader
    assert (train.state_dict()["epoch"], train.state_dict()["start"]) == (1, 32)


def test_reader_resumes_inside_dropped_remainder(client):
    first, second, third = (
        client.batches("iris", seed=9, remainder="drop", fields="index") for _ in range(3)
    )
    first.reader().next_batch(70)
    early = second.reader()
    second.load_state_dict(first.state_dict())
    third.load_state_dict(second.state_dict())
    for reader in (early, third.reader()):
        assert reader.next_batch(30)[0].tolist() == read_global_order(client, 2)[70:100]


def test_a_stream_with_a_reader_can_be_pickled(client):
    train = client.batches("iris", fields="index")
    reader = train.reader()
    reader.next_batch(7)
    copy = pickle.loads(pickle.dumps(train))
    assert copy.state_dict() == train.state_dict()
    np.testing.assert_equal(list(copy), list(train))


def test_pickled_reader_keeps_its_position(client):
    reader = client.batches("iris").reader()
    reader.next_batch(100)
    np.testing.assert_equal(pickle.loads(pickle.dumps(reader)).next_batch(9), reader.next_batch(9))


@pytest.fixture
def thread_pool():
    """A pool with the shortest thread switch interval."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(4) as pool:
        yield pool
    sys.setswitchinterval(interval)


def test_threads_that_share_a_reader_get_each_row_once(client, thread_pool):
    reader = client.batches("mnist_sample", fields="index").reader()
    batches = thread_pool.map(reader.next_batch, [50] * 100)
    assert sorted(np.concatenate([index for (index,) in batches])) == list(range(5000))


def test_concurrent_passes_get_distinct_epochs(client, thread_pool):
    cursor = client.batches("iris")._stream.cursor
    begun = thread_pool.map(
        lambda _: [cursor.begin_pass(is_prefetched=True) for _ in range(5000)], range(4)
    )
    assert sorted(np.concatenate(list(begun)) // 90) == list(range(20_000))


def test_resume_inside_dropped_remainder_starts_next_epoch(client):
    train = client.batches("iris", seed=9, remainder="drop", fields=FIELDS)
    train.load_state_dict(train.state_dict(80))
    assert read_indexes([train]) == read_global_order(client, 2)[90:154]


@pytest.mark.parametrize("options", [{}, {"repeat": True}, {"batch_size": 11, "shard": (1, 4)}])
@pytest.mark.parametrize("step_count", [1, 2, 10])
def test_url_is_unchanged_by_resume(client, options, step_count):
    unbroken, resumed = (
        client.batches("iris", **{"batch_size": 10, "seed": 9} | options) for _ in range(2)
    )
    expected = [unbroken.url(step, epoch) for epoch in range(3) for step in range(3)]
    list(islice(unbroken, step_count))
    resumed.load_state_dict(unbroken.state_dict())
    assert [resumed.url(step, epoch) for epoch in range(3) for step in range(3)] == expected


def test_url_counts_from_resume_position_between_two_steps(client):
    train = client.batches("iris", batch_size=25, seed=9, fields="index")
    train.load_state_dict(train.state_dict(40))
    assert fetch_batch(train.url(0))["index"].tolist() == read_global_order(client, 1)[40:65]


@pytest.mark.parametrize(
    ("is_grouped", "options", "is_rejected"),
    [
        (False, {"fold": (0, 2), "partition": "iid:0/2"}, True),
        (False, {"split": "train[:50%]", "partition": "iid:0/2"}, False),
        (True, {"split": "train[:50%]"}, True),
        (True, {"partition": "iid:0/2"}, True),
        (True, {"fold": (0, 2)}, False),
    ],
)
def test_version_1_state_of_changed_selection_is_rejected(
    client, serve, is_grouped, options, is_rejected
):
    rows = np.arange(40)
    grouping = {"groups": rows // 2 * 2} if is_grouped else {}
    train = client.batches(serve(rows.reshape(-1, 1) / 2, rows % 2, **grouping), **options)
    state = train.state_dict(2)
    train.load_state_dict(state)
    if not is_rejected:
        train.load_state_dict(state | {"version": 1})
        return
    with pytest.raises(BatchwellError, match=r"saved by batchwell 0\.1\.0") as error:
        train.load_state_dict(state | {"version": 1})
    assert error.value.code == "bad_state"


def test_state_continues_on_its_dataset_version_until_pruned(server, client, serve):
    name = serve(np.arange(20.0).reshape(-1, 1), np.arange(20) % 2)
    old = client.batches(name, batch_size=4)
    batches = iter(old)
    next(batches)
    state, expected = old.state_dict(), list(batches)
    server.store.save(make_dataset(name, np.arange(9.0).reshape(-1, 1), [1] * 9), replace=True)

    resumed = client.batches(name, batch_size=4)
    resumed.load_state_dict(state)
    np.testing.assert_equal(list(resumed), expected)
    assert (resumed.rows, len(resumed)) == (20, 5)

    pinned = client.batches(name, fingerprint=client.info(name)["fingerprint"])
    with pytest.raises(BatchwellError, match="other data"):
        pinned.load_state_dict(state)
    server.store.prune(name)
    with pytest.raises(BatchwellError, match="other data"):
        client.batches(name).load_state_dict(state)


FIELD_SPECS = st.tuples(
    st.sampled_from(["uint8", "int16", "int64", "float16", "float64"]),
    st.lists(st.integers(1, 3), max_size=3),
)


@pytest.mark.slow
@settings(max_examples=15)
@given(st.lists(FIELD_SPECS, min_size=1, max_size=4), LAYOUTS, LAYOUTS, st.integers(0, 5))
def test_random_schema_is_exact_under_shards_and_resume(client, serve, specs, before, after, steps):
    random, row_count = np.random.default_rng(0), 61
    stored = {
        f"field_{index}": random.integers(0, 100, (row_count, *shape)).astype(dtype)
        for index, (dtype, shape) in enumerate(specs)
    }
    name, fields = serve(fields=stored), {key: key for key in [*stored, "index"]}

    def open_layout(batch_size, shard_count):
        options = {"batch_size": batch_size, "seed": 9, "fields": fields}
        return [client.batches(name, shard=(i, shard_count), **options) for i in range(shard_count)]

    def read_steps(shards, step_count=None):
        passes = [list(islice(shard, step_count)) for shard in shards]
        return [batch for step in zip(*passes, strict=True) for batch in step]

    old, new = open_layout(*before), open_layout(*after)
    batches = read_steps(old, min(steps, len(old[0]) - 1))
    for shard in new:
        shard.load_state_dict(old[0].state_dict())
    batches += read_steps(new)

    [whole_epoch] = open_layout(None, 1)[0]
    order = whole_epoch["index"]
    assert sorted(order) == list(range(row_count))
    for key, array in stored.items():
        actual = np.concatenate([batch[key] for batch in batches])
        np.testing.assert_array_equal(actual, array[order], strict=True)
