"""Exports as TFRecord: a `tf.train.Example` for each row, with a feature for each field."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path

import numpy as np

from batchwell._core.arrays import Array, EncodedRows, FieldRows
from batchwell._core.info import DatasetInfo
from batchwell._core.schema import FieldInfo
from batchwell_service.ingest.export_formats.common import (
    CHUNK_BYTES,
    assign_keys,
    iter_index_chunks,
)
from batchwell_service.readers import examples, records
from batchwell_service.readers.examples import BYTES, FLOATS, INTEGERS, encode_entry, pack_integers
from batchwell_service.readers.spool import map_file
from batchwell_service.storage.dataset import Dataset


def write_records(dataset: Dataset, splits: Mapping[str, Array], path: Path) -> None:
    fields, keys = dataset.info.fields, assign_keys(dataset.info, "label")
    first_record_entries = [
        encode_entry(f"{key}/classes", BYTES, map(str.encode, classes))
        for name, key in keys.items()
        if (classes := fields[name].classes)
    ]
    with path.open("wb") as file:
        for entries in _iter_row_entries(dataset, splits, keys):
            example = examples.encode_example([*entries, *first_record_entries])
            file.write(records.frame_record(example))
            first_record_entries = []


def read_records(
    path: Path, info: DatasetInfo, _temporary_directory: Path
) -> Iterator[dict[str, FieldRows]]:
    keys = assign_keys(info, "label")
    with path.open("rb") as file:
        content = map_file(file)
    for ranges in _iter_range_chunks(records.iter_payload_ranges(content, path.name)):
        _, features = examples.parse_examples(content, ranges)
        yield {
            name: _decode_values(content, features[key], info.fields[name])
            for name, key in keys.items()
        }


def _iter_row_entries(
    dataset: Dataset, splits: Mapping[str, Array], keys: Mapping[str, str]
) -> Iterator[Iterable[bytes]]:
    for split, indexes in splits.items():
        split_entry = encode_entry("split", BYTES, [split.encode()])
        for chunk in iter_index_chunks(dataset, indexes):
            columns = [
                _encode_rows(key, dataset.read_rows(name, chunk)) for name, key in keys.items()
            ]
            for entries in zip(*columns, strict=True):
                yield chain(entries, [split_entry])


def _encode_rows(key: str, rows: FieldRows) -> Iterator[bytes]:
    """Yield each row's entries. Arrays other than float32 are raw bytes for `tf.io.decode_raw`."""
    if isinstance(rows, EncodedRows):
        return (encode_entry(key, BYTES, [bytes(rows.get_file(i))]) for i in range(len(rows)))
    if rows.ndim == 1 and rows.dtype.kind in "iu":
        return (encode_entry(key, INTEGERS, [pack_integers([value])]) for value in rows.tolist())

    layout = b""
    if rows.ndim > 1:
        layout += encode_entry(f"{key}/shape", INTEGERS, [pack_integers(rows.shape[1:])])
    if rows.ndim > 1 or rows.dtype != np.float32:
        layout += encode_entry(f"{key}/dtype", BYTES, [rows.dtype.name.encode()])
    kind = FLOATS if rows.dtype == np.float32 else BYTES
    return (encode_entry(key, kind, [row.tobytes()]) + layout for row in rows)


def _decode_values(content: memoryview, feature: examples.Feature, field: FieldInfo) -> FieldRows:
    values = feature.values
    if feature.kind == BYTES:
        strings = [content[start:end] for start, end in values.tolist()]
        if field.encoded:
            return EncodedRows.from_files(strings)
        values = np.frombuffer(b"".join(strings), field.dtype)
    return values.astype(field.dtype, copy=False).reshape(-1, *field.shape)


def _iter_range_chunks(ranges: Iterable[tuple[int, int]]) -> Iterator[list[tuple[int, int]]]:
    chunk, byte_count = [], 0
    for start, end in ranges:
        chunk.append((start, end))
        byte_count += end - start
        if byte_count >= CHUNK_BYTES:
            yield chunk
            chunk, byte_count = [], 0
    if chunk:
        yield chunk
