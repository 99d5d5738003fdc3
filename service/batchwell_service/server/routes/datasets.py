"""The routes that describe datasets, their versions and selections."""

from functools import partial

import numpy as np
from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from batchwell._core.errors import BatchwellError
from batchwell._core.info import DatasetInfo, SelectionInfo, SplitInfo, Status, VersionInfo
from batchwell._core.options import BaseOptions, SelectOptions
from batchwell._core.schema import Stats
from batchwell_service.sampling.selection import Selection, get_selection
from batchwell_service.server.access import is_dataset_visible
from batchwell_service.server.json_response import JsonLine
from batchwell_service.server.queries import VersionQuery, parse_query
from batchwell_service.server.routes.common import (
    create_router,
    describe_route,
    get_catalog,
    get_selection_executor,
    load_selection,
)
from batchwell_service.storage.dataset import Dataset

router = create_router()


class Summary(BaseModel):
    """The sizes and statistics of a dataset under the options that select rows."""

    selection: SplitInfo
    splits: dict[str, SplitInfo] = Field(description="Under `fold`, `classes` and `partition`.")
    classes: list[str] | None
    stats: Stats | None = Field(description="Of `x`.")


@router.get(
    "", name="datasets", summary="List the datasets", response_model=list[DatasetInfo | Status]
)
async def list_datasets(request: Request) -> Response:
    """Each with its status: ready, preparing, or unavailable and why."""
    parse_query(BaseOptions, request)
    return await run_in_threadpool(_render_dataset_list, request)


def _render_dataset_list(request: Request) -> Response:
    statuses = get_catalog(request).describe_all()
    return JsonLine([status for status in statuses if is_dataset_visible(request, status.name)])


@router.get(
    "/{name}",
    name="info",
    summary="Describe a dataset",
    response_model=DatasetInfo | Status,
    **describe_route(VersionQuery),
)
async def describe_dataset(request: Request) -> Response:
    """Its fields, classes, splits, statistics and leak report, or why it is not ready."""
    fingerprint = parse_query(VersionQuery, request).fingerprint
    name = request.path_params["name"]
    return JsonLine(await run_in_threadpool(get_catalog(request).describe, name, fingerprint))


@router.get(
    "/{name}/versions",
    name="versions",
    summary="List the versions",
    response_model=list[VersionInfo],
    **describe_route(BaseOptions),
)
async def list_versions(request: Request) -> Response:
    """Newest first. The option `fingerprint` of the other routes selects one."""
    parse_query(BaseOptions, request)
    name = request.path_params["name"]
    return JsonLine(await run_in_threadpool(get_catalog(request).list_versions, name))


@router.get(
    "/{name}/selection",
    name="selection",
    summary="Describe a selection",
    response_model=SelectionInfo,
    **describe_route(SelectOptions),
)
async def describe_selection(request: Request) -> Response:
    """How many rows the options select, and the statistics that normalize them."""
    _, selection = await load_selection(request, parse_query(SelectOptions, request))
    return JsonLine(selection.info)


@router.get(
    "/{name}/summary",
    name="summary",
    summary="Count the rows of a selection",
    response_model=Summary,
    **describe_route(SelectOptions),
)
async def summarize_selection(request: Request) -> Response:
    """The rows of each class in the selection, and in each split under the same options."""
    options = parse_query(SelectOptions, request)
    dataset, selection = await load_selection(request, options)
    executor = get_selection_executor(request, dataset)
    return JsonLine(await executor.run(partial(_compute_summary, dataset, selection, options)))


def _compute_summary(dataset: Dataset, selection: Selection, options: SelectOptions) -> Summary:
    classes = selection.info.classes
    fold_splits = ("train", "val") if options.fold else ()
    splits = {}
    for split in dict.fromkeys([*fold_splits, *dataset.info.splits]):
        try:
            split_selection = get_selection(dataset, options.replace(split=split, balance=False))
            splits[split] = _count_rows(dataset, split_selection)
        except BatchwellError as error:
            if error.code != "bad_option":  # Otherwise the options select no row of this split.
                raise
            splits[split] = SplitInfo(rows=0, class_counts=[0] * len(classes) if classes else None)
    return Summary(
        selection=_count_rows(dataset, selection),
        splits=splits,
        classes=classes,
        stats=selection.info.x_stats,
    )


def _count_rows(dataset: Dataset, selection: Selection) -> SplitInfo:
    if selection.info.classes is None:
        return SplitInfo(rows=selection.info.rows, class_counts=None)
    labels = np.asarray(selection.read_rows(dataset, "y", selection.get_indexes(dataset)))
    class_counts = np.bincount(labels[labels >= 0], minlength=len(selection.info.classes))
    return SplitInfo(rows=selection.info.rows, class_counts=class_counts.tolist())
