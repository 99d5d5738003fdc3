"""Response bodies that are sent in chunks, no faster than the client reads them."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress

from fastapi.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from batchwell._core.errors import BatchwellError
from batchwell._core.wire import Buffer
from batchwell_service.server import metrics

MIN_CHUNK_BYTES = 1 << 18


class StreamLimiter:
    """Counts the open streaming responses of one worker."""

    def __init__(self, max_streams: int) -> None:
        self._max_streams = max_streams
        self._open_count = 0

    @contextmanager
    def open_stream(self) -> Iterator[None]:
        if self._open_count >= self._max_streams:
            raise BatchwellError(
                f"This worker is at its limit of {self._max_streams:,} open streams. "
                "Try again, or raise --max-streams.",
                "too_many_streams",
            )
        self._open_count += 1
        try:
            with metrics.STREAMS.track_inprogress():
                yield
        finally:
            self._open_count -= 1


class BufferedResponse(Response):
    """A few chunks of a known total length, sent without being concatenated."""

    def __init__(
        self, chunks: Iterable[Buffer], media_type: str, headers: Mapping[str, str]
    ) -> None:
        super().__init__(None, 200, headers, media_type)
        *self._chunks, self._last_chunk = chunks

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        for chunk in self._chunks:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body", "body": self._last_chunk})


class ChunkedResponse(StreamingResponse):
    """A streaming response that counts against --max-streams."""

    def __init__(
        self,
        chunks: AsyncIterator[Buffer],
        media_type: str,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        # Without this header nginx would buffer an endless stream on disk.
        super().__init__(chunks, 200, {"X-Accel-Buffering": "no", **(headers or {})}, media_type)
        self._chunks = chunks

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        limiter: StreamLimiter = scope["app"].state.stream_limiter
        try:
            # Only a shutdown cancels. The body is then unterminated, which the client detects.
            with limiter.open_stream(), suppress(asyncio.CancelledError):
                await super().__call__(scope, receive, send)
        finally:
            del self._chunks, self.body_iterator  # Free the chunks without a garbage collection.

    async def stream_response(self, send: Send) -> None:
        # The status is sent after the first chunk exists, so that an error there is a problem.
        chunk = await anext(self._chunks, None)
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        while chunk is not None:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
            del chunk
            # An empty message waits for the socket to drain, so a paused stream holds one chunk.
            await send({"type": "http.response.body", "body": b"", "more_body": True})
            chunk = await anext(self._chunks, None)
        await send({"type": "http.response.body", "body": b""})


def coalesce_buffers(buffers: Iterable[Buffer]) -> Iterator[Buffer]:
    """Join small buffers, since each chunk costs a system call. Large ones are not copied."""
    pending: list[Buffer] = []
    pending_bytes = 0
    try:
        for buffer in buffers:
            is_large = len(buffer) >= MIN_CHUNK_BYTES
            if not is_large:
                pending.append(buffer)
                pending_bytes += len(buffer)
            if pending_bytes >= MIN_CHUNK_BYTES or (is_large and pending_bytes):
                yield b"".join(pending)
                pending, pending_bytes = [], 0
            if is_large:
                yield buffer
    except Exception:
        yield b"".join(pending)  # An error frame must follow everything that came before it.
        raise
    if pending_bytes:
        yield b"".join(pending)
