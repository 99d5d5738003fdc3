"""The file, line and id of each source row, as the store records them."""

from collections.abc import Iterator
from pathlib import PurePosixPath

import numpy as np

from batchwell._core.arrays import iter_chunk_slices
from batchwell._encoding.cells import format_cell
from batchwell_service.ingest.source_rows import SourceRows
from batchwell_service.readers.part import Part
from batchwell_service.storage.origins import Origins

_CHUNK_ROWS = 1 << 20


def iter_origins(rows: SourceRows, id_column: str | None) -> Iterator[Origins]:
    """Yield the origins of all rows, in order and in chunks."""
    file_id_style = _find_file_id_style(rows, id_column)
    for part in rows.parts:
        for chunk in iter_chunk_slices(part.row_count, 1, _CHUNK_ROWS):
            ids = _read_ids(part, id_column, chunk)
            if part.row_files is not None:
                files = part.row_files[chunk]
                if file_id_style is not None:
                    pairs = zip(ids or [""] * len(files), files, strict=True)
                    ids = [id_ or _derive_ids(file)[file_id_style] for id_, file in pairs]
                yield Origins.from_row_files(files, ids)
            elif part.lines is not None:
                yield Origins.from_file(part.file, part.lines[chunk], ids)
            else:
                record_numbers = np.arange(chunk.start + 1, chunk.stop + 1, dtype=np.uint32)
                yield Origins.from_file(part.file, record_numbers, ids)


def _read_ids(part: Part, id_column: str | None, chunk: slice) -> list[str]:
    if id_column not in part.columns:
        return []
    return list(map(_format_id, part.columns[id_column][chunk].tolist()))


def _format_id(value: object) -> str:
    if isinstance(value, str):
        return value.strip()
    return "" if value != value else format_cell(value)


def _find_file_id_style(rows: SourceRows, id_column: str | None) -> int | None:
    """Return the index in `_derive_ids` that gives an id to images that no table names.

    A competition's test images thus get ids in the style of its labels.csv.
    """
    if any(part.row_files is None for part in rows.parts):
        return None
    for part in rows.parts:
        ids = _read_ids(part, id_column, slice(None))
        for id_, file in zip(ids, part.row_files or (), strict=False):
            if id_:
                candidates = _derive_ids(file)
                return candidates.index(id_) if id_ in candidates else None
    return 0


def _derive_ids(file: str) -> list[str]:
    path = PurePosixPath(file)
    return [path.stem, path.name, path.stem.lstrip("0") or "0", "/".join(path.parts[-2:])]
