"""uvicorn's fastest HTTP parser, with the limit on a request's size that it lacks."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from batchwell._core.limits import MAX_BLOCK_ROWS

# Twice the largest body of a read request, since the URL and the headers count too.
MAX_REQUEST_BYTES = 2 * 4 * MAX_BLOCK_ROWS


class BoundedHttp(HttpToolsProtocol):
    _request_bytes = 0

    def data_received(self, data: bytes) -> None:
        self._request_bytes += len(data)
        if self._request_bytes > MAX_REQUEST_BYTES:
            limit = f"{MAX_REQUEST_BYTES >> 10} KiB"
            self.send_400_response(f"The request is past the limit of {limit}.")
        else:
            super().data_received(data)

    def on_body(self, body: bytes) -> None:
        if self.scope["method"] == "PUT":  # The upload route limits its own body.
            self._request_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._request_bytes = 0
        super().on_message_complete()
