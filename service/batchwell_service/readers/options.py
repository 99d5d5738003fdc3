"""The parse options that every reader receives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pydantic import BaseModel, Field


class TableFormat(BaseModel, frozen=True, extra="forbid"):
    """How one text table is parsed."""

    delimiter: str = Field(
        default=",", min_length=1, max_length=1, description="A space means any whitespace."
    )
    quote: str = Field(default='"', min_length=1, max_length=1)
    escape: str | None = Field(default=None, min_length=1, max_length=1)
    header_line: int | None = Field(default=None, ge=1, description="Null without a header.")
    first_data_line: int = Field(default=1, ge=1, description="Earlier lines are not rows.")
    column_count: int = Field(ge=1)
    class_names: list[str] | None = Field(
        default=None, description="Of the last column, where the file's first line lists them."
    )


@dataclass(frozen=True)
class ReadOptions:
    """What a file cannot say about itself. Each reader uses the options that apply to it."""

    # Images and arrays.
    shape: tuple[int, ...] | None = None  # Image files are resized to it.
    dtype: str | None = None  # Of raw bytes in a TFRecord.
    keep_encoded: bool = False
    short_side: int | None = None
    channels: int | None = None  # Of encoded images. None: 1 if all are greyscale, otherwise 3.
    skip_unreadable: bool = False
    classes: Sequence[str] = ()  # Of the dataset that --like names.
    x_name: str | None = None  # The array to use as x.
    field_names: Sequence[str] = ()  # The arrays or columns that --field and --weight name.
    mask_names: Sequence[str] = ()  # Those of `field_names` whose kind is mask.
    dropped_names: Sequence[str] = ()  # The arrays or columns that --drop names.

    # Tables.
    encoding: str = "UTF-8"
    header: bool | None = None  # None: detect it.
    table_formats: Mapping[str, TableFormat] = field(default_factory=dict)  # By file, from a plan.
