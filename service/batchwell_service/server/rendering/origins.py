"""The source of each row, as JSON columns."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from batchwell._core.arrays import Array, iter_chunk_slices
from batchwell_service.server.rendering.as_json import encode_list, encode_object
from batchwell_service.storage.origins import Origins

ORIGIN_COLUMNS = ("index", "file", "line", "id")
ROWS_PER_CHUNK = 4096


def render_origins(origins: Origins, indexes: Array) -> Iterator[bytes]:
    chunks = [indexes[chunk] for chunk in iter_chunk_slices(len(indexes), 1, ROWS_PER_CHUNK)]
    columns = {
        column: encode_list(map(partial(read_origin_column, origins, column), chunks))
        for column in ORIGIN_COLUMNS
    }
    return encode_object(columns)


def read_origin_column(origins: Origins, column: str, indexes: Array) -> list[Any]:
    match column:
        case "file":
            return _decode_texts(origins.file_names[origins.file_numbers[indexes]])
        case "line":
            return list(origins.lines[indexes].tolist())
        case "id":
            return (
                _decode_texts(origins.ids[indexes]) if len(origins.ids) else [None] * len(indexes)
            )
    return list(indexes.tolist())


def _decode_texts(encoded: Array) -> list[str | None]:
    return [value.decode(errors="replace") or None for value in encoded.tolist()]
