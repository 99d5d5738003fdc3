"""The types of option values. Each accepts a Python value or its text in a URL."""

import re
from collections.abc import Sized
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from batchwell._core.expressions import parse_split

MAX_SELECTED_CLASSES = 8_000  # Their numbers must fit in a URL of 64 KiB.
MAX_IMAGE_SIZE = 8_192


def _parse_list(value: Any) -> Any:
    """Split comma-separated text. An item that consists of digits becomes an integer."""
    if isinstance(value, set | frozenset):  # Its order can differ between processes.
        raise ValueError("a set has no order, so give a list")
    if not isinstance(value, str):
        return value
    items = [item.strip() for item in value.split(",")]
    return [int(item) if re.fullmatch(r"-?\d{1,18}", item) else item for item in items]


def _parse_numbers(value: Any) -> Any:
    """Like `_parse_list`, but also accept a single number and text in brackets."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return [value]
    return _parse_list(value.strip(" ()[]") if isinstance(value, str) else value)


def _parse_pair(value: Any) -> Any:
    numbers = _parse_numbers(value)
    if not isinstance(numbers, Sized) or len(numbers) != 2:
        raise ValueError("give two numbers, such as (0, 5) for the first of five; in a URL, 0,5")
    return numbers


def _check_index_below_count(pair: tuple[int, int]) -> tuple[int, int]:
    index, count = pair
    if not 0 <= index < count:
        raise ValueError("in (i, n), i counts from 0 and must be below n")
    return pair


def _parse_classes(value: Any) -> Any:
    classes = _parse_list(value)
    if isinstance(classes, Sized) and len(classes) > MAX_SELECTED_CLASSES:
        raise ValueError(
            f"{len(classes):,} classes are past the limit of {MAX_SELECTED_CLASSES:,}. "
            "Omit `classes` to select all of them"
        )
    return classes


def _parse_image_size(value: Any) -> Any:
    sides = _parse_numbers(value)
    if not isinstance(sides, list | tuple) or len(sides) not in (1, 2):
        raise ValueError("give one number, such as 224, or (height, width)")
    return sides[0], sides[-1]


def _parse_batch_size(value: Any) -> Any:
    return None if value == "all" else value


def _canonicalize_split(text: str) -> str:
    return "+".join(map(str, parse_split(text)))


_ImageSide = Annotated[int, Field(ge=1, le=MAX_IMAGE_SIZE)]
_NUMBER_LIST_SCHEMA = WithJsonSchema({"type": "string", "pattern": r"^[0-9.]+(,[0-9.]+)*$"})

Split = Annotated[str, AfterValidator(_canonicalize_split)]
Pair = Annotated[
    tuple[int, int],
    BeforeValidator(_parse_pair),
    AfterValidator(_check_index_below_count),
    WithJsonSchema({"type": "string", "pattern": r"^\d+,\d+$"}),
]
Classes = Annotated[
    tuple[int | str, ...],
    Field(min_length=1),
    BeforeValidator(_parse_classes),
    WithJsonSchema({"type": "string"}),
]
BatchSize = Annotated[
    Annotated[int, Field(ge=1, le=2**32)] | None,
    BeforeValidator(_parse_batch_size),
    WithJsonSchema({"type": "string", "pattern": r"^(all|[1-9]\d*)$"}),
]
ImageSize = Annotated[
    tuple[_ImageSide, _ImageSide],
    BeforeValidator(_parse_image_size),
    WithJsonSchema({"type": "string", "pattern": r"^\d+(,\d+)?$"}),
]
ChannelMeans = Annotated[
    tuple[Annotated[float, Field(ge=0, le=1)], ...],
    Field(min_length=1),
    BeforeValidator(_parse_numbers),
    _NUMBER_LIST_SCHEMA,
]
ChannelStds = Annotated[
    tuple[Annotated[float, Field(gt=0, le=1)], ...],
    Field(min_length=1),
    BeforeValidator(_parse_numbers),
    _NUMBER_LIST_SCHEMA,
]
