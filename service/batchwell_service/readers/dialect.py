"""How a text table separates and quotes its cells: splitting lines, and detecting the dialect."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import tee
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, TypeAlias

import duckdb

from batchwell._encoding.cells import parse_number_candidates
from batchwell_service.readers import database
from batchwell_service.readers.limits import MAX_LINE
from batchwell_service.readers.registry import IMAGE_NAME

csv.field_size_limit(MAX_LINE)  # The default is 128 KiB, and it cannot be set per reader.

WHITESPACE = " "
_MAX_TITLE_LINES = 30
_SCORED_ROW_COUNT = 20
_DECIMAL_COMMA = re.compile(r'(^|[;\t])( *"?[-+]?[\d.]+),(?=\d+(?:[eE][-+]?\d+)?"? *(?:[;\t]|$))')
_SINGLE_QUOTED_LINE = re.compile(r"\s*('[^']*'\s+)+")

NumberedLines: TypeAlias = Iterator[tuple[int, str]]


class Record(NamedTuple):
    line: int  # The number of its first line, from 1.
    cells: list[str]


class Dialect(NamedTuple):
    delimiter: str = ","
    quote: str = '"'
    escape: str | None = None

    def split_record(
        self, line: str, following: NumberedLines, *, strict: bool = False
    ) -> list[str]:
        """Return a record's stripped cells, consuming the `following` lines that its quotes span.

        Raises:
            csv.Error: A quote is not closed or, if `strict`, a multi-line cell is malformed.
        """
        if self.quote not in line:
            cells = line.split(None if self.delimiter == WHITESPACE else self.delimiter)
            return list(map(str.strip, cells))
        lines, same_lines = tee(self._iter_record_lines(line, following))
        cells = self._parse_record(lines, strict=False)
        # Two stray quotes would otherwise merge all rows between them into one cell.
        if strict and any("\n" in cell for cell in cells):
            self._parse_record(same_lines, strict=True)
        return list(map(str.strip, cells))

    def parse_records(self, lines: list[str]) -> list[Record]:
        """Return the records that are not blank, up to the first unclosed quote."""
        records = []
        numbered_lines = enumerate(lines, 1)
        with suppress(csv.Error):
            for line_number, line in numbered_lines:
                cells = self.split_record(line, numbered_lines)
                if any(cells):
                    records.append(Record(line_number, cells))
        return records

    def _parse_record(self, lines: Iterator[str], *, strict: bool) -> list[str]:
        reader = csv.reader(
            lines,
            delimiter=self.delimiter,
            quotechar=self.quote,
            escapechar=self.escape,
            skipinitialspace=True,
            strict=strict,
        )
        return next(reader)

    def _iter_record_lines(self, first_line: str, following: NumberedLines) -> Iterator[str]:
        yield " ".join(first_line.split()) if self.delimiter == WHITESPACE else first_line
        for _, line in following:
            yield line
        raise csv.Error("a quote is never closed")


def detect_dialect(connection: duckdb.DuckDBPyConnection, sample: list[str]) -> Dialect:
    """Return the dialect that splits the most `sample` lines into equally many cells."""
    lines = [line for line in sample if line.strip()]
    dialect = _sniff_dialect(connection, lines)
    if _count_regular_records(dialect, lines) < len(lines):
        # Title lines, and commas inside cells, can mislead DuckDB's sniffer.
        title_line_count = min(len(lines) // 2, _MAX_TITLE_LINES)
        without_titles = _sniff_dialect(connection, lines[title_line_count:])
        choices = [dialect, without_titles, Dialect("\t"), Dialect(";")]
        dialect = max(choices, key=lambda choice: _count_regular_records(choice, lines))
    if dialect.delimiter != "\t" and _count_regular_records(dialect, lines):
        return dialect

    # DuckDB detects neither runs of spaces nor tabs that are repeated to align columns.
    has_single_quotes = bool(lines and _SINGLE_QUOTED_LINE.fullmatch(lines[0]))
    whitespace = Dialect(WHITESPACE, "'" if has_single_quotes else '"')
    if _count_regular_records(whitespace, lines) < _count_regular_records(dialect, lines):
        return dialect
    return max(dialect, whitespace, key=lambda choice: _score_dialect(choice, lines))


def find_column_count(records: list[Record]) -> int:
    """Return the most common number of cells. Later records win a tie: titles come first."""
    cell_counts = Counter(len(record.cells) for record in reversed(records))
    return cell_counts.most_common(1)[0][0] if cell_counts else 0


def _sniff_dialect(connection: duckdb.DuckDBPyConnection, lines: list[str]) -> Dialect:
    with TemporaryDirectory() as directory:
        path = Path(directory, "sample.csv")
        path.write_text("".join(map(_replace_decimal_commas, lines)), encoding="utf-8")
        try:
            [(delimiter, quote, escape)] = connection.execute(
                "SELECT Delimiter, Quote, Escape "
                "FROM sniff_csv(?, all_varchar = true, ignore_errors = true, comment = '')",
                [database.format_literal_path(path)],
            ).fetchall()
        except duckdb.InvalidInputException:
            return Dialect()  # Reading the file will report the malformed line.
    # DuckDB takes any two apostrophes for quotes, even on different lines.
    has_single_quotes = quote == "'" and all(line.count("'") % 2 == 0 for line in lines)
    return Dialect(delimiter, "'" if has_single_quotes else '"', "\\" if escape == "\\" else None)


def _replace_decimal_commas(line: str) -> str:
    return _DECIMAL_COMMA.sub(r"\1\2.", line) if ";" in line or "\t" in line else line


def _select_regular_rows(records: list[Record]) -> list[list[str]]:
    column_count = find_column_count(records)
    return [record.cells for record in records if len(record.cells) == column_count]


def _count_regular_records(dialect: Dialect, lines: list[str]) -> int:
    """Count the records that have the most common number of cells, if that is above one."""
    return sum(len(cells) > 1 for cells in _select_regular_rows(dialect.parse_records(lines)))


def _score_dialect(dialect: Dialect, lines: list[str]) -> tuple[int, int]:
    """Return the count of columns with numbers or image names, then that of regular records."""
    records = dialect.parse_records(lines)
    rows = _select_regular_rows(records)
    if len(rows) <= len(records) / 2:
        return 0, 0
    columns = zip(*rows[-_SCORED_ROW_COUNT:], strict=True)
    value_column_count = sum(any(map(_is_number_or_image, set(column))) for column in columns)
    return value_column_count, len(rows)


def _is_number_or_image(cell: str) -> bool:
    return bool(parse_number_candidates(cell) or IMAGE_NAME.search(cell))
