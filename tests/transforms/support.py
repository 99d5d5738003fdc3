"""Schemas and batches from in-memory rows."""

import numpy as np

from batchwell._core.arrays import EncodedRows
from batchwell._core.options import Options
from batchwell._core.schedule import StepRange
from batchwell._core.schema import FieldInfo, Roles, Schema, Stats
from batchwell._transforms.builder import BatchBuilder


def compute_stats(rows):
    values = np.ma.masked_invalid(rows.reshape(-1, rows.shape[-1]).astype(np.float64))
    minimum, maximum = values.min(0).filled(0), values.max(0).filled(0)
    return Stats(
        mean=values.mean(0).filled(0).tolist(),
        std=np.where(minimum == maximum, 0, values.std(0).filled(0)).tolist(),
        min=minimum.tolist(),
        max=maximum.tolist(),
        count=values.count(0).tolist(),
    )


def describe_field(rows, kind=None):
    if isinstance(rows, EncodedRows):
        stats = None if kind == "mask" else compute_stats(np.uint8([[0, 10, 20], [255, 200, 90]]))
        shape = (0, 0) if kind == "mask" else (0, 0, 3)
        return FieldInfo(
            kind=kind or "image", dtype="uint8", shape=shape, encoded=True, stats=stats
        )
    kind = kind or ("image" if rows.ndim == 4 else "features")
    return FieldInfo(
        kind=kind,
        dtype=rows.dtype.name,
        shape=rows.shape[1:],
        stats=compute_stats(rows) if kind in ("image", "features") else None,
        classes=[f"c{index}" for index in range(rows.max() + 1)] if kind == "class" else None,
    )


def create_schema(rows, kind=None):
    """Return the schema of a dataset whose only field is `x`."""
    return Schema(fields={"x": describe_field(rows, kind)}, roles=Roles(x="x"))


def build_batch(schema, stored, names, *, start=0, num_threads=None, **options):
    """Return one batch of all rows, the first of which has the position `start`."""
    options = Options.parse(options)
    builder = BatchBuilder(schema, options, names, num_threads=num_threads)
    row_count = len(next(iter(stored.values())))
    arrays = builder.build(stored, StepRange.from_position(start, row_count), options.seed)
    return [array[0] for array in arrays]


def transform_x(rows, schema=None, **options):
    return build_batch(schema or create_schema(rows), {"x": rows}, ["x"], **options)[0]


def assert_bit_identical(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()
