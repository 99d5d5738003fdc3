"""Loading a normalized CSV file: plain numbers are parsed, and all other cells stay text."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np

from batchwell._core.arrays import Array
from batchwell._encoding.cells import MISSING_MARKERS
from batchwell_service.readers import database
from batchwell_service.readers.column_names import is_id_name, make_positional_names
from batchwell_service.readers.limits import MAX_LINE
from batchwell_service.readers.row_copier import RowCopier

_TEXT, _FLOAT, _BYTE = "VARCHAR", "DOUBLE", "UTINYINT"

# Excludes 007 and integers too long for a float64, because such codes must keep their spelling.
_PLAIN_NUMBER = re.compile(r"[-+]?(0|[1-9]\d{0,14})?(\.\d*)?([eE][-+]?\d+)?(?<=\d)", re.ASCII)
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")
_FRACTION_OR_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_DECIMAL_COMMA_NUMBER = re.compile(r"-?[\d.]+,\d+")
_BYTE_TEXTS = frozenset(map(str, range(256)))


def load_columns(
    connection: duckdb.DuckDBPyConnection,
    path: Path,
    copier: RowCopier,
    names: list[str],
    sample_rows: list[list[str]],
) -> dict[str, Array]:
    """Return the columns of the file that `copier` wrote. `sample_rows` suggest their types."""
    types = _choose_types(names, sample_rows, copier.has_only_integers)
    loader = _Loader(connection, path, copier.delimiter)
    if copier.has_digit_underscores:
        has_no_underscore = "count(nullif(contains(COLUMNS(*), '_'), false)) = 0"
        types = loader.keep_types_where(has_no_underscore, types)
    columns = loader.load_with_fallback(types)
    columns = loader.reload_as_text(columns, list(map(_has_rounded_integers, columns)))
    return {
        name: column if is_id_name(name) else _convert_integer_texts(column)
        for name, column in zip(names, columns, strict=True)
    }


def _choose_types(names: list[str], rows: list[list[str]], has_only_integers: bool) -> list[str]:
    columns = [set(column) for column in zip(*rows, strict=True)] or [set()] * len(names)
    cells_with_comma = (cell for column in columns for cell in column if "," in cell)
    if any(map(_DECIMAL_COMMA_NUMBER.fullmatch, cells_with_comma)):
        return [_TEXT] * len(columns)  # Any column may hold 1.200 for 1200 further down.
    return [
        _TEXT if is_id_name(name) else _choose_type(column, has_only_integers)
        for name, column in zip(names, columns, strict=True)
    ]


def _choose_type(cells: set[str], has_only_integers: bool) -> str:
    cells_with_point = [cell for cell in cells if "." in cell]
    if cells_with_point and all(map(_FRACTION_OR_THOUSANDS.fullmatch, cells_with_point)):
        return _TEXT
    if has_only_integers and cells <= _BYTE_TEXTS:
        return _BYTE
    return _FLOAT if all(map(_PLAIN_NUMBER.fullmatch, cells - MISSING_MARKERS)) else _TEXT


@dataclass(frozen=True)
class _Loader:
    connection: duckdb.DuckDBPyConnection
    path: Path
    delimiter: str

    def load_with_fallback(self, types: list[str]) -> list[Array]:
        """Load all columns, widening `types` if a row below the sample does not fit them."""
        with suppress(duckdb.ConversionException):
            return self._run_query("*", types, [""])
        types = [_FLOAT if column_type == _BYTE else column_type for column_type in types]
        with suppress(duckdb.ConversionException):
            return self._load_with_markers(types)
        is_convertible = "count(COLUMNS(*)) = count(TRY_CAST(COLUMNS(*) AS DOUBLE))"
        return self._load_with_markers(self.keep_types_where(is_convertible, types))

    def keep_types_where(self, condition: str, types: list[str]) -> list[str]:
        """Return `types`, with text for each column whose aggregate `condition` is false."""
        results = self._run_query(condition, [_TEXT] * len(types), MISSING_MARKERS)
        return [
            column_type if holds else _TEXT
            for column_type, [holds] in zip(types, results, strict=True)
        ]

    def reload_as_text(self, columns: list[Array], is_selected: list[bool]) -> list[Array]:
        by_name = dict(zip(make_positional_names(len(columns)), columns, strict=True))
        names = [name for name, selected in zip(by_name, is_selected, strict=True) if selected]
        if names:
            texts = self._run_query(", ".join(names), [_TEXT] * len(columns), [""])
            by_name.update(zip(names, texts, strict=True))
        return list(by_name.values())

    def _load_with_markers(self, types: list[str]) -> list[Array]:
        """NA is missing in a numeric column, but may be a category in a text column."""
        columns = self._run_query("*", types, MISSING_MARKERS)
        is_text_with_null = [column.dtype == object and not column.all() for column in columns]
        return self.reload_as_text(columns, is_text_with_null)

    def _run_query(self, select: str, types: list[str], null_texts: Collection[str]) -> list[Array]:
        column_types = dict(zip(make_positional_names(len(types)), types, strict=True))
        path = database.format_literal_path(self.path)
        result = self.connection.execute(
            f"SELECT {select} FROM read_csv(?, auto_detect = false, header = false, delim = ?, "
            "quote = '\"', escape = '\"', columns = ?, nullstr = ?, hive_partitioning = false, "
            # The default buffer is 16 times max_line_size, which leaves all but one thread idle.
            f"max_line_size = {MAX_LINE}, buffer_size = {MAX_LINE})",
            [path, self.delimiter, column_types, sorted(null_texts)],
        ).fetchnumpy()
        return [database.fill_nulls(np.asanyarray(column)) for column in result.values()]


def _has_rounded_integers(column: Array) -> bool:
    """Return whether a row below the sample may have held an integer too long for a float64."""
    if column.dtype.kind != "f":
        return False
    return bool((np.abs(column) >= database.MAX_EXACT_FLOAT_INTEGER).any())


def _convert_integer_texts(column: Array) -> Array:
    """Integers mean the same under either decimal separator, so they need not stay text."""
    if column.dtype != object:
        return column
    is_integer_column = all(cell is None or _PLAIN_INTEGER.fullmatch(cell) for cell in column)
    return column.astype(np.float64) if is_integer_column else column
