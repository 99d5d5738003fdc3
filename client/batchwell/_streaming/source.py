"""`Source`: a selection of rows on a server, from which any pass can be read.

server or cache -> stored blocks -> BatchBuilder -> finished blocks -> transform -> batches
"""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count, repeat
from typing import Literal, NamedTuple, TypeAlias
from urllib.parse import urlencode

import numpy as np
from pydantic import ValidationError

from batchwell._core import hashing, wire
from batchwell._core.arrays import Array
from batchwell._core.errors import BatchwellError
from batchwell._core.info import SelectionInfo
from batchwell._core.limits import MAX_BLOCK_ROWS, check_batch_bytes
from batchwell._core.options import Options, SelectOptions
from batchwell._core.schedule import Schedule
from batchwell._core.threads import count_usable_cores
from batchwell._streaming.blocks import BlockStream, RemoteDataset, StoredBlock, get_array_row_bytes
from batchwell._streaming.cache.cached_pass import CachedPass, select_cached_fields
from batchwell._streaming.cache.dataset_cache import DatasetCache
from batchwell._streaming.cache.directory import CacheDirectory
from batchwell._streaming.lookahead import EpochLookahead
from batchwell._streaming.prefetch import prefetch
from batchwell._streaming.server_decoding import ParallelBlockStream
from batchwell._streaming.structure import Batch, Fields, Structure
from batchwell._transforms.builder import BatchBuilder, get_default_fields
from batchwell._transforms.fields import create_field_transform
from batchwell._transport.addresses import get_dataset_path
from batchwell._transport.retry import ReplicaSet

BLOCK_BYTES = 16 << 20  # Of finished rows: enough to amortize the Python overhead of a block.
DECODING_BLOCK_BYTES = 32 << 20  # Enough images to keep every thread, or a request, busy.
MAX_ENCODED_BLOCK_ROWS = 256  # The files' sizes are not known in advance.
FRAME_BYTES = 3_300_000  # Of stored rows: enough to amortize the overhead of a frame.
MIN_FRAME_COUNT = 16  # In each pass, client and server wait for each other for about one frame.
MIN_PREFETCHED_FRAME_COUNT = 4  # For a shorter pass, starting a thread costs more than it saves.

Transform: TypeAlias = Callable[[Batch, np.random.Generator], Batch]


@dataclass(frozen=True)
class ReadSettings:
    """The arguments of `Client.batches` that are not part of a URL's options."""

    fields: Fields | None = None
    transform: Transform | None = None
    cache_directory: CacheDirectory | None = None
    decode: Literal["client", "server"] = "client"
    num_threads: int | None = None


class FinishedBlock(NamedTuple):
    """Consecutive steps of a pass."""

    end_positions: Array  # The position after each step.
    arrays: list[Array]  # Per field, of shape (steps, batch size, ...), before `transform`.
    batches: Iterator[Batch]  # One per step, after `transform`.


class Source:
    """It keeps no position, so streams, views and worker processes can share it."""

    def __init__(
        self, replicas: ReplicaSet, name: str, options: Options, settings: ReadSettings
    ) -> None:
        self.name = name
        self.transform = settings.transform
        self._dataset = fetch_selection(replicas, name, options)
        self.info = self._dataset.info
        fields = get_default_fields(self.info) if settings.fields is None else settings.fields
        self._settings = replace(settings, fields=fields)
        self.structure = Structure(fields)
        self.builder = BatchBuilder(
            self.info,
            options,
            self.structure.fields,
            num_threads=settings.num_threads,
            is_decoded=settings.decode == "server",
        )
        self._check_fields(options)
        self.specs = [self.builder.specs[field] for field in self.structure.fields]
        self.x_shape = _get_x_shape(self.info, options)
        self._is_encoded = None in self.builder.stored_specs.values()
        self._needs_decoding = self._is_encoded or settings.decode == "server"
        self._has_spare_thread = (settings.num_threads or count_usable_cores()) > 1
        self._cache = self._create_cache()
        self._lookahead = EpochLookahead(self.info.rows, self.builder.widest_row_bytes)

    def open_version(self, options: Options) -> "Source":
        """Return a source with the same settings on the version `options.fingerprint`."""
        return Source(self._dataset.replicas, self.name, options, self._settings)

    def check_batch_size(self, batch_size: int) -> None:
        check_batch_bytes(batch_size, self.builder.row_bytes)

    def get_url(self, route: str, query: Mapping[str, str]) -> str:
        replicas, path, _ = self._dataset
        return f"{replicas.current.url}{path}/{route}?{urlencode(query, safe=',:/')}"

    def fetch_bytes(self, route: str, query: Mapping[str, str]) -> bytes:
        replicas, path, _ = self._dataset
        return replicas.call_with_retry(
            lambda replica: replica.fetch_bytes(f"{path}/{route}", query)
        )

    def read_pass(
        self,
        options: Options,
        *,
        step: int = 0,
        stop: int | None = None,
        every: int = 1,
        block_bytes: int = BLOCK_BYTES,
    ) -> Iterator[FinishedBlock]:
        """Yield the steps `range(step, stop, every)` of a pass, about `block_bytes` at a time."""
        schedule = Schedule(options, self.info.rows)
        steps = range(schedule.steps)[step:stop:every]
        block_rows = self._get_block_rows(block_bytes)
        # Threads and connections do not survive a fork, so a child process starts its own.
        while steps:
            pid = os.getpid()
            for block in self._read_finished_blocks(options, schedule, steps, block_rows):
                steps = steps[len(block.end_positions) :]
                yield block
                if os.getpid() != pid:
                    break

    def apply_transform(self, batch: Batch, options: Options, position: int) -> Batch:
        """Call `transform`, if there is one, on the batch whose first row is at `position`."""
        if self.transform is None:
            return batch
        key = hashing.derive_key("transform", options.seed, position, *options.shard)
        result = self.transform(batch, np.random.default_rng(key))
        if result is None:
            raise BatchwellError("transform(batch, rng) returned None. It must return the batch.")
        return result

    def _read_finished_blocks(
        self, options: Options, schedule: Schedule, steps: range, block_rows: int
    ) -> Iterator[FinishedBlock]:
        frames = None
        if len(steps) == schedule.steps and not self._needs_decoding:
            frames = self._lookahead.read_pass(self._read_frames, options, schedule)
        if frames is None:
            row_count = len(steps) * schedule.batch_size
            frame_rows = self._get_frame_rows(row_count, block_rows)
            frames = self._read_frames(options, schedule, steps, frame_rows)
            frame_count = min(len(steps), row_count // frame_rows)
            if self._has_spare_thread and frame_count >= MIN_PREFETCHED_FRAME_COUNT:
                frames = prefetch(frames)
        blocks = (
            self._finish_block(block, options, schedule)
            for frame in frames
            for block in frame.split_steps(block_rows)
        )
        return prefetch(blocks) if self._is_encoded else blocks

    def _read_frames(
        self, options: Options, schedule: Schedule, steps: range, frame_rows: int
    ) -> Iterator[StoredBlock]:
        specs = self.builder.stored_specs
        stream = BlockStream(self._dataset, options, schedule, steps, specs, frame_rows)
        if self._settings.decode == "server":
            stream.content = "decoded"
            return iter(ParallelBlockStream(stream, self._settings.num_threads))
        if self._cache is not None and self._cache.is_usable():
            stream.specs = {name: specs[name] for name in specs if name not in self._cache.specs}
            stream.block_rows = MAX_BLOCK_ROWS
            return CachedPass(self._dataset, self._cache, frame_rows).add_cached_fields(stream)
        return iter(stream)

    def _finish_block(
        self, block: StoredBlock, options: Options, schedule: Schedule
    ) -> FinishedBlock:
        step_range = block.step_range
        with block.open_rows() as rows:
            arrays = self.builder.build({"index": block.indexes, **rows}, step_range, options.seed)
        batches = self.structure.iter_batches(arrays)
        if self.transform is not None:
            positions = count(step_range.first, step_range.stride)
            batches = map(self.apply_transform, batches, repeat(options), positions)
        return FinishedBlock(schedule.get_end_positions(step_range), arrays, batches)

    def _get_block_rows(self, block_bytes: int) -> int:
        row_bytes = self.builder.widest_row_bytes
        if self._needs_decoding:
            return max(1, min(DECODING_BLOCK_BYTES // row_bytes, MAX_ENCODED_BLOCK_ROWS))
        return max(1, block_bytes // row_bytes)

    def _get_frame_rows(self, pass_row_count: int, block_rows: int) -> int:
        """Stored rows are read in larger units than they are finished in, to reduce overhead."""
        if self._needs_decoding:
            return block_rows
        frame_rows = FRAME_BYTES // get_array_row_bytes(self.builder.stored_specs)
        return max(block_rows, min(frame_rows, pass_row_count // MIN_FRAME_COUNT))

    def _create_cache(self) -> DatasetCache | None:
        directory = self._settings.cache_directory
        specs = select_cached_fields(self.builder.stored_specs, self.info)
        if directory is None or not directory.max_bytes or not specs:
            return None
        return DatasetCache(directory, self._dataset, self.name, specs)

    def _check_fields(self, options: Options) -> None:
        if self.info.roles.y in self.builder.stored_names and not self.info.labelled:
            raise BatchwellError(
                f"{options.split!r} of {self.name!r} has rows with no label, so it has no y. "
                'Pass fields=("x",).',
                "no_labels",
            )
        has_weight_key = self.structure.keys is not None and "weight" in self.structure.fields
        if options.remainder == "pad" and not has_weight_key:
            raise BatchwellError(
                'remainder="pad" adds rows of weight 0 that the loss must exclude, so it needs '
                'dict batches: fields={"x": "x", "y": "y", "weight": "weight"}. Keras is exact '
                'with remainder="keep".'
            )


def _get_x_shape(info: SelectionInfo, options: Options) -> tuple[int, ...] | None:
    """Return the shape of one served row of x, whether or not x is requested."""
    if info.roles.x is None:
        return None
    return create_field_transform(info, "x", options, options.augment).spec.shape


def fetch_selection(replicas: ReplicaSet, name: str, options: SelectOptions) -> RemoteDataset:
    path = get_dataset_path(name)
    document = replicas.fetch_json(
        f"{path}/selection", options.to_query(SelectOptions.model_fields)
    )
    try:
        return RemoteDataset(replicas, path, SelectionInfo.model_validate(document))
    except ValidationError as error:
        raise wire.create_malformed_error("it does not describe a dataset") from error
