"""A request body as a blocking file, for a thread that decodes it."""

import asyncio

from fastapi import Request
from starlette.requests import ClientDisconnect

from batchwell._core.errors import BatchwellError
from batchwell_service import limits

IDLE_TIMEOUT_SECONDS = 60


def check_upload_size(byte_count: int, max_bytes: int) -> None:
    hint = "Raise --max-upload-bytes, or run `batchwell add` on the server."
    limits.check_limit(byte_count, max_bytes, "bytes in an upload", hint)


class BlockingBody:
    """Create it on the event loop, and read it from another thread. A disconnect is its EOF."""

    def __init__(self, request: Request, max_bytes: int) -> None:
        self._chunks = request.stream()
        self._loop = asyncio.get_running_loop()
        self._max_bytes = max_bytes
        self._received_bytes = 0
        self._unread = memoryview(b"")

    def read1(self, size: int, /) -> bytes:
        return bytes(self._read_view(size))

    def readinto(self, buffer: memoryview, /) -> int:
        data = self._read_view(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _read_view(self, size: int) -> memoryview:
        if not self._unread:
            future = asyncio.run_coroutine_threadsafe(self._receive_chunk(), self._loop)
            try:
                self._unread = memoryview(future.result(IDLE_TIMEOUT_SECONDS))
            except TimeoutError:
                future.cancel()
                detail = f"The upload sent no data for {IDLE_TIMEOUT_SECONDS} seconds."
                raise BatchwellError(detail, "bad_upload") from None
            self._received_bytes += len(self._unread)
            check_upload_size(self._received_bytes, self._max_bytes)
        data, self._unread = self._unread[:size], self._unread[size:]
        return data

    async def _receive_chunk(self) -> bytes:
        try:
            return await anext(self._chunks, b"")
        except ClientDisconnect:
            return b""
