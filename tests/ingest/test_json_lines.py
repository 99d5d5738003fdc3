"""JSON Lines files."""

import json

import numpy as np
import pytest

from tests.ingest.tables import read_x, read_y
from tests.support import read_field


def encode_json_lines(rows):
    return {"data.jsonl": "".join(json.dumps(row) + "\n" for row in rows)}


def test_keys_are_columns_and_absent_keys_are_missing(add):
    text = (
        '\ufeff{"id": "01-02-03", "a": 1.5, "ok": true, "label": "oak"}\r\n\r\n'
        '{"label": "elm", "ok": false, "id": "01-02-04"}\r\n'
        '{"id": "01-02-05", "a": "2.5", "ok": null, "label": "oak"}'
    )
    dataset = add({"data.jsonl": text})
    np.testing.assert_equal(read_x(dataset), [[1.5, 1], [np.nan, 0], [2.5, np.nan]])
    assert (dataset.info.classes, read_y(dataset).tolist()) == (["elm", "oak"], [1, 0, 1])
    assert dataset.origins.lines[:].tolist() == [1, 3, 4]
    assert dataset.origins.ids[:1].tolist() == [b"01-02-03"]


def test_token_lists_are_raw_fields(add):
    rows = [{"input_ids": [n, 7], "attention_mask": [1, 0], "labels": n % 2} for n in range(4)]
    dataset = add(encode_json_lines(rows))
    assert read_field(dataset, "input_ids").tolist() == [row["input_ids"] for row in rows]
    assert (dataset.info.roles.x, dataset.info.fields["input_ids"].kind) == (None, "raw")


def test_lists_of_varying_length_are_error_unless_dropped(add, expect_error):
    files = encode_json_lines(
        {"a": n / 4, "tags": [1] * (1 + n // 2), "label": n % 2} for n in range(4)
    )
    assert "line 3, field 'tags'" in expect_error(files)
    assert add(files, drop=["tags"]).info.features == ["a"]


@pytest.mark.parametrize("text", ['{"a": 1, "label": 0}\n{"a": 2,\n', "[1, 2]\n[3, 4]\n", "7\n"])
def test_malformed_line_is_error(expect_error, text):
    assert "data.jsonl cannot be read as JSON Lines" in expect_error({"data.jsonl": text})
