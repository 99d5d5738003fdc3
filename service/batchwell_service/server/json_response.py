"""The response class of every JSON document that is not streamed."""

from typing import Any

from fastapi.responses import JSONResponse
from pydantic_core import to_json
from starlette.datastructures import QueryParams
from starlette.types import Receive, Scope, Send

from batchwell._core import wire


class JsonLine(JSONResponse):
    """JSON with a checksum header, and with a final newline for terminals."""

    def render(self, content: Any) -> bytes:
        return to_json(content, inf_nan_mode="null") + b"\n"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        query = QueryParams(scope["query_string"])
        self.headers[wire.CHECKSUM_HEADER] = wire.compute_checksum(query, bytes(self.body))
        await super().__call__(scope, receive, send)
