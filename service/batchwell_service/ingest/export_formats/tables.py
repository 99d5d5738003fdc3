"""Exports as CSV and Parquet: the columns of each field, and then `split`.

`x` has a column for each value. So has any other field in CSV; in Parquet it is one list column.
A class field has a column of names and a column of numbers.
"""

from collections.abc import Callable, Iterator, Mapping
from math import prod
from pathlib import Path
from typing import Literal, NamedTuple

import duckdb
import numpy as np

from batchwell._core.arrays import DTYPES, Array, EncodedRows, FieldRows, iter_chunk_slices
from batchwell._core.errors import BatchwellError
from batchwell._core.info import DatasetInfo
from batchwell._core.schema import FieldInfo
from batchwell_service.ingest.export_formats.common import (
    CHUNK_BYTES,
    assign_keys,
    iter_index_chunks,
)
from batchwell_service.ingest.spreadsheets import escape_formula, make_unique_column_names
from batchwell_service.readers import database
from batchwell_service.storage.dataset import Dataset

MAX_COLUMNS = 16_000  # About what a spreadsheet opens.
ENCODED_ROW_BYTES = CHUNK_BYTES // 2048  # DuckDB's smallest row group has 2,048 rows.
MAX_ROW_GROUP_ROWS = 1 << 17
# DuckDB knows the integer dtypes by NumPy's names, except that its int8 has 8 bytes.
SQL_TYPES = {dtype: dtype for dtype in DTYPES} | {
    "int8": "TINYINT",
    "float16": "FLOAT",
    "float32": "FLOAT",
    "float64": "DOUBLE",
}


class FieldColumns(NamedTuple):
    """The columns that hold one field."""

    name: str
    field: FieldInfo
    layout: Literal["values", "list", "class", "file"]
    column_names: list[str]


def write_csv(dataset: Dataset, splits: Mapping[str, Array], path: Path) -> None:
    layouts = _plan_columns(dataset.info, has_lists=False)
    with database.connect() as connection:
        rows = _spool_rows(connection, dataset, splits, layouts, escape_formula, path.parent)
        rows.write_csv(database.format_path(path), header=True)


def write_parquet(dataset: Dataset, splits: Mapping[str, Array], path: Path) -> None:
    layouts = _plan_columns(dataset.info, has_lists=True)
    with database.connect() as connection:
        rows = _spool_rows(connection, dataset, splits, layouts, str, path.parent)
        _write_row_groups(rows, dataset.info, path)


def read_csv(
    path: Path, info: DatasetInfo, temporary_directory: Path
) -> Iterator[dict[str, FieldRows]]:
    layouts = _plan_columns(info, has_lists=False)
    types = [sql_type for layout in layouts for sql_type in _list_sql_types(layout)]
    columns = {f"c{number}": sql_type for number, sql_type in enumerate([*types, "VARCHAR"])}
    converted_path = temporary_directory / "rows.parquet"
    with database.connect() as connection:
        rows = connection.read_csv(
            database.format_literal_path(path),
            columns=columns,
            auto_detect=False,
            header=True,
            hive_partitioning=False,
        )
        _write_row_groups(rows, info, converted_path)
    return _iter_parquet_chunks(converted_path, info, layouts)


def read_parquet(
    path: Path, info: DatasetInfo, _temporary_directory: Path
) -> Iterator[dict[str, FieldRows]]:
    return _iter_parquet_chunks(path, info, _plan_columns(info, has_lists=True))


def _write_row_groups(rows: duckdb.DuckDBPyRelation, info: DatasetInfo, path: Path) -> None:
    """Write a Parquet file with row groups that are small in bytes, since each is buffered."""
    row_count = min(CHUNK_BYTES // _estimate_row_bytes(info) + 1, MAX_ROW_GROUP_ROWS)
    rows.write_parquet(database.format_path(path), row_group_size=row_count)


def _plan_columns(info: DatasetInfo, *, has_lists: bool) -> list[FieldColumns]:
    if (value_count := sum(prod(field.shape) for field in info.fields.values())) > MAX_COLUMNS + 1:
        raise BatchwellError(
            f"A row of {info.name!r} has {value_count:,} values, and a table is limited to "
            f"{MAX_COLUMNS:,}. Export it as .npz or .tfrecord.",
            "too_large",
        )
    layouts = []
    for name, key in assign_keys(info, "label").items():
        field, value_numbers = info.fields[name], range(prod(info.fields[name].shape))
        if field.encoded:
            layout = FieldColumns(name, field, "file", ["image" if key == "x" else key])
        elif field.kind == "class":
            layout = FieldColumns(name, field, "class", [key, f"{key}_number"])
        elif key == "x":
            names = info.features or [f"x{number}" for number in value_numbers]
            layout = FieldColumns(name, field, "values", names)
        elif field.shape == ():
            layout = FieldColumns(name, field, "values", [key])
        elif has_lists:
            layout = FieldColumns(name, field, "list", [key])
        else:
            layout = FieldColumns(name, field, "values", [f"{key}_{n}" for n in value_numbers])
        layouts.append(layout)
    return layouts


def _make_column_names(info: DatasetInfo, layouts: list[FieldColumns]) -> list[str]:
    """Return unique names for all columns. Those of `y` and the split have priority."""
    names = [name.replace("\0", "") for layout in layouts for name in layout.column_names]
    label_count = len(layouts[-1].column_names) if layouts[-1].name == info.roles.y else 0
    reserved_names = [*names[len(names) - label_count :], "split"]
    other_names = names[: len(names) - label_count]
    return make_unique_column_names(other_names, [*reserved_names, "label_number"]) + reserved_names


def _spool_rows(
    connection: duckdb.DuckDBPyConnection,
    dataset: Dataset,
    splits: Mapping[str, Array],
    layouts: list[FieldColumns],
    escape: Callable[[str], str],
    directory: Path,
) -> duckdb.DuckDBPyRelation:
    """Write each chunk to a Parquet file in `directory`, and return a scan of all of them."""
    expressions = []
    for number, layout in enumerate(layouts):
        if classes := layout.field.classes:
            connection.execute(f"SET VARIABLE classes{number} = ?", [list(map(escape, classes))])
        expressions += _list_expressions(layout, number)
    names = map(escape, _make_column_names(dataset.info, layouts))
    select_list = ", ".join(
        f"{expression} AS {database.quote_identifier(name)}"
        for expression, name in zip([*expressions, "getvariable('split')"], names, strict=True)
    )

    chunk_paths: list[Path] = []
    for split, indexes in splits.items():
        connection.execute("SET VARIABLE split = ?", [split])
        for chunk in iter_index_chunks(dataset, indexes):
            chunk_paths.append(directory / f"{len(chunk_paths)}.parquet")
            connection.register("chunk", _read_columns(dataset, layouts, chunk))
            rows = connection.sql(f"SELECT {select_list} FROM chunk")
            rows.write_parquet(database.format_path(chunk_paths[-1]))
    patterns = list(map(database.format_literal_path, chunk_paths))
    return connection.read_parquet(patterns, hive_partitioning=False)


def _read_columns(
    dataset: Dataset, layouts: list[FieldColumns], indexes: Array
) -> dict[str, Array]:
    """Return a 1-D array named fFIELD_VALUE for each value of each field."""
    columns: dict[str, Array] = {}
    for number, layout in enumerate(layouts):
        rows = dataset.read_rows(layout.name, indexes)
        if isinstance(rows, EncodedRows):
            files = [bytes(rows.get_file(index)) for index in range(len(rows))]
            values = np.array([files], object)
        else:
            dtype = np.float32 if rows.dtype == np.float16 else rows.dtype  # DuckDB has no float16.
            values = rows.reshape(len(rows), -1).T.astype(dtype, order="C")
        columns |= {f"f{number}_{position}": column for position, column in enumerate(values)}
    return columns


def _list_expressions(layout: FieldColumns, number: int) -> list[str]:
    """Return the SQL for each of a field's columns, over the result of `_read_columns`."""
    values = [f"f{number}_{position}" for position in range(max(1, prod(layout.field.shape)))]
    if layout.layout == "class":
        return [f"getvariable('classes{number}')[{values[0]} + 1]", f"nullif({values[0]}, -1)"]
    if layout.layout == "list":
        return [f"[{', '.join(values)}]"]
    return values


def _list_sql_types(layout: FieldColumns) -> list[str]:
    if layout.layout == "class":
        return ["VARCHAR", "BIGINT"]
    return [SQL_TYPES[layout.field.dtype]] * len(layout.column_names)


def _iter_parquet_chunks(
    path: Path, info: DatasetInfo, layouts: list[FieldColumns]
) -> Iterator[dict[str, FieldRows]]:
    row_count = sum(split.rows for split in info.splits.values())
    # An export's own columns may have any name, including file_row_number.
    query = "FROM read_parquet(?, hive_partitioning = false) LIMIT ? OFFSET ?"
    with database.connect() as connection:
        for rows in iter_chunk_slices(row_count, _estimate_row_bytes(info), 4 * CHUNK_BYTES):
            parameters = [database.format_literal_path(path), rows.stop - rows.start, rows.start]
            columns = iter(connection.execute(query, parameters).fetchnumpy().values())
            yield {
                layout.name: _decode_columns(layout, [next(columns) for _ in layout.column_names])
                for layout in layouts
            }


def _decode_columns(layout: FieldColumns, columns: list[Array]) -> FieldRows:
    field = layout.field
    if layout.layout == "file":
        return EncodedRows.from_files(columns[0].tolist())
    if layout.layout == "class":
        return np.ma.filled(columns[1], -1).astype(field.dtype)
    if layout.layout == "list":
        values = np.stack([np.ma.filled(row, np.nan) for row in columns[0]])
    else:
        values = np.stack([np.ma.filled(column, np.nan) for column in columns], axis=1)
    return values.astype(field.dtype, copy=False).reshape(-1, *field.shape)


def _estimate_row_bytes(info: DatasetInfo) -> int:
    return sum(
        ENCODED_ROW_BYTES if field.encoded else np.dtype(field.dtype).itemsize * prod(field.shape)
        for field in info.fields.values()
    )
