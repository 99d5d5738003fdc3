"""The data model: a row is a set of named fields, and `x`, `y` and `weight` are roles."""

from typing import Literal, TypeAlias

from pydantic import BaseModel, Field

from batchwell._core.errors import BatchwellError, format_suggestion

FieldKind: TypeAlias = Literal["features", "image", "mask", "class", "raw"]

ROLE_NAMES = ("x", "y", "weight")


class Stats(BaseModel, frozen=True):
    """One entry per channel or column (a row's last axis), in stored units."""

    mean: list[float]
    std: list[float] = Field(description="The population standard deviation.")
    min: list[float]
    max: list[float]
    count: list[int] = Field(description="How many values were not missing.")


class FieldInfo(BaseModel, frozen=True):
    """One field of every row."""

    kind: FieldKind
    dtype: str = Field(description="Of the stored values; for encoded images, of the pixels.")
    shape: tuple[int, ...] = Field(
        description="Of one row. Images are (height, width, channels). Encoded images have no "
        "common size, so their height and width are 0."
    )
    encoded: bool = Field(default=False, description="Whether each row is an image file.")
    classes: list[str] | None = Field(default=None, description="Of a class field: its names.")
    stats: Stats | None = Field(default=None, description="Of a features or image field.")
    has_missing: bool = Field(default=False, description="Whether any stored value is NaN.")


class Roles(BaseModel, frozen=True):
    """The name of the field that each role points at, or null."""

    x: str | None = None
    y: str | None = None
    weight: str | None = None


class Schema(BaseModel, frozen=True):
    """A dataset's fields. A field may be named after a role only if that role points at it."""

    fields: dict[str, FieldInfo]
    roles: Roles

    def resolve_name(self, name: str) -> str | None:
        """Return the name of the field that a role or field name refers to, or None."""
        if name in ROLE_NAMES:
            field_name: str | None = getattr(self.roles, name)
            return field_name
        return name if name in self.fields else None

    def find_field(self, name: str) -> FieldInfo | None:
        """Return the field that a role or field name refers to, or None."""
        field_name = self.resolve_name(name)
        return None if field_name is None else self.fields[field_name]

    def get_field(self, name: str) -> FieldInfo:
        """As `find_field`, but raises `BatchwellError` (`bad_option`) for an unknown name."""
        if (field := self.find_field(name)) is None:
            suggestion = format_suggestion(name, self.fields)
            raise BatchwellError(f"The dataset has no field {name[:100]!r}. {suggestion}")
        return field
