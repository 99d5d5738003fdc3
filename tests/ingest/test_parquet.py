"""Parquet as pandas, Spark and Dask write it."""

import numpy as np

from tests.readers.samples import encode_image, make_noise
from tests.support import read_field, require_module

arrow, parquet = require_module("pyarrow"), require_module("pyarrow.parquet")
COLUMNS = {"a": [0.5, 1.5, 2.5, 3.5], "label": ["elm", "elm", "oak", "oak"]}


def test_partition_directorys_are_columns(add, tmp_path):
    table = arrow.table(COLUMNS | {"site": ["a/b", "c", "c", None]})
    parquet.write_to_dataset(table, directory := tmp_path / "above=1" / "trees", ["label", "site"])
    dataset = add(directory)
    assert dataset.info.features[:3] == ["a", "site=a/b", "site=c"]
    order = read_field(dataset, "x")[:, 0].argsort()
    np.testing.assert_equal(read_field(dataset, "x")[order, 1], [1, 0, 0, 0])
    assert (dataset.info.classes, read_field(dataset, "y")[order].tolist()) == (
        ["elm", "oak"],
        [0, 0, 1, 1],
    )


def test_empty_shards_and_summary_files_hold_no_rows(add, expect_error, tmp_path):
    table = arrow.table(COLUMNS)
    parquet.write_table(table[:0], tmp_path / "part-0.parquet")
    assert "no rows" in expect_error(tmp_path)
    parquet.write_table(table, tmp_path / "part-1.parquet", metadata_collector=(groups := []))
    parquet.write_metadata(table.schema, tmp_path / "_common_metadata")
    parquet.write_metadata(table.schema, tmp_path / "_metadata", groups)
    assert read_field(add(tmp_path), "x")[:, 0].tolist() == COLUMNS["a"]


def test_hashes_are_left_out_and_ragged_lists_need_drop(add, expect_error, tmp_path):
    others = {"hash": [b"\xff\x01"] * 4, "tags": [[], [1], [1, 2], [3]]}
    parquet.write_table(arrow.table(COLUMNS | others), tmp_path / "a.parquet")
    assert "'tags'" in expect_error(tmp_path)
    assert add(tmp_path, drop=["tags"]).info.features == ["a"]
    assert add.get_note("skipped_array").column == "hash"


def test_bytes_that_are_images_are_the_rows(add, tmp_path):
    table = arrow.table(COLUMNS | {"photo": [encode_image(make_noise(2, 3))] * 4})
    parquet.write_table(table, tmp_path / "a.parquet")
    assert read_field(add(tmp_path), "x").shape == (4, 2, 3, 1)
