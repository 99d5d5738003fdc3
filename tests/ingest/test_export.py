import csv
import json
import stat
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchwell import BatchwellError
from batchwell_service.ingest.export import export_dataset
from batchwell_service.ingest.export_formats import FORMATS_BY_SUFFIX, common, tables, tfrecord
from batchwell_service.ingest.exported import find_export_info, restore_export
from batchwell_service.storage.store import Store
from tests.storage.strategies import CLASS_NAMES, assert_same_dataset, datasets
from tests.support import encode_image, make_dataset, read_field, require_module

SUFFIXES = [".npz", ".csv", ".parquet", ".tfrecord"]
SPLITS = {"train": [4, 0, 2], "test": [5, 1], "unlabelled": [3]}
RNG = np.random.default_rng(0)
FEATURES = np.where(np.eye(6, 3), np.nan, RNG.normal(size=(6, 3)))
LABELS = [0, 1, 2, -1, 3, 4]
EXAMPLES = {
    "images": (RNG.integers(0, 256, (6, 4, 5, 3), np.uint8), LABELS, CLASS_NAMES),
    "float32": (FEATURES.astype(np.float32), LABELS, CLASS_NAMES),
    "regression": (FEATURES, [3, 4, 5, np.nan, 3, 4], None),
    "one value": (np.arange(6, dtype=np.float16)[:, None], [0.1, 0.2, 0.3, np.nan, 1, 2], None),
}


def make_example(kind, **options):
    x, y, classes = EXAMPLES[kind]
    return make_dataset("mine", x, y, classes=classes, splits=SPLITS, **options)


def export_and_restore(dataset, directory, suffix, **options):
    path, store = directory / f"out{suffix}", Store(directory / "restored")
    export_dataset(dataset, path, **options)
    assert restore_export("restored", [path], store)
    return store.open("restored")


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("kind", EXAMPLES)
def test_added_export_equals_the_dataset(add, tmp_path, kind, suffix):
    dataset, path = make_example(kind), tmp_path / f"out{suffix}"
    export_dataset(dataset, path)
    assert_same_dataset(add(path), dataset)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", SUFFIXES)
@settings(max_examples=10)
@given(data=st.data())
def test_export_of_any_schema_is_restored_exactly(tmp_path_factory, suffix, data):
    dataset = data.draw(datasets(allow_encoded=FORMATS_BY_SUFFIX[suffix].supports_encoded))
    restored = export_and_restore(dataset, tmp_path_factory.mktemp("export"), suffix)
    assert_same_dataset(restored, dataset)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_rows_keep_their_order_across_chunks(tmp_path, monkeypatch, suffix):
    for module in (common, tables, tfrecord):
        monkeypatch.setattr(module, "CHUNK_BYTES", 64)
    splits = {"train": RNG.permutation(40)}
    dataset = make_dataset("mine", RNG.normal(size=(40, 2)), np.arange(40) % 3, splits=splits)
    assert_same_dataset(export_and_restore(dataset, tmp_path, suffix), dataset)


def test_export_of_one_split_keeps_its_ids_groups_and_statistics(tmp_path):
    dataset = make_example("float32", groups=[7, 7, 8, 9, 8, 7], ids="abcdef")
    restored = export_and_restore(dataset, tmp_path, ".npz", split="test")
    assert restored.origins.ids[restored.splits["test"]].tolist() == [b"f", b"b"]
    assert restored.groups.tolist() == [0, 0]
    assert restored.info.x_stats == dataset.info.x_stats
    assert restored.info.leaks.shared_rows == {}
    assert restored.info.fingerprint != dataset.info.fingerprint


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_export_without_description_is_a_plain_file(add, tmp_path, suffix):
    rows = "".join(f"{n}.5,{['elm', 'oak', 'oak', ''][n % 4]}\n" for n in range(40))
    dataset, path = add(f"a,label\n{rows}"), tmp_path / f"out{suffix}"
    export_dataset(dataset, path).unlink()
    added = add(path)
    assert (added.info.classes, added.info.splits) == (dataset.info.classes, dataset.info.splits)
    np.testing.assert_array_equal(
        added.read_rows("x", added.members), dataset.read_rows("x", dataset.members)
    )


def test_edited_export_is_a_plain_file(add, tmp_path):
    path = tmp_path / "out.csv"
    export_dataset(add("a,label\n1.5,x\n2.5,y\n"), path)
    path.write_text(path.read_text() + "3.5,z,2,train\n")
    assert add(path).info.classes == ["x", "y", "z"]


def test_edited_description_is_ignored(tmp_path):
    path = tmp_path / "out.npz"
    description_path = export_dataset(make_example("images"), path)
    assert find_export_info([path])
    description = json.loads(description_path.read_text())
    description["rows"]["indexes"] = description["rows"]["ids"]
    description_path.write_text(json.dumps(description))
    assert find_export_info([path]) is None


def test_csv_escapes_formulas(tmp_path):
    dataset = make_dataset(
        "d", np.eye(3, 1), [0, 1, 2], classes=["=cmd()", "-5", "+x"], features=["@a"]
    )
    export_dataset(dataset, tmp_path / "out.csv")
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == ["'@a", "label", "label_number", "split"]
    assert {row[1] for row in rows} == {"'=cmd()", "-5", "'+x"}


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems allow no such name.")
def test_directory_name_that_is_not_utf8_is_reported(tmp_path):
    (directory := tmp_path / "caf\udce9").mkdir()
    with pytest.raises(BatchwellError, match="not UTF-8"):
        export_dataset(make_example("images"), directory / "out.csv")


@pytest.mark.parametrize("suffix", [".npz", ".csv"])
def test_encoded_images_need_parquet_or_tfrecord(tmp_path, suffix):
    dataset = make_dataset("photos", [encode_image(np.zeros((2, 2, 3), np.uint8))])
    with pytest.raises(BatchwellError, match=r"\.parquet or \.tfrecord"):
        export_dataset(dataset, tmp_path / f"out{suffix}")
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX file modes")
def test_export_of_a_private_dataset_is_private(tmp_path):
    dataset = replace(make_example("images"), is_private=True)
    assert export_and_restore(dataset, tmp_path, ".npz").is_private
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("out.*")} == {0o600}


def test_existing_file_needs_replace_and_no_partial_file_remains(tmp_path):
    dataset, path = make_example("images"), tmp_path / "out.npz"
    path.write_text("mine")
    with pytest.raises(BatchwellError, match="--replace"):
        export_dataset(dataset, path)
    with pytest.raises(BatchwellError) as raised:
        export_dataset(dataset, tmp_path / "absent" / "out.csv")
    assert raised.value.code == "store_failed"
    assert path.read_text() == "mine"
    export_dataset(dataset, path, split="test", replace=True)
    assert sorted(np.load(path)) == ["classes", "x_test", "y_test"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.npz", "out.npz.json"]


@pytest.mark.slow
def test_tensorflow_reads_an_export(tmp_path):
    tf, dataset = require_module("tensorflow"), make_example("images")
    export_dataset(dataset, tmp_path / "out.tfrecord", split="train")
    features = {
        "x": tf.io.FixedLenFeature([], "string"),
        "label": tf.io.FixedLenFeature([], "int64"),
    }
    [records] = tf.data.TFRecordDataset(str(tmp_path / "out.tfrecord")).batch(10)
    parsed = tf.io.parse_example(records, features)
    expected = read_field(dataset, "x")[SPLITS["train"]].reshape(3, -1)
    np.testing.assert_array_equal(tf.io.decode_raw(parsed["x"], "uint8"), expected)
    assert parsed["label"].numpy().tolist() == [3, 0, 2]
