"""Arrow IPC files and streams, as Hugging Face's `save_to_disk` writes, and tables in memory."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from batchwell._core.arrays import Array
from batchwell._core.notes import Note
from batchwell_service.readers import table_metadata
from batchwell_service.readers.array_conversion import check_axis_count, to_storable_dtype
from batchwell_service.readers.column_names import make_unique_names
from batchwell_service.readers.database import fill_nulls
from batchwell_service.readers.encoded_images import IMAGE_MAGIC, EncodedImages
from batchwell_service.readers.errors import (
    import_optional,
    make_missing_image_error,
    translate_read_errors,
)
from batchwell_service.readers.named_arrays import make_skipped_array_note
from batchwell_service.readers.options import ReadOptions
from batchwell_service.readers.part import Part, PartArray
from batchwell_service.readers.roles import assign_roles, expand_single_list
from batchwell_service.readers.spool import CHUNK_BYTES, ArraySpool, map_file

FILE_MAGIC = b"ARROW1"


def read_file(path: Path, name: str, options: ReadOptions) -> list[Part]:
    pyarrow = import_optional("pyarrow", name)
    with path.open("rb") as file:
        content = map_file(file)
    is_stream = content[: len(FILE_MAGIC)] != FILE_MAGIC
    open_reader = pyarrow.ipc.open_stream if is_stream else pyarrow.ipc.open_file
    with translate_read_errors(name, pyarrow.ArrowException, ValueError):
        table = open_reader(pyarrow.py_buffer(content)).read_all()
        table.validate(full=True)
        return [convert_table(table, name, options)]


def convert_table(table: Any, name: str, options: ReadOptions) -> Part:
    """Return the rows of a `pyarrow.Table`, with the same roles as a Parquet file of it has.

    Image files refer to the table's memory and are not verified: pass the part to `load_images`.
    """
    if not table.num_rows:
        return Part(name)
    converter = _TableConverter(name, options)
    for column_name, column in zip(
        make_unique_names(table.column_names), table.columns, strict=True
    ):
        converter.add_column(column_name, column)
    class_names = table_metadata.get_class_names(table.schema.metadata or {})
    part = replace(converter.part, class_names=class_names, notes=converter.notes)
    return assign_roles(expand_single_list(part, options), options)


class _TableConverter:
    def __init__(self, name: str, options: ReadOptions) -> None:
        self.part = Part(name)
        self.notes: list[Note] = []
        self._options = options
        self._pyarrow = import_optional("pyarrow", name)
        self._compute = import_optional("pyarrow.compute", name)
        self._types = self._pyarrow.types

    def add_column(self, name: str, column: Any) -> None:
        row_shape = tuple(getattr(column.type, "shape", ()))  # Of a tensor extension type.
        if isinstance(column.type, self._pyarrow.BaseExtensionType):
            chunks = [chunk.storage for chunk in column.chunks]
            column = self._pyarrow.chunked_array(chunks, column.type.storage_type)
        if self._types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)

        rows: PartArray | None = None
        if self._is_list(column.type) and self._is_number(self._get_item_type(column.type)):
            if (rows := self._convert_lists(name, column, row_shape)) is None:
                return
        elif self._types.is_struct(column.type) and column.type.get_field_index("bytes") >= 0:
            rows = self._convert_images(name, self._compute.struct_field(column, "bytes"), True)
        elif self._is_binary(column.type):
            rows = self._convert_images(name, column, False)
        elif not self._types.is_nested(column.type):
            self.part.columns[name] = self._convert_scalars(name, column)
            return

        if rows is None:
            reason = f"has the type {str(column.type)[:40]}"
            self.notes.append(make_skipped_array_note(self.part.file, name, reason))
        else:
            self.part.arrays[name] = rows

    def _convert_scalars(self, name: str, column: Any) -> Array:
        if self._types.is_duration(column.type):
            self.notes.append(Note("duration_as_seconds", name, {"file": self.part.file}))
            ticks = self._convert_numbers(column.cast("int64"))
            return ticks / table_metadata.TICKS_PER_SECOND[column.type.unit]
        if self._types.is_decimal(column.type):
            return self._convert_numbers(column.cast("float64", safe=False))
        if self._is_number(column.type) and not self._types.is_boolean(column.type):
            return self._convert_numbers(column)
        return np.array(column.cast("large_string").to_pylist(), object)

    def _convert_numbers(self, column: Any) -> Array:
        if self._types.is_boolean(column.type):
            column = column.cast("uint8")
        if not column.null_count or self._types.is_floating(column.type):
            return np.asarray(column)
        is_null = np.asarray(column.is_null())
        return fill_nulls(np.ma.masked_array(np.asarray(column.fill_null(0)), is_null))

    def _convert_lists(self, name: str, column: Any, row_shape: tuple[int, ...]) -> Array | None:
        """Return None, and record the first row that differs, if the lists make no array."""
        spool = ArraySpool()
        list_shape: list[int] = []
        for start, chunk in _iter_chunks(column):
            values, depth = chunk, 0
            while self._is_list(values.type):
                lengths = np.asarray(self._compute.list_value_length(values).fill_null(0))
                if depth == len(list_shape):
                    list_shape.append(int(lengths[0]))
                differs = (lengths != list_shape[depth]) | (lengths == 0)
                if differs.any():
                    lists_per_row = len(lengths) // len(chunk)
                    self.part.ragged[name] = start + int(differs.argmax()) // lists_per_row
                    return None
                values, depth = values.flatten(), depth + 1
            array_name = f"The column {name!r} of {self.part.file}"
            numbers = to_storable_dtype(self._convert_numbers(values), array_name)
            rows = numbers.reshape(len(chunk), *(row_shape or list_shape))
            check_axis_count(rows.shape, array_name)
            spool.append(rows)
        return spool.finish()

    def _convert_images(self, name: str, column: Any, is_struct: bool) -> EncodedImages | None:
        """Return None for other bytes, such as hashes or audio."""
        if not self._is_binary(column.type):
            return None
        first_file = next((cell.as_py() for cell in column if cell.is_valid), None)
        if not (is_struct if first_file is None else IMAGE_MAGIC.match(first_file)):
            return None
        if column.null_count and name not in self._options.dropped_names:
            row = int(np.asarray(column.is_null()).argmax())
            raise make_missing_image_error(self.part.file, row, name)
        return EncodedImages.from_sources(memoryview(cell.as_buffer() or b"") for cell in column)

    def _is_list(self, data_type: Any) -> bool:
        types = self._types
        is_variable = types.is_list(data_type) or types.is_large_list(data_type)
        return bool(is_variable or types.is_fixed_size_list(data_type))

    def _is_number(self, data_type: Any) -> bool:
        types = self._types
        is_integer = types.is_integer(data_type) or types.is_boolean(data_type)
        return bool(is_integer or types.is_floating(data_type))

    def _is_binary(self, data_type: Any) -> bool:
        return "binary" in str(data_type) and not self._types.is_nested(data_type)

    def _get_item_type(self, data_type: Any) -> Any:
        while self._is_list(data_type):
            data_type = data_type.value_type
        return data_type


def _iter_chunks(column: Any) -> Iterator[tuple[int, Any]]:
    """Yield the index of the first row and an Arrow array, about `CHUNK_BYTES` at a time."""
    rows_per_chunk = max(1, CHUNK_BYTES * len(column) // max(1, column.nbytes))
    start = 0
    for chunk in column.chunks:
        for offset in range(0, len(chunk), rows_per_chunk):
            yield start + offset, chunk.slice(offset, rows_per_chunk)
        start += len(chunk)
