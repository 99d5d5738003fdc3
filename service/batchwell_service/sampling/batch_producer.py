"""The fields of one request's batches and blocks, produced only when they are about to be sent."""

from collections.abc import Hashable, Iterator, Sequence
from threading import Condition
from weakref import WeakKeyDictionary

import numpy as np
from cachetools import LRUCache, cached

from batchwell._core import wire
from batchwell._core.arrays import Array, EncodedRows, FieldRows, RowSpec, iter_chunk_slices
from batchwell._core.limits import MAX_BATCH_BYTES, MAX_BLOCK_ROWS, check_batch_bytes
from batchwell._core.options import Options
from batchwell._core.schedule import Schedule, StepRange
from batchwell._core.wire import ChunkedArray, ChunkedRows
from batchwell._transforms.builder import BUILDER_OPTION_NAMES, BatchBuilder
from batchwell_service import limits
from batchwell_service.sampling.lru_cache import create_lru_cache
from batchwell_service.sampling.order import Order
from batchwell_service.sampling.selection import Selection
from batchwell_service.storage.dataset import Dataset

INDEX_SPEC = RowSpec(np.dtype("uint32"))
MIN_ROW_BYTES = 16  # Even a tiny row needs its position and index while it is produced.
MAX_SMALL_BATCH_BYTES = 1_800_000
DECODED_CHUNK_BYTES = 1_850_000  # Twelve images of 224 x 224, to divide among the threads.

_builders: LRUCache[Hashable, BatchBuilder] = create_lru_cache(
    limits.BUILDER_CACHE_BYTES, lambda builder: builder.row_bytes * 8
)
_built_names: WeakKeyDictionary[BatchBuilder, set[str]] = WeakKeyDictionary()


def _make_builder_key(selection: Selection, options: Options, names: tuple[str, ...]) -> Hashable:
    return selection.key, names, *(getattr(options, name) for name in BUILDER_OPTION_NAMES)


@cached(_builders, _make_builder_key, condition=Condition())
def _get_builder(selection: Selection, options: Options, names: tuple[str, ...]) -> BatchBuilder:
    decodes = any(field.encoded for field in selection.info.fields.values())
    return BatchBuilder(selection.info, options, names, num_threads=None if decodes else 1)


class BatchProducer:
    """Produces the fields `names` of one pass, transformed or as stored."""

    def __init__(
        self,
        dataset: Dataset,
        selection: Selection,
        options: Options,
        names: Sequence[str],
        stop: int | None = None,
    ) -> None:
        self.dataset = dataset
        self.selection = selection
        self.info = selection.info
        self.options = options
        self.names = tuple(names)
        self.schedule = Schedule(options, selection.info.rows, stop)
        self.order = Order(dataset, selection, options)
        self.builder = _get_builder(selection, options, self.names)
        self._built_names = _built_names.setdefault(self.builder, set())
        check_batch_bytes(self.schedule.batch_size, self.builder.row_bytes)

    @property
    def is_compiled(self) -> bool:
        """Whether every field has been built before, so that no kernel has to be loaded."""
        return self._built_names.issuperset(self.names)

    @property
    def has_small_batches(self) -> bool:
        """Whether a batch may be built at once instead of in chunks."""
        return self.schedule.batch_size * self.builder.widest_row_bytes <= MAX_SMALL_BATCH_BYTES

    @property
    def has_encoded_fields(self) -> bool:
        return None in self.builder.stored_specs.values()

    def build_batches(self, step_range: StepRange) -> Iterator[dict[str, ChunkedArray]]:
        """Build all steps of `step_range` at once, and yield the fields of each."""
        input_names = ("index", *self.builder.stored_names)
        indexes = self.order.get_indexes(step_range)
        stored = {name: self._read_rows(name, indexes) for name in input_names}
        arrays = self.builder.build(stored, step_range, self.options.seed)
        self._built_names.update(self.names)
        for step_arrays in zip(*arrays, strict=True):
            yield dict(zip(self.names, map(ChunkedArray.from_array, step_arrays), strict=True))

    def create_lazy_batch(self, step_range: StepRange) -> dict[str, ChunkedArray]:
        """Return the fields of one step, which are built in chunks while they are read."""
        row_count = step_range.size + step_range.padding
        return {
            name: ChunkedArray(dtype, (row_count, *shape), self._iter_built(name, step_range))
            for name, (dtype, shape) in self.builder.specs.items()
        }

    def create_lazy_block(self, step_range: StepRange, *, decode: bool) -> dict[str, ChunkedRows]:
        """Return `index` and the stored fields. With `decode`, images are decoded and augmented."""
        step_range = step_range._replace(padding=0)
        block = {"index": self._create_block_field("index", step_range, decode)}
        for name in self.names:
            stored_name = self.builder.get_input_name(name)
            if stored_name is not None:
                block[name] = self._create_block_field(stored_name, step_range, decode)
        return block

    def iter_stored_chunks(self, name: str, step_range: StepRange) -> Iterator[Array]:
        """Yield the stored rows of a field; for an encoded field, their concatenated bytes."""
        row_bytes = estimate_row_bytes(self.dataset, [name])
        unpadded_range = step_range._replace(padding=0)
        for _, indexes in self._iter_chunks(unpadded_range, count_chunk_rows(row_bytes)):
            rows = self._read_rows(name, indexes)
            yield rows.data if isinstance(rows, EncodedRows) else rows

    def iter_class_names(self, step_range: StepRange) -> Iterator[list[str | None]]:
        """Yield the class name of each row of a labelled batch, in chunks. Padding has None."""
        class_names = self.info.classes or []
        for labels in self.iter_stored_chunks("y", step_range):
            yield [class_names[label] for label in labels.tolist()]
        for chunk in iter_chunk_slices(step_range.padding, MIN_ROW_BYTES, wire.CHUNK_BYTES):
            yield [None] * (chunk.stop - chunk.start)

    def _create_block_field(self, name: str, step_range: StepRange, decode: bool) -> ChunkedRows:
        if decode and name != "index":
            dtype, shape = self.builder.decoded_specs[name]
            chunks = self._iter_decoded(name, step_range)
            return ChunkedArray(dtype, (step_range.rows, *shape), chunks)
        chunks = self.iter_stored_chunks(name, step_range)
        spec = INDEX_SPEC if name == "index" else self.builder.stored_specs[name]
        if spec is not None:
            return ChunkedArray(spec.dtype, (step_range.rows, *spec.shape), chunks)
        file_sizes = self.dataset.get_row_sizes(name, self.order.get_indexes(step_range))
        offsets = np.append(0, file_sizes.cumsum(dtype=np.int64))
        limits.check_limit(
            int(offsets[-1]), MAX_BATCH_BYTES, "bytes in one batch", "Reduce batch_size."
        )
        return wire.chunk_encoded_rows(offsets, chunks)

    def _iter_built(self, name: str, step_range: StepRange) -> Iterator[Array]:
        input_name = self.builder.get_input_name(name)
        input_names = [] if input_name is None else [input_name]
        output_bytes = self.builder.specs[name].row_bytes
        row_bytes = max(output_bytes, estimate_row_bytes(self.dataset, input_names))
        for chunk, indexes in self._iter_chunks(step_range, count_chunk_rows(row_bytes)):
            stored = {key: self._read_rows(key, indexes) for key in input_names}
            yield self.builder.build_field(name, stored, chunk, self.options.seed)[0]
            self._built_names.add(name)

    def _iter_decoded(self, name: str, step_range: StepRange) -> Iterator[Array]:
        output_bytes = self.builder.decoded_specs[name].row_bytes
        row_bytes = max(output_bytes, estimate_row_bytes(self.dataset, [name]))
        max_rows = count_chunk_rows(row_bytes, DECODED_CHUNK_BYTES)
        for chunk, indexes in self._iter_chunks(step_range, max_rows):
            rows = self._read_rows(name, indexes)
            yield self.builder.decode_rows(name, rows, chunk, self.options.seed)

    def _iter_chunks(
        self, step_range: StepRange, max_rows: int
    ) -> Iterator[tuple[StepRange, Array]]:
        """Yield ranges of at most `max_rows` with their indexes, which are looked up in bulk."""
        for lookup_range in step_range.iter_chunks(MAX_BLOCK_ROWS):
            indexes = self.order.get_indexes(lookup_range)
            for chunk in lookup_range.iter_chunks(max_rows):
                yield chunk, indexes[: chunk.rows]
                indexes = indexes[chunk.rows :]

    def _read_rows(self, name: str, indexes: Array) -> FieldRows:
        return indexes if name == "index" else self.selection.read_rows(self.dataset, name, indexes)


def count_chunk_rows(row_bytes: int, chunk_bytes: int = wire.CHUNK_BYTES) -> int:
    return max(1, chunk_bytes // max(row_bytes, MIN_ROW_BYTES))


def estimate_row_bytes(dataset: Dataset, names: Sequence[str]) -> int:
    """Return the stored bytes of a row of the fields `names`; for encoded fields, on average."""
    return sum(_estimate_field_row_bytes(dataset, name) for name in names)


def _estimate_field_row_bytes(dataset: Dataset, name: str) -> int:
    if name == "index":
        return INDEX_SPEC.row_bytes
    return dataset.get_field_rows(name).nbytes // dataset.row_count
