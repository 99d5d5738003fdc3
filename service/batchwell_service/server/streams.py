"""Frames as a response body: encoded, compressed, and ended by an error frame on failure."""

from collections.abc import AsyncIterator, Iterator
from functools import partial
from itertools import chain

from zstandard import ZstdCompressionParameters

from batchwell._core import wire
from batchwell._core.limits import MAX_BLOCK_ROWS
from batchwell._core.schedule import StepRange
from batchwell._core.wire import Buffer, Frame
from batchwell_service.sampling import frames
from batchwell_service.sampling.batch_producer import BatchProducer
from batchwell_service.server import metrics, problems
from batchwell_service.server.compression import compress_chunk
from batchwell_service.server.executors import Executor, iterate_in
from batchwell_service.server.queries import StreamQuery
from batchwell_service.server.responses import ChunkedResponse, coalesce_buffers
from batchwell_service.storage.dataset import Dataset

MAX_SMALL_DATASET_ROWS = 250_000
MAX_SMALL_DATASET_BYTES = 1 << 30


class PassFrames:
    """The frames of one pass, in segments that need no shuffle while they are produced."""

    def __init__(self, producer: BatchProducer, query: StreamQuery, query_checksum: str) -> None:
        self.is_complete = False
        self._producer = producer
        self._content = query.content
        self._header: Frame | None = frames.create_header_frame(producer, query_checksum)
        self._row_counter = metrics.ROWS.labels(producer.dataset.info.name)
        max_rows = frames.count_range_rows(producer, query.content, query.block)
        self._step_ranges = producer.schedule.iter_step_ranges(query.step, max_rows, query.every)
        self._next_range = next(self._step_ranges, None)

    async def iter_segments(self, order_executor: Executor) -> AsyncIterator[Iterator[Frame]]:
        while not self.is_complete:
            if self._next_range is not None:
                await load_order(self._producer, self._next_range, order_executor)
            yield self._iter_segment()

    def _iter_segment(self) -> Iterator[Frame]:
        if self._header is not None:
            yield self._header
            self._header = None
        while (step_range := self._next_range) is not None:
            self._next_range = next(self._step_ranges, None)
            self._read_ahead()
            self._row_counter.inc(step_range.rows)
            yield from frames.iter_data_frames(self._producer, self._content, step_range)
            if self._next_range and not self._producer.order.is_cached(self._next_range):
                return
        yield wire.END_FRAME
        self.is_complete = True

    def _read_ahead(self) -> None:
        producer, step_range = self._producer, self._next_range
        if step_range is None or not is_large(producer.dataset):
            return
        if step_range.rows <= MAX_BLOCK_ROWS and producer.order.is_cached(step_range):
            indexes = producer.order.get_indexes(step_range)
            producer.dataset.read_ahead(producer.builder.stored_names, indexes)


async def load_order(producer: BatchProducer, step_range: StepRange, executor: Executor) -> None:
    """Compute the order at the start of `step_range` in `executor`, unless it is cached."""
    first_chunk = next(step_range.iter_chunks(MAX_BLOCK_ROWS))
    if not producer.order.is_cached(first_chunk):
        await executor.run(partial(producer.order.get_indexes, first_chunk))


def create_frame_response(
    segments: AsyncIterator[Iterator[Frame]],
    executor: Executor,
    compression: ZstdCompressionParameters | None,
) -> ChunkedResponse:
    headers = {"Vary": "Accept-Encoding"}
    if compression is not None:
        headers["Content-Encoding"] = "zstd"
    return ChunkedResponse(_iter_body(segments, executor, compression), wire.MEDIA_TYPE, headers)


async def _iter_body(
    segments: AsyncIterator[Iterator[Frame]],
    executor: Executor,
    compression: ZstdCompressionParameters | None,
) -> AsyncIterator[Buffer]:
    try:
        async for segment in segments:
            async for chunk in iterate_in(executor, _encode_frames(segment, compression)):
                yield chunk
    except Exception as error:
        for chunk in _encode_frames(iter([create_error_frame(error)]), compression):
            yield chunk


def _encode_frames(
    segment: Iterator[Frame], compression: ZstdCompressionParameters | None
) -> Iterator[Buffer]:
    chunks = coalesce_buffers(chain.from_iterable(map(wire.encode_frame, segment)))
    if compression is None:
        return chunks
    return (compress_chunk(chunk, compression) for chunk in chunks)


def create_error_frame(error: Exception) -> Frame:
    error = problems.to_reported_error(error)
    metrics.ERRORS.labels(error.code).inc()
    return {"type": "error", "code": error.code, "detail": str(error)}


def is_large(dataset: Dataset) -> bool:
    """Return whether reading rows may wait for the disk, which the event loop must not do."""
    stored_bytes = sum(rows.nbytes for rows in dataset.field_rows.values())
    return dataset.row_count > MAX_SMALL_DATASET_ROWS or stored_bytes > MAX_SMALL_DATASET_BYTES
