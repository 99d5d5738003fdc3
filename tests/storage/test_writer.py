import errno
import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchwell import BatchwellError
from batchwell._core.schema import FieldInfo, Roles, Schema
from batchwell_service.storage.assembly import Metadata
from batchwell_service.storage.origins import Origins
from batchwell_service.storage.store import Store
from tests.compatibility.cases import FIXTURE_DIRECTORY
from tests.storage.strategies import assert_same_dataset, datasets
from tests.storage.support import expect_error, list_files
from tests.support import encode_image, make_dataset

FEATURES = FieldInfo(kind="features", dtype="float64", shape=(1,))
SCHEMA = Schema(
    fields={
        "x": FEATURES,
        "y": FieldInfo(kind="class", dtype="int32", shape=(), classes=["a", "b"]),
        "weight": FieldInfo(kind="raw", dtype="float32", shape=()),
    },
    roles=Roles(x="x", y="y", weight="weight"),
)
ROWS = {"x": np.ones((2, 1)), "y": np.array([0, 1], np.int32), "weight": np.ones(2, np.float32)}


def commit_as_train(writer):
    indexes = np.arange(len(writer.finish_rows()["x"]))
    return writer.commit(Metadata(splits={"train": indexes}, groups=indexes, source="test"))


def write_in_chunks(store, dataset, chunk_rows):
    """Store `dataset` from its rows, with statistics and the fingerprint computed again."""
    info = dataset.info
    fields = {name: field.model_copy(update={"stats": None}) for name, field in info.fields.items()}
    with store.create_writer(info.name, Schema(fields=fields, roles=info.roles)) as writer:
        for start in range(0, dataset.row_count, chunk_rows):
            chunk = slice(start, start + chunk_rows)
            writer.append_rows({name: rows[chunk] for name, rows in dataset.field_rows.items()})
        writer.append_origins(dataset.origins)
        details = {key: getattr(info, key) for key in ("leaks", "inputs", "features", "source")}
        writer.commit(Metadata(splits=dataset.splits, groups=dataset.groups, **details))
    return store.open(info.name)


@pytest.mark.slow
@pytest.mark.usefixtures("small_chunks")
@settings(max_examples=30)
@given(dataset=datasets(), chunk_rows=st.integers(1, 9))
def test_any_schema_round_trips_in_any_chunks(tmp_path_factory, dataset, chunk_rows):
    store = Store(tmp_path_factory.mktemp("store"))
    assert_same_dataset(write_in_chunks(store, dataset, chunk_rows), dataset)


@pytest.mark.parametrize("name", Store(FIXTURE_DIRECTORY / "store").list_names())
def test_two_field_data_keeps_its_format_1_fingerprint(data_dir, name):
    original = Store(FIXTURE_DIRECTORY / "store").open(name)
    assert_same_dataset(write_in_chunks(Store(data_dir), original, 32), original)


def test_fingerprint_covers_rows_schema_splits_and_groups_but_not_the_name():
    def get_fingerprint(name="d", x=((1,), (2,)), y=(0, 1), **options):
        return make_dataset(name, x, y, **options).info.fingerprint

    assert get_fingerprint() == get_fingerprint(name="e") == "7e35c5a06550392d"
    assert get_fingerprint(y=None) == get_fingerprint(y=[np.nan, np.nan])
    variants = [
        {},
        {"x": [[1], [3]]},
        {"y": [1, 0]},
        {"y": None},
        {"classes": ["a", "b"]},
        {"splits": {"train": [1, 0]}},
        {"splits": {"train": [0], "test": [1]}},
        {"groups": [0, 0]},
        {"kinds": {"x": "raw"}},
        {"fields": {"a": [1.0, 2.0]}},
        {"fields": {"b": [1.0, 2.0]}},
        {"fields": {"a": [1.0, 3.0]}},
        {"fields": {"a": [1.0, 2.0]}, "roles": {"weight": "a"}},
    ]
    assert len({get_fingerprint(**options) for options in variants}) == len(variants)


def test_origins_are_joined_across_chunks(data_dir):
    store = Store(data_dir)
    with store.create_writer("d", Schema(fields={"x": FEATURES}, roles=Roles(x="x"))) as writer:
        writer.append_rows({"x": np.ones((5, 1))})
        writer.append_origins(Origins.from_file("a.csv", np.array([2])))
        writer.append_origins(Origins.from_row_files(["b.png", "größer.png"], ["1", "long id"]))
        writer.append_origins(Origins.from_file("c.csv", np.array([7, 9])))
        commit_as_train(writer)
    origins = store.open("d").origins
    file_names = [name.decode() for name in origins.file_names[origins.file_numbers[:]]]
    assert file_names == ["a.csv", "b.png", "größer.png", "c.csv", "c.csv"]
    assert origins.lines[:].tolist() == [2, 1, 1, 7, 9]
    assert origins.ids[:].tolist() == [b"", b"1", b"long id", b"", b""]


def test_statistics_of_encoded_images_weight_each_image_equally():
    pixels = [np.full((200, 300, 3), (0, 10, 20), np.uint8), np.full((2, 1), 100, np.uint8)]
    stats = make_dataset("d", list(map(encode_image, pixels))).info.x_stats
    assert (stats.mean, stats.std) == ([50, 55, 60], [50, 45, 40])


@pytest.mark.parametrize(
    ("second_chunk", "match"),
    [
        ({"x": np.ones((2, 2))}, "'x', row 2"),
        ({"x": np.ones((2, 1), np.float32)}, "'x', row 2"),
        ({"x": np.array([[0], [np.inf]])}, "'x', row 3"),
        ({"x": np.array([[1e308], [-1e308]])}, "'x', column 0"),
        ({"y": np.array([0, 2], np.int32)}, "'y', row 3"),
        ({"y": np.array([0], np.int32)}, "'y' has no row 3"),
        ({"weight": np.array([-1, 1], np.float32)}, "'weight', row 2"),
        ({"weight": np.array([1, np.nan], np.float32)}, "'weight', row 3"),
    ],
)
def test_invalid_rows_are_named_and_change_nothing(store, second_chunk, match):
    files = list_files(store.root)
    with expect_error("bad_file", match), store.create_writer("d", SCHEMA, replace=True) as writer:
        writer.append_rows(ROWS)
        writer.append_rows(ROWS | second_chunk)
        writer.append_origins(Origins.from_file("rows", np.arange(4)))
        commit_as_train(writer)
    assert list_files(store.root) == files


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"index": FEATURES},
        {"y": FEATURES},
        {"a,b": FEATURES},
        {"a": FieldInfo(kind="raw", dtype="object", shape=())},
        {"a": FieldInfo(kind="class", dtype="int32", shape=())},
        {"a": FieldInfo(kind="features", dtype="int32", shape=())},
        {
            "image": FieldInfo(kind="image", dtype="uint8", shape=(4, 4, 3)),
            "mask": FieldInfo(kind="mask", dtype="uint8", shape=(4, 5)),
        },
    ],
)
def test_invalid_schema_is_rejected(store, fields):
    with expect_error("bad_file"), store.create_writer("e", Schema(fields=fields, roles=Roles())):
        pass


def test_failure_at_any_sync_leaves_one_whole_version(store, monkeypatch):
    old, new = store.open("d"), make_dataset("d", [[7]], [0])
    for failing_call in itertools.count():
        calls = itertools.count()

        def sync_until_full(_descriptor, calls=calls, failing_call=failing_call):
            if next(calls) == failing_call:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        monkeypatch.setattr(os, "fsync", sync_until_full)
        with pytest.raises(BatchwellError) as raised:
            store.save(new, replace=True)
        assert raised.value.code == "store_failed"
        if "Nothing was changed" not in str(raised.value):
            break  # Only the sync after the commit failed.
        assert_same_dataset(store.open("d"), old)
        assert len(list(store.root.rglob("rows-*"))) == 1
    assert failing_call > 10
    assert_same_dataset(store.open("d"), new)


@pytest.mark.slow
def test_rows_of_a_killed_writer_are_deleted_but_not_those_of_a_running_one(store):
    files = list_files(store.root)
    program = (
        "import sys, pathlib; from batchwell_service.storage.store import Store\n"
        "store = Store(pathlib.Path(sys.argv[1])); dataset = store.open('d')\n"
        "with store.create_writer('e', dataset.info) as writer:\n"
        "    writer.append_rows(dataset.field_rows); print(flush=True); input()"
    )
    command = [sys.executable, "-c", program, store.root]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        store.remove_abandoned_files()
        assert len(list_files(store.root)) > len(files)
        process.kill()
    store.remove_abandoned_files()
    assert list_files(store.root) == files
