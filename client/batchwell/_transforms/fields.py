"""The transform of one field: the stages that its kind and the options require."""

from collections.abc import Iterator, Sequence

import numpy as np

from batchwell._core import memory
from batchwell._core.arrays import (
    Array,
    EncodedRows,
    IndexedRows,
    InputRows,
    RowSpec,
    iter_chunk_slices,
)
from batchwell._core.expressions import Augmentation, parse_augmentation
from batchwell._core.options import TransformOptions
from batchwell._core.schema import FieldInfo, Schema
from batchwell._core.threads import count_usable_cores, run_in_parallel
from batchwell._transforms.augmenter import Augmenter
from batchwell._transforms.normalizer import Normalizer
from batchwell._transforms.resizer import Resizer
from batchwell._transforms.stage import RandomKeys, Stage, get_source_array

DEFAULT_IMAGE_SIZE = (224, 224)
PIXEL_KINDS = ("image", "mask")

# The output of one task. Its intermediate results stay in the CPU cache.
TASK_BYTES = 1_700_000
MAX_RESIZE_TASK_ROWS = 8
MAX_MEMORY_BOUND_THREADS = 4


class FieldTransform:
    """Applies stages in sequence to chunks of rows, on several threads."""

    def __init__(self, stages: Sequence[Stage], spec: RowSpec) -> None:
        self.spec = spec
        self._stages = stages
        self._is_memory_bound = not isinstance(stages[0], Resizer)

    def transform_rows(self, rows: InputRows) -> Array:
        """Transform rows without augmentation."""
        output = memory.allocate_array((len(rows), *self.spec.shape), self.spec.dtype)
        self.write_rows(rows, RandomKeys(0, np.arange(len(rows))), output)
        return output

    def write_rows(
        self, rows: InputRows, keys: RandomKeys, output: Array, num_threads: int | None = None
    ) -> None:
        """Transform `rows` into `output`. `num_threads` defaults to the usable cores."""
        indexed_rows = _to_indexed_rows(rows)
        if not len(indexed_rows.indexes) == len(keys.positions) == len(output):
            raise ValueError(f"Expected {len(output)} rows, but got {len(rows)}.")
        if self._is_memory_bound and 0 < output.nbytes <= TASK_BYTES:
            self._apply_stages(indexed_rows, keys, output)
            return

        def transform_chunk(chunk: slice) -> None:
            chunk_keys = RandomKeys(keys.seed, keys.positions[chunk])
            self._apply_stages(indexed_rows[chunk], chunk_keys, output[chunk])

        num_threads = num_threads or count_usable_cores()
        if self._is_memory_bound:
            num_threads = min(num_threads, MAX_MEMORY_BOUND_THREADS)
            chunks = iter_chunk_slices(len(rows), self.spec.row_bytes, TASK_BYTES)
        else:
            chunks = _iter_shrinking_chunks(len(rows), num_threads)
        run_in_parallel(transform_chunk, chunks, num_threads)

    def _apply_stages(self, rows: IndexedRows, keys: RandomKeys, output: Array) -> None:
        for stage in self._stages[:-1]:
            intermediate = memory.allocate_array((len(rows), *stage.spec.shape), stage.spec.dtype)
            stage.transform_rows(rows, keys, intermediate)
            rows = IndexedRows(intermediate, np.arange(len(rows)))
        self._stages[-1].transform_rows(rows, keys, output)


def _iter_shrinking_chunks(row_count: int, num_threads: int) -> Iterator[slice]:
    """Large chunks amortize overhead, and small last chunks let the threads finish together."""
    start = 0
    while start < row_count:
        share = (row_count - start) // (2 * num_threads)
        stop = start + max(1, min(share, MAX_RESIZE_TASK_ROWS))
        yield slice(start, stop)
        start = stop


def _to_indexed_rows(rows: InputRows) -> IndexedRows:
    """Return the form that the kernels read, which do not check bounds themselves."""
    if isinstance(rows, IndexedRows):
        source, indexes = rows.source, np.ascontiguousarray(rows.indexes, np.int64)
        # As unsigned integers, negative indexes are too large as well.
        if len(indexes) and indexes.view(np.uint64).max() >= len(source):
            raise IndexError(f"A row index is outside the {len(source)} rows of its source.")
    else:
        source, indexes = rows, np.arange(len(rows))
    if not isinstance(source, EncodedRows):
        source = np.ascontiguousarray(source)
    return IndexedRows(source, indexes)


class Copier:
    """Gathers rows without changing their values."""

    def __init__(self, spec: RowSpec) -> None:
        self.spec = spec

    def transform_rows(self, rows: IndexedRows, keys: RandomKeys, output: Array) -> None:
        source = get_source_array(rows)
        output = output.reshape(len(rows), *source.shape[1:])
        if source.dtype == output.dtype:
            # With mode="raise", NumPy would write to a temporary array first.
            source.take(rows.indexes, axis=0, out=output, mode="clip")
        else:
            output[...] = source.take(rows.indexes, axis=0)


class OneHotEncoder:
    def __init__(self, class_count: int) -> None:
        self.spec = RowSpec(np.dtype("float32"), (class_count,))

    def transform_rows(self, rows: IndexedRows, keys: RandomKeys, output: Array) -> None:
        output[...] = 0
        output[np.arange(len(rows)), get_source_array(rows)[rows.indexes]] = 1


def create_copy_transform(spec: RowSpec) -> FieldTransform:
    return FieldTransform([Copier(spec)], spec)


def create_field_transform(
    schema: Schema, name: str, options: TransformOptions, augment: str | None = None
) -> FieldTransform:
    """Create the transform of the field that the role or field name `name` refers to."""
    field, stored_name = schema.get_field(name), schema.resolve_name(name)
    spec = RowSpec(np.dtype(field.dtype), field.shape)
    stages: list[Stage] = []
    if field.kind in PIXEL_KINDS:
        stages += _create_pixel_stages(field, options, parse_augmentation(augment))
        spec = stages[-1].spec if stages else spec
    if _needs_normalizer(field, options):
        stages.append(Normalizer(name, field, spec.shape, options))
    if field.kind == "class" and options.one_hot and stored_name == schema.roles.y:
        stages.append(OneHotEncoder(len(field.classes or ())))
    stages = stages or [Copier(spec)]

    spec = stages[-1].spec
    if options.flatten and stored_name == schema.roles.x:
        spec = RowSpec(spec.dtype, (spec.row_bytes // spec.dtype.itemsize,))
    return FieldTransform(stages, spec)


def _needs_normalizer(field: FieldInfo, options: TransformOptions) -> bool:
    if field.kind not in ("features", "image"):
        return False
    can_hold_nan = np.dtype(field.dtype).kind == "f"
    return options.normalize != "none" or options.dtype is not None or can_hold_nan


def _create_pixel_stages(
    field: FieldInfo, options: TransformOptions, augmentation: Augmentation
) -> list[Stage]:
    stages: list[Stage] = []
    spec = RowSpec(np.dtype(field.dtype), field.shape)
    stored_size = field.shape[0], field.shape[1]
    size = options.image_size or (DEFAULT_IMAGE_SIZE if field.encoded else stored_size)
    if size != stored_size or options.crop_fraction < 1 or augmentation.min_area is not None:
        stages.append(Resizer(field, size, options.crop_fraction, augmentation.min_area))
        spec = stages[-1].spec

    steps = dict(augmentation.steps)
    if field.kind == "mask":
        steps.pop("cutout", None)  # Cutout occludes the image, and leaves the labels unchanged.
    channels_first = options.channels_first and len(field.shape) == 3
    if steps or channels_first:
        colour = _compute_cutout_colour(field)
        stages.append(Augmenter(spec, steps, colour, channels_first=channels_first))
    return stages


def _compute_cutout_colour(field: FieldInfo) -> Array:
    mean = np.array(field.stats.mean if field.stats else 0)
    return mean if np.dtype(field.dtype).kind == "f" else mean.round()
