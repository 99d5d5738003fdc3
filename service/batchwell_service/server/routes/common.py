"""What the routes share: their OpenAPI declaration, and the lookup of datasets and selections."""

from collections.abc import Callable, Coroutine, Iterable
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute

from batchwell._core.options import BaseOptions, SelectOptions
from batchwell_service.sampling.selection import Selection, get_cached_selection, get_selection
from batchwell_service.server import problems
from batchwell_service.server.catalog import Catalog
from batchwell_service.server.executors import Executors, LimitedExecutor
from batchwell_service.server.json_response import JsonLine
from batchwell_service.server.queries import describe_parameters
from batchwell_service.storage.dataset import Dataset

_NAME_PARAMETER = {
    "name": "name",
    "in": "path",
    "required": True,
    "description": "The dataset.",
    "schema": {"type": "string", "examples": ["iris", "mnist_sample"]},
}


class DirectRoute(APIRoute):
    """Calls its endpoint directly: FastAPI's handler takes longer than building a small batch."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        return self.endpoint


def create_router() -> APIRouter:
    content = {problems.MEDIA_TYPE: {"schema": problems.Problem.model_json_schema()}}
    problem = {"description": "A problem", "content": content}
    return APIRouter(
        prefix="/v1/datasets",
        route_class=DirectRoute,
        default_response_class=JsonLine,
        responses={"4XX": problem, "503": problem},
    )


def describe_route(
    query_model: type[BaseOptions],
    media_types: Iterable[str] = (),
    *,
    path_parameters: Iterable[dict[str, Any]] = (),
    request_body: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Return the OpenAPI arguments of a route about one dataset."""
    parameters = [_NAME_PARAMETER, *path_parameters, *describe_parameters(query_model)]
    operation: dict[str, Any] = {"parameters": parameters}
    if request_body is not None:
        operation["requestBody"] = request_body
    arguments: dict[str, Any] = {"openapi_extra": operation}
    content: dict[str, Any] = {media_type.split(";")[0]: {} for media_type in media_types}
    if content:
        arguments |= {"response_class": Response, "responses": {200: {"content": content}}}
    return arguments


def describe_binary_body(media_type: str, description: str) -> dict[str, Any]:
    schema = {"type": "string", "format": "binary"}
    return {"description": description, "content": {media_type: {"schema": schema}}}


def get_catalog(request: Request) -> Catalog:
    catalog: Catalog = request.app.state.catalog
    return catalog


def get_executors(request: Request) -> Executors:
    executors: Executors = request.app.state.executors
    return executors


def get_selection_executor(request: Request, dataset: Dataset) -> LimitedExecutor:
    return get_executors(request).get_sampling_executor("selection", dataset.identity)


def get_order_executor(request: Request, dataset: Dataset) -> LimitedExecutor:
    return get_executors(request).get_sampling_executor("order", dataset.identity)


async def load_dataset(request: Request, fingerprint: str | None) -> Dataset:
    catalog, name = get_catalog(request), request.path_params["name"]
    dataset = catalog.peek(name, fingerprint)
    return dataset or await run_in_threadpool(catalog.get, name, fingerprint)


async def load_selection(request: Request, options: SelectOptions) -> tuple[Dataset, Selection]:
    dataset = await load_dataset(request, options.fingerprint)
    if selection := get_cached_selection(dataset, options):
        return dataset, selection
    # All ranks of a run ask for the same selection at once, and must not occupy a thread each.
    option_values = (getattr(options, name) for name in SelectOptions.model_fields)
    executor = get_executors(request).get_serial_executor(
        get_selection_executor(request, dataset), dataset.identity, *option_values
    )
    return dataset, await executor.run(partial(get_selection, dataset, options))
