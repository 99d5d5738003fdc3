"""Named fields, `transform=` and `decode=` in NumPy loops."""

from itertools import chain, islice, repeat

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchwell import BatchwellError, Client
from batchwell._streaming import source
from batchwell_service.storage.store import Store
from soak.proxy import Fault, FaultProxy
from soak.support import get_metric, hash_batches, run_temporary_server
from tests.streaming.support import count_sent_bytes, create_photo_fields
from tests.support import make_dataset

pytestmark = pytest.mark.slow

ROW_COUNT = 200
FIELDS = {
    "tokens": np.arange(ROW_COUNT * 64).reshape(ROW_COUNT, 64),
    "step": np.arange(ROW_COUNT, dtype=np.uint8),
    "odd": np.arange(ROW_COUNT * 11).reshape(ROW_COUNT, 11).astype(np.int8),
    "labels": np.arange(ROW_COUNT * 6, dtype=np.float16).reshape(ROW_COUNT, 2, 3),
}
WEIGHTS = np.linspace(0.5, 2, ROW_COUNT, dtype=np.float32)
PHOTO_OPTIONS = {
    "seed": 1,
    "batch_size": 7,
    "image_size": 16,
    "augment": "resized_crop,flip",
    "fields": ("x", "mask", "y", "index"),
}


@pytest.fixture
def server(isolated_server):
    return isolated_server


@pytest.fixture(scope="module", autouse=True)
def datasets(save_dataset):
    save_dataset("text", fields=FIELDS)
    save_dataset("weighted", FIELDS["odd"], np.arange(ROW_COUNT) % 2, fields={"weight": WEIGHTS})
    save_dataset("photos", **create_photo_fields(100))


def test_dataset_without_x_yields_dicts_of_all_fields(client):
    np.testing.assert_equal(client.arrays("text"), FIELDS)
    np.testing.assert_equal(client.batches("text", shuffle=False).reader().next_batch(200), FIELDS)
    assert next(iter(client.batches("text"))).keys() == FIELDS.keys()


def test_stored_weight_is_the_third_default_field(client):
    _, _, weights = client.arrays("weighted")
    np.testing.assert_array_equal(weights, WEIGHTS, strict=True)


@settings(max_examples=15)
@given(st.lists(st.sampled_from(list(FIELDS)), max_size=5), st.integers(1, 3), st.booleans())
def test_any_fields_match_their_index_under_shards(isolated_server, names, shard_count, cache):
    all_indexes = []
    for shard_index in range(shard_count):
        options = {"seed": 0, "shard": (shard_index, shard_count), "cache": cache}
        train = Client(isolated_server.url).batches("text", fields=["index", *names], **options)
        for indexes, *arrays in train:
            all_indexes.extend(indexes)
            for name, array in zip(names, arrays, strict=True):
                np.testing.assert_array_equal(array, FIELDS[name][indexes], strict=True)
    assert sorted(all_indexes) == list(range(ROW_COUNT))


@pytest.mark.parametrize("cache", [True, False])
def test_only_requested_fields_are_sent(server, client, cache):
    train = client.batches("text", fields="odd", cache=cache)
    assert count_sent_bytes(server, train) < ROW_COUNT * 24


def add_noise(batch, rng):
    x, y = batch
    return {"views": (x + rng.random(), x + rng.random()), "y": y, "draw": rng.integers(2**62)}


def test_transform_is_exact_after_a_resume(client):
    def create_stream():
        return client.batches("weighted", seed=3, fields=("x", "y"), transform=add_noise)

    unbroken = create_stream()
    expected = [*unbroken, *unbroken]
    interrupted, resumed = create_stream(), create_stream()
    first_batches = list(islice(interrupted, 3))
    resumed.load_state_dict(interrupted.state_dict())
    np.testing.assert_equal([*first_batches, *resumed, *resumed], expected)
    np.testing.assert_equal(create_stream().reader().next_batch(32), expected[0])


def test_transform_rng_differs_by_seed_epoch_step_and_shard(client):
    draws = [
        batch["draw"]
        for options in [{}, {"seed": 1}, {"epoch": 1}, {"shard": (0, 2)}, {"shard": (1, 2)}]
        for batch in client.batches(
            "weighted", fields=("x", "y"), transform=add_noise, **{"seed": 0} | options
        )
    ]
    assert len(set(draws)) == len(draws) == 29


def test_reader_repeats_the_batch_whose_transform_failed(client):
    results = iter([None, "transformed"])
    train = client.batches("text", transform=lambda batch, rng: next(results) and batch)
    reader = train.reader()
    with pytest.raises(BatchwellError, match="returned None"):
        reader.next_batch(5)
    assert reader.next_batch(5) is reader.cached_batch
    assert reader.index_in_epoch == 5


def test_sharded_reader_receives_only_its_own_rows(server, client):
    train = client.batches("mnist_sample", seed=0, shard=(1, 16), cache=False)
    reader = train.reader()
    sizes = [8] * 16 + [3, 5, 4, 4]
    sent_bytes = count_sent_bytes(server, map(reader.next_batch, sizes))
    assert sent_bytes < 1.2 * sum(sizes) * 28 * 28


@pytest.mark.parametrize(
    "options", [{}, {"shard": (1, 3), "start": 11}, {"repeat": True, "num_threads": 1}]
)
def test_server_decoding_equals_client_decoding(client, monkeypatch, options):
    monkeypatch.setattr(source, "MAX_ENCODED_BLOCK_ROWS", 14)
    on_client, on_server = (
        client.batches("photos", decode=decode, **PHOTO_OPTIONS, **options)
        for decode in ("client", "server")
    )
    for _ in range(2):
        assert hash_batches(islice(on_server, 30)) == hash_batches(islice(on_client, 30))


def test_server_decoding_uses_all_replicas_and_survives_losing_one(server, client, monkeypatch):
    monkeypatch.setattr(source, "MAX_ENCODED_BLOCK_ROWS", 7)
    options = PHOTO_OPTIONS | {"repeat": True}
    expected = hash_batches(islice(client.batches("photos", **options), 120))
    with run_temporary_server() as other_server, FaultProxy(server) as stalling_proxy:
        Store(other_server.data_dir).save(make_dataset("photos", **create_photo_fields(100)))
        replicated = Client([server.url, other_server.url, stalling_proxy.url], timeout=2)
        batches = iter(replicated.batches("photos", decode="server", **options))
        replicated.close()
        stalling_proxy.faults = repeat(Fault("stall", 20_000))
        first_batches = list(islice(batches, 60))
        assert get_metric(other_server, "rows_total") > 0
        other_server.kill()
        assert hash_batches(chain(first_batches, islice(batches, 60))) == expected
