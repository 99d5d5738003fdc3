"""No state of the cache's files, and no concurrent process, changes a batch."""

import os
import shutil
import subprocess
import sys
import time
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pytest

from batchwell import Client
from batchwell._streaming.cache import mapped_file
from batchwell._streaming.cache.directory import CacheDirectory
from soak.support import hash_batches
from tests.streaming.support import count_sent_bytes, create_photo_fields

pytestmark = pytest.mark.slow

DATASET_OPTIONS = {
    "mnist_sample": {"seed": 0, "num_threads": 1},
    "photos": {"seed": 0, "image_size": 8, "fields": ("x", "mask"), "batch_size": 8},
}


@pytest.fixture
def server(isolated_server):
    return isolated_server


@pytest.fixture(scope="module", autouse=True)
def photos(save_dataset):
    save_dataset("photos", **create_photo_fields(100))


def overwrite_file(path, data, offset=0):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def flip_bits(path):
    data = np.fromfile(path, np.uint8)
    data[np.random.default_rng(0).integers(0, len(data), 200)] ^= 4
    overwrite_file(path, data)


DAMAGE_FUNCTIONS = {
    "deleted": Path.unlink,
    "emptied": lambda path: os.truncate(path, 0),
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2 + 1),
    "zeroed": lambda path: overwrite_file(path, bytes(path.stat().st_size)),  # By a power cut.
    "shifted": lambda path: overwrite_file(path, path.read_bytes()[784:]),
    "flipped": flip_bits,
}


@pytest.mark.parametrize("name", DATASET_OPTIONS)
@pytest.mark.parametrize("pattern", ["*.rows", "*.index", "*"])
def test_damaged_files_give_the_same_batches_and_are_repaired(server, client, name, pattern):
    def create_stream(**options):
        return client.batches(name, **DATASET_OPTIONS[name], **options)

    expected = hash_batches(create_stream(cache=False))
    for damage, damage_file in DAMAGE_FUNCTIONS.items():
        shutil.rmtree(CacheDirectory().path, ignore_errors=True)
        list(create_stream())
        running = iter(create_stream())
        first_batches = list(islice(running, 3))
        for path in list(CacheDirectory().path.rglob(pattern)):
            if path.is_file() and path.stat().st_size:
                damage_file(path)
        assert hash_batches(chain(first_batches, running)) == expected, damage
        assert hash_batches(create_stream()) == expected, damage
        train = create_stream()
        assert count_sent_bytes(server, train) <= 16 * train.rows + 500, damage


@pytest.mark.skipif(sys.platform != "linux", reason="needs file leases")
@pytest.mark.parametrize("damage", DAMAGE_FUNCTIONS)
def test_damage_after_verification_is_detected(client, monkeypatch, damage):
    monkeypatch.setattr(mapped_file, "TIMESTAMP_RESOLUTION_NS", 0)
    uncached = client.batches("mnist_sample", seed=0, epoch=2, cache=False)
    train = client.batches("mnist_sample", seed=0)
    for _ in range(2):  # One epoch fills the cache, and one verifies it.
        list(train)
    assert train._stream.source._cache.is_verified(np.arange(5000))
    running = iter(train)
    first_batch = next(running)
    [rows_path] = CacheDirectory().path.rglob("*.rows")
    time.sleep(0.02)  # Ensures a new ctime.
    DAMAGE_FUNCTIONS[damage](rows_path)
    assert hash_batches(chain([first_batch], running)) == hash_batches(uncached)
    for _ in range(3):
        assert hash_batches(train) == hash_batches(uncached)
    assert train._stream.source._cache.is_verified(np.arange(5000))


def test_directory_deleted_during_a_pass_is_recreated(server, client, tmp_path):
    expected = hash_batches(client.batches("mnist_sample", seed=0, cache=False))
    running = iter(client.batches("mnist_sample", seed=0, num_threads=1))
    first_batch = next(running)
    shutil.rmtree(tmp_path / "cache")
    assert hash_batches(chain([first_batch], running)) == expected
    assert hash_batches(client.batches("mnist_sample", seed=0)) == expected
    assert count_sent_bytes(server, client.batches("mnist_sample")) <= 16 * 5000


def test_file_that_is_open_for_writing_is_still_read(server, client):
    expected = hash_batches(client.batches("mnist_sample", seed=0))
    [rows_path] = CacheDirectory().path.rglob("*.rows")
    with rows_path.open("ab"):
        assert hash_batches(client.batches("mnist_sample", seed=0)) == expected
        assert count_sent_bytes(server, client.batches("mnist_sample")) <= 16 * 5000


def test_unwritable_cache_logs_one_warning(server, client, tmp_path, caplog):
    expected = hash_batches(client.batches("mnist_sample", seed=0, cache=False))
    (tmp_path / "file").touch()
    uncached_client = Client(server.url, cache_dir=tmp_path / "file" / "cache")
    for _ in range(2):
        assert hash_batches(uncached_client.batches("mnist_sample", seed=0)) == expected
    [message] = caplog.messages
    assert "cache_dir" in message


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork and file leases")
def test_concurrent_killed_and_truncating_processes(server, tmp_path):
    program = Path(__file__).with_name("programs") / "cache_processes.py"
    subprocess.run([sys.executable, program, server.url, tmp_path], check=True, timeout=120)
