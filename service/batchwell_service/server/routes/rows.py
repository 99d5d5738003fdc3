"""The routes about single rows: their sources, their values, and the rows behind a leak count."""

from functools import partial
from math import prod
from typing import Any

import numpy as np
from fastapi import Request, Response
from pydantic import BaseModel, Field

from batchwell._core.arrays import Array
from batchwell._core.errors import BatchwellError
from batchwell._core.options import Options
from batchwell._core.schedule import Schedule
from batchwell_service import limits
from batchwell_service.sampling.order import Order
from batchwell_service.sampling.selection import Selection
from batchwell_service.server import rendering
from batchwell_service.server.executors import iterate_in
from batchwell_service.server.json_response import JsonLine
from batchwell_service.server.queries import LeaksQuery, OriginsQuery, RowQuery, parse_query
from batchwell_service.server.rendering.origins import (
    ORIGIN_COLUMNS,
    read_origin_column,
    render_origins,
)
from batchwell_service.server.responses import ChunkedResponse, coalesce_buffers
from batchwell_service.server.routes.common import (
    create_router,
    describe_route,
    get_executors,
    get_order_executor,
    get_selection_executor,
    load_dataset,
    load_selection,
)
from batchwell_service.storage.dataset import Dataset
from batchwell_service.storage.leaks import find_leak_pairs

_INDEX_PARAMETER = {
    "name": "index",
    "in": "path",
    "required": True,
    "description": "The row's `index`.",
    "schema": {"type": "integer", "minimum": 0, "examples": [0]},
}

router = create_router()


class Position(BaseModel):
    step: int
    shard: int
    offset: int = Field(description="The row's offset in that batch.")


class Row(BaseModel):
    index: int
    split: str | None = Field(description="The stored split.")
    file: str | None
    line: int
    id: str | None
    label: str | None = Field(description="The class name.")
    values: dict[str, Any] = Field(description="By field, as stored; null for images and masks.")
    position: Position | None = Field(description="Where the options first serve the row, if ever.")


class LeakPairs(BaseModel):
    total: int
    pairs: list[tuple[int, int]] = Field(description="A matching row, and the row that is counted.")


@router.get(
    "/{name}/rows",
    name="rows",
    summary="Trace rows to their source",
    **describe_route(OriginsQuery, ["application/json"]),
)
async def trace_rows(request: Request) -> Response:
    """The `index`, source `file`, `line` and `id` of each selected row, in stored order."""
    query = parse_query(OriginsQuery, request)
    if query.index is None:
        dataset, selection = await load_selection(request, query)
        list_indexes = partial(_list_indexes, dataset, selection, balance=query.balance)
        indexes = await get_selection_executor(request, dataset).run(list_indexes)
    elif ignored := query.model_fields_set - {"index", "fingerprint"}:
        raise BatchwellError(f"`index` names rows of any split, so `{min(ignored)}` has no effect.")
    else:
        dataset = await load_dataset(request, query.fingerprint)
        indexes = np.array([_parse_index(text, dataset) for text in query.index.split(",")])
    chunks = coalesce_buffers(render_origins(dataset.origins, indexes))
    return ChunkedResponse(iterate_in(get_executors(request).chunks, chunks), "application/json")


def _list_indexes(dataset: Dataset, selection: Selection, *, balance: bool) -> Array:
    if balance:
        return Order(dataset, selection, Options(shuffle=False, balance=True)).get_epoch(0)
    return selection.get_indexes(dataset)


def _parse_index(text: str, dataset: Dataset) -> int:
    if not (
        text.isascii() and text.isdigit() and len(text) <= 10 and int(text) < dataset.row_count
    ):
        raise BatchwellError(f"`index` must be from 0 to {dataset.row_count - 1:,}.")
    return int(text)


@router.get(
    "/{name}/rows/{index}",
    name="row",
    summary="Get one row",
    response_model=Row,
    responses={200: {"content": {"image/png": {}}}},
    **describe_route(RowQuery, path_parameters=[_INDEX_PARAMETER]),
)
async def get_row(request: Request) -> Response:
    """Its stored values, split and source, and the step at which the options serve it."""
    query = parse_query(RowQuery, request)
    dataset, selection = await load_selection(request, query)
    index = _parse_index(request.path_params["index"], dataset)
    if query.format == "png":
        render = partial(rendering.render_row_image, dataset, index, query.field)
        return Response(await get_executors(request).decoding.run(render), media_type="image/png")
    describe = partial(_describe_row, dataset, selection, query, index)
    return await get_order_executor(request, dataset).run(lambda: JsonLine(describe()))


def _describe_row(dataset: Dataset, selection: Selection, options: Options, index: int) -> Row:
    origin = {
        column: read_origin_column(dataset.origins, column, np.array([index]))[0]
        for column in ORIGIN_COLUMNS
    }
    splits = (split for split, indexes in dataset.splits.items() if index in indexes)
    return Row(
        **origin,
        split=next(splits, None),
        label=_read_class_name(dataset, index),
        values={name: _read_value(dataset, name, index) for name in dataset.info.fields},
        position=_find_position(dataset, selection, options, index),
    )


def _read_class_name(dataset: Dataset, index: int) -> str | None:
    if dataset.info.classes is None:
        return None
    label: int = _read_value(dataset, "y", index)
    return dataset.info.classes[label] if label >= 0 else None


def _read_value(dataset: Dataset, name: str, index: int) -> Any:
    field = dataset.info.get_field(name)
    if field.kind in ("image", "mask"):
        return None
    hint = "Request a batch with format=npz."
    limits.check_limit(prod(field.shape), limits.MAX_ROW_VALUES, "numbers in a row's field", hint)
    rows = dataset.read_array(name, np.array([index]))
    if rows.dtype.kind == "f":
        rows = rows.astype(str).astype(float)  # 5.1 as float32 would print as 5.099999904632568.
    return rows.tolist()[0]


def _find_position(
    dataset: Dataset, selection: Selection, options: Options, index: int
) -> Position | None:
    schedule = Schedule(options, selection.info.rows)
    offsets = Order(dataset, selection, options).find_positions(index, options.epoch)
    for offset in offsets.tolist():
        if location := schedule.locate_position(options.epoch * selection.info.rows + offset):
            return Position(**location._asdict())
    return None


@router.get(
    "/{name}/leaks",
    name="leaks",
    summary="List the rows behind a leak count",
    response_model=LeakPairs,
    **describe_route(LeaksQuery),
)
async def list_leak_pairs(request: Request) -> Response:
    """For each row that the count includes, its `index` and that of a row which it matches."""
    query = parse_query(LeaksQuery, request)
    dataset = await load_dataset(request, query.fingerprint)
    executor = get_selection_executor(request, dataset)
    pairs = await executor.run(partial(find_leak_pairs, dataset, query.key))
    page = pairs[query.offset : query.offset + query.limit]
    return JsonLine(LeakPairs(total=len(pairs), pairs=page.tolist()))
