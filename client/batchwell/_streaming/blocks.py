"""Stored rows from the server, exactly once and in order across any number of reconnections."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from batchwell._core import wire
from batchwell._core.arrays import Array, InputRows, RowSpec, gather_rows
from batchwell._core.errors import BatchwellError
from batchwell._core.info import SelectionInfo
from batchwell._core.limits import MAX_BLOCK_ROWS
from batchwell._core.options import Options
from batchwell._core.schedule import Schedule, StepRange
from batchwell._streaming.rows import RowsByField, slice_rows
from batchwell._transport.replica import Replica
from batchwell._transport.retry import ReplicaSet

# After a failure the client requests smaller blocks, and full ones again after this many.
REDUCED_BLOCK_COUNT = 64
MAX_ENCODED_FIELD_BYTES = 2**32 - 1  # In one frame: the limit of a msgpack bin 32.
INDEX_SPEC = RowSpec(np.dtype(np.uint32))

# By stored field name. None stands for encoded images.
StoredSpecs: TypeAlias = Mapping[str, RowSpec | None]
MappedRowsOpener: TypeAlias = Callable[[Array], AbstractContextManager[Mapping[str, InputRows]]]


class RemoteDataset(NamedTuple):
    """A selection of one version of a dataset, and where to request it."""

    replicas: ReplicaSet
    path: str
    info: SelectionInfo


class StoredBlock(NamedTuple):
    """The stored rows of consecutive steps."""

    step_range: StepRange
    indexes: Array
    rows: RowsByField
    # Takes `indexes`, and provides the fields that `rows` lacks from the cache's mapped files.
    open_mapped_rows: MappedRowsOpener | None = None

    @contextmanager
    def open_rows(self) -> Iterator[Mapping[str, InputRows]]:
        """Yield the rows of all fields, which are only valid within the context."""
        if self.open_mapped_rows is None:
            yield self.rows
        else:
            with self.open_mapped_rows(self.indexes) as mapped_rows:
                yield {**self.rows, **mapped_rows}

    def load_rows(self) -> RowsByField:
        """Return the rows of all fields, in memory."""
        with self.open_rows() as rows:
            return {name: gather_rows(values) for name, values in rows.items()}

    def split_steps(self, max_rows: int) -> Iterator["StoredBlock"]:
        """Yield smaller views of this block, each of at least one step."""
        start = 0
        for step_range in self.step_range.split_steps(max_rows):
            stop = start + step_range.rows
            rows = slice_rows(self.rows, start, stop)
            yield StoredBlock(step_range, self.indexes[start:stop], rows, self.open_mapped_rows)
            start = stop


@dataclass
class BlockStream:
    """The steps in `steps` of one pass, with the fields in `specs`."""

    dataset: RemoteDataset
    options: Options
    schedule: Schedule
    steps: range  # Those that have not been yielded yet.
    specs: StoredSpecs
    block_rows: int
    content: Literal["stored", "decoded"] = "stored"
    replica: Replica | None = None  # The one to try first, and afterwards the one last used.

    def __iter__(self) -> Iterator[StoredBlock]:
        self._consecutive_failures = 0
        return self.dataset.replicas.iterate_with_retry(self._read_remaining_steps, self.replica)

    def _read_remaining_steps(self, replica: Replica) -> Iterator[StoredBlock]:
        self.replica = replica
        while self.steps:
            max_block_count = REDUCED_BLOCK_COUNT if self._consecutive_failures else None
            yield from islice(self._request_blocks(replica), max_block_count)

    def _request_blocks(self, replica: Replica) -> Iterator[StoredBlock]:
        # Smaller blocks get through a link that fails before a large one has arrived.
        max_rows = max(1, min(self.block_rows, MAX_BLOCK_ROWS) >> self._consecutive_failures)
        self._consecutive_failures += 1
        query = self._create_query(max_rows)
        max_bytes = _get_max_frame_bytes(self.specs, max(max_rows, self.schedule.batch_size))
        frames = replica.iter_frames(f"{self.dataset.path}/stream", query, max_bytes)
        self._check_header(next(frames, {}), query, replica)

        for frame in frames:
            block = self._parse_block(frame)
            remaining_steps = self.steps[block.step_range.steps :]
            # A consumer that counts its steps never resumes this generator after the last block,
            # so read the end marker first. That also frees the connection.
            if not remaining_steps and next(frames, None) is not None:
                raise wire.create_malformed_error("the stream continues after its last step")
            self.steps, self._consecutive_failures = remaining_steps, 0
            yield block
        if self.steps:
            raise wire.create_malformed_error(f"the stream ended before step {self.steps[0]:,}")

    def _create_query(self, max_rows: int) -> dict[str, str]:
        query = self.options.to_query() | {
            "content": self.content,
            "fields": ",".join(["index", *self.specs]),
            "step": str(self.steps.start),
            "every": str(self.steps.step),
            "block": str(max_rows),
        }
        is_partial = self.steps[-1] + self.steps.step < self.schedule.steps
        if is_partial:
            query["stop"] = str(self.steps[-1] + 1)
        return query

    def _check_header(self, header: wire.Frame, query: Mapping[str, str], replica: Replica) -> None:
        if header.get("protocol", wire.PROTOCOL) != wire.PROTOCOL:
            raise BatchwellError(
                f"{replica.url} uses protocol {header['protocol']}, and this client "
                f"{wire.PROTOCOL}. Install the same release of batchwell on both.",
                "bad_response",
            )
        wire.verify_checksum(header.get("query_checksum"), query)
        if header.get("fingerprint") != self.dataset.info.fingerprint:
            raise wire.create_malformed_error("the stream lacks this dataset's header")

    def _parse_block(self, frame: wire.Frame) -> StoredBlock:
        step, step_count = self.steps.start, frame.get("steps")
        if not isinstance(step_count, int) or frame.get("step") != step:
            raise wire.create_malformed_error(f"expected the block of step {step:,}")
        max_rows = min(step_count, len(self.steps)) * self.schedule.batch_size
        step_range = self.schedule.get_step_range(step, max_rows, self.steps.step)
        indexes = wire.get_checked_array(frame, "index", INDEX_SPEC, step_range.rows)
        if indexes.max(initial=0) >= self.dataset.info.dataset_rows:
            raise wire.create_malformed_error("a row index is out of range")
        rows = _parse_rows(frame, self.specs, step_range.rows, self.dataset.info)
        return StoredBlock(step_range, indexes, rows)


class RowDownload:
    """The stored rows at `indexes`, in chunks of the server's choice."""

    def __init__(self, dataset: RemoteDataset, specs: StoredSpecs, indexes: Array) -> None:
        self._dataset = dataset
        self._specs = specs
        self._remaining_indexes = indexes
        self._max_request_rows = MAX_BLOCK_ROWS

    def __iter__(self) -> Iterator[RowsByField]:
        return self._dataset.replicas.iterate_with_retry(self._read_remaining_rows)

    def _read_remaining_rows(self, replica: Replica) -> Iterator[RowsByField]:
        while len(self._remaining_indexes):
            yield from self._request_rows(replica)

    def _request_rows(self, replica: Replica) -> Iterator[RowsByField]:
        requested = self._remaining_indexes[: self._max_request_rows]
        frame_rows = max(1, wire.CHUNK_BYTES // get_array_row_bytes(self._specs))
        # If not even one frame arrives, the next request is for a smaller one.
        self._max_request_rows = max(1, min(len(requested), frame_rows) // 2)
        query = {"fingerprint": self._dataset.info.fingerprint, "fields": ",".join(self._specs)}
        max_bytes = _get_max_frame_bytes(self._specs, len(requested))
        body = requested.astype("<u4").tobytes()
        frames = replica.iter_frames(f"{self._dataset.path}/stored", query, max_bytes, body)

        for frame in frames:
            row_count = frame.get("rows")
            if not isinstance(row_count, int) or row_count < 1:
                raise wire.create_malformed_error("a frame has no row count")
            indexes = wire.get_checked_array(frame, "index", INDEX_SPEC, row_count)
            if not np.array_equal(indexes, requested[:row_count]):
                raise wire.CorruptResponseError("it has other rows than were requested")
            rows = _parse_rows(frame, self._specs, row_count, self._dataset.info)
            requested = requested[row_count:]
            if not len(requested) and next(frames, None) is not None:
                raise wire.create_malformed_error("it has more rows than were requested")
            self._remaining_indexes = self._remaining_indexes[row_count:]
            self._max_request_rows = MAX_BLOCK_ROWS
            yield rows
        if len(requested):
            raise wire.create_malformed_error("it has fewer rows than were requested")


def get_array_row_bytes(specs: StoredSpecs) -> int:
    """Return the size of a row on the wire, with its index and without encoded images."""
    return INDEX_SPEC.row_bytes + sum(spec.row_bytes for spec in specs.values() if spec)


def _get_max_frame_bytes(specs: StoredSpecs, row_count: int) -> int:
    encoded_field_count = sum(spec is None for spec in specs.values())
    return row_count * get_array_row_bytes(specs) + encoded_field_count * MAX_ENCODED_FIELD_BYTES


def _parse_rows(
    frame: wire.Frame, specs: StoredSpecs, row_count: int, info: SelectionInfo
) -> RowsByField:
    rows = {}
    for name, spec in specs.items():
        encoded = spec is None
        values = wire.get_checked_rows(frame, name, spec or INDEX_SPEC, row_count, encoded=encoded)
        classes = info.fields[name].classes
        if classes is not None and isinstance(values, np.ndarray):
            _check_labels(values, len(classes))
        rows[name] = values
    return rows


def _check_labels(labels: Array, class_count: int) -> None:
    if labels.min(initial=0) < -1 or labels.max(initial=0) >= class_count:
        raise wire.create_malformed_error("a class index is out of range")
