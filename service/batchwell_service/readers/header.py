"""Detecting the top of a text table: titles, the header, a row of units and the first data row.

DuckDB's sniffer takes the first row for a header whenever the columns look like text, as they do
with decimal commas, NA or only categories.
"""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import compress, pairwise, takewhile

from batchwell._core.errors import BatchwellError
from batchwell._encoding import cells
from batchwell_service.readers import column_names
from batchwell_service.readers.dialect import Dialect, Record, find_column_count
from batchwell_service.readers.options import TableFormat
from batchwell_service.readers.registry import IMAGE_NAME

_MAX_SUBHEADER_ROWS = 3
_MIN_WIDE_COLUMN_COUNT = 16
_NUMBERED_PATH = re.compile(r"\S+/\S*\d\S*")


class _Sample:
    """The first records of a table, and the types of its columns."""

    def __init__(self, records: list[Record]) -> None:
        self.column_count = find_column_count(records)
        self.rows = [row for _, row in records if len(row) == self.column_count]
        self._cell_counts = [Counter(column) for column in zip(*self.rows, strict=True)]
        lower_rows = self.rows[len(self.rows) // 3 :]  # Titles and headers are in the first third.
        self.lower_columns = list(zip(*lower_rows, strict=True))
        self.is_numeric = list(map(_is_mostly_numeric, self.lower_columns))

    def count_in_numeric_columns(self, row: list[str]) -> tuple[int, int]:
        """Return how many words and how many numbers `row` has in the numeric columns."""
        selected = list(compress(row, self.is_numeric))
        return sum(map(_is_word, selected)), sum(map(_is_number, selected))

    def has_recurring_word(self, row: list[str]) -> bool:
        """Return whether a different row has one of the words of `row` in the same text column."""
        copy_count = self.rows.count(row)  # A header may be repeated.
        columns = zip(row, self._cell_counts, self.is_numeric, strict=False)
        return any(
            not is_numeric and _is_word(cell) and counts[cell] > copy_count
            for cell, counts, is_numeric in columns
        )


def detect_table_format(
    records: list[Record], dialect: Dialect, has_header: bool | None, file_name: str
) -> TableFormat | None:
    """Return the format of the table that starts with `records`, or None if it has no data row.

    Raises:
        BatchwellError: `has_header` is None, and the first row may be a header or data.
    """
    if has_header is not False and (table_format := _detect_class_list(records, dialect)):
        return table_format
    column_count = find_column_count(records)
    records = [Record(line, strip_comment_marker(row, column_count)) for line, row in records]
    sample = _Sample(records)
    header_index, data_index = _find_header_and_data(records, sample, has_header, file_name)
    if data_index >= len(records):
        return None
    return TableFormat(
        **dialect._asdict(),
        header_line=None if header_index is None else records[header_index].line,
        first_data_line=records[data_index].line,
        column_count=column_count,
    )


def strip_comment_marker(row: list[str], column_count: int) -> list[str]:
    """Remove the "#" that NumPy writes as an extra cell before a whitespace-separated header."""
    return row[1:] if row[0] == "#" and len(row) > column_count else row


def _find_header_and_data(
    records: list[Record], sample: _Sample, has_header: bool | None, file_name: str
) -> tuple[int | None, int]:
    """Return the indexes in `records` of the header, if any, and of the first data row."""
    rows = [record.cells for record in records]
    preamble = list(takewhile(lambda row: not _is_data_row(row, sample), rows))
    candidates = [index for index, row in enumerate(preamble) if _can_be_header(row, sample)]
    if candidates and has_header is not False:
        # A row of group names or of units has repeated or empty cells.
        header_index = max(candidates, key=lambda index: len(set(rows[index]) - {""}))
        return header_index, header_index + 1 + _count_subheaders(rows[header_index + 1 :], sample)

    first_index = len(list(takewhile(lambda row: _is_title(row, sample), preamble)))
    if has_header is None and first_index < len(rows):
        _reject_ambiguous_first_row(records[first_index], sample, file_name)
        has_header = _is_header(rows[first_index], sample)
    return (first_index, first_index + 1) if has_header else (None, first_index)


def _detect_class_list(records: list[Record], dialect: Dialect) -> TableFormat | None:
    """TensorFlow's and scikit-learn's files start with: row count, feature count, class names."""
    pairs = (pair for pair in pairwise(records) if _is_number(pair[0].cells[0]))
    if (pair := next(pairs, None)) is None:
        return None
    (header_line, first_row), (data_line, data_row) = pair
    values = list(filter(None, data_row))
    class_names = [cells.format_cell(cell) for cell in first_row[2:] if cell]
    has_counts = first_row[0].isdecimal() and first_row[1:2] == [str(len(values) - 1)]
    has_names = len(class_names) > 1 and all(map(_is_word, class_names))
    if not (has_counts and has_names and all(map(_is_number, values))):
        return None
    return TableFormat(
        **dialect._asdict(),
        header_line=header_line,
        first_data_line=data_line,
        column_count=len(values),
        class_names=class_names,
    )


def _is_title(row: list[str], sample: _Sample) -> bool:
    """A comment, or a word followed by empty cells, which is how a spreadsheet pads a title."""
    if row[0].startswith("#") and len(list(filter(None, row))) != sample.column_count:
        return True
    is_second_half_empty = not any(row[max(1, sample.column_count // 2) :])
    if sample.column_count == 1 or not is_second_half_empty or not _is_word(row[0]):
        return False
    return sum(map(_is_number, row)) < 2 and not sample.has_recurring_word(row)


def _is_data_row(row: list[str], sample: _Sample) -> bool:
    """Return whether `row` fits the column types. A header of a text-only table fits them too."""
    if len(row) != sample.column_count or _is_title(row, sample):
        return False
    word_count, number_count = sample.count_in_numeric_columns(row)
    if word_count == 0 or word_count < number_count:
        return True
    return number_count > 0 and sample.has_recurring_word(row)


def _can_be_header(row: list[str], sample: _Sample) -> bool:
    """R writes no name above its row names, so a header may lack one cell."""
    column_count = sample.column_count
    if len(row) < column_count - 1 or any(row[column_count:]) or not any(map(_is_word, row)):
        return False
    is_incomplete = len(row) < column_count or _is_title(row, sample)
    if is_incomplete and any(map(_is_number, row)):
        return False
    filled_count = len(list(filter(None, row)))
    is_narrow = column_count == len(row) <= 2
    return 2 * filled_count >= column_count and (filled_count > 1 or is_narrow)


def _count_subheaders(rows: list[list[str]], sample: _Sample) -> int:
    """Count the leading rows of units, types or descriptions, which have no numbers."""

    def is_subheader(row: list[str]) -> bool:
        _, number_count = sample.count_in_numeric_columns(row)
        return number_count == 0 and not sample.has_recurring_word(row)

    subheaders = list(takewhile(is_subheader, rows))
    if not 0 < len(subheaders) <= _MAX_SUBHEADER_ROWS:
        return 0
    # A data row may have missing values, or one word among its numbers.
    word_count, _ = sample.count_in_numeric_columns(subheaders[0])
    return len(subheaders) if word_count >= 2 else 0


def _is_header(row: list[str], sample: _Sample) -> bool:
    """Decide for a first row that fits the column types as well as a data row would."""
    if sample.has_recurring_word(row) or any(map(_is_file_path, row)):
        return False
    if _is_pandas_range_header(row, sample):
        return True
    label_names = column_names.LABEL_NAMES | column_names.LIKELY_LABEL_NAMES
    for cell, column in zip(row, sample.lower_columns, strict=False):
        is_id_name = column_names.is_id_name(cell) and not column_names.is_id_name(column[-1])
        if is_id_name or cells.get_column_key(cell) in label_names:
            return True
    # pandas leaves the first cell of a header empty, above its numeric index.
    has_missing_number = any(compress(sample.is_numeric[1:], map(cells.is_missing_number, row[1:])))
    return not has_missing_number and not any(map(_is_number, row))


def _is_pandas_range_header(row: list[str], sample: _Sample) -> bool:
    """Return whether `row` is 0, 1, 2, ... above columns that could hardly start that way."""
    has_index_column = row[0] == ""
    names = row[1:] if has_index_column else row
    if len(row) < 3 or names != [str(index) for index in range(len(names))]:
        return False
    if has_index_column or not all(sample.is_numeric) or len(row) >= _MIN_WIDE_COLUMN_COUNT:
        return True
    return all(not column[-1].lstrip("-").isdecimal() for column in sample.lower_columns[:-1])


def _reject_ambiguous_first_row(record: Record, sample: _Sample, file_name: str) -> None:
    """Years, wavelengths and column numbers can be column names, or values."""
    row = record.cells
    if not _is_number_series(row) or sample.has_recurring_word(row) or _is_header(row, sample):
        return
    if any(map(_is_number_series, [other for other in sample.rows[:6] if other != row])):
        return
    has_text = any(map(_is_word, row)) or row[0] == ""
    if has_text or row[:2] == ["0", "1"]:
        raise BatchwellError(
            f"{file_name}, line {record.line}: cannot infer whether this row is the header or "
            "data. Pass --header or --no-header.",
            "bad_file",
        )


def _is_number_series(row: list[str]) -> bool:
    """Return whether `row` has three numbers with a constant step, or six that increase."""
    numbers = [
        min(cells.parse_number_candidates(cell).values()) for cell in row if _is_number(cell)
    ]
    steps = [round(second - first, 6) for first, second in pairwise(numbers)]
    if len(steps) < 2 or min(steps) <= 0:
        return False
    return len(set(steps)) == 1 or len(steps) >= 5


def _is_file_path(cell: str) -> bool:
    return bool(IMAGE_NAME.search(cell) or _NUMBERED_PATH.fullmatch(cell))


@lru_cache(maxsize=4096)
def _is_number(cell: str) -> bool:
    return bool(cells.parse_number_candidates(cell))


def _is_word(cell: str) -> bool:
    return not (_is_number(cell) or cells.is_missing_number(cell))


def _is_mostly_numeric(column: Sequence[str]) -> bool:
    counts = Counter(column)
    number_count = sum(count for cell, count in counts.items() if _is_number(cell))
    word_count = sum(count for cell, count in counts.items() if _is_word(cell))
    return number_count > 0 and number_count >= word_count
