"""The source file, line and id of each row."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from batchwell._core.arrays import Array
from batchwell_service.storage.chunks import iter_contiguous_chunks
from batchwell_service.storage.mapped import ReadableArray
from batchwell_service.storage.npy import NpyWriter


class Origins(NamedTuple):
    """Where each row came from. Text is UTF-8 in NumPy's `S` dtype, so that it can be mapped."""

    file_names: ReadableArray
    file_numbers: ReadableArray  # Per row: an index into `file_names`.
    lines: ReadableArray  # Per row: its line in a text file or its record in another, from 1.
    ids: ReadableArray  # Per row: the value of the id column. Empty without such a column.

    @classmethod
    def from_file(cls, file_name: str, lines: Array, ids: Iterable[str] = ()) -> Self:
        """Describe rows that all come from one file."""
        file_numbers = np.broadcast_to(np.uint32(0), len(lines))
        return cls(encode_texts([file_name]), file_numbers, lines, encode_texts(ids))

    @classmethod
    def from_row_files(cls, file_names: Sequence[str], ids: Iterable[str] = ()) -> Self:
        """Describe rows that each come from a file of their own."""
        file_numbers = np.arange(len(file_names), dtype=np.uint32)
        lines = np.ones(len(file_names), np.uint32)
        return cls(encode_texts(file_names), file_numbers, lines, encode_texts(ids))


def encode_texts(texts: Iterable[str]) -> Array:
    return np.array([text.encode(errors="replace") for text in texts], "S")


class OriginsWriter:
    """Writes the four files of `Origins` from chunks of rows."""

    def __init__(self, directory: Path) -> None:
        self._file_names = _TextWriter(directory / "file_names.npy")
        self._file_numbers = NpyWriter(directory / "file_numbers.npy", np.dtype(np.uint32))
        self._lines = NpyWriter(directory / "lines.npy", np.dtype(np.uint32))
        self._ids = _TextWriter(directory / "ids.npy")

    @property
    def row_count(self) -> int:
        return self._lines.row_count

    def append(self, origins: Origins) -> None:
        if len(origins.ids):
            self._ids.pad_to(self.row_count)
            self._ids.append(origins.ids)
        for file_numbers in iter_contiguous_chunks(origins.file_numbers):
            self._file_numbers.append(file_numbers + self._file_names.row_count)
        self._file_names.append(origins.file_names)
        for lines in iter_contiguous_chunks(origins.lines):
            self._lines.append(lines)

    def finish(self) -> Origins:
        if self._ids.row_count:
            self._ids.pad_to(self.row_count)
        writers = self._file_names, self._file_numbers, self._lines, self._ids
        return Origins(*(writer.finish() for writer in writers))


class _TextWriter:
    """Spools chunks of text to disk, because the array's width is known only after the last."""

    def __init__(self, path: Path) -> None:
        self.row_count = 0
        self._path, self._spool_path = path, path.with_suffix(".spool")
        self._chunk_count, self._dtype = 0, np.dtype("S1")
        self._spool_path.touch()

    def append(self, texts: ReadableArray) -> None:
        with self._spool_path.open("ab") as spool:
            for chunk in iter_contiguous_chunks(texts):
                np.save(spool, chunk)
                self._chunk_count += 1
        self._dtype = np.promote_types(self._dtype, texts.dtype)
        self.row_count += len(texts)

    def pad_to(self, row_count: int) -> None:
        self.append(np.zeros(row_count - self.row_count, "S1"))

    def finish(self) -> Array:
        writer = NpyWriter(self._path, self._dtype)
        with self._spool_path.open("rb") as spool:
            for _ in range(self._chunk_count):
                writer.append(np.load(spool))
        self._spool_path.unlink()
        return writer.finish()
