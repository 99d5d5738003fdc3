"""Parquet: plain columns, lists of numbers, and Hugging Face's images and class names."""

import math
import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import duckdb
import numpy as np

from batchwell._core.arrays import Array
from batchwell._core.errors import BatchwellError
from batchwell._core.notes import Note
from batchwell_service.readers import database, table_metadata
from batchwell_service.readers.array_conversion import check_axis_count, to_storable_dtype
from batchwell_service.readers.column_names import make_unique_names
from batchwell_service.readers.encoded_images import IMAGE_MAGIC, EncodedImages
from batchwell_service.readers.errors import make_missing_image_error
from batchwell_service.readers.limits import MAX_PARQUET_VALUES
from batchwell_service.readers.named_arrays import make_skipped_array_note
from batchwell_service.readers.options import ReadOptions
from batchwell_service.readers.part import Part
from batchwell_service.readers.roles import assign_roles, expand_single_list
from batchwell_service.readers.spool import ByteSpool

_SOURCE = "read_parquet(?, hive_partitioning = false)"
_INTEGER_TYPES = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT")
_NUMBER_TYPES = frozenset(["FLOAT", "DOUBLE", *_INTEGER_TYPES, *(f"U{t}" for t in _INTEGER_TYPES)])
_IMAGES_PER_FETCH = 64


def read_file(path: Path, name: str, options: ReadOptions) -> list[Part]:
    try:
        with database.connect() as connection:
            return [_ParquetReader(connection, path, name, options).read_part()]
    except duckdb.Error as error:
        cause = str(error).partition("\n")[0].replace(str(path.absolute()), name)
        raise BatchwellError(f"{name} cannot be read as Parquet: {cause}", "bad_file") from error


class _ParquetReader:
    def __init__(
        self, connection: duckdb.DuckDBPyConnection, path: Path, name: str, options: ReadOptions
    ) -> None:
        self._connection = connection
        self._parameters = [database.format_literal_path(path)]
        self._options = options
        self._part = Part(name)
        self._notes: list[Note] = []

    def read_part(self) -> Part:
        part = self._part
        if not (row_count := self._count_rows()):  # Spark and Dask write empty shards.
            return part
        description = self._execute_query(f"DESCRIBE FROM {_SOURCE}").fetchall()
        types = {column: column_type for column, column_type, *_ in description}
        metadata = dict(
            self._execute_query("SELECT key, value FROM parquet_kv_metadata(?)").fetchall()
        )

        scalar_types = {name: kind for name, kind in types.items() if _is_scalar_type(kind)}
        self._add_scalars(scalar_types, table_metadata.get_duration_scales(metadata))
        for key, value in _parse_partition_columns(part.file).items():
            part.columns.setdefault(key, np.full(row_count, value, object))
        for column, column_type in types.items():
            if column not in scalar_types:
                self._add_array(column, column_type)

        class_names = table_metadata.get_class_names(metadata)
        part = replace(part, class_names=class_names, notes=self._notes)
        return assign_roles(expand_single_list(part, self._options), self._options)

    def _count_rows(self) -> int:
        [(value_count, row_count)] = self._execute_query(
            "SELECT coalesce(sum(num_values), 0), "
            "coalesce(sum(row_group_num_rows) FILTER (column_id = 0), 0) FROM parquet_metadata(?)"
        ).fetchall()
        if max(value_count, row_count) > MAX_PARQUET_VALUES:
            raise BatchwellError(
                f"{self._part.file} is over the limit of {MAX_PARQUET_VALUES:,} values. "
                "Save it as .npy.",
                "too_large",
            )
        return int(row_count)

    def _add_scalars(self, types: dict[str, str], duration_scales: dict[str, float]) -> None:
        if not types:
            return
        expressions = [_cast_scalar(column, column_type) for column, column_type in types.items()]
        names = make_unique_names(list(types))
        for name, column, values in zip(names, types, self._fetch_result(expressions), strict=True):
            if column in duration_scales and types[column] == "BIGINT":
                values = values / duration_scales[column]
                self._notes.append(Note("duration_as_seconds", name, {"file": self._part.file}))
            self._part.columns[name] = values

    def _add_array(self, column: str, column_type: str) -> None:
        identifier = database.quote_identifier(column)
        item_type = column_type.partition("[")[0]
        is_struct_with_bytes = column_type.endswith(")") and "bytes BLOB" in column_type.replace(
            '"', ""
        )
        if item_type in _NUMBER_TYPES or item_type == "BOOLEAN":
            self._add_lists(column, depth=column_type.count("["))
        elif column_type == "BLOB" and self._holds_images(identifier, default=False):
            self._add_images(column, identifier)
        elif is_struct_with_bytes and self._holds_images(f"{identifier}.bytes", default=True):
            self._add_images(column, f"{identifier}.bytes")
        else:
            reason = f"has the type {column_type[:40]}"
            self._notes.append(make_skipped_array_note(self._part.file, column, reason))

    def _holds_images(self, expression: str, default: bool) -> bool:
        """Bytes may also be hashes, geometry or audio. `default` is for a column of nulls."""
        query = f"SELECT {expression} FROM {_SOURCE} WHERE {expression} IS NOT NULL LIMIT 1"
        first_row = self._execute_query(query).fetchone()
        return default if first_row is None else bool(IMAGE_MAGIC.match(first_row[0]))

    def _add_images(self, column: str, expression: str) -> None:
        if column in self._options.dropped_names:
            self._part.arrays[column] = EncodedImages.from_sources([])
            return
        # Each thread holds a whole row group in memory.
        self._connection.execute("SET threads = 1")
        spool = ByteSpool()
        byte_ranges: list[slice] = []
        result = self._execute_query(f"SELECT {expression} FROM {_SOURCE}")
        while rows := result.fetchmany(_IMAGES_PER_FETCH):
            for (content,) in rows:
                if content is None:
                    raise make_missing_image_error(self._part.file, len(byte_ranges), column)
                byte_ranges.append(spool.append(content))
        files = spool.finish()
        self._part.arrays[column] = EncodedImages.from_sources(map(files.__getitem__, byte_ranges))

    def _add_lists(self, column: str, depth: int) -> None:
        """Add lists, or lists of lists, as one array if each level has one length throughout."""
        identifier = database.quote_identifier(column)
        row_shape: list[int] = []
        for level in range(depth):
            lists = f"unnest({identifier}, max_depth := {level})" if level else identifier
            [lengths] = self._fetch_result(
                ["len(item)"], f"(SELECT {lists} AS item FROM {_SOURCE})"
            )
            differs = (lengths != lengths[0]) | (lengths == 0)  # A null list has the length NaN.
            if differs.any():
                self._part.ragged[column] = int(differs.argmax()) // math.prod(row_shape)
                return
            row_shape.append(int(lengths[0]))
        [values] = self._fetch_result([f"unnest({identifier}, recursive := true)"])
        array_name = f"The column {column!r} of {self._part.file}"
        check_axis_count((1, *row_shape), array_name)
        self._part.arrays[column] = to_storable_dtype(values, array_name).reshape(-1, *row_shape)

    def _fetch_result(self, expressions: list[str], source: str = _SOURCE) -> list[Array]:
        select = ", ".join(f"{sql} AS c{index}" for index, sql in enumerate(expressions))
        columns = self._execute_query(f"SELECT {select} FROM {source}").fetchnumpy()
        return [database.fill_nulls(np.asanyarray(column)) for column in columns.values()]

    def _execute_query(self, query: str) -> duckdb.DuckDBPyConnection:
        return self._connection.execute(query, self._parameters)


def _parse_partition_columns(name: str) -> dict[str, str | None]:
    """Parse directories named KEY=VALUE. DuckDB would also parse those above the given path."""
    return {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, value in re.findall("([^/=]+)=([^/]*)/", name)
    }


def _is_scalar_type(column_type: str) -> bool:
    is_nested = column_type.endswith("]") or column_type.startswith(("STRUCT", "MAP", "UNION"))
    return not is_nested and column_type != "BLOB"


def _cast_scalar(column: str, column_type: str) -> str:
    identifier = database.quote_identifier(column)
    if column_type in _NUMBER_TYPES:
        return identifier
    return f"CAST({identifier} AS {'DOUBLE' if column_type.startswith('DECIMAL') else 'VARCHAR'})"
