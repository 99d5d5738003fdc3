"""Sending typed arrays to a server, as the frames of one PUT request."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from batchwell._core import wire
from batchwell._core.arrays import Array, EncodedRows, FieldRows, iter_chunk_slices
from batchwell._core.errors import BatchwellError
from batchwell._core.upload import MAX_FRAME_BYTES, MISSING_TEXT, ArrayHeader, UploadHeader
from batchwell._transport.addresses import get_dataset_path
from batchwell._transport.replica import Replica
from batchwell._transport.tokens import Token

FRAME_BYTES = 2 << 20


class UploadArray(NamedTuple):
    """An array's header, and its rows in chunks that are produced while they are sent."""

    header: ArrayHeader
    chunks: Iterable[FieldRows]
    byte_count: int  # An estimate.


def iter_number_chunks(rows: Array) -> Iterator[Array]:
    dtype = rows.dtype.newbyteorder("=")
    for chunk in iter_chunk_slices(len(rows), rows[:1].nbytes, FRAME_BYTES):
        yield rows[chunk].astype(dtype, copy=False)


def iter_text_chunks(texts: Iterable[str | None]) -> Iterator[EncodedRows]:
    cells = (MISSING_TEXT if text is None else text.encode(errors="replace") for text in texts)
    return iter_file_chunks(cells)


def iter_file_chunks(files: Iterable[bytes | memoryview]) -> Iterator[EncodedRows]:
    chunk: list[bytes | memoryview] = []
    chunk_bytes = 0
    for file in files:
        chunk.append(file)
        chunk_bytes += len(file) + 8  # Each row has an offset too.
        if chunk_bytes >= FRAME_BYTES:
            yield EncodedRows.from_files(chunk)
            chunk, chunk_bytes = [], 0
    if chunk:
        yield EncodedRows.from_files(chunk)


def estimate_text_bytes(texts: Sequence[str | None] | Array) -> int:
    return sum(8 + len(text or " ") for text in texts)


def send_upload(
    replica: Replica,
    write_token: Token,
    name: str,
    header: UploadHeader,
    arrays: Sequence[UploadArray],
    *,
    replace: bool,
    show_progress: bool | None = None,
) -> dict[str, Any]:
    """Upload `arrays`, and return the dataset's info with the server's `notes`."""
    byte_count = sum(array.byte_count for array in arrays)
    header = header.model_copy(update={"byte_count": byte_count})
    path, query = get_dataset_path(name), {"replace": str(replace).lower()}

    # A response is read only after the whole body is sent, so ask first whether it would fail.
    validation_query = query | {"validate_only": "true"}
    replica.send_write_request("PUT", path, validation_query, write_token, encode_upload(header))

    with _show_progress(byte_count, show_progress) as advance:
        body = encode_upload(header, _iter_chunks(arrays, advance))
        response: dict[str, Any] = replica.send_write_request("PUT", path, query, write_token, body)
    if "code" in response:  # The error came after the status was sent.
        raise BatchwellError(response["detail"], response["code"])
    return response


def encode_upload(header: UploadHeader, chunks: Iterable[FieldRows] = ()) -> Iterator[wire.Buffer]:
    header_json = np.frombuffer(header.model_dump_json(exclude_defaults=True).encode(), np.uint8)
    header_frame: wire.Frame = {"type": "upload", "x": wire.to_chunked_rows(header_json)}
    row_frames = ({"type": "rows", "x": wire.to_chunked_rows(chunk)} for chunk in chunks)
    frames: Iterator[wire.Frame] = chain([header_frame], row_frames, [wire.END_FRAME])
    for frame in frames:
        yield from wire.encode_frame(frame)


def _iter_chunks(
    arrays: Iterable[UploadArray], advance: Callable[[int], None]
) -> Iterator[FieldRows]:
    for array in arrays:
        for chunk in array.chunks:
            if chunk.nbytes > MAX_FRAME_BYTES:
                raise BatchwellError(
                    f"A row of {array.header.name!r} is past the limit of "
                    f"{MAX_FRAME_BYTES >> 20} MiB in an upload. Use `batchwell add` on the server.",
                    "too_large",
                )
            yield chunk
            advance(chunk.nbytes)


@contextmanager
def _show_progress(byte_count: int, is_enabled: bool | None) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the bar. By default it shows in a terminal or a notebook."""
    from rich.console import Console
    from rich.progress import DownloadColumn, Progress, TransferSpeedColumn

    if is_enabled is None:
        is_enabled = sys.stderr.isatty() or "ipykernel" in sys.modules
    # In a notebook, rich needs ipywidgets unless it writes terminal control codes.
    console = Console(stderr=True, force_jupyter=False, force_terminal=is_enabled)
    columns = [*Progress.get_default_columns(), DownloadColumn(), TransferSpeedColumn()]
    with Progress(
        *columns,
        console=console,
        disable=not is_enabled,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as progress:
        task = progress.add_task("Uploading", total=byte_count)
        yield lambda sent_bytes: progress.advance(task, sent_bytes)
        progress.update(task, completed=byte_count)
