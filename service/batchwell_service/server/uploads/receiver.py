"""The frames of an upload as parts, whose numbers and images are spooled to one mapped file."""

import sys
from collections.abc import Callable, Iterator, Sized
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import IO, TypeAlias, TypeVar

import numpy as np
from pydantic import ValidationError

from batchwell._core import wire
from batchwell._core.arrays import Array, EncodedRows
from batchwell._core.errors import BatchwellError
from batchwell._core.upload import (
    JPEG_AND_PNG_MAGIC,
    MAX_FRAME_BYTES,
    MISSING_TEXT,
    ArrayHeader,
    PartHeader,
    UploadHeader,
)
from batchwell_service import limits
from batchwell_service.readers.array_conversion import check_axis_count
from batchwell_service.readers.encoded_images import EncodedImages
from batchwell_service.readers.options import TableFormat
from batchwell_service.readers.part import Part, PartArray
from batchwell_service.readers.spool import map_file

SPOOL_ALIGNMENT = 64
POINTER_BYTES = 8
IMAGE_ROW_BYTES = POINTER_BYTES + sys.getsizeof(memoryview(b""))

Rows = TypeVar("Rows", bound=Sized)
# Given the content of the spool file, it returns one received array.
ArrayLoader: TypeAlias = Callable[[memoryview], PartArray]


def create_upload_error(reason: str) -> BatchwellError:
    return BatchwellError(f"The upload is invalid: {reason}. Nothing was stored.", "bad_upload")


def describe_validation_error(error: ValidationError) -> str:
    first_error = error.errors()[0]
    location = ".".join(map(str, first_error["loc"]))
    return f"{location}: {first_error['msg']}".removeprefix(": ")[:300]


class UploadReceiver:
    """Reads the header, and then the parts that it describes. The methods block."""

    def __init__(self, body: wire.Body) -> None:
        self._frames = wire.decode_frames(body, MAX_FRAME_BYTES)
        self._object_bytes = 0

    def read_header(self) -> UploadHeader:
        header_json = self._read_frame("upload").get("x")
        if not isinstance(header_json, np.ndarray):
            raise create_upload_error("its first frame has no header")
        try:
            return UploadHeader.model_validate_json(header_json.tobytes())
        except ValidationError as error:
            raise create_upload_error(describe_validation_error(error)) from None

    def read_parts(self, header: UploadHeader, spool_path: Path) -> list[Part]:
        with spool_path.open("w+b") as spool:
            loaders = [
                [self._read_array(array, part.row_count, spool) for array in part.arrays]
                for part in header.parts
            ]
            self._read_frame("end")
            content = map_file(spool)
        return [
            _create_part(part, [load(content) for load in part_loaders])
            for part, part_loaders in zip(header.parts, loaders, strict=True)
        ]

    def _read_frame(self, frame_type: str) -> wire.Frame:
        try:
            frame = next(self._frames, None)
        except wire.CorruptResponseError as error:
            raise create_upload_error(error.reason) from None
        except wire.ErrorFrameError:
            raise create_upload_error("it contains an error frame") from None
        if frame is None:
            raise create_upload_error("it ends before its end marker")
        if frame.get("type") != frame_type:
            raise create_upload_error(f"expected a frame of type {frame_type}")
        return frame

    def _read_array(self, header: ArrayHeader, row_count: int, spool: IO[bytes]) -> ArrayLoader:
        if header.type == "numbers":
            return _spool_numbers(header, self._iter_chunks(header, row_count, np.ndarray), spool)
        chunks = self._iter_chunks(header, row_count, EncodedRows)
        if header.type == "images":
            self._reserve_object_bytes(IMAGE_ROW_BYTES * row_count)
            return _spool_images(header, chunks, spool)
        self._reserve_object_bytes(POINTER_BYTES * row_count)
        texts = np.fromiter(self._iter_texts(chunks), object)
        return lambda _: texts

    def _iter_chunks(
        self, header: ArrayHeader, row_count: int, rows_type: type[Rows]
    ) -> Iterator[Rows]:
        while row_count:
            rows = self._read_frame("rows").get("x")
            if not isinstance(rows, rows_type) or getattr(rows, "ndim", 1) == 0:
                raise create_upload_error(f"a frame of {header.name!r} holds no {header.type}")
            if not 0 < len(rows) <= row_count:
                raise create_upload_error(f"{header.name!r} has a wrong number of rows")
            row_count -= len(rows)
            yield rows

    def _iter_texts(self, chunks: Iterator[EncodedRows]) -> Iterator[str | None]:
        text_by_cell: dict[bytes, str | None] = {MISSING_TEXT: None}  # Equal cells share a string.
        for chunk in chunks:
            data = chunk.data.tobytes()
            for start, stop in pairwise(chunk.offsets.tolist()):
                cell = data[start:stop]
                if cell not in text_by_cell:
                    text_by_cell[cell] = cell.decode(errors="replace")
                    self._reserve_object_bytes(sys.getsizeof(text_by_cell[cell]))
                yield text_by_cell[cell]

    def _reserve_object_bytes(self, byte_count: int) -> None:
        self._object_bytes += byte_count
        limits.check_limit(
            self._object_bytes,
            limits.MAX_UPLOAD_OBJECT_BYTES,
            "bytes of memory for an upload's text and image references",
            "Drop the columns of free text, or run `batchwell add` on the server.",
        )


def _spool_numbers(header: ArrayHeader, chunks: Iterator[Array], spool: IO[bytes]) -> ArrayLoader:
    spool.write(bytes(-spool.tell() % SPOOL_ALIGNMENT))
    start = spool.tell()
    row_spec = None
    for chunk in chunks:
        _check_number_rows(header, chunk)
        if row_spec not in (None, (chunk.dtype, chunk.shape[1:])):
            raise create_upload_error(f"the frames of {header.name!r} differ in dtype or shape")
        row_spec = chunk.dtype, chunk.shape[1:]
        spool.write(chunk.data)
    assert row_spec is not None
    (dtype, row_shape), stop = row_spec, spool.tell()
    return lambda content: np.frombuffer(content[start:stop], dtype).reshape(-1, *row_shape)


def _check_number_rows(header: ArrayHeader, rows: Array) -> None:
    check_axis_count(rows.shape, repr(header.name))
    is_column = header.role in ("column", "lines")
    if not rows.size or (rows.ndim == 1) != is_column:
        raise create_upload_error(f"the {header.role} {header.name!r} has the shape {rows.shape}")
    if header.role == "lines" and rows.dtype.kind == "f":
        raise create_upload_error("line numbers must be integers")


def _spool_images(
    header: ArrayHeader, chunks: Iterator[EncodedRows], spool: IO[bytes]
) -> ArrayLoader:
    offsets = [spool.tell()]
    for chunk in chunks:
        for index in range(len(chunk)):
            if not bytes(chunk.get_file(index)[:4]).startswith(JPEG_AND_PNG_MAGIC):
                row = len(offsets) - 1 + index
                raise create_upload_error(f"row {row:,} of {header.name!r} is not JPEG or PNG")
        offsets += (offsets[-1] + chunk.offsets[1:]).tolist()
        spool.write(chunk.data.data)
    return partial(_load_images, offsets)


def _load_images(offsets: list[int], content: memoryview) -> EncodedImages:
    return EncodedImages.from_sources(content[start:stop] for start, stop in pairwise(offsets))


def _create_part(header: PartHeader, arrays: list[PartArray]) -> Part:
    attributes = header.model_dump(exclude={"row_count", "arrays"})
    attributes |= {"columns": {}, "arrays": {}}
    for array_header, array in zip(header.arrays, arrays, strict=True):
        match array_header.role:
            case "column" | "array" as role:
                attributes[f"{role}s"][array_header.name] = array
            case "row_files":
                attributes["row_files"] = [name or "" for name in np.asarray(array).tolist()]
            case role:
                attributes[role] = array
    if header.table_format is not None:
        try:
            attributes["table_format"] = TableFormat.model_validate(header.table_format)
        except ValidationError as error:
            raise create_upload_error(describe_validation_error(error)) from None
    return Part(**attributes)
