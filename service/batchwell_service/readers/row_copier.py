"""Copying a text table's data rows to a normalized CSV file.

The copy has no titles, blank lines or remarks, so DuckDB has nothing to detect or to skip, and each
row keeps its line number.
"""

import csv
import re
from array import array
from typing import TextIO

from batchwell._core.errors import BatchwellError
from batchwell._encoding.cells import format_cell
from batchwell_service.readers.dialect import WHITESPACE, Dialect, NumberedLines

_COMMENT_PREFIXES = "#", "```"
_FOOTNOTE_PREFIXES = "# ", "Source:", "Sources:", "Note:", "Notes:"  # Unlike #5, none is an id.
_UNDERSCORE_BETWEEN_DIGITS = re.compile(r"_(?<=\d_)\d")


class RowCopier:
    """Writes each data row with exactly `column_count` cells, and records what it saw.

    Attributes:
        delimiter: That of the copy.
        line_numbers: The source line of each copied row.
        skipped_lines: The lines of remarks and repeated headers.
        has_only_integers: False once a line has a character that DuckDB would misread in an
            integer column, where it rounds 1.5 and reads 0x1F as 31.
        has_digit_underscores: Whether a line has a cell such as 1_2, which DuckDB reads as 12.
    """

    def __init__(
        self, file_name: str, dialect: Dialect, header: list[str], column_count: int
    ) -> None:
        self.delimiter = "\t" if dialect.delimiter == WHITESPACE else dialect.delimiter
        self.line_numbers = array("I")
        self.skipped_lines: list[int] = []
        self.has_only_integers = True
        self.has_digit_underscores = False
        self._file_name = file_name
        self._dialect = dialect
        self._header = header
        self._column_count = column_count

    def copy_rows(self, lines: NumberedLines, output: TextIO) -> None:
        delimiter, quote, _ = self._dialect
        writer = csv.writer(output, delimiter=self.delimiter, lineterminator="\n")
        # A line without quotes or one of these prefixes is copied without being parsed.
        prefixes: tuple[str, ...] = (delimiter, " ", "\t", "\n", "#", *_FOOTNOTE_PREFIXES)
        if self._header:
            prefixes += (self._header[0] + (delimiter if self._column_count > 1 else "\n"),)
        delimiter_count = None if delimiter == WHITESPACE else self._column_count - 1

        for line_number, line in lines:
            if self.has_only_integers and any(map(line.__contains__, ".eExXbB")):
                self.has_only_integers = False
            if "_" in line and _UNDERSCORE_BETWEEN_DIGITS.search(line):
                self.has_digit_underscores = True
            is_plain = quote not in line and '"' not in line and not line.startswith(prefixes)
            if is_plain and line.count(delimiter) == delimiter_count:
                output.write(line)
            elif cells := self._parse_row(line_number, line, lines):
                writer.writerow(cells)
            else:
                continue
            self.line_numbers.append(line_number)

    def _parse_row(self, line_number: int, line: str, following: NumberedLines) -> list[str] | None:
        """Return the cells of a data row, or None for a line that is not one."""
        try:
            cells = self._dialect.split_record(line, following, strict=True)
        except csv.Error as error:
            problem = "a quote is never closed, or not at the end of a cell. Check its quotes"
            raise self._make_error(line_number, problem) from error
        if not any(map(format_cell, cells)):
            return None
        if self._is_remark(cells) or cells == self._header:
            self.skipped_lines.append(line_number)
            return None

        column_count = self._column_count
        if self._dialect.delimiter == "\t" and any(cells[column_count:]):
            filled_cells = list(filter(None, cells))  # Tabs may be repeated to align columns.
            cells = filled_cells if len(filled_cells) == column_count else cells
        if len(cells) < column_count or any(cells[column_count:]):
            noun = "cell" if len(cells) == 1 else "cells"
            problem = f"it has {len(cells)} {noun} where the table has {column_count}"
            raise self._make_error(line_number, f"{problem}. Complete, quote or remove it")
        return [cell.replace("\n", " ") for cell in cells[:column_count]]

    def _is_remark(self, cells: list[str]) -> bool:
        if len(cells) != self._column_count and cells[0].startswith(_COMMENT_PREFIXES):
            return True
        is_padded = self._column_count > 2 and not any(cells[1:])
        is_short = len(cells) < self._column_count
        return cells[0].startswith(_FOOTNOTE_PREFIXES) and (is_short or is_padded)

    def _make_error(self, line_number: int, problem: str) -> BatchwellError:
        return BatchwellError(f"{self._file_name}, line {line_number}: {problem}.", "bad_file")
