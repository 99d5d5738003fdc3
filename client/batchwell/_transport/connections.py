"""Connection pools with the proxy and certificate settings that client and downloads share."""

import os
import ssl
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import unquote
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3.exceptions import LocationParseError, NewConnectionError, ProxyError, SSLError
from urllib3.util import Url, parse_url

from batchwell._core.errors import BatchwellError
from batchwell._transport.addresses import is_loopback

MAX_IDLE_CONNECTIONS = 16
_UNSPECIFIED_HOSTS = ("0.0.0.0", "[::]")  # A connection to them reaches this machine.


def create_pool_manager(url: str, ca_file: str | None = None) -> urllib3.PoolManager:
    """Create the connection pools for the scheme and host of `url`.

    Raises:
        BatchwellError: The proxy setting or the CA file is invalid.
    """
    target = parse_url(url)
    proxy = find_proxy(target)
    proxy_uses_tls = proxy is not None and proxy.scheme == "https"
    # Loading the system's certificates takes tens of milliseconds.
    context = create_ssl_context(ca_file) if target.scheme == "https" else None
    if proxy is None:
        return urllib3.PoolManager(maxsize=MAX_IDLE_CONNECTIONS, ssl_context=context)
    return urllib3.ProxyManager(
        proxy._replace(auth=None).url,
        proxy_headers=urllib3.make_headers(proxy_basic_auth=proxy.auth and unquote(proxy.auth)),
        proxy_ssl_context=create_ssl_context(ca_file) if proxy_uses_tls else None,
        maxsize=MAX_IDLE_CONNECTIONS,
        ssl_context=context,
    )


def create_ssl_context(ca_file: str | None = None) -> ssl.SSLContext:
    """Trust the system's certificates (or SSL_CERT_FILE), and `ca_file` (or BATCHWELL_CA)."""
    context = ssl.create_default_context()
    ca_file = ca_file or os.environ.get("BATCHWELL_CA")
    if ca_file:
        try:
            context.load_verify_locations(ca_file)
        except OSError as error:
            raise BatchwellError(
                f"Cannot load PEM certificates from the CA file {ca_file}: {error.strerror}."
            ) from None
    return context


def find_proxy(target: Url) -> Url | None:
    """Return the proxy that HTTP_PROXY, HTTPS_PROXY and NO_PROXY select for `target`."""
    host = target.host or ""
    if is_loopback(host) or host in _UNSPECIFIED_HOSTS:
        return None
    proxies = getproxies()
    setting = proxies.get(target.scheme or "")
    if not setting or proxy_bypass(target.netloc or ""):
        return None
    if _is_in_networks(host, proxies.get("no", "")):
        return None
    try:
        proxy = parse_url(setting if "://" in setting else f"http://{setting}")
    except LocationParseError:
        proxy = Url()
    if proxy.scheme not in ("http", "https") or not proxy.host:
        raise BatchwellError(  # The message omits the setting, which may contain a password.
            f"{str(target.scheme).upper()}_PROXY must be an http:// or https:// URL; SOCKS proxies "
            f"are not supported. Change it, or add {host} to NO_PROXY.",
            "unreachable",
        )
    return proxy


def _is_in_networks(host: str, no_proxy: str) -> bool:
    """Match entries such as 10.0.0.0/8, which `proxy_bypass` ignores."""
    for entry in no_proxy.split(","):
        with suppress(ValueError):
            if ip_address(host.strip("[]")) in ip_network(entry.strip(), strict=False):
                return True
    return False


def describe_connection_error(error: BaseException) -> str:
    """Return the cause of a failed request, as a phrase that follows the URL."""
    if isinstance(error, ProxyError):
        cause = error.original_error
        reason = getattr(cause.__cause__, "strerror", None) or cause
        return (
            f"cannot be reached through the proxy ({reason}); check HTTP_PROXY, HTTPS_PROXY and "
            "NO_PROXY"
        )
    if isinstance(error, SSLError) and "certificate" in str(error):
        return (
            f"failed over TLS ({error}); set BATCHWELL_CA (or ca=) to a private CA's PEM file, or "
            "update the system's CA bundle (SSL_CERT_FILE)"
        )
    if isinstance(error, SSLError):
        return f"failed over TLS ({error})"
    if isinstance(error, NewConnectionError):
        return f"cannot be reached ({getattr(error.__cause__, 'strerror', error)})"
    if isinstance(error, urllib3.exceptions.TimeoutError | TimeoutError):
        return "timed out"
    return "closed the connection"
