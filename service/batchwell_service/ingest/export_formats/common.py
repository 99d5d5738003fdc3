"""What the export formats share: the key of each field, and chunks of rows."""

from collections.abc import Iterator

from batchwell._core.arrays import Array, iter_chunk_slices
from batchwell._core.schema import Schema
from batchwell_service.ingest.spreadsheets import make_unique_column_names
from batchwell_service.storage.dataset import Dataset

CHUNK_BYTES = 16 << 20


def assign_keys(schema: Schema, y_key: str) -> dict[str, str]:
    """Return each field's key in a file, by field name: `x` first, and `y` last."""
    x_name, y_name = schema.roles.x, schema.roles.y
    other_names = [name for name in schema.fields if name not in (x_name, y_name)]
    reserved_keys = ["x", y_key, "split"] if y_name else ["x", "split"]
    keys = dict(zip(other_names, make_unique_column_names(other_names, reserved_keys), strict=True))
    if x_name is not None:
        keys = {x_name: "x"} | keys
    if y_name is not None:
        keys.setdefault(y_name, y_key)
    return keys


def iter_index_chunks(dataset: Dataset, indexes: Array) -> Iterator[Array]:
    """Divide `indexes` so that the rows of all fields take about `CHUNK_BYTES` per chunk."""
    mean_row_bytes = sum(rows.nbytes for rows in dataset.field_rows.values()) // dataset.row_count
    for index_slice in iter_chunk_slices(len(indexes), mean_row_bytes, CHUNK_BYTES):
        yield indexes[index_slice]
