"""DuckDB, restricted to reading and writing local files."""

import errno
import glob
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import numpy as np

from batchwell._core.arrays import Array

MAX_EXACT_FLOAT_INTEGER = 1 << 53


@contextmanager
def connect() -> Iterator[duckdb.DuckDBPyConnection]:
    """Open an in-memory database. Ctrl-C during a query raises KeyboardInterrupt."""
    config: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
        "temp_directory": "",  # The default spills into the working directory.
    }
    with duckdb.connect(config=config) as connection:
        try:
            connection.execute("SET enable_progress_bar = false")
            yield connection
        except RuntimeError as error:
            if "Query interrupted" not in str(error):  # DuckDB's report of a SIGINT.
                raise
            connection.interrupt()  # Closing would otherwise wait for the query's worker threads.
            raise KeyboardInterrupt from None


def format_path(file: Path) -> str:
    """Return an absolute path, which DuckDB cannot mistake for a URL. It accepts only UTF-8."""
    path = str(file.absolute())
    if re.search("[\ud800-\udfff]", path):
        raise OSError(errno.EILSEQ, "a name in its path is not UTF-8")
    return path


def format_literal_path(file: Path) -> str:
    """Return a path for DuckDB's readers, which would otherwise expand it as a glob pattern."""
    return glob.escape(format_path(file))


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def fill_nulls(column: Array) -> Array:
    """Return a fetched column with NaN or None in place of NULL.

    Integers that a float cannot hold exactly become text.
    """
    values = np.ma.getdata(column)
    if not np.ma.is_masked(column):
        return values
    is_null = np.ma.getmaskarray(column)
    if has_inexact_integers(values[~is_null]):
        values = values.astype(str).astype(object)
    return np.where(is_null, None if values.dtype == object else np.nan, values)  # type: ignore[arg-type]


def has_inexact_integers(values: Array) -> bool:
    """Return whether `values` are integers that a conversion to float64 would round."""
    if values.dtype.kind not in "iu" or not values.size:
        return False
    return max(int(values.max()), -int(values.min())) > MAX_EXACT_FLOAT_INTEGER
