"""Rows that are image files, read only when they are needed."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np

from batchwell._core.arrays import Array, EncodedRows

# A path, or the file's bytes inside a memory-mapped archive or temporary file.
ImageSource: TypeAlias = str | memoryview

IMAGE_MAGIC = re.compile(
    rb"\x89PNG\r\n|\xff\xd8\xff[\xc0-\xc4\xdb\xe0-\xef\xfe]|GIF8[79]a|RIFF....WEBP"
    rb"|BM....\0\0\0\0..\0\0[\x0c\x28\x38\x6c\x7c]\0|II\*\0|MM\0\*|P[4-6]\s+(#|\d+\s+\d)",
    re.DOTALL,
)
CHUNK_BYTES = 16 << 20
UINT8 = np.dtype(np.uint8)


@dataclass(frozen=True, eq=False)
class EncodedImages:
    """One image file per row. Like an array, it has `shape`, `dtype`, `len` and row indexing."""

    sources: Array  # Of `ImageSource` objects.
    channels: int = 3  # 1 if every image is greyscale, and 0 for masks, which have no such axis.
    dtype: np.dtype[np.generic] = UINT8  # Of the decoded pixels.

    @classmethod
    def from_sources(cls, sources: Iterable[ImageSource]) -> Self:
        return cls(np.fromiter(sources, object))

    @classmethod
    def concatenate(cls, pieces: Sequence[Self]) -> Self:
        return replace(pieces[0], sources=np.concatenate([piece.sources for piece in pieces]))

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, rows: slice | Array) -> Self:
        return replace(self, sources=self.sources[rows])

    @property
    def shape(self) -> tuple[int, ...]:
        """The row count, then `FieldInfo.shape`, in which height and width are 0."""
        channel_axis = (self.channels,) if self.channels else ()
        return (len(self), 0, 0, *channel_axis)

    def read_rows(self) -> EncodedRows:
        """Read every file into memory. Select a bounded number of rows first."""
        return EncodedRows.from_files([read_source(source) for source in self.sources])

    def iter_chunks(self) -> Iterator[EncodedRows]:
        """Read the files in order, about `CHUNK_BYTES` at a time."""
        files: list[bytes | memoryview] = []
        byte_count = 0
        for source in self.sources:
            files.append(read_source(source))
            byte_count += len(files[-1])
            if byte_count >= CHUNK_BYTES:
                yield EncodedRows.from_files(files)
                files, byte_count = [], 0
        if files:
            yield EncodedRows.from_files(files)


def read_source(source: ImageSource) -> bytes | memoryview:
    if isinstance(source, memoryview):
        return source
    with open(source, "rb", buffering=0) as file:  # noqa: PTH123 (a Path per file is slow)
        return file.readall()
