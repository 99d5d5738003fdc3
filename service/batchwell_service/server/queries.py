"""The options that only a URL has, their parsing, and their OpenAPI descriptions."""

import re
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import parse_qsl

from fastapi import Request
from pydantic import BeforeValidator, Field, WithJsonSchema

from batchwell._core import limits
from batchwell._core.errors import BatchwellError
from batchwell._core.options import BaseOptions, Fingerprint, Options, SelectOptions
from batchwell_service.sampling.frames import Content
from batchwell_service.server.rendering import Format

Query = TypeVar("Query", bound=BaseOptions)

MAX_CACHED_QUERY_LENGTH = 1024
_SMALL_STEP = re.compile(r"(?:^|&)step=([0-9]{1,9})(?![^&])")


def _split_field_names(names: str | tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names.split(","))) if isinstance(names, str) else names


FieldNames = Annotated[
    Annotated[
        tuple[str, ...], BeforeValidator(_split_field_names), WithJsonSchema({"type": "string"})
    ]
    | None,
    Field(description="Only these fields or roles, such as `x,mask,index`."),
]


class VersionQuery(BaseOptions, frozen=True):
    fingerprint: Fingerprint = None


class BatchQuery(Options, frozen=True):
    fields: FieldNames = None
    step: int = Field(default=0, ge=0, le=limits.MAX_STEP, description="Which batch of the pass.")
    format: Format | None = Field(
        default=None,
        description="By default JSON, or msgpack with `Accept: application/msgpack`. "
        "`png` is a contact sheet of images, and `csv` is for tables.",
    )


class StreamQuery(Options, frozen=True):
    fields: FieldNames = None
    step: int = Field(default=0, ge=0, le=limits.MAX_STEP, description="The first step to send.")
    stop: int | None = Field(
        default=None,
        ge=0,
        le=limits.MAX_STEP,
        description="End before this step, even with `repeat`.",
    )
    every: int = Field(
        default=1, ge=1, le=1024, description="Send only every N-th step, for parallel readers."
    )
    content: Content = Field(
        default="batches",
        description="`batches`: one transformed batch per frame. `stored`: blocks of stored rows, "
        "for clients that transform them. `index`: the same blocks without `x`. `decoded`: the "
        "same blocks with images and masks decoded and augmented, but not normalized.",
    )
    block: int = Field(
        default=1024,
        ge=1,
        le=limits.MAX_BLOCK_ROWS,
        description="At most this many rows in a block, unless one batch has more.",
    )


class StoredQuery(VersionQuery, frozen=True):
    fields: FieldNames = None


class OriginsQuery(SelectOptions, frozen=True):
    index: str | None = Field(
        default=None,
        pattern=r"^[0-9]{1,10}(,[0-9]{1,10})*$",
        description="These rows, of any split: the `index` of a batch, with commas.",
    )


class RowQuery(Options, frozen=True):
    format: Literal["json", "png"] = Field(
        default="json", description="`png` is the row's stored image, with its mask drawn over it."
    )
    field: str | None = Field(default=None, description="With `png`: only this image or mask.")


class LeaksQuery(VersionQuery, frozen=True):
    key: str = Field(
        default="conflicting_rows",
        description="A key of `leaks.shared_rows`, such as `train/test`, or `conflicting_rows`.",
    )
    offset: int = Field(default=0, ge=0, le=2**32, description="The number of pairs to skip.")
    limit: int = Field(default=50, ge=1, le=10_000, description="The most pairs to list.")


class UploadQuery(BaseOptions, frozen=True):
    adds_version: bool = Field(
        default=False, alias="replace", description="Add a version if the name exists."
    )
    validate_only: bool = Field(
        default=False, description="Check the token, the name and the header, and store nothing."
    )


def parse_query(model: type[Query], request: Request) -> Query:
    """Parse with the client's checks and messages, at a tenth of the cost of FastAPI's parser."""
    text = request.scope["query_string"].decode(errors="replace")
    step = _SMALL_STEP.search(text) if len(text) <= MAX_CACHED_QUERY_LENGTH else None
    if step is None:
        return _parse_query_text(model, text)
    # Consecutive requests differ only in `step`, so the other options are validated once.
    text_at_step_0 = f"{text[: step.start(1)]}0{text[step.end(1) :]}"
    return _parse_query_text_cached(model, text_at_step_0).model_copy(update={"step": int(step[1])})


def _parse_query_text(model: type[Query], text: str) -> Query:
    pairs = parse_qsl(text, keep_blank_values=True)
    values = dict(pairs)
    if len(values) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise BatchwellError(f"The option {name[:100]!r} is given twice. A list takes commas.")
    return model.parse(values)


_parse_query_text_cached: Callable[[type[Query], str], Query] = lru_cache(256)(_parse_query_text)


def describe_parameters(model: type[BaseOptions]) -> list[dict[str, Any]]:
    """Return the OpenAPI parameters of the options in `model`."""
    parameters = []
    for name, schema in model.model_json_schema().get("properties", {}).items():
        schema |= schema.pop("anyOf", [{}])[0]  # A URL expresses None by omitting the option.
        default = schema.pop("default", None)
        if default is not None and schema["type"] == "string":
            schema["default"] = model.parse({name: default}).to_query()[name]
        elif default is not None:
            schema["default"] = default
        description = schema.pop("description")
        parameters.append(
            {"name": name, "in": "query", "description": description, "schema": schema}
        )
    return parameters
