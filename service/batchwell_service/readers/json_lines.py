"""JSON Lines, with one object per row. DuckDB converts it to Parquet, whose reader takes over."""

from array import array
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np

from batchwell._core.arrays import Array
from batchwell_service.readers import database, parquet
from batchwell_service.readers.errors import make_file_error
from batchwell_service.readers.options import ReadOptions
from batchwell_service.readers.part import Part
from batchwell_service.readers.text_lines import open_lines

_READ_ARGUMENTS = "format = 'newline_delimited', records = true, hive_partitioning = false"
# Examine every row, and keep an object's keys as columns however many or sparse they are.
_DETECT_ARGUMENTS = "sample_size = -1, map_inference_threshold = -1, field_appearance_threshold = 0"
_NUMBER_TYPES = frozenset({"BIGINT", "UBIGINT", "DOUBLE"})


def read_file(path: Path, name: str, options: ReadOptions) -> list[Part]:
    with TemporaryDirectory() as directory:
        json_path, parquet_path = Path(directory, "rows.jsonl"), Path(directory, "rows.parquet")
        line_numbers = _copy_as_utf8(path, name, options.encoding, json_path)
        if not len(line_numbers):
            return [Part(name)]
        try:
            _convert_to_parquet(json_path, parquet_path)
        except duckdb.Error as error:
            cause = str(error).partition("\n")[0].replace(str(json_path), name)
            raise make_file_error(
                name, f"cannot be read as JSON Lines, with one object per line: {cause}"
            ) from error
        [part] = parquet.read_file(parquet_path, name, options)
    return [replace(part, lines=line_numbers)]


def _copy_as_utf8(path: Path, name: str, encoding: str, output_path: Path) -> Array:
    """Return the numbers of the lines that are not blank."""
    line_numbers = array("I")
    with (
        open_lines(path, name, encoding) as lines,
        output_path.open("w", encoding="utf-8") as output,
    ):
        for line_number, line in enumerate(lines, 1):
            if not line.isspace():
                output.write(line)
                line_numbers.append(line_number)
    return np.array(line_numbers, np.uint32)


def _convert_to_parquet(json_path: Path, parquet_path: Path) -> None:
    source = database.format_literal_path(json_path)
    with database.connect() as connection:
        query = f"DESCRIBE FROM read_json(?, {_READ_ARGUMENTS}, {_DETECT_ARGUMENTS})"
        description = connection.execute(query, [source]).fetchall()
        types = {name: _choose_type(detected) for name, detected, *_ in description}
        connection.execute(
            f"COPY (FROM read_json($source, {_READ_ARGUMENTS}, columns = $types)) "
            "TO $target (FORMAT parquet)",
            {"source": source, "types": types, "target": database.format_path(parquet_path)},
        )


def _choose_type(detected_type: str) -> str:
    """Strings stay as written, though DuckDB would detect dates, UUIDs and mixed values."""
    is_nested = detected_type.endswith(("]", ")"))
    return detected_type if is_nested or detected_type in _NUMBER_TYPES else "VARCHAR"
