"""Parsing of server addresses."""

from collections.abc import Collection
from ipaddress import ip_address
from urllib.parse import quote

from urllib3.exceptions import LocationParseError
from urllib3.util import Url, parse_url

from batchwell._core.errors import BatchwellError

DEFAULT_URL = "http://127.0.0.1:8000"


def parse_addresses(addresses: str | Collection[str]) -> list[Url]:
    """Parse one address, comma-separated addresses or a list of them, dropping duplicates."""
    texts = addresses.split(",") if isinstance(addresses, str) else addresses
    if not isinstance(texts, Collection) or not all(isinstance(text, str) for text in texts):
        raise BatchwellError(f"url takes an address, such as {DEFAULT_URL}, or a list of them.")
    return list(dict.fromkeys(map(_parse_address, texts)))


def _parse_address(text: str) -> Url:
    text = text.strip()
    if "@" in text or "?" in text:  # The message omits the text, which may contain a secret.
        raise BatchwellError("url must not contain credentials or a query. Pass a token as token=.")
    try:
        url = parse_url(text if "://" in text else f"http://{text}")
    except LocationParseError:
        url = Url()
    if url.scheme not in ("http", "https") or not url.host:
        raise BatchwellError(f"{text!r} is not a server's address, such as {DEFAULT_URL}.")
    path = url.path or ""
    if "/v1/datasets" in path:
        raise BatchwellError(f"{text!r} includes a route. An address ends before /v1.")
    return url._replace(path=path.rstrip("/"), fragment=None)


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def get_dataset_path(name: str) -> str:
    if not isinstance(name, str) or not name.strip(".") or "/" in name:
        raise BatchwellError(
            f"{name!r} is not a dataset's name. Files are added with `batchwell add NAME PATH`.",
            "unknown_dataset",
        )
    return f"/v1/datasets/{quote(name)}"
