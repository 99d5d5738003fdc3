"""A batch as JSON that reads well in a terminal: a line per row, and the short members last."""

from collections.abc import Iterable, Iterator, Mapping
from math import prod
from typing import Any

import orjson

from batchwell._core import wire
from batchwell._core.arrays import Array, iter_chunk_slices
from batchwell._core.schedule import StepRange
from batchwell._core.wire import ChunkedArray
from batchwell_service import limits
from batchwell_service.sampling.batch_producer import BatchProducer
from batchwell_service.sampling.field_names import includes_label

ITEMS_PER_CHUNK = 1024


def render_json(producer: BatchProducer, step_range: StepRange) -> Iterator[bytes]:
    fields = create_text_batch(producer, step_range)
    classes = producer.info.classes
    # `classes` comes first, because a long list at the end would scroll the labels off the screen.
    members: dict[str, Iterable[bytes]] = {
        "classes": [b"null"] if classes is None else encode_list([classes])
    }
    encoded_fields = {name: _encode_field(field) for name, field in fields.items()}
    for key, value in wire.nest_fields(encoded_fields).items():
        members[key] = encode_object(value, ending=b"") if isinstance(value, dict) else value
    if has_class_labels(producer):
        members["labels"] = encode_list(producer.iter_class_names(step_range))
    members["shape"] = [encode_value(fields["x"].shape if "x" in fields else None)]
    members["step"] = [encode_value(step_range.step)]
    members["steps"] = [
        encode_value(None if producer.schedule.is_endless else producer.schedule.steps)
    ]
    return encode_object(members)


def create_text_batch(producer: BatchProducer, step_range: StepRange) -> dict[str, ChunkedArray]:
    """Return the batch's fields, if they are within the limit for a text format."""
    fields = producer.create_lazy_batch(step_range)
    value_count = sum(prod(field.shape) for field in fields.values())
    hint = "Use format=msgpack or npz."
    limits.check_limit(value_count, limits.MAX_TEXT_VALUES, "numbers as text", hint)
    return fields


def has_class_labels(producer: BatchProducer) -> bool:
    return producer.info.classes is not None and includes_label(producer.info, producer.names)


def encode_object(members: Mapping[str, Iterable[bytes]], ending: bytes = b"\n") -> Iterator[bytes]:
    """Encode an object with a line for each member, from the chunks of each value."""
    yield b"{"
    separator = b""
    for key, value in members.items():
        yield separator + b"\n  " + encode_value(key) + b": "
        yield from value
        separator = b","
    yield b"\n}" + ending


def encode_list(chunks: Iterable[Array | list[Any]]) -> Iterator[bytes]:
    """Encode the items of several lists or arrays as one list."""
    yield b"["
    separator = b""
    for chunk in chunks:
        for items in iter_chunk_slices(len(chunk), 1, ITEMS_PER_CHUNK):
            yield separator + encode_value(chunk[items])[1:-1]
            separator = b","
    yield b"]"


def encode_value(value: object) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)


def _encode_field(field: ChunkedArray) -> Iterator[bytes]:
    if len(field.shape) == 1:
        yield from encode_list(field.chunks)
        return
    yield b"["
    separator = b""
    for row in field.iter_rows():
        yield separator + b"\n    " + encode_value(row)
        separator = b","
    yield b"\n  ]"
