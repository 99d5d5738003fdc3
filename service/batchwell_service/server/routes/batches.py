"""The routes that serve batches, streams and stored rows."""

from collections.abc import AsyncIterator, Iterator, Sequence
from functools import partial

import numpy as np
from fastapi import Request, Response
from starlette.background import BackgroundTask
from starlette.requests import ClientDisconnect
from zstandard import ZstdCompressionParameters

from batchwell._core import wire
from batchwell._core.arrays import Array
from batchwell._core.errors import BatchwellError
from batchwell._core.limits import MAX_BLOCK_ROWS
from batchwell._core.schedule import StepRange
from batchwell_service import limits
from batchwell_service.sampling.batch_producer import BatchProducer
from batchwell_service.sampling.field_names import (
    add_mask_names,
    get_default_block_names,
    resolve_batch_names,
)
from batchwell_service.sampling.frames import iter_stored_frames
from batchwell_service.server import compression, metrics, rendering
from batchwell_service.server.executors import Executor, LimitedExecutor, iterate_in
from batchwell_service.server.queries import BatchQuery, StoredQuery, StreamQuery, parse_query
from batchwell_service.server.responses import BufferedResponse, ChunkedResponse, coalesce_buffers
from batchwell_service.server.routes.common import (
    create_router,
    describe_binary_body,
    describe_route,
    get_executors,
    get_order_executor,
    load_dataset,
    load_selection,
)
from batchwell_service.server.streams import PassFrames, create_frame_response, is_large, load_order
from batchwell_service.storage.dataset import Dataset

router = create_router()


@router.get(
    "/{name}/batch",
    name="batch",
    summary="Get one batch",
    **describe_route(BatchQuery, rendering.MEDIA_TYPES.values()),
)
async def get_batch(request: Request) -> Response:
    """Batch `step` of a pass. The same URL always gives the same batch."""
    query = parse_query(BatchQuery, request)
    accepts_msgpack = wire.MEDIA_TYPE in request.headers.get("accept", "")
    format = query.format or ("msgpack" if accepts_msgpack else "json")
    dataset, selection = await load_selection(request, query)
    names = resolve_batch_names(selection.info, query, query.fields)
    if format == "png" and query.fields is None:
        names = add_mask_names(selection.info, names)
    producer = BatchProducer(dataset, selection, query, names)
    step_range = producer.schedule.get_step_range(query.step)
    if not producer.order.is_cached(step_range):
        await load_order(producer, step_range, get_order_executor(request, dataset))
    metrics.ROWS.labels(dataset.info.name).inc(step_range.rows)

    if format == "msgpack" and producer.has_small_batches:
        return await _create_buffered_batch_response(request, producer, step_range)

    body = rendering.render_batch(format, producer, step_range)
    headers = {"Vary": "Accept"}
    if isinstance(body, wire.EncodedMap):
        headers["Content-Length"] = str(body.nbytes)
    is_sheet = format == "png"
    executor = get_executors(request).sheets if is_sheet else _select_executor(request, producer)
    chunks = iterate_in(executor, coalesce_buffers(body))
    return ChunkedResponse(chunks, rendering.MEDIA_TYPES[format], headers)


async def _create_buffered_batch_response(
    request: Request, producer: BatchProducer, step_range: StepRange
) -> Response:
    render = partial(rendering.render_small_batch, producer, step_range)
    if _builds_quickly(producer):
        body = render()
    else:
        body = await _select_executor(request, producer).run(render)
    headers = {"Vary": "Accept", "Content-Length": str(body.nbytes)}
    return BufferedResponse(coalesce_buffers(body), wire.MEDIA_TYPE, headers)


def _builds_quickly(producer: BatchProducer) -> bool:
    """Return whether building a chunk is cheap enough for the event loop."""
    return producer.is_compiled and not (producer.has_encoded_fields or is_large(producer.dataset))


def _select_executor(request: Request, producer: BatchProducer) -> Executor:
    """Return the executor for chunks that `producer` transforms."""
    if producer.schedule.batch_size > MAX_BLOCK_ROWS:  # Its later chunks may need a shuffle.
        return get_order_executor(request, producer.dataset)
    executors = get_executors(request)
    return executors.decoding if producer.has_encoded_fields else executors.chunks


@router.get(
    "/{name}/stream",
    name="stream",
    summary="Stream a pass",
    **describe_route(StreamQuery, [wire.MEDIA_TYPE]),
)
async def stream_pass(request: Request) -> Response:
    """A sequence of msgpack maps: a header, the data, and an end marker that a cut stream lacks."""
    query = parse_query(StreamQuery, request)
    dataset, selection = await load_selection(request, query)
    if query.content == "batches":
        names = resolve_batch_names(selection.info, query, query.fields)
    else:
        only_labels = query.content == "index"
        names = query.fields or get_default_block_names(selection.info, only_labels=only_labels)
    producer = BatchProducer(dataset, selection, query, names, query.stop)
    if query.step > producer.schedule.steps:  # Resuming just after the last step is valid.
        raise producer.schedule.create_out_of_range_error(query.step)

    parameters = await _negotiate_compression(request, dataset, producer.builder.stored_names)
    may_be_slow = query.content == "decoded" or (
        query.content == "batches" and not _builds_quickly(producer)
    )
    if may_be_slow or producer.schedule.batch_size > MAX_BLOCK_ROWS:
        executor = _select_executor(request, producer)
    else:
        executor = _select_read_executor(request, dataset, compresses=parameters is not None)
    order_executor = get_order_executor(request, dataset)
    frames = PassFrames(producer, query, wire.compute_checksum(request.query_params))
    response = create_frame_response(frames.iter_segments(order_executor), executor, parameters)
    if query.shuffle and query.stop is None:
        response.background = BackgroundTask(_prefetch_next_epoch, producer, frames, order_executor)
    return response


async def _prefetch_next_epoch(
    producer: BatchProducer, frames: PassFrames, executor: LimitedExecutor
) -> None:
    """A client that has read a whole pass is about to request the next one."""
    if frames.is_complete and not executor.semaphore.locked():
        position = (producer.options.epoch + 1) * producer.info.rows
        await load_order(producer, StepRange.from_position(position, 1), executor)


@router.post(
    "/{name}/stored",
    name="stored",
    summary="Fetch stored rows",
    **describe_route(
        StoredQuery,
        [wire.MEDIA_TYPE],
        request_body=describe_binary_body(
            "application/octet-stream", "Each row's `index`, as a little-endian uint32."
        ),
    ),
)
async def fetch_stored_rows(request: Request) -> Response:
    """The stored fields (by default `x`) of the given rows, for clients that keep a cache."""
    query = parse_query(StoredQuery, request)
    dataset = await load_dataset(request, query.fingerprint)
    default_names = ("x",) if dataset.info.roles.x else dataset.info.fields
    names = [name for name in query.fields or default_names if name != "index"]
    for name in names:
        dataset.info.get_field(name)  # Rejects an unknown name before the response starts.
    indexes = await _read_indexes(request, dataset)

    async def iter_segments() -> AsyncIterator[Iterator[wire.Frame]]:
        yield iter_stored_frames(dataset, names, indexes, with_index=query.fields is not None)

    parameters = await _negotiate_compression(request, dataset, names)
    executor = _select_read_executor(request, dataset, compresses=parameters is not None)
    return create_frame_response(iter_segments(), executor, parameters)


async def _read_indexes(request: Request, dataset: Dataset) -> Array:
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            limits.check_limit(
                len(body), 4 * MAX_BLOCK_ROWS, "bytes in a request", "Request fewer rows."
            )
    except ClientDisconnect:
        raise BatchwellError("The request body is truncated.") from None
    if len(body) % 4 or (np.frombuffer(body, "<u4") >= dataset.row_count).any():
        raise BatchwellError(f"The body must be uint32 row indexes below {dataset.row_count:,}.")
    return np.frombuffer(body, "<u4")


async def _negotiate_compression(
    request: Request, dataset: Dataset, names: Sequence[str]
) -> ZstdCompressionParameters | None:
    if not compression.accepts_zstd(request.headers.get("accept-encoding", "")):
        return None
    select = partial(compression.select_parameters, dataset, names)
    return await get_executors(request).chunks.run(select)


def _select_read_executor(request: Request, dataset: Dataset, *, compresses: bool) -> Executor:
    """Return the executor for chunks that take little more than reading their rows."""
    executors = get_executors(request)
    return executors.chunks if compresses or is_large(dataset) else executors.loop
