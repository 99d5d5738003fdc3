"""The hash that identifies a version of a dataset. docs/storage.md specifies its input."""

import json
from collections.abc import Iterator, Mapping

import numpy as np
from xxhash import xxh3_128

from batchwell._core.arrays import Array
from batchwell._core.schema import FieldInfo, Roles, Schema
from batchwell_service.storage.chunks import iter_contiguous_chunks
from batchwell_service.storage.mapped import ReadableArray, ReadableRows

FINGERPRINT_LENGTH = 16


def compute_fingerprint(
    schema: Schema,
    field_rows: Mapping[str, ReadableRows],
    splits: Mapping[str, Array],
    groups: Array | None,
) -> str:
    """Hash everything that determines a batch.

    Args:
        schema: Has `stats` only where they do not follow from the training rows. Computed
            statistics are not hashed, because their rounding differs between platforms.
        field_rows: The rows of each field.
        splits: The row indexes of each split.
        groups: Each row's group if the user gave groups. They determine the folds.
    """
    split_sizes = {name: len(indexes) for name, indexes in splits.items()}
    header: list[object]
    if _is_plain_pair(schema):
        x, y = schema.fields["x"], schema.fields.get("y")
        row_count = len(field_rows["x"])
        stats = x.stats and x.stats.model_dump()
        header = [(row_count, *x.shape), x.dtype, y and y.classes, split_sizes, stats]
        missing_labels = np.broadcast_to(np.float32("nan"), row_count)
        contents = [field_rows["x"], field_rows.get("y", missing_labels)]
    else:
        fields = [_describe_field(name, field) for name, field in schema.fields.items()]
        header = [fields, [schema.roles.x, schema.roles.y, schema.roles.weight], split_sizes]
        contents = [field_rows[name] for name in schema.fields]

    contents += [indexes.astype(np.uint32, copy=False) for indexes in splits.values()]
    if groups is not None:
        contents.append(groups)
    digest = xxh3_128(json.dumps(header).encode())
    for rows in contents:
        for chunk in _iter_stored_chunks(rows):
            digest.update(chunk.data)
    return digest.hexdigest()[:FINGERPRINT_LENGTH]


def _is_plain_pair(schema: Schema) -> bool:
    """Whether the shape and dtype of `x` and the classes of `y` imply the whole schema."""
    x, y = schema.fields.get("x"), schema.fields.get("y")
    if x is None or schema.fields.keys() - {"x", "y"}:
        return False
    if schema.roles != Roles(x="x", y="y" if y else None):
        return False
    if x.encoded or x.kind != ("image" if len(x.shape) == 3 else "features"):
        return False
    return y is None or (y.kind, y.dtype, y.shape) in [
        ("class", "int32", ()),
        ("raw", "float32", ()),
    ]


def _describe_field(name: str, field: FieldInfo) -> list[object]:
    stats = field.stats and field.stats.model_dump()
    return [name, field.kind, field.dtype, field.shape, field.encoded, field.classes, stats]


def _iter_stored_chunks(rows: ReadableRows) -> Iterator[Array]:
    arrays = [rows] if isinstance(rows, ReadableArray) else [rows.offsets, rows.data]
    for array in arrays:
        yield from iter_contiguous_chunks(array)
