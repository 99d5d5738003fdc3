import json
import os
import shutil
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest

from batchwell import BatchwellError
from batchwell_service.storage import history
from batchwell_service.storage.permissions import has_private_source
from batchwell_service.storage.store import Store, check_name
from batchwell_service.storage.writer import DatasetWriter
from tests.compatibility.cases import FIXTURE_DIRECTORY
from tests.storage.strategies import assert_same_dataset
from tests.storage.support import expect_error, flip_bit, list_files
from tests.support import make_dataset, read_field

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX file modes")


def list_fingerprints(store, name="d"):
    return [version.fingerprint for version in store.list_versions(name)]


def test_replacing_needs_the_flag(store):
    original = store.read_info("d")
    with expect_error("dataset_exists", "--replace"):
        store.save(make_dataset("d", [[7]], [0]))
    assert store.read_info("d") == original


def test_replaced_version_is_selected_by_fingerprint_until_pruned(store):
    old, new = store.open("d"), make_dataset("d", [[7]], [0])
    watch = store.watch_manifest("d")
    assert not watch.has_changed()
    store.save(new, replace=True)
    assert watch.has_changed()
    assert_same_dataset(store.open("d"), new)
    assert_same_dataset(store.open("d", old.info.fingerprint), old)
    newest, earlier = store.list_versions("d")
    assert (newest.fingerprint, newest.rows, earlier.rows) == (new.info.fingerprint, 1, 4)
    assert newest.created > earlier.created
    assert store.count_old_version_bytes("d") == earlier.bytes > 0

    assert store.prune("d") == 1
    assert (list_fingerprints(store), store.count_old_version_bytes("d")) == (
        [newest.fingerprint],
        0,
    )
    with expect_error("fingerprint_mismatch"):
        store.open("d", old.info.fingerprint)
    assert read_field(old, "x").tolist() == np.eye(4).tolist()


def test_identical_data_makes_no_new_version_but_updates_ids(store):
    [original] = store.list_versions("d")
    store.save(make_dataset("d", np.eye(4, dtype=np.uint8), [0, 1, 0, 1], ids="abcd"), replace=True)
    [version] = store.list_versions("d")
    assert (version.fingerprint, version.created) == (original.fingerprint, original.created)
    assert store.open("d").origins.ids[:].tolist() == [b"a", b"b", b"c", b"d"]


def test_adding_earlier_data_makes_it_the_newest_version(store):
    first, second = store.open("d"), make_dataset("d", [[7]], [0])
    store.save(second, replace=True)
    store.save(first, replace=True)
    assert list_fingerprints(store) == [first.info.fingerprint, second.info.fingerprint]


@pytest.mark.usefixtures("small_chunks")
def test_format_1_version_survives_replacing(tmp_path):
    store = Store(shutil.copytree(FIXTURE_DIRECTORY / "store", tmp_path / "old"))
    old = store.open("grouped")
    store.save(make_dataset("grouped", [[7]], [0]), replace=True)
    assert list_fingerprints(store, "grouped")[1:] == [old.info.fingerprint]
    assert_same_dataset(store.open("grouped", old.info.fingerprint), old)


def test_prune_keeps_old_versions_if_the_newest_is_damaged(store):
    [old_directory] = store.root.glob("d/rows-*")
    store.save(make_dataset("d", [[7]], [0]), replace=True)
    [new_directory] = set(store.root.glob("d/rows-*")) - {old_directory}
    flip_bit(new_directory / "x.npy")
    with expect_error("dataset_unavailable"):
        store.prune("d")
    assert old_directory.exists()


@pytest.mark.parametrize("file_name", ["manifest.json", "rows-*/x.npy"])
def test_replacing_repairs_a_damaged_dataset(store, file_name):
    original = store.open("d")
    copy = make_dataset("d", read_field(original, "x"), read_field(original, "y"))
    flip_bit(next((store.root / "d").glob(file_name)))
    store.save(copy, replace=True)
    assert_same_dataset(store.open("d"), copy)
    assert len(store.list_versions("d")) == 1


@pytest.mark.parametrize("replace_existing", [False, True])
def test_concurrent_writers_leave_a_version_each_or_an_error(
    data_dir, monkeypatch, replace_existing
):
    store, barrier, commit = Store(data_dir), Barrier(2), DatasetWriter.commit_dataset

    def commit_together(writer, dataset):
        barrier.wait(timeout=30)
        commit(writer, dataset)

    monkeypatch.setattr(DatasetWriter, "commit_dataset", commit_together)
    datasets = [make_dataset("d", [[value]], [0]) for value in (1, 2)]
    with ThreadPoolExecutor(2) as pool:
        futures = [
            pool.submit(store.save, dataset, replace=replace_existing) for dataset in datasets
        ]
    errors = [future.exception() for future in futures]
    assert [error.code for error in errors if error] == ["dataset_exists"] * (not replace_existing)
    saved = [dataset for dataset, error in zip(datasets, errors, strict=True) if not error]
    assert len(list(store.root.glob("d/rows-*"))) == len(saved)
    for dataset in saved:
        assert_same_dataset(store.open("d", dataset.info.fingerprint), dataset)


def test_directory_is_synced_before_a_superseded_version_is_deleted(store, monkeypatch):
    [old_directory] = store.root.glob("d/rows-*")
    synced_states = []

    def record_sync(directory):
        manifest = json.loads((store.root / "d/manifest.json").read_text())
        synced_states.append((directory.name, manifest["folder"], old_directory.exists()))

    monkeypatch.setattr(history, "sync_directory", record_sync)
    store.save(store.open("d"), replace=True)
    [new_directory] = store.root.glob("d/rows-*")
    assert (new_directory.name, old_directory.name, True) in synced_states
    assert ("d", new_directory.name, True) in synced_states


def test_remove_deletes_all_versions_and_no_other_files(store):
    store.save(make_dataset("d", [[7]], [0]), replace=True)
    (store.root / "d" / "notes.txt").write_text("mine")
    store.remove("d")
    assert (store.list_names(), list_files(store.root)) == ([], [str(Path("d/notes.txt"))])
    with expect_error("unknown_dataset"):
        store.remove("d")


@pytest.mark.parametrize("name", ["../d", "a/b", "", ".locks", "MNIST", "d\n", "x" * 65])
def test_invalid_name_is_rejected(store, name):
    with pytest.raises(BatchwellError, match="cannot name a dataset"):
        store.save(make_dataset(name, [[1]], [0]))
    assert name not in store


def test_device_name_is_rejected_on_windows(monkeypatch):
    monkeypatch.setattr("sys.platform", "win32")
    check_name("auxiliary")
    with pytest.raises(BatchwellError, match="device"):
        check_name("aux")


def test_later_format_asks_for_an_upgrade(store):
    (store.root / "d" / "manifest.json").write_text(json.dumps({"format": 3}))
    with expect_error("dataset_unavailable", "Upgrade batchwell"):
        store.open("d")


@posix_only
@pytest.mark.parametrize(("is_private", "modes"), [(True, {0o600, 0o700}), (False, {0o644, 0o755})])
def test_stored_modes_follow_privacy(data_dir, is_private, modes):
    store, umask = Store(data_dir), os.umask(0o022)
    try:
        store.save(replace(make_dataset("d", [[1]], [0]), is_private=is_private))
    finally:
        os.umask(umask)
    [directory] = store.root.glob("d/rows-*")
    assert {
        stat.S_IMODE(path.stat().st_mode)
        for path in [directory, *directory.iterdir(), store.root / "d/manifest.json"]
    } == modes
    assert store.open("d").is_private == is_private


@posix_only
@pytest.mark.parametrize(
    ("directory_mode", "file_mode", "expected"),
    [(0o755, 0o644, False), (0o755, 0o600, True), (0o755, 0o640, True), (0o700, 0o644, True)],
)
def test_source_is_private_unless_all_of_it_is_world_readable(
    tmp_path, directory_mode, file_mode, expected
):
    (directory := tmp_path / "cats").mkdir()
    (directory / "1.png").touch()
    (directory / "1.png").chmod(file_mode)
    directory.chmod(directory_mode)
    assert has_private_source([directory]) == expected
