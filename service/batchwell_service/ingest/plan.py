"""`IngestPlan`: every decision about how files become a dataset, as one serializable value."""

import json
from pathlib import Path
from typing import Literal, Self, TypeAlias

from pydantic import BaseModel, Field, ValidationError, model_validator

from batchwell._core.errors import BatchwellError
from batchwell._core.inputs import Inputs
from batchwell._core.schema import Schema
from batchwell_service.ingest.options import check_encoding, check_shares
from batchwell_service.readers.options import TableFormat
from batchwell_service.storage.validation import check_schema

SplitName: TypeAlias = Literal["train", "val", "test", "unlabelled"]
SourceSplit: TypeAlias = Literal["train", "val", "test", "unlabelled", "unassigned"]


class JoinPlan(BaseModel, frozen=True, extra="forbid"):
    """The flags that control how label files and tables are matched to arrays and images."""

    label: tuple[str, ...] = ()
    no_label: bool = False
    id: str | None = None
    drop: tuple[str, ...] = ()
    group: tuple[str, ...] = ()


class ParsePlan(BaseModel, frozen=True, extra="forbid"):
    """How the files are read. Unlike `Inputs`, it does not carry over to `--like`."""

    tables: dict[str, TableFormat] = Field(default={}, description="By file name.")
    skip_unreadable: bool = False
    join: JoinPlan = JoinPlan()


class SplitPlan(BaseModel, frozen=True, extra="forbid"):
    """Which split each row goes to. A row without a label always goes to `unlabelled`."""

    column: str | None = Field(default=None, description="Names a row's split in the source.")
    mapping: dict[SourceSplit, SplitName] = Field(
        description="From a row's split in the source to its split in the dataset. Labels of rows "
        "that map to `unlabelled` are ignored."
    )
    val: float | None = Field(default=None, description="The share to move from train to val.")
    test: float | None = Field(default=None, description="The share to move from train to test.")
    seed: int = 0
    shuffled: list[SplitName] = Field(default=[], description="Others keep the source's order.")


class IngestPlan(Schema, frozen=True, extra="forbid"):
    """The dataset's fields, and how to fill them and the splits from the source's rows.

    A field with `stats` keeps them. Otherwise they are computed from `train`.
    """

    format: Literal[1] = 1
    inputs: Inputs
    splits: SplitPlan
    parsing: ParsePlan = ParsePlan()

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        check_schema(self)
        check_shares(self.splits.val or 0, self.splits.test or 0)
        check_encoding(self.inputs.encoding)
        if self.inputs.columns and self.roles.x is None:
            raise ValueError("inputs.columns needs a field with the role x")
        if self.inputs.label and self.roles.y is None:
            raise ValueError("inputs.label needs a field with the role y")
        if self.roles.weight not in (None, *self.inputs.field_columns):
            raise ValueError(
                "the field with the role weight needs an entry in inputs.field_columns"
            )
        if unknown := self.inputs.field_columns.keys() - self.fields.keys():
            raise ValueError(f"inputs.field_columns has {min(unknown)!r}, which is not in fields")
        for name, field in self.fields.items():
            if field.stats and len(field.stats.mean) != field.shape[-1]:
                raise ValueError(f"fields.{name}.stats does not match the field's shape")
        return self


def load_plan(path: Path) -> IngestPlan:
    """Read a plan that `add --dry-run` printed and a user may have edited.

    Raises:
        BatchwellError: The file cannot be read or is not a valid plan.
    """
    try:
        content = path.read_bytes()
        # `json` also reads UTF-16, in which Windows PowerShell saves redirected output.
        plan = IngestPlan.model_validate(json.loads(content), extra="forbid")
        return _update_feature_count(plan)
    except OSError as error:
        raise BatchwellError(f"Could not read {path}: {error.strerror}.", "bad_file") from error
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"]))
        problem = f"{location}: {first_error['msg']}" if location else first_error["msg"]
    except ValueError as error:
        problem = str(error)
    raise BatchwellError(
        f"{path} is not a valid plan: {problem}. `batchwell add --dry-run` prints one.", "bad_file"
    )


def _update_feature_count(plan: IngestPlan) -> IngestPlan:
    """A flat `x` follows from `inputs.columns`, so that an edit needs to change only those."""
    if not plan.inputs.columns or len(plan.get_field("x").shape) != 1:
        return plan
    values = plan.model_dump()
    values["fields"][plan.roles.x]["shape"] = [len(plan.inputs.feature_names)]
    return IngestPlan.model_validate(values)
