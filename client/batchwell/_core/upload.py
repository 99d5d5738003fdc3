"""The header of an upload, which describes the arrays that follow it. See docs/publishing.md."""

from typing import Any, Literal, Self, TypeAlias

from pydantic import BaseModel, Field, model_validator

from batchwell._core.schema import FieldKind

MAX_FRAME_BYTES = 64 << 20  # This also limits the header, and one row of an array.
JPEG_AND_PNG_MAGIC = (b"\xff\xd8\xff", b"\x89PNG")
MISSING_TEXT = b"\xff"  # A text cell without a value. It is not valid UTF-8.

ArrayRole: TypeAlias = Literal["column", "array", "x", "lines", "row_files"]


class ArrayHeader(BaseModel, frozen=True, extra="forbid"):
    """One array, with a row for each row of its part.

    Attributes:
        name: The column's or array's name.
        role: `column` has one value per row, and `array` has several. `x` is an array that a
            file's format marks as the features. `lines` and `row_files` are the rows' origins.
        type: `numbers` are sent as arrays. `text` (UTF-8) and `images` (JPEG or PNG files) are
            sent as encoded rows.
        channels: Of images, if it is known.
    """

    name: str
    role: ArrayRole
    type: Literal["numbers", "text", "images"]
    channels: Literal[0, 1, 3] | None = None

    @model_validator(mode="after")
    def _check_type(self) -> Self:
        allowed_types = {
            "column": ("numbers", "text"),
            "lines": ("numbers",),
            "row_files": ("text",),
        }.get(self.role, ("numbers", "images"))
        if self.type not in allowed_types:
            raise ValueError(f"the role {self.role} cannot have the type {self.type}")
        return self


class PartHeader(BaseModel, frozen=True, extra="forbid"):
    """The rows of one file or split. The attributes after `arrays` are those of a reader's Part."""

    row_count: int = Field(ge=0, lt=2**32)
    arrays: list[ArrayHeader]
    file: str
    split: Literal["train", "val", "test", "unlabelled"] | None = None
    class_names: dict[str, list[str]] = {}
    label: str | None = None
    id: str | None = None
    x_name: str = "x"
    kinds: dict[str, FieldKind] = {}
    ragged: dict[str, int] = {}
    dropped: list[str] = []
    unreadable: set[str] = set()
    table_format: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        names = [array.name for array in self.arrays if array.role in ("column", "array")]
        other_roles = [array.role for array in self.arrays if array.role not in ("column", "array")]
        if len(set(names)) < len(names) or len(set(other_roles)) < len(other_roles):
            raise ValueError("two arrays have the same name or role")
        if unknown_names := {self.label, self.id} - {None, *names}:
            raise ValueError(f"there is no array {unknown_names.pop()!r}")
        if self.arrays and not self.row_count:
            raise ValueError("a part with arrays needs at least one row")
        return self


class UploadHeader(BaseModel, frozen=True, extra="forbid"):
    """What an upload contains, and how to add it.

    Attributes:
        parts: Their arrays follow the header in this order.
        source: A description of the data's origin, for the dataset's info.
        byte_count: About how large the arrays are, so that too large an upload is refused early.
        is_from_files: Whether readers have already assigned roles and converted the images.
        options: The flags of `batchwell add`, as the attributes of `IngestOptions`.
        like: The name of the dataset whose plan applies.
        plan: A saved plan.
    """

    parts: list[PartHeader] = Field(min_length=1)
    source: str
    byte_count: int = 0
    is_from_files: bool = False
    options: dict[str, Any] = {}
    like: str | None = None
    plan: dict[str, Any] | None = None
