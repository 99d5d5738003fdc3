"""The disk cache: equal batches, the bytes that the server sends, limits and access."""

import os
import pickle
import shutil
import stat
from itertools import islice

import numpy as np
import pytest
from typer.testing import CliRunner

from batchwell import BatchwellError, Client
from batchwell._streaming.cache import directory, field_cache
from batchwell._streaming.cache.directory import CacheDirectory
from batchwell_service.cli import app
from soak.proxy import FaultProxy
from soak.support import TOKEN, get_metric, hash_batches
from tests.streaming.support import count_sent_bytes, create_photo_fields
from tests.support import make_dataset

pytestmark = pytest.mark.slow

MNIST_ROW_BYTES = 28 * 28
MAX_INDEX_BYTES = 16  # On the wire, for each cached row.
ROWS = np.random.default_rng(0).integers(0, 256, (1000, 1000), np.uint8)
LABELS = np.arange(1000) % 5


@pytest.fixture
def server(isolated_server):
    return isolated_server


@pytest.fixture(scope="module", autouse=True)
def megabyte_datasets(save_dataset):
    for offset, name in enumerate(["first", "second", "third"]):
        save_dataset(name, ROWS + offset, LABELS)


def get_cached_names():
    return [dataset.read_description()["name"] for dataset in CacheDirectory().list_datasets()]


def get_cached_bytes():
    return sum(dataset.byte_count for dataset in CacheDirectory().list_datasets())


@pytest.mark.parametrize(
    "options",
    [
        {"augment": "crop:4,flip,cutout:8"},
        {"shard": (1, 3), "remainder": "drop"},
        {"balance": True, "classes": [1, 7], "batch_size": 1},
        {"repeat": True, "split": "val", "batch_size": 700},
        {"split": "test[:2]", "shard": (2, 3)},
    ],
)
def test_cached_and_compressed_batches_equal_uncached_ones(server, client, options):
    options = {"seed": 0, "batch_size": 128, "fields": ("x", "y", "index")} | options
    cached = Client(server.url, compress=True).batches("mnist_sample", **options)
    uncached = client.batches("mnist_sample", cache=False, **options)
    for step_count in (3, 40, 40):
        expected = hash_batches(islice(uncached, step_count))
        assert hash_batches(islice(cached, step_count)) == expected


def test_rows_are_sent_once_for_all_clients_and_options(server, client):
    train = client.batches("mnist_sample")
    assert count_sent_bytes(server, train) > 5000 * MNIST_ROW_BYTES
    assert count_sent_bytes(server, train) <= 5000 * MAX_INDEX_BYTES
    other = Client(server.url).batches("mnist_sample", "train[:50%]", normalize="unit")
    assert count_sent_bytes(server, other) <= 2500 * MAX_INDEX_BYTES


def test_first_batch_does_not_wait_for_the_other_rows(client):
    next(iter(client.batches("mnist_sample", num_threads=1)))
    assert 0 < get_cached_bytes() < 1000 * MNIST_ROW_BYTES


def test_pickled_stream_contains_no_rows_and_shares_the_cache(server, client):
    train = client.batches("first")
    list(train)
    pickled = pickle.dumps(train)
    assert len(pickled) < 200_000  # The statistics of 1,000 columns take most of it.
    assert count_sent_bytes(server, pickle.loads(pickled)) <= 1000 * MAX_INDEX_BYTES


def test_shard_downloads_only_its_missing_rows(server, client):
    train = client.batches("mnist_sample", seed=0, shard=(0, 4), fields=("x", "index"))
    indexes = []
    sent_bytes = count_sent_bytes(
        server, (indexes.extend(index) for _ in range(3) for _, index in train)
    )
    assert 0 < sent_bytes - len(set(indexes)) * MNIST_ROW_BYTES <= len(indexes) * MAX_INDEX_BYTES


def test_repeated_rows_are_downloaded_once(server, client):
    train = client.batches("first", repeat=True, batch_size=100, num_threads=1)
    list(islice(train, 50))
    assert get_cached_bytes() < 1.03 * ROWS.nbytes


def test_encoded_images_and_masks_are_cached(server, client, save_dataset):
    save_dataset("photos", **create_photo_fields(300))
    options = {"seed": 0, "image_size": 16, "augment": "resized_crop,flip"}
    options["fields"] = ("x", "mask", "y")
    list(client.batches("photos", "train[:40%]", **options))
    expected = hash_batches(client.batches("photos", cache=False, **options))
    assert hash_batches(client.batches("photos", **options)) == expected
    train = client.batches("photos", **options)
    assert count_sent_bytes(server, train) <= 300 * MAX_INDEX_BYTES
    assert hash_batches(client.batches("photos", **options)) == expected


@pytest.mark.parametrize(("client_options", "cache"), [({}, False), ({"cache_size": 0}, None)])
def test_disabled_cache_writes_nothing(server, tmp_path, client_options, cache):
    train = Client(server.url, **client_options).batches("first", cache=cache)
    list(train)
    assert count_sent_bytes(server, train) > ROWS.nbytes
    assert not (tmp_path / "cache").exists()


def test_loopback_is_compressed_only_on_request(server, client):
    uncompressed = client.batches("mnist_sample", cache=False)
    compressed = Client(server.url, compress=True).batches("mnist_sample", cache=False)
    assert count_sent_bytes(server, uncompressed) > 5000 * MNIST_ROW_BYTES
    assert count_sent_bytes(server, compressed) < 5000 * MNIST_ROW_BYTES / 4


def test_least_recently_used_dataset_is_evicted(server):
    client = Client(server.url, cache_size="2.5MB")
    for name in ["first", "second", "first", "third"]:
        list(client.batches(name))
    assert get_cached_names() == ["first", "third"]
    assert count_sent_bytes(server, client.batches("first")) <= 1000 * MAX_INDEX_BYTES


def test_alternating_streams_do_not_evict_each_other(server):
    client = Client(server.url, cache_size="1.5MB")
    train, val = client.batches("mnist_sample"), client.batches("first")
    for stream in (train, val, train):
        list(stream)
    assert count_sent_bytes(server, val) <= 1000 * MAX_INDEX_BYTES
    assert get_cached_names() == ["mnist_sample", "first"]
    assert 1_490_000 < get_cached_bytes() <= 1_500_000


def test_dataset_above_the_limit_keeps_a_fixed_part(server, client, monkeypatch):
    expected = client.batches("first", seed=0, cache=False)
    monkeypatch.setenv("BATCHWELL_CACHE_SIZE", "400kB")
    train = Client(server.url).batches("first", seed=0)
    for _ in range(2):
        assert hash_batches(train) == hash_batches(expected)
    assert 399_000 - 1000 < get_cached_bytes() <= 400_000
    for _ in range(2):
        assert 600_000 < count_sent_bytes(server, train) < 630_000


def test_rows_beyond_the_table_are_downloaded(server, client, monkeypatch):
    monkeypatch.setattr(field_cache, "MAX_CACHED_ROW_INDEX", 250)
    options = {"seed": 0, "repeat": True, "batch_size": 1500}
    expected = hash_batches(islice(client.batches("first", cache=False, **options), 3))
    assert hash_batches(islice(client.batches("first", **options), 3)) == expected
    assert 750_000 < count_sent_bytes(server, client.batches("first")) < 770_000


def test_cache_leaves_free_disk_space(client, monkeypatch, caplog):
    usage = shutil.disk_usage(".")._replace(total=100 << 30, free=5 << 30)
    monkeypatch.setattr(directory.shutil, "disk_usage", lambda path: usage)
    assert len(list(client.batches("first", batch_size=100))) == 10
    assert get_cached_bytes() < 1000
    assert "the disk is nearly full" in caplog.text


def test_cache_is_private_to_its_user(client, tmp_path):
    list(client.batches("first"))
    paths = [tmp_path / "cache", *(tmp_path / "cache").rglob("*")]
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o700, 0o600}
    CacheDirectory().path.chmod(0o777)
    list(client.batches("first"))
    assert stat.S_IMODE(CacheDirectory().path.stat().st_mode) == 0o700


def test_directory_of_another_user_is_not_used(client, monkeypatch, caplog):
    monkeypatch.setattr(directory, "_get_user_id", lambda: os.getuid() + 1)
    assert len(list(client.batches("first", batch_size=100))) == 10
    assert not list(client._cache_directory.path.iterdir())
    assert "not a directory that this user owns" in caplog.text


def test_server_authorizes_a_cached_stream(token_server, monkeypatch):
    token_server.store.save(make_dataset("private", ROWS, LABELS))
    train = Client(token_server.url, token=TOKEN).batches("private")
    list(train)
    with pytest.raises(BatchwellError) as error:
        next(iter(pickle.loads(pickle.dumps(train))))
    assert error.value.code == "unauthorized"


def test_servers_with_equal_fingerprints_do_not_share_rows(server, client):
    list(client.batches("first"))
    with FaultProxy(server) as other_server:
        assert count_sent_bytes(server, Client(other_server.url).batches("first")) > ROWS.nbytes


@pytest.mark.parametrize("cache", [True, False])
def test_running_stream_keeps_its_version_after_a_replace(client, save_dataset, cache):
    name = f"replaced_{cache}".lower()
    save_dataset(name, ROWS, LABELS)
    options = {"normalize": "none", "shuffle": False, "batch_size": None, "cache": cache}
    train = client.batches(name, **options)
    list(client.batches(name, "train[:50%]", **options))
    save_dataset(name, ~ROWS, LABELS)
    for stream, expected in [(train, ROWS), (client.batches(name, **options), ~ROWS)] * 2:
        [(x, _)] = stream
        np.testing.assert_array_equal(x, expected)


def test_command_lists_and_clears_only_the_cache(client, tmp_path):
    list(client.batches("first"))
    unrelated_file = tmp_path / "cache" / "notes.txt"
    unrelated_file.touch()
    dataset_line, total_line = CliRunner().invoke(app, ["cache"]).output.splitlines()
    assert dataset_line.split()[:3] == ["first", "996.2", "KiB"]
    assert client.info("first")["fingerprint"] in dataset_line
    assert "of 20.0 GiB" in total_line
    assert CliRunner().invoke(app, ["cache", "--clear"]).exit_code == 0
    assert get_cached_names() == []
    assert unrelated_file.exists()


@pytest.mark.parametrize("options", [{}, {"shard": (2, 4), "balance": True, "batch_size": 11}])
def test_many_epochs_of_a_tiny_split_take_few_requests(server, client, options):
    def count_requests():
        return get_metric(server, "latency_seconds_count", route="stream")

    def create_stream(**position):
        return client.batches("iris", seed=4, fields=("x", "y", "index"), **options, **position)

    train, initial_count = create_stream(), count_requests()
    epochs = [list(train) for _ in range(100)]
    assert 0 < count_requests() - initial_count < 15
    np.testing.assert_equal(epochs, [list(create_stream(epoch=epoch)) for epoch in range(100)])
    train.load_state_dict(create_stream(epoch=70, start=5).state_dict())
    np.testing.assert_equal(list(train), list(create_stream(epoch=70, start=5)))
