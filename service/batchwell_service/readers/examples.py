"""`tf.train.Example` in protobuf's wire format.

    Example { 1: Features { 1: repeated Entry { 1: name, 2: Feature { KIND: List { 1: values }}}}}

Many records are parsed together, one field of each at a time, so that the loops run in NumPy.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from batchwell._core.arrays import Array
from batchwell_service.readers.limits import MAX_ABSENT_VALUES, MAX_RECORD_FIELDS

BYTES, FLOATS, INTEGERS = 1, 2, 3  # The field numbers of Feature.
VARINT, FIXED_64, LENGTH_DELIMITED, FIXED_32 = 0, 1, 2, 5  # Protobuf's wire types.
BATCH_BYTES = 4 << 20


class Feature(NamedTuple):
    kind: int
    records: Array  # Ascending: the indexes of the records that have any values.
    counts: Array  # How many values each of those has.
    values: Array  # Concatenated: float32, int64, or each byte string's (start, end) in the file.


class _Spans(NamedTuple):
    """Byte ranges of a buffer, each the content of one protobuf field."""

    parent: Array  # The index of the enclosing message.
    number: Array  # The field number.
    start: Array
    end: Array

    def select(self, indexes: Array) -> "_Spans":
        return _Spans(*(column[indexes] for column in self))

    def slice_content(self, content: memoryview) -> list[memoryview]:
        offsets = zip(self.start.tolist(), self.end.tolist(), strict=True)
        return [content[start:end] for start, end in offsets]


def parse_examples(
    content: memoryview, payload_ranges: Iterable[tuple[int, int]]
) -> tuple[int, dict[str, Feature]]:
    """Return the record count and the features. Raises ValueError if they are not Examples."""
    pieces_by_key: dict[str, list[Feature]] = defaultdict(list)
    record_count = 0
    for batch in _iter_batches(payload_ranges):
        for key, feature in _parse_batch(content, batch):
            pieces_by_key[key].append(feature._replace(records=feature.records + record_count))
        _check_feature_count(len(pieces_by_key))
        record_count += len(batch)
    present_count = sum(len(piece.records) for piece in chain(*pieces_by_key.values()))
    if record_count * len(pieces_by_key) - present_count > MAX_ABSENT_VALUES:
        raise ValueError(f"more than the limit of {MAX_ABSENT_VALUES:,} values are absent")
    features = {
        key: _concatenate_values(key, pieces_by_key.pop(key)) for key in list(pieces_by_key)
    }
    return record_count, features


def _check_feature_count(feature_count: int) -> None:
    if feature_count > MAX_RECORD_FIELDS:
        raise ValueError(f"there are more than the limit of {MAX_RECORD_FIELDS:,} features")


def _iter_batches(payload_ranges: Iterable[tuple[int, int]]) -> Iterator[Array]:
    batch: list[tuple[int, int]] = []
    for start, end in payload_ranges:
        batch.append((start, end))
        if end - batch[0][0] >= BATCH_BYTES:
            yield np.array(batch)
            batch = []
    if batch:
        yield np.array(batch)


def _concatenate_values(key: str, pieces: list[Feature]) -> Feature:
    kinds, records, counts, values = zip(*pieces, strict=True)
    if len(set(kinds)) > 1:
        raise ValueError(f"the feature {key!r} changes its type")
    return Feature(
        kinds[0], np.concatenate(records), np.concatenate(counts), np.concatenate(values)
    )


def _parse_batch(content: memoryview, payload_ranges: Array) -> Iterator[tuple[str, Feature]]:
    buffer = np.frombuffer(content, np.uint8)
    examples = _parse_fields(buffer, payload_ranges[:, 0], payload_ranges[:, 1])
    if (examples.number != 1).any():
        raise ValueError("the records have other fields, as a SequenceExample does")
    entries = _parse_fields(buffer, examples.start, examples.end)
    entry_fields = _parse_fields(buffer, entries.start, entries.end)
    keys = entry_fields.select(entry_fields.number == 1)
    features = entry_fields.select(entry_fields.number == 2)
    if not np.array_equal(keys.parent, np.arange(len(entries.parent))):
        raise ValueError("a feature has no name")
    lists = _parse_fields(buffer, features.start, features.end)
    values = _parse_fields(buffer, lists.start, lists.end)

    names = list(map(bytes, keys.slice_content(content)))
    index_by_name = {name: index for index, name in enumerate(dict.fromkeys(names))}
    _check_feature_count(len(index_by_name))
    value_entries = features.parent[lists.parent[values.parent]]
    value_records = examples.parent[entries.parent[value_entries]]
    value_keys = np.array([index_by_name[name] for name in names], np.int16)[value_entries]
    values = values._replace(parent=value_records, number=lists.number[values.parent])
    groups = np.split(np.argsort(value_keys, kind="stable"), np.bincount(value_keys).cumsum()[:-1])
    for name, group in zip(index_by_name, groups, strict=False):
        if len(group):
            yield name.decode(), _decode_feature(content, values.select(group))


def _decode_feature(content: memoryview, spans: _Spans) -> Feature:
    """Decode one feature's values. Unpacked numbers, once concatenated, equal packed ones."""
    kind, sizes = int(spans.number[0]), spans.end - spans.start
    if (spans.number != kind).any():
        raise ValueError("a feature changes its type")
    if kind == BYTES:
        values = np.column_stack([spans.start, spans.end])
        counts = np.ones(len(sizes), np.int64)
    elif kind == FLOATS and not (sizes % 4).any():
        values = np.frombuffer(b"".join(spans.slice_content(content)), "<f4")
        counts = sizes // 4
    elif kind == INTEGERS:
        buffer = np.frombuffer(b"".join(spans.slice_content(content)), np.uint8)
        ends = np.flatnonzero(buffer < 0x80) + 1
        values, _ = _parse_varints(buffer, np.concatenate([[0], ends])[:-1])
        counts = np.diff(np.searchsorted(ends, sizes.cumsum(), "right"), prepend=0)
    else:
        raise ValueError("a feature is not a list of bytes, floats or integers")
    records, first_indexes = np.unique(spans.parent, return_index=True)
    counts = np.add.reduceat(counts, first_indexes)
    return Feature(kind, records[counts > 0], counts[counts > 0], values)


def _parse_fields(buffer: Array, starts: Array, ends: Array) -> _Spans:
    """Return the fields of all the messages `buffer[start:end]`, in the buffer's order."""
    parent = np.flatnonzero(starts < ends)
    offset = starts[parent]
    steps = [_Spans(*np.empty((4, 0), np.int64))]
    while len(parent):
        if len(steps) > MAX_RECORD_FIELDS:
            raise ValueError(f"a record has more than the limit of {MAX_RECORD_FIELDS:,} fields")
        number, start, size = _parse_field_headers(buffer, offset)
        if ((size < 0) | (size > ends[parent] - start)).any():
            raise ValueError("a field runs past its end")
        end = start + size
        steps.append(_Spans(parent, number, start, end))
        has_more = end < ends[parent]
        parent, offset = parent[has_more], end[has_more]
    spans = _Spans(*map(np.concatenate, zip(*steps, strict=True)))
    return spans if len(steps) <= 2 else spans.select(np.argsort(spans.start, kind="stable"))


def _parse_field_headers(buffer: Array, offsets: Array) -> tuple[Array, Array, Array]:
    """Return each field's number and its content's offset and size, which is -1 if invalid."""
    tag, start = _parse_varints(buffer, offsets)
    wire_type = tag & 7
    size = np.where(wire_type == FIXED_32, 4, np.where(wire_type == FIXED_64, 8, -1))
    variable = np.flatnonzero((wire_type == VARINT) | (wire_type == LENGTH_DELIMITED))
    value, value_end = _parse_varints(buffer, start[variable])
    is_delimited = wire_type[variable] == LENGTH_DELIMITED
    size[variable] = np.where(is_delimited, value, value_end - start[variable])
    start[variable] = np.where(is_delimited, value_end, start[variable])
    return tag >> 3, start, size


def _parse_varints(buffer: Array, offsets: Array) -> tuple[Array, Array]:
    """Return the varints that begin at `offsets`, and the offsets after them."""
    values, ends = np.zeros(len(offsets), np.int64), offsets.copy()
    unfinished: Array | slice = slice(None)
    for shift in range(0, 64, 7):
        if ends[unfinished].max(initial=-1) >= len(buffer):
            break
        byte = buffer[ends[unfinished]]
        values[unfinished] |= (byte & 0x7F).astype(np.int64) << shift
        ends[unfinished] += 1
        continued = np.flatnonzero(byte >= 0x80)
        if not len(continued):
            return values, ends
        unfinished = continued if isinstance(unfinished, slice) else unfinished[continued]
    raise ValueError("a number runs past its end")


def parse_message(message: memoryview) -> list[tuple[int, memoryview]]:
    """Return the number and content of each field of one message."""
    buffer = np.frombuffer(message, np.uint8)
    spans = _parse_fields(buffer, np.array([0]), np.array([len(message)]))
    return list(zip(spans.number.tolist(), spans.slice_content(message), strict=True))


def parse_varint(data: memoryview) -> int:
    values, _ = _parse_varints(np.frombuffer(data, np.uint8), np.array([0]))
    return int(values[0])


def encode_example(entries: Iterable[bytes]) -> bytes:
    return _encode_field(1, b"".join(entries))


def encode_entry(key: str, kind: int, values: Iterable[bytes]) -> bytes:
    """Encode one feature. `values` are its byte strings, or one string of packed numbers."""
    feature = _encode_field(kind, b"".join(_encode_field(1, value) for value in values))
    return _encode_field(1, _encode_field(1, key.encode()) + _encode_field(2, feature))


def pack_integers(numbers: Iterable[int]) -> bytes:
    return bytes(chain.from_iterable(map(_encode_varint, numbers)))


def _encode_field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | LENGTH_DELIMITED, *_encode_varint(len(content))]) + content


def _encode_varint(number: int) -> list[int]:
    number &= (1 << 64) - 1
    encoded = []
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return [*encoded, number]
