"""CSV, TSV and whitespace-separated tables."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np

from batchwell._core.arrays import Array
from batchwell._core.errors import BatchwellError
from batchwell._core.notes import Note
from batchwell._encoding import cells
from batchwell_service.readers import database
from batchwell_service.readers.column_names import make_positional_names, make_unique_names
from batchwell_service.readers.column_types import load_columns
from batchwell_service.readers.dialect import Dialect, Record, detect_dialect
from batchwell_service.readers.errors import make_file_error
from batchwell_service.readers.header import detect_table_format, strip_comment_marker
from batchwell_service.readers.limits import MAX_COLUMNS, MAX_LINE
from batchwell_service.readers.options import ReadOptions, TableFormat
from batchwell_service.readers.part import Part
from batchwell_service.readers.row_copier import RowCopier
from batchwell_service.readers.text_lines import open_lines

_MIN_SAMPLE_LINES = 30
_MAX_SAMPLE_LINES = 1000
_SAMPLE_CHARACTERS = 50_000
_TOTAL_WORDS = frozenset({"total", "totals", "grand total", "sum"})
_TOTAL_TOLERANCE = 1e-3  # Relative. A spreadsheet saves rounded values.
_LIBSVM_LINE = re.compile(r"[-+\d.,]+(\s+(qid|\d+):[-+\d.eE]+)+\s*")


def read_file(path: Path, name: str, options: ReadOptions) -> list[Part]:
    with open_lines(path, name, options.encoding) as lines:
        return [parse_table(lines, name, options)]


def parse_table(
    lines: Iterator[str], name: str, options: ReadOptions, dialect: Dialect | None = None
) -> Part:
    """Parse `lines` in the format that a plan gives or, without a plan, in the detected one."""
    sample = _read_sample(lines)
    _reject_unsupported_table(sample, name)
    try:
        with database.connect() as connection:
            table_format = _get_planned_format(name, options)
            if table_format is None:
                dialect = dialect or detect_dialect(connection, sample)
                records = dialect.parse_records(sample)
                table_format = detect_table_format(records, dialect, options.header, name)
            if table_format is None:
                raise make_file_error(name, "has no rows of data. Check how it was saved.")
            return _read_rows(connection, sample, lines, name, table_format)
    except duckdb.Error as error:
        cause = str(error).partition("\n")[0]
        raise make_file_error(name, f"cannot be read as a table: {cause}.") from error


def _read_sample(lines: Iterator[str]) -> list[str]:
    sample = []
    character_count = filled_line_count = 0
    for line in lines:
        sample.append(line)
        character_count += len(line)
        filled_line_count += not line.isspace()
        is_enough = character_count > _SAMPLE_CHARACTERS and filled_line_count >= _MIN_SAMPLE_LINES
        if is_enough or filled_line_count >= _MAX_SAMPLE_LINES or character_count > MAX_LINE:
            break
    return sample


def _reject_unsupported_table(sample: list[str], name: str) -> None:
    if any(sum(map(line.count, ",;\t| ")) > MAX_COLUMNS for line in sample):
        raise BatchwellError(
            f"{name} is over the limit of {MAX_COLUMNS:,} columns. Save it as .npy.", "too_large"
        )
    if sample and all(map(_LIBSVM_LINE.fullmatch, sample[:_MIN_SAMPLE_LINES])):
        raise make_file_error(
            name, "holds a sparse matrix as INDEX:VALUE pairs (LIBSVM). Save it as CSV or .npy."
        )


def _get_planned_format(name: str, options: ReadOptions) -> TableFormat | None:
    """A file that the plan does not list gets the format that all listed files share."""
    if name in options.table_formats or not options.table_formats:
        return options.table_formats.get(name)
    first, *others = options.table_formats.values()
    if any(other != first for other in others):
        raise make_file_error(name, "is not in the plan's parsing.tables. Add its format there.")
    return first


def _read_rows(
    connection: duckdb.DuckDBPyConnection,
    sample: list[str],
    remaining_lines: Iterator[str],
    name: str,
    table_format: TableFormat,
) -> Part:
    dialect = Dialect(table_format.delimiter, table_format.quote, table_format.escape)
    column_count, first_line = table_format.column_count, table_format.first_data_line
    records = dialect.parse_records(sample)
    header = _get_header_cells(records, table_format, name)
    sample_rows = [row for line, row in records if line >= first_line and len(row) == column_count]
    names = _make_column_names(header, column_count, sample_rows)

    copier = RowCopier(name, dialect, header, column_count)
    numbered_lines = enumerate(chain(sample, remaining_lines), 1)
    for _ in range(first_line - 1):
        next(numbered_lines, None)
    with TemporaryDirectory() as directory:
        path = Path(directory, "rows.csv")
        with path.open("w", encoding="utf-8", newline="") as output:
            copier.copy_rows(numbered_lines, output)
        columns = load_columns(connection, path, copier, names, sample_rows)

    lines = np.array(copier.line_numbers, np.uint32)
    part = Part(name, columns=columns, lines=lines, table_format=table_format)
    skipped_lines = [line for line, _ in records if first_line > line != table_format.header_line]
    skipped_lines += copier.skipped_lines
    if header and _ends_with_totals(columns):
        skipped_lines.append(int(lines[-1]))
        part = part.take_rows(np.arange(len(lines) - 1))
    if header and len(header) < column_count and names[0] == "unnamed0":
        _check_row_names(part, len(header))
    if table_format.class_names:
        part = replace(part, label=names[-1], class_names={names[-1]: table_format.class_names})
    return replace(part, notes=_make_notes(name, skipped_lines, header, names))


def _get_header_cells(records: list[Record], table_format: TableFormat, name: str) -> list[str]:
    if table_format.header_line is None or table_format.class_names:
        return []
    column_count = table_format.column_count
    header = dict(records).get(table_format.header_line, [""])
    header = strip_comment_marker(header, column_count)
    if len(header) < column_count - 1 or any(header[column_count:]):
        raise make_file_error(
            name, f"has no header of {column_count} names on line {table_format.header_line}."
        )
    return header


def _make_column_names(header: list[str], column_count: int, rows: list[list[str]]) -> list[str]:
    if not header:
        return make_positional_names(column_count)
    names = [header[0].removeprefix("# "), *header[1:column_count]]
    if len(names) < column_count:
        has_trailing_delimiter = not any(row[-1] for row in rows)
        names = [*names, ""] if has_trailing_delimiter else ["", *names]
    return make_unique_names(names)


def _check_row_names(part: Part, name_count: int) -> None:
    """A header that lacks one name is valid only in R's layout, with row names first."""
    values, _ = cells.factorize(part.columns["unnamed0"])
    texts = list(map(cells.format_cell, values))
    numbers = [text for text in texts if cells.parse_number_candidates(text)]
    has_fractions = len(numbers) == len(texts) and not all(map(str.isdecimal, numbers))
    if len(texts) < part.row_count or has_fractions:
        raise make_file_error(
            part.file,
            f"has {name_count} names in its header and {name_count + 1} cells in each row, and "
            "its first column does not hold unique row names. Add the missing name, or remove "
            "the header and pass --no-header.",
        )


def _ends_with_totals(columns: dict[str, Array]) -> bool:
    """Return whether the last row is titled "Total" and holds column sums, or nothing else."""
    others = [column for column in columns.values() if not _ends_with_total_word(column)]
    if len(others) == len(columns):
        return False
    last_texts = [cells.format_cell(column[-1]) for column in others]
    if all(map(cells.is_missing_number, last_texts)):
        return True
    comparisons = [_compare_last_with_sum(column) for column in others]
    return comparisons.count(True) > 0 and comparisons.count(True) >= comparisons.count(False)


def _ends_with_total_word(column: Array) -> bool:
    if column.dtype != object or len(column) < 2:
        return False
    is_total_word = str(column[-1]).strip(" :").lower() in _TOTAL_WORDS
    return is_total_word and column[-1] not in column[:-1]


def _compare_last_with_sum(column: Array) -> bool | None:
    """Return whether the last cell is the sum of the others, or None if it is not a number."""
    values, indexes = cells.factorize(column)
    texts = [cells.format_cell(value).strip(f"{cells.CURRENCIES}% ") for value in values]
    candidates = list(map(cells.parse_number_candidates, texts))
    if not (total_candidates := candidates[indexes[-1]]):
        return None
    for separator, total in total_candidates.items():
        numbers = np.array([candidate.get(separator, 0) for candidate in candidates])
        if math.isclose(numbers[indexes[:-1]].sum(), total, rel_tol=_TOTAL_TOLERANCE):
            return True
    return False


def _make_notes(
    file_name: str, skipped_lines: list[int], header: list[str], names: list[str]
) -> list[Note]:
    notes = []
    if skipped_lines:
        notes.append(Note("skipped_lines", details={"file": file_name, "lines": skipped_lines}))
    if len(header) == len(names):
        unique_names = set(names)
        for original, name in zip(map(cells.format_cell, header), names, strict=True):
            if original != name and original in unique_names:
                notes.append(Note("repeated_name", name, {"file": file_name, "name": original}))
    return notes
