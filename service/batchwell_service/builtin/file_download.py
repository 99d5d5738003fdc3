"""Downloading one file over HTTP, resuming from the bytes already on disk."""

from collections.abc import Callable
from http import HTTPStatus
from itertools import chain
from pathlib import Path
from urllib.parse import unquote, urljoin

import urllib3
from urllib3.exceptions import HTTPError, LocationParseError
from urllib3.util import Url, parse_url

from batchwell._core.errors import BatchwellError
from batchwell._transport.connections import create_pool_manager, describe_connection_error
from batchwell_service.readers.registry import WEB_PAGE

TIMEOUT = urllib3.Timeout(connect=10, read=60)
MAX_FILE_BYTES = 256 << 20  # The largest published file has 163 MiB.
MAX_REDIRECTS = 5
CHUNK_BYTES = 1 << 16

ProgressCallback = Callable[[int, int | None], None]  # Bytes on disk, and the total if known.


class DownloadError(Exception):
    """Why a URL gave no valid file. The message omits the URL, which may hold credentials."""


def download_file(url: str, path: Path, on_progress: ProgressCallback) -> None:
    """Complete the file at `path`, reconnecting for as long as each attempt extends it.

    Raises:
        DownloadError: The transfer failed. The bytes received so far stay in `path`.
        OSError: `path` cannot be written.
    """
    path.touch()
    while True:
        offset = path.stat().st_size
        try:
            return _download_from_offset(url, path, offset, on_progress)
        except HTTPError as error:
            if path.stat().st_size <= offset:
                raise DownloadError(describe_connection_error(error)) from None


def _download_from_offset(url: str, path: Path, offset: int, on_progress: ProgressCallback) -> None:
    with _send_request(url, offset) as response:
        if offset and response.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # The file is already complete, or will fail its checksum.
        if response.status == HTTPStatus.OK:
            offset = 0  # The server ignores Range.
        elif response.status != HTTPStatus.PARTIAL_CONTENT:
            raise DownloadError(f"responded with HTTP status {response.status}")

        content_length = response.length_remaining
        total_bytes = None if content_length is None else offset + content_length
        chunks = response.stream(CHUNK_BYTES, decode_content=False)
        first_chunk = next(chunks, b"")
        if WEB_PAGE.match(first_chunk):
            raise DownloadError("sent a web page (HTML), as a proxy or a login page does")

        with path.open("r+b") as file:
            file.truncate(offset)
            file.seek(offset)
            for chunk in chain([first_chunk], chunks):
                if max(total_bytes or 0, file.tell() + len(chunk)) > MAX_FILE_BYTES:
                    raise DownloadError(f"sent more than the limit of {MAX_FILE_BYTES >> 20} MiB")
                file.write(chunk)
                on_progress(file.tell(), total_bytes)


def _send_request(url: str, offset: int) -> urllib3.BaseHTTPResponse:
    """Follow redirects here, because each host may need another proxy."""
    for _ in range(MAX_REDIRECTS + 1):
        parsed_url = _parse_http_url(url)
        headers = urllib3.make_headers(basic_auth=parsed_url.auth and unquote(parsed_url.auth))
        if offset:
            headers["Range"] = f"bytes={offset}-"
        request_url = parsed_url._replace(auth=None).url
        try:
            pool_manager = create_pool_manager(request_url)
        except BatchwellError as error:
            raise DownloadError(f"was not contacted: {str(error).removesuffix('.')}") from None
        response = pool_manager.request(
            "GET",
            request_url,
            headers=headers,
            timeout=TIMEOUT,
            retries=False,
            preload_content=False,
        )
        if not (location := response.get_redirect_location()):
            return response
        response.close()
        url = urljoin(url, location)
    raise DownloadError(f"redirected more than {MAX_REDIRECTS} times")


def _parse_http_url(url: str) -> Url:
    try:
        parsed_url = parse_url(url)
    except LocationParseError:
        parsed_url = Url()
    if parsed_url.scheme not in ("http", "https") or not parsed_url.host:
        raise DownloadError("has no valid http:// or https:// URL")
    return parsed_url
