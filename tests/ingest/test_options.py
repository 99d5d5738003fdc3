"""A flag is applied or refused, and never ignored."""

import numpy as np
import pytest

from tests.ingest.tables import make_table
from tests.readers.samples import encode_npz

pytestmark = pytest.mark.slow

TABLE = make_table("a,b,label", lambda n: f"{n}.5,{n % 7},{'xy'[n % 2]}")
ARRAYS = {"a.npz": encode_npz(x=np.float32([[1, -999], [2, 3]]), y=[0, 1])}
ARRAYS_WITH_COLUMN = {"a.npz": encode_npz(x=np.eye(2), y=[0, 1], age=[30, 40])}


def make_split_files(*splits):
    return {f"{split}.csv": TABLE for split in splits}


@pytest.mark.parametrize(
    ("source", "options", "expected"),
    [
        (make_split_files("train", "val"), {"val": 0.1}, "--val has no effect without --resplit"),
        (make_split_files("train", "test"), {"test": 0.5}, "--test has no effect without"),
        (make_split_files("train", "val", "test"), {"seed": 0}, "--seed has no effect without"),
        (TABLE, {"split": "test", "val": 0.2}, "--val has no effect with --split"),
        (TABLE, {"no_label": True, "test": 0.2}, "unlabelled[:90%]"),
        (TABLE, {"no_label": True, "regression": False}, "--classes has no effect"),
        (TABLE, {"categorical": ["label"]}, "'label' cannot be both the label and a feature"),
        (TABLE, {"keep": ["a"], "drop": ["a"]}, "and dropped"),
        (TABLE, {"fields": ["a"], "weight": "a"}, "and the weight"),
        (TABLE, {"not_missing": [""]}, "always missing"),
        (TABLE, {"multi_label": True}, "--multi-label has no effect"),
        (TABLE, {"keep_encoded": True}, "--keep-encoded has no effect"),
        (TABLE, {"short_side": 64}, "--short-side has no effect"),
        (TABLE, {"dtype": "uint8"}, "--dtype has no effect"),
        (TABLE, {"dtype": "byte"}, "Unknown --dtype"),
        (TABLE, {"encoding": "ansy"}, "Unknown encoding"),
        (TABLE, {"encoding": "base64"}, "Unknown encoding"),
        (ARRAYS, {"missing": ["-999"]}, "Save those as NaN"),
        (ARRAYS, {"header": False}, "--no-header has no effect"),
        (ARRAYS_WITH_COLUMN, {"keep": ["age"]}, "--keep has no effect"),
        (ARRAYS, {"encoding": "cp1252"}, "--encoding has no effect"),
        (ARRAYS, {"skip_unreadable": True}, "--skip-unreadable has no effect"),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) else ",".join(value),
)
def test_inapplicable_flag_is_error(expect_error, source, options, expected):
    assert expected in expect_error(source, code="bad_option", **options)
