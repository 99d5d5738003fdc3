"""Authorization: which requests may read private datasets, and which may write."""

import re
from functools import lru_cache
from hmac import compare_digest

from pydantic import SecretStr
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from batchwell._core.errors import BatchwellError, format_suggestion
from batchwell._transport.addresses import is_loopback
from batchwell_service.builtin.sources import BUILTINS
from batchwell_service.server.problems import create_problem_response
from batchwell_service.settings import PUBLIC_ONLY_HINT, Settings

# The probes, and the pages that contain no data.
UNAUTHENTICATED_PATHS = re.compile(r"/(healthz|readyz|docs|static/[\w./-]+)?")
DATASET_PATH = re.compile(r"/v1/datasets/([^/]+)")
WRITE_METHODS = ("PUT", "DELETE")
FORWARDING_HEADER = re.compile(rb"forwarded|via|x-forwarded-.*|x-real-ip|.*-(client|connecting)-ip")


def is_dataset_visible(request: Request, name: str) -> bool:
    return name in BUILTINS or not request.state.public_only


class AccessMiddleware:
    """Rejects unauthorized requests, and sets `request.state.public_only` on the others."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._settings = settings
        self._is_public_server = settings.public_only

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http":
            try:
                self._authorize_request(scope)
            except BatchwellError as error:
                app = create_problem_response(error)
        await app(scope, receive, send)

    def _authorize_request(self, scope: Scope) -> None:
        headers = Headers(scope=scope)
        path = scope["path"].removeprefix(scope["root_path"])
        has_token = self._settings.token is not None
        public_only = not has_token and (self._is_public_server or _is_proxied(scope))
        scope.setdefault("state", {})["public_only"] = public_only

        if scope["method"] in WRITE_METHODS:
            self._check_write_token(_parse_bearer_token(headers))
        elif has_token:
            if not UNAUTHENTICATED_PATHS.fullmatch(path):
                self._check_read_token(_parse_bearer_token(headers))
        elif public_only:
            self._check_public_path(scope, path)
        else:
            _check_host_header(headers.get("host", "localhost"))

    def _check_read_token(self, token: str) -> None:
        accepted_tokens = (self._settings.token, self._settings.write_token)
        if any(_is_same_token(token, accepted) for accepted in accepted_tokens):
            return
        cause = "The token is wrong" if token else "This server needs a token"
        raise BatchwellError(
            f"{cause}. Set BATCHWELL_TOKEN, or send the header 'Authorization: Bearer TOKEN'.",
            "unauthorized",
        )

    def _check_write_token(self, token: str) -> None:
        if _is_same_token(token, self._settings.write_token):
            return
        if self._settings.write_token is None:
            raise BatchwellError(
                "This server is read-only. To allow writes, start it with BATCHWELL_WRITE_TOKEN.",
                "read_only",
            )
        hint = "Set BATCHWELL_WRITE_TOKEN, or pass write_token= to Client."
        if _is_same_token(token, self._settings.token):
            raise BatchwellError(f"The read token does not allow writes. {hint}", "read_only")
        cause = "The write token is wrong" if token else "Writing needs the write token"
        raise BatchwellError(f"{cause}. {hint}", "unauthorized")

    def _check_public_path(self, scope: Scope, path: str) -> None:
        # Metric labels name the private datasets that direct requests have read.
        if path == "/metrics" and not self._is_public_server:
            raise BatchwellError(
                "Through a proxy, /metrics needs a token. Set BATCHWELL_TOKEN on the server.",
                "unauthorized",
            )
        if not (match := DATASET_PATH.match(path)):
            return
        name = match[1]
        public_names = scope["app"].state.catalog.public_names
        if name not in public_names:
            # Stored and absent datasets get the same response, so that names stay private too.
            suggestion = format_suggestion(name, public_names) if public_names else ""
            raise BatchwellError(
                f"Unknown dataset {name[:100]!r}. {suggestion} {PUBLIC_ONLY_HINT}",
                "unknown_dataset",
            )


def _is_proxied(scope: Scope) -> bool:
    # A bare proxy_pass adds no header. Older nginx releases can be recognized by HTTP/1.0.
    if scope["http_version"] == "1.0":
        return True
    return any(FORWARDING_HEADER.fullmatch(name) for name, _ in scope["headers"])


def _parse_bearer_token(headers: Headers) -> str:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def _is_same_token(token: str, expected: SecretStr | None) -> bool:
    if expected is None:
        return False
    return compare_digest(token.encode("latin-1"), expected.get_secret_value().encode())


@lru_cache(maxsize=16)
def _check_host_header(host: str) -> None:
    """Prevent DNS rebinding: a web page can resolve its name to 127.0.0.1, but not set Host."""
    if not is_loopback(re.sub(r":\d+$", "", host)):
        raise BatchwellError(
            "Without a token, the Host header must be localhost or a loopback address. To use "
            "another host name, such as through a proxy, set BATCHWELL_TOKEN.",
            "foreign_host",
        )
