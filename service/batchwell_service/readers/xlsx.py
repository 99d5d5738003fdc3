"""Excel workbooks. A sheet is parsed like a CSV file, with its titles, header and totals."""

import csv
import io
import warnings
import zlib
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import compress, zip_longest
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from batchwell._core.errors import BatchwellError
from batchwell._core.notes import Note
from batchwell._encoding.cells import format_cell
from batchwell_service.readers.delimited import parse_table
from batchwell_service.readers.dialect import Dialect
from batchwell_service.readers.errors import import_optional, translate_read_errors
from batchwell_service.readers.limits import ExtractionBudget
from batchwell_service.readers.options import ReadOptions
from batchwell_service.readers.part import Part
from batchwell_service.readers.split_names import infer_split

MAX_SHEET_CELLS = 50_000_000

# What openpyxl raises for a damaged file. XML parse errors derive from SyntaxError.
_DAMAGE_ERRORS = (BadZipFile, zlib.error, EOFError, SyntaxError, LookupError, ValueError, TypeError)


def read_file(path: Path, name: str, options: ReadOptions) -> list[Part]:
    """Read the sheets that are named after splits or, if there are none, the first sheet."""
    openpyxl = import_optional("openpyxl", name)
    with (
        translate_read_errors(name, *_DAMAGE_ERRORS),
        warnings.catch_warnings(action="ignore"),  # openpyxl warns about styles and extensions.
        path.open("rb") as file,
    ):
        extracted_bytes = sum(member.file_size for member in ZipFile(file).infolist())
        ExtractionBudget(name, path.stat().st_size).check_ratio(
            extracted_bytes, path.stat().st_size
        )
        with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as workbook:
            sheets = {f"{name}/{sheet.title}": sheet for sheet in workbook.worksheets}
            selected = {key: sheet for key, sheet in sheets.items() if infer_split(sheet.title)}
            selected = selected or {name: workbook.worksheets[0]}
            tables = {key: _read_cells(sheet, key) for key, sheet in selected.items()}

    parts = [
        parse_table(_iter_csv_lines(rows), key, options, Dialect()) for key, rows in tables.items()
    ]
    skipped = [key for key, sheet in sheets.items() if sheet not in selected.values()]
    notes = [Note("skipped_sheets", details={"sheets": skipped})] if skipped else []
    return [replace(parts[0], notes=[*parts[0].notes, *notes]), *parts[1:]]


def _read_cells(sheet: Any, name: str) -> list[list[str]]:
    """Return a sheet's rows, all of one length, without its empty columns."""
    sheet.reset_dimensions()  # The stated dimensions may be wrong.
    rows, column_count = [], 0
    for values in sheet.iter_rows(values_only=True):
        rows.append(list(map(_format_value, values)))
        column_count = max(column_count, len(values))
        if len(rows) * max(1, column_count) > MAX_SHEET_CELLS:
            raise BatchwellError(
                f"{name} is over the limit of {MAX_SHEET_CELLS:,} cells. Save it as CSV.",
                "too_large",
            )
    is_filled = [any(column) for column in zip_longest(*rows)]
    return [list(compress(row + [""] * (column_count - len(row)), is_filled)) for row in rows]


def _format_value(value: object) -> str:
    text = format_cell(value)
    # As text, 1.234 could mean 1234. A typed number is not ambiguous, so it gets a fourth decimal.
    has_three_decimals = isinstance(value, float) and text[-4:-3] == "."
    return f"{text}0" if has_three_decimals else text


def _iter_csv_lines(rows: list[list[str]]) -> Iterator[str]:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(rows)
    buffer.seek(0)
    return buffer
