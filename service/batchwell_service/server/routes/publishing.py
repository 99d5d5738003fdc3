"""The routes that add and remove datasets. AccessMiddleware has checked the write token."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from batchwell._core import wire
from batchwell._core.errors import BatchwellError
from batchwell._core.info import DatasetInfo
from batchwell._core.options import BaseOptions
from batchwell_service.server import problems
from batchwell_service.server.json_response import JsonLine
from batchwell_service.server.queries import UploadQuery, parse_query
from batchwell_service.server.routes.common import (
    create_router,
    describe_binary_body,
    describe_route,
    get_catalog,
    get_executors,
)
from batchwell_service.server.uploads.body import BlockingBody

KEEPALIVE_INTERVAL_SECONDS = 5

router = create_router()


@router.put(
    "/{name}",
    name="upload",
    summary="Add a dataset, or a version of one",
    response_model=DatasetInfo,
    responses={204: {"description": "With `validate_only`: the upload would be accepted."}},
    **describe_route(
        UploadQuery,
        request_body=describe_binary_body(wire.MEDIA_TYPE, "A header frame, then typed columns."),
    ),
)
async def upload_dataset(request: Request) -> Response:
    """Needs the write token. A failed upload changes nothing."""
    query = parse_query(UploadQuery, request)
    _check_readable(request)
    max_bytes = request.app.state.settings.max_upload_bytes
    body = BlockingBody(request, max_bytes)
    loop = asyncio.get_running_loop()
    received: asyncio.Future[Any] = loop.create_future()
    on_received = partial(loop.call_soon_threadsafe, received.set_result, None)

    def ingest() -> dict[str, Any] | None:
        # Imported on first use: a server that only reads needs none of the pipeline.
        from batchwell_service.server.uploads.ingestion import ingest_upload

        name = request.path_params["name"]
        return ingest_upload(get_catalog(request), name, query, body, max_bytes, on_received)

    ingestion: asyncio.Future[Any] = asyncio.create_task(get_executors(request).uploads.run(ingest))
    await asyncio.wait([ingestion, received], return_when=asyncio.FIRST_COMPLETED)
    await asyncio.wait([ingestion], timeout=KEEPALIVE_INTERVAL_SECONDS)
    if not ingestion.done():
        headers = {"X-Accel-Buffering": "no"}
        return StreamingResponse(_iter_delayed_body(ingestion), 200, headers, JsonLine.media_type)
    result = ingestion.result()
    return Response(status_code=204) if result is None else JsonLine(result)


async def _iter_delayed_body(ingestion: asyncio.Future[Any]) -> AsyncIterator[bytes | memoryview]:
    """Send newlines until the result exists, so that neither client nor proxy times out."""
    while not ingestion.done():
        yield b"\n"
        await asyncio.wait([ingestion], timeout=KEEPALIVE_INTERVAL_SECONDS)
    try:
        yield JsonLine(ingestion.result()).body
    except Exception as error:
        yield problems.create_problem_response(problems.to_reported_error(error)).body


def _check_readable(request: Request) -> None:
    if request.state.public_only:
        raise BatchwellError(
            "Without a read token, this server serves only the public built-in datasets at this "
            "address, so it accepts no writes here. Set BATCHWELL_TOKEN on the server.",
            "read_only",
        )


@router.delete(
    "/{name}",
    name="remove",
    summary="Remove a dataset",
    status_code=204,
    response_class=Response,
    **describe_route(BaseOptions),
)
async def remove_dataset(request: Request) -> Response:
    """Needs the write token. Deletes every version."""
    parse_query(BaseOptions, request)
    _check_readable(request)
    catalog, name = get_catalog(request), request.path_params["name"]
    catalog.check_writable(name)
    await run_in_threadpool(catalog.store.remove, name)
    return Response(status_code=204)
