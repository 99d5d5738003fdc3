"""How a source's columns map to a dataset's fields. `_encoding` applies these models."""

from collections.abc import Callable
from typing import Literal, TypeAlias

from pydantic import BaseModel, Field

# Returns the origin of a row for a message, such as "train.csv, line 7".
Locate: TypeAlias = Callable[[int], str]

MISSING_CATEGORY = "nan"


class Column(BaseModel, frozen=True):
    """A source column that gives one number, or one feature for each of its categories.

    The defaults are the encoding of stores and preprocessor files of format 1.
    """

    name: str
    categories: list[str] | None = Field(default=None, description="Null for numbers.")
    missing_encoding: Literal["category", "zeros", "nan"] = Field(
        default="nan",
        description="A missing category has its own feature, or is 0 or NaN in all features.",
    )
    decimal: Literal[".", ","] = Field(default=".", description="Determines what 1,234 means.")
    grouped: bool | None = Field(
        default=None, description="Whether the source groups thousands. Null if not recorded."
    )
    unit: str = Field(default="", description="Written beside each number, such as $ or cm.")
    boolean: bool = Field(default=False, description="Written as True and False.")

    @property
    def features(self) -> list[str]:
        """The names of the features that the column gives."""
        if self.categories is None:
            return [self.name]
        categories = self.categories
        if self.missing_encoding == "category":
            categories = [*categories, MISSING_CATEGORY]
        return [f"{self.name}={category}" for category in categories]


class Inputs(BaseModel, frozen=True):
    """The part of an ingestion plan that is stored with a dataset, to read later data alike."""

    columns: list[Column] = Field(
        default=[], description="The columns of `x`. Empty for arrays and images."
    )
    label: list[str] = Field(default=[], description="The columns, or the array, of `y`.")
    label_columns: list[Column] = Field(
        default=[], description="How the label's numbers are written. Empty for names."
    )
    field_columns: dict[str, Column] = Field(
        default={}, description="By field: the column that it holds."
    )
    id: str | None = Field(default=None, description="The column that identifies a row.")
    group: list[str] = Field(default=[], description="Rows that agree in these stay together.")
    headings: list[str] = Field(default=[], description="All of the source's columns, in order.")
    missing: list[str] = Field(default=[], description="Further values that mean 'missing'.")
    encoding: str | None = Field(default=None, description="Of text tables. Null for UTF-8.")
    bytes_dtype: str | None = Field(default=None, description="Of raw bytes in TFRecord files.")
    short_side: int | None = Field(
        default=None, ge=1, description="Larger encoded images are shrunk to this shorter side."
    )

    @property
    def feature_names(self) -> list[str]:
        return [feature for column in self.columns for feature in column.features]

    def find_names_by_count(self, column_count: int) -> list[str] | None:
        """Return the names of `column_count` unnamed columns, which may lack the label and id."""
        feature_columns = [column.name for column in self.columns]
        without_label = [name for name in self.headings if name not in self.label]
        for names in (feature_columns, without_label, self.headings):
            if len(names) == column_count:
                return names
        return None
