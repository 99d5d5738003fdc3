"""Damage to any stored file gives `dataset_unavailable`, and never wrong rows."""

import os
import shutil

import numpy as np
import pytest

from batchwell_service.storage import dataset as dataset_module
from batchwell_service.storage import dataset_cache, mapped
from batchwell_service.storage.dataset_cache import DatasetCache
from batchwell_service.storage.store import Store
from tests.storage.strategies import assert_same_dataset
from tests.storage.support import expect_error, flip_bit
from tests.support import encode_image, make_dataset, read_field

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
X = RNG.integers(0, 256, (200, 100), np.uint8)
PHOTOS = [encode_image(row.reshape(10, 10)) for row in X]


@pytest.fixture
def store(data_dir, small_chunks):
    store = Store(data_dir)
    store.save(make_dataset("d", X, np.arange(200) % 2, fields={"photo": PHOTOS}))
    return store


def find_file(store, file_name):
    return next(store.root.glob(f"d/rows-*/{file_name}"))


def list_stored_files(store):
    return [*store.root.glob("d/rows-*/*"), store.root / "d/manifest.json"]


def test_flipped_bit_in_any_file_is_found_while_serving(store):
    cache = DatasetCache(store)
    for path in list_stored_files(store):
        assert cache.open("d", None) is cache.peek("d", None)
        flip_bit(path)
        os.utime(path, ns=(0, 0))  # The clock may not have advanced since the last write.
        assert cache.peek("d", None) is None
        for read in (cache.read_info, lambda name: cache.open(name, None)):
            with expect_error("dataset_unavailable"):
                read("d")
        flip_bit(path)


def test_flipped_bit_at_any_offset_of_the_manifest_is_found(store):
    path = store.root / "d/manifest.json"
    for offset in range(path.stat().st_size):
        flip_bit(path, offset)
        with expect_error("dataset_unavailable"):
            store.read_info("d")
        flip_bit(path, offset)


def test_truncated_or_missing_file_is_found_on_opening(store):
    for path in list_stored_files(store)[:-1]:
        contents = path.read_bytes()
        for length in (0, len(contents) - 1):
            os.truncate(path, length)
            with expect_error("dataset_unavailable"):
                store.open("d")
            path.write_bytes(contents)
        path.unlink()
        with expect_error("dataset_unavailable"):
            store.open("d")
        path.write_bytes(contents)


def test_damaged_chunk_is_found_by_the_first_read_of_any_row_in_it(store):
    path = find_file(store, "x.npy")
    flip_bit(path, -100 * 50)  # The first byte of row 150.
    for index in (0, 120, 199):
        assert store.open("d").read_rows("x", np.array([index])).tolist() == [X[index].tolist()]
    for indexes in ([150], [-50], [3, 150, 7]):
        with expect_error("dataset_unavailable"):
            store.open("d").read_rows("x", np.array(indexes))
    with expect_error("dataset_unavailable"):
        store.open("d").get_field_rows("x")[100:160]


def test_damaged_image_file_is_found_when_it_is_read(store):
    flip_bit(find_file(store, "field-2.npy"))
    dataset = store.open("d")
    assert dataset.read_rows("photo", np.array([5])).get_file(0) == PHOTOS[5]
    assert dataset.get_row_sizes("photo", np.array([199])).tolist() == [len(PHOTOS[199])]
    with expect_error("dataset_unavailable"):
        dataset.read_rows("photo", np.array([199]))


def test_reading_one_row_verifies_only_a_few_chunks(store, monkeypatch):
    dataset, hashed_sizes, compute_hash = store.open("d"), [], mapped.xxh3_64_intdigest

    def record_hash(contents):
        hashed_sizes.append(len(contents))
        return compute_hash(contents)

    monkeypatch.setattr(mapped, "xxh3_64_intdigest", record_hash)
    dataset.read_ahead(["x", "photo"], np.array([100]))
    hashed_sizes.clear()
    dataset.read_rows("x", np.array([100]))
    assert 0 < sum(hashed_sizes) <= 3 * mapped.CHECKSUM_CHUNK_BYTES
    read_field(dataset, "x")
    hashed_sizes.clear()
    read_field(dataset, "x")
    assert hashed_sizes == []


def overwrite_keeping_mtime(path):
    status = path.stat()
    flip_bit(path)
    while path.stat().st_ctime_ns == status.st_ctime_ns:
        os.utime(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("damage", [overwrite_keeping_mtime, lambda path: os.truncate(path, 0)])
def test_damage_to_verified_rows_is_found(store, damage):
    dataset = store.open("d")
    read_field(dataset, "x")
    damage(find_file(store, "x.npy"))
    with expect_error("dataset_unavailable"):
        read_field(dataset, "x")


def test_write_during_a_read_is_found(store):
    def copy_after_damage(array):
        overwrite_keeping_mtime(find_file(store, "x.npy"))
        return array.copy()

    rows = store.open("d").get_field_rows("x")
    with expect_error("dataset_unavailable"):
        rows.read_ranges(np.array([0]), np.array([200]), copy_after_damage)


def test_damage_to_another_file_ends_a_running_stream(store, monkeypatch):
    monkeypatch.setattr(dataset_module, "FILE_CHECK_INTERVAL_SECONDS", 0)
    dataset = store.open("d")
    read_field(dataset, "x")
    os.truncate(find_file(store, "lines.npy"), 10)
    with expect_error("dataset_unavailable"):
        read_field(dataset, "x")


def test_open_dataset_survives_chmod_and_removal(store):
    dataset = store.open("d")
    find_file(store, "x.npy").chmod(0o600)
    store.remove("d")
    np.testing.assert_array_equal(read_field(dataset, "x"), X)


def test_restored_backup_is_served_again(store, tmp_path):
    cache, backup = DatasetCache(store), shutil.copytree(store.root, tmp_path / "backup")
    cache.open("d", None)
    os.truncate(find_file(store, "x.npy"), 0)
    with expect_error("dataset_unavailable"):
        cache.open("d", None)
    shutil.copytree(backup, store.root, dirs_exist_ok=True)
    assert_same_dataset(cache.open("d", None), Store(backup).open("d"))


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs /proc")  # noqa: PTH112
def test_file_descriptors_are_bounded_and_datasets_in_use_stay_open(store, monkeypatch):
    monkeypatch.setattr(dataset_cache, "MAX_IDLE_DATASETS", 2)
    cache, descriptor_counts = DatasetCache(store), []
    in_use = cache.open("d", None)
    for number in range(6):
        shutil.copytree(store.root / "d", store.root / f"copy{number}")
        assert cache.open(f"copy{number}", None).info.name == f"copy{number}"
        descriptor_counts.append(len(os.listdir("/proc/self/fd")))  # noqa: PTH208
    assert max(descriptor_counts) == descriptor_counts[1]
    assert cache.peek("d", None) is in_use
