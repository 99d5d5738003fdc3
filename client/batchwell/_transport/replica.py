"""HTTP requests to one server. Every low-level error is translated here."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPException
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlencode

import urllib3
from urllib3 import BaseHTTPResponse
from urllib3.exceptions import HTTPError, InvalidHeader
from urllib3.util import Retry, Timeout, Url
from zstandard import ZstdDecompressor, ZstdError

from batchwell._core import wire
from batchwell._core.errors import BatchwellError
from batchwell._transport.addresses import is_loopback
from batchwell._transport.connections import create_pool_manager, describe_connection_error
from batchwell._transport.tokens import Token

CONNECT_TIMEOUT_SECONDS = 3
RETRYABLE_STATUS_CODES = (429, 502, 503, 504)
MAX_PROBLEM_BYTES = 1 << 16


class TransientError(BatchwellError):
    """A failure that a retry may fix: a reset, a timeout, a truncated body or a busy server."""

    retry_after_seconds = 0.0


@dataclass(frozen=True)
class ConnectionSettings:
    """The settings that a client's replicas share."""

    token: Token
    timeout: float
    ca_file: str | None
    compress: bool | None  # None: unless the server is on loopback.


class Replica:
    """One server. Each call is a single attempt; `ReplicaSet` retries."""

    def __init__(self, url: Url, settings: ConnectionSettings) -> None:
        self.url = url.url
        self._has_path_prefix = bool(url.path)
        self._settings = settings
        is_remote = not is_loopback(url.host or "")
        self._should_compress = is_remote if settings.compress is None else settings.compress
        self._pools_by_pid: dict[int, urllib3.PoolManager] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_pools_by_pid": {}}

    def close(self) -> None:
        if pools := self._pools_by_pid.pop(os.getpid(), None):
            pools.clear()

    def check_health(self) -> None:
        with self._open_response(
            "GET", "/healthz", {}, timeout=CONNECT_TIMEOUT_SECONDS
        ) as response:
            self._read_json(response, "/healthz", {})

    def fetch_json(self, path: str, query: Mapping[str, str]) -> Any:
        with self._open_response("GET", path, query) as response:
            return self._read_json(response, path, query)

    def fetch_bytes(self, path: str, query: Mapping[str, str]) -> bytes:
        with self._open_response("GET", path, query) as response:
            return response.read()

    def send_write_request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str],
        write_token: Token,
        body: Iterable[wire.Buffer] | None = None,
        timeout: float | None = None,
    ) -> Any:
        """Send a PUT or DELETE, and return its JSON response, or None if it has no content."""
        token = write_token or self._settings.token
        request = self._open_response(method, path, query, body, token=token, timeout=timeout)
        with request as response:
            return None if response.status == 204 else self._read_json(response, path, query)

    def iter_frames(
        self, path: str, query: Mapping[str, str], max_frame_bytes: int, body: bytes | None = None
    ) -> Iterator[wire.Frame]:
        """Yield the frames of a stream, up to its end marker."""
        method = "GET" if body is None else "POST"
        # Only streams offer compression, since a proxy could apply it to any response.
        headers = {"Accept-Encoding": "zstd"} if self._should_compress else {}
        with self._open_response(method, path, query, body, headers) as response:
            for frame in wire.decode_frames(_open_body(response), max_frame_bytes):
                if frame.get("type") == "end":
                    response.length_remaining = None  # `_open_body` bypassed this count.
                    response.read(64)  # Reaching EOF returns the connection to the pool.
                    return
                yield frame
        raise TransientError(f"{self.url} closed the stream before its end marker", "unreachable")

    @contextmanager
    def _open_response(
        self,
        method: str,
        path: str,
        query: Mapping[str, str],
        body: bytes | Iterable[wire.Buffer] | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        token: Token | None = None,
        timeout: float | None = None,
    ) -> Iterator[BaseHTTPResponse]:
        token = self._settings.token if token is None else token
        timeout = timeout or self._settings.timeout
        # urllib3 applies the connect timeout to sending the body too.
        connect_timeout = timeout if method == "PUT" else min(timeout, CONNECT_TIMEOUT_SECONDS)
        response = None
        try:
            response = self._get_pools().urlopen(
                method,
                f"{self.url}{path}?{urlencode(query)}".rstrip("?"),
                body=body,
                headers={**token.get_headers(), **(headers or {})},
                retries=False,
                redirect=False,  # A redirect could send the token to another host.
                timeout=Timeout(connect=connect_timeout, read=timeout),
                preload_content=False,
                decode_content=False,
            )
            if response.status not in (200, 201, 204):
                raise self._create_status_error(response, query, token)
            yield response
        except ZstdError as error:
            raise wire.CorruptResponseError("it is not valid zstd") from error
        except (HTTPError, HTTPException, OSError) as error:
            reason = describe_connection_error(error)
            raise TransientError(f"{self.url} {reason}", "unreachable") from error
        finally:
            if response is not None and response.connection is not None:
                response.close()  # A connection with unread data cannot be reused.
                response.release_conn()

    def _get_pools(self) -> urllib3.PoolManager:
        # A forked process must not read from its parent's sockets.
        pid = os.getpid()
        pools = self._pools_by_pid.get(pid)
        if pools is None:
            pools = self._pools_by_pid[pid] = create_pool_manager(self.url, self._settings.ca_file)
        return pools

    def _read_json(self, response: BaseHTTPResponse, path: str, query: Mapping[str, str]) -> Any:
        body = response.read()
        try:
            document = json.loads(body)
        except ValueError as error:
            # Truncation within the headers, or behind a proxy, can leave the HTTP message valid.
            if not body or response.headers.get("Content-Type") == "application/json":
                raise TransientError(f"{self.url} sent truncated JSON", "unreachable") from error
            raise wire.create_malformed_error(f"{self.url}{path} did not return JSON") from None
        wire.verify_checksum(response.headers.get(wire.CHECKSUM_HEADER), query, body)
        return document

    def _create_status_error(
        self, response: BaseHTTPResponse, query: Mapping[str, str], token: Token
    ) -> BatchwellError:
        content_type = response.headers.get("Content-Type")
        has_checksum = wire.CHECKSUM_HEADER in response.headers
        if content_type == wire.MEDIA_TYPE or (content_type == "application/json" and has_checksum):
            return wire.CorruptResponseError(f"a successful response has status {response.status}")

        error = self._read_problem(response, query) or self._create_generic_error(response)
        message = str(error)
        if error.code == "unknown_route" and self._has_path_prefix:
            message = f"No batchwell server begins at {self.url}. An address ends before /v1."
        elif error.code == "unauthorized":
            message += token.get_rejection_hint()
        if response.status not in RETRYABLE_STATUS_CODES:
            return BatchwellError(message, error.code)
        transient_error = TransientError(message, error.code)
        with suppress(InvalidHeader):
            transient_error.retry_after_seconds = Retry().get_retry_after(response) or 0
        return transient_error

    def _read_problem(
        self, response: BaseHTTPResponse, query: Mapping[str, str]
    ) -> BatchwellError | None:
        """Return the error of an RFC 9457 body, or None for any other body."""
        body = _open_body(response).read(MAX_PROBLEM_BYTES)
        try:
            problem = json.loads(body)
            error = BatchwellError(str(problem["detail"]), problem["code"])
        except (ValueError, KeyError, TypeError):
            return None
        wire.verify_checksum(response.headers.get(wire.CHECKSUM_HEADER), query, body)
        return error

    def _create_generic_error(self, response: BaseHTTPResponse) -> BatchwellError:
        message = f"{self.url} responded with {response.status} {response.reason}"
        if response.status in RETRYABLE_STATUS_CODES:
            return BatchwellError(message, "unreachable")
        if location := response.headers.get("Location"):
            message += f". It redirects to {location}"
        elif response.status in (403, 407) and isinstance(self._get_pools(), urllib3.ProxyManager):
            message += ". The request went through a proxy: check HTTP_PROXY and NO_PROXY."
        else:
            message += ". Is it a batchwell server?"
        return BatchwellError(message, "internal" if response.status == 500 else "bad_response")


def _open_body(response: BaseHTTPResponse) -> Any:
    # urllib3's `readinto` allocates and copies; the http.client response inside it does neither.
    body = response._original_response  # type: ignore[attr-defined]
    if response.headers.get("Content-Encoding") != "zstd":
        return body
    unbuffered_body: Any = SimpleNamespace(read=body.read1)
    return ZstdDecompressor().stream_reader(unbuffered_body, read_across_frames=True)
