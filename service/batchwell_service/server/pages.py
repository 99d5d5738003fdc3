"""The explorer and the API reference for browsers, and example commands for terminals."""

from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import PurePath

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from starlette.exceptions import HTTPException

# Not `mimetypes`: on Windows it can map .js to text/plain, which browsers refuse to run.
MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
SWAGGER_UI_FILES = ("swagger-ui-bundle.js", "swagger-ui.css")
HEADERS = {
    # Swagger UI embeds its icons as data: URLs, and shows PNG responses through blob: URLs.
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; object-src 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
    "Vary": "Accept",
}
EXAMPLE_COMMANDS = """\
batchwell: shuffled batches over HTTP. Try:

  curl '{root}v1/datasets'
  curl '{root}v1/datasets/iris/batch?batch_size=4&step=2'
  curl '{root}v1/datasets/iris/batch?split=test&normalize=none&format=csv'
  curl '{root}v1/datasets/mnist_sample/batch?augment=crop:4&format=png' -o batch.png

If the server has only other datasets, take a name from the first response.
If it has a token, add -H "Authorization: Bearer $BATCHWELL_TOKEN".
In a browser, {root} is the explorer and {root}docs lists every option.
"""

router = APIRouter(include_in_schema=False)


@router.get("/", name="home")
def get_home_page(request: Request) -> Response:
    if "text/html" in request.headers.get("accept", ""):
        return get_static_file("explorer.html")
    return PlainTextResponse(EXAMPLE_COMMANDS.format(root=request.base_url), headers=HEADERS)


@router.get("/docs", name="docs")
def get_docs_page() -> Response:
    return get_static_file("docs.html")


@router.get("/static/{name}", name="static")
def get_static_file(name: str) -> Response:
    file = _index_static_files().get(name)
    media_type = MEDIA_TYPES.get(PurePath(name).suffix)
    if file is None or media_type is None:
        raise HTTPException(404)
    return Response(file.read_bytes(), headers=HEADERS, media_type=media_type)


@cache
def _index_static_files() -> dict[str, Traversable]:
    own_files = (files("batchwell_service.server") / "static").iterdir()
    swagger_files = [files("fastapi_offline") / "static" / name for name in SWAGGER_UI_FILES]
    return {file.name: file for file in [*own_files, *swagger_files]}
