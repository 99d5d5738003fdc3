"""Excel workbooks."""

from datetime import date
from io import BytesIO

import numpy as np
import pytest

from tests.ingest.tables import count_split_rows, read_x
from tests.readers.samples import encode_zip
from tests.support import require_module

pytestmark = pytest.mark.slow

HEADER = ["mass", "wet", "day", "label"]
ROWS = [
    [1.234, True, date(2024, 1, 1), "oak"],
    [950, False, date(2024, 1, 2), "elm, white"],
    [None, True, date(2024, 1, 3), "oak"],
]


def encode_workbook(**sheets):
    workbook = require_module("openpyxl").Workbook()
    workbook.remove(workbook.active)
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(file := BytesIO())
    return {"trees.xlsx": file.getvalue()}


def test_first_sheet_is_read_like_text_table(add):
    rows = [[None, *row] for row in (["Trees"], [], HEADER, *ROWS)]
    dataset = add(encode_workbook(Data=rows, Notes=[["Measured in May"]]))
    np.testing.assert_equal(read_x(dataset), np.float32([[1.234, 1], [950, 0], [np.nan, 1]]))
    assert dataset.info.classes == ["elm, white", "oak"]
    assert dataset.origins.lines[:].tolist() == [4, 5, 6]
    assert add.get_note("skipped_sheets").details == {"sheets": ["trees.xlsx/Notes"]}


def test_sheets_named_after_splits_give_splits(add):
    files = encode_workbook(About=[["Trees"]], Train=[HEADER, *ROWS], Test=[HEADER, ROWS[0]])
    assert count_split_rows(add(files)) == {"train": 3, "test": 1}


def test_damaged_workbook_is_error(expect_error):
    content = encode_workbook(Data=[HEADER, *ROWS])["trees.xlsx"]
    for damaged in (content[:-100], encode_zip({"other.txt": b"text"})):
        assert "trees.xlsx" in expect_error({"trees.xlsx": damaged})
