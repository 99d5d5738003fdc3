"""The description of a dataset, and of the rows that a set of options selects."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field, computed_field, model_validator

from batchwell._core.inputs import Inputs
from batchwell._core.schema import Schema, Stats


class SplitInfo(BaseModel, frozen=True):
    rows: int
    class_counts: list[int] | None


class Leaks(BaseModel, frozen=True):
    """What would make an evaluation misleading."""

    shared_rows: dict[str, int] = Field(
        default={}, description="By 'a/b': the rows of split b that are also in split a."
    )
    conflicting_rows: int = Field(
        default=0, description="Rows that have an identical row with another label."
    )
    missing_classes: dict[str, list[str]] = Field(
        default={}, description="By split: the classes of which it has no row."
    )
    coincidental_rows: int = Field(
        default=0,
        description="Rows that equal an earlier row by chance, because the features take few "
        "values. If there are any, identical rows are not counted above.",
    )


class Status(BaseModel, frozen=True):
    name: str
    status: Literal["ready", "preparing", "unavailable"] = "ready"
    detail: str | None = Field(default=None, description="Why it is not ready, and what to do.")


class VersionInfo(BaseModel, frozen=True):
    """One stored version of a dataset."""

    fingerprint: str
    created: datetime
    rows: int = Field(description="Of all splits.")
    bytes: int = Field(description="The size of its files.")


class Layout(Schema, frozen=True, serialize_by_alias=True):
    """The schema and the plan: all that is needed to turn stored rows into model inputs."""

    inputs: Inputs

    @model_validator(mode="before")
    @classmethod
    def _migrate_format_1(cls, values: Any) -> Any:
        """Stores, exports and preprocessor files of format 1 describe `x` and `y` at top level."""
        if not isinstance(values, dict) or "fields" in values or "shape" not in values:
            return values
        x = {key: values.get(key) for key in ("shape", "dtype", "stats", "has_missing")}
        x["kind"] = "image" if len(values["shape"]) == 3 else "features"
        if (classes := values.get("classes")) is None:
            has_missing = "unlabelled" in values.get("splits", ())
            y = {"kind": "raw", "dtype": "float32", "shape": (), "has_missing": has_missing}
        else:
            y = {"kind": "class", "dtype": "int32", "shape": (), "classes": classes}
        return values | {"fields": {"x": x, "y": y}, "roles": {"x": "x", "y": "y"}}

    @computed_field(description="The class names of `y`; null without classes.")  # type: ignore[prop-decorator]
    @property
    def classes(self) -> list[str] | None:
        y = self.find_field("y")
        return y.classes if y else None

    @computed_field(alias="shape", description="Of one row of `x`.")  # type: ignore[prop-decorator]
    @property
    def x_shape(self) -> tuple[int, ...] | None:
        x = self.find_field("x")
        return x.shape if x else None

    @computed_field(alias="dtype", description="Of the stored `x`.")  # type: ignore[prop-decorator]
    @property
    def x_dtype(self) -> str | None:
        x = self.find_field("x")
        return x.dtype if x else None

    @computed_field(alias="stats", description="Of `x`.")  # type: ignore[prop-decorator]
    @property
    def x_stats(self) -> Stats | None:
        x = self.find_field("x")
        return x.stats if x else None

    @computed_field(alias="has_missing", description="Whether `x` has any NaN.")  # type: ignore[prop-decorator]
    @property
    def x_has_missing(self) -> bool:
        x = self.find_field("x")
        return x is not None and x.has_missing


class DatasetInfo(Layout, Status, frozen=True):
    fingerprint: str = Field(description="A hash of the schema, rows and splits.")
    splits: dict[str, SplitInfo]
    features: list[str] | None = Field(description="For a table, a name for each value of a row.")
    leaks: Leaks
    source: str
    licence: str | None


class SelectionInfo(Layout, frozen=True):
    """The rows that the options select; `classes` and `stats` follow the options too."""

    fingerprint: str
    rows: int
    dataset_rows: int = Field(description="Of all splits; every `index` is below it.")
    labelled: bool = Field(description="Whether every selected row has a label.")
