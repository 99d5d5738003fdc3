"""The frames of a stream, and of a request for stored rows."""

from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias

from batchwell._core import wire
from batchwell._core.arrays import Array, iter_chunk_slices
from batchwell._core.schedule import StepRange
from batchwell._core.wire import Frame
from batchwell_service.sampling.batch_producer import (
    BatchProducer,
    count_chunk_rows,
    estimate_row_bytes,
)
from batchwell_service.storage.dataset import Dataset

Content: TypeAlias = Literal["batches", "stored", "index", "decoded"]

MAX_ENCODED_BLOCK_BYTES = 3 << 20  # The client does not know the files' sizes in advance.


def create_header_frame(producer: BatchProducer, query_checksum: str) -> Frame:
    return {
        "type": "header",
        "protocol": wire.PROTOCOL,
        "fingerprint": producer.info.fingerprint,
        "rows": producer.info.rows,
        "steps": None if producer.schedule.is_endless else producer.schedule.steps,
        "query_checksum": query_checksum,
    }


def count_range_rows(producer: BatchProducer, content: Content, max_block_rows: int) -> int:
    """Return the most rows that one step range of a stream should have."""
    if content == "batches":
        return count_chunk_rows(producer.builder.widest_row_bytes)
    if not producer.has_encoded_fields:
        return max_block_rows
    row_bytes = estimate_row_bytes(producer.dataset, producer.builder.stored_names)
    return min(max_block_rows, count_chunk_rows(row_bytes, MAX_ENCODED_BLOCK_BYTES))


def iter_data_frames(
    producer: BatchProducer, content: Content, step_range: StepRange
) -> Iterator[Frame]:
    if content != "batches":
        block = producer.create_lazy_block(step_range, decode=content == "decoded")
        extent = {"step": step_range.step, "steps": step_range.steps}
        yield {"type": "block", **extent, **wire.nest_fields(block)}
        return
    batches: Iterator[dict[str, wire.ChunkedArray]]
    if producer.has_small_batches:
        batches = producer.build_batches(step_range)
    else:
        batches = map(producer.create_lazy_batch, step_range.split_steps(max_rows=1))
    for step, batch in zip(step_range.step_numbers, batches, strict=True):
        yield {"type": "batch", "step": step, **wire.nest_fields(batch)}


def iter_stored_frames(
    dataset: Dataset, names: Sequence[str], indexes: Array, *, with_index: bool
) -> Iterator[Frame]:
    """Yield the stored fields `names` of the rows at `indexes`, and the end marker."""
    row_bytes = estimate_row_bytes(dataset, names)
    for chunk in iter_chunk_slices(len(indexes), row_bytes, wire.CHUNK_BYTES):
        next_chunk = slice(chunk.stop, 2 * chunk.stop - chunk.start)
        dataset.read_ahead(names, indexes[next_chunk])
        fields = {"index": wire.to_chunked_rows(indexes[chunk])} if with_index else {}
        for name in names:
            fields[name] = wire.to_chunked_rows(dataset.read_rows(name, indexes[chunk]))
        yield {"type": "rows", "rows": chunk.stop - chunk.start, **wire.nest_fields(fields)}
    yield wire.END_FRAME
