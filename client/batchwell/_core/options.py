"""The options of a stream, with the same names and validation in Python and in a URL."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError, field_validator, model_validator

from batchwell._core import limits
from batchwell._core.errors import BatchwellError, format_suggestion
from batchwell._core.expressions import parse_augmentation, parse_partition
from batchwell._core.option_types import (
    BatchSize,
    ChannelMeans,
    ChannelStds,
    Classes,
    ImageSize,
    Pair,
    Split,
)

# The names of our options in other data loaders, for suggestions.
_SYNONYMS = {"drop_last": "remainder", "random_state": "seed", "resize": "image_size"}
_BATCHES_ARGUMENTS = ("fields", "cache", "transform", "decode", "num_threads")

Fingerprint = Annotated[
    str | None,
    Field(max_length=64, description="Serve only the version with this fingerprint (else 409)."),
]


def _get_default_shuffle(options: dict[str, Any]) -> bool:
    return "train" in re.findall("[a-z_]+", options.get("split", ""))


def _get_default_dtype(options: dict[str, Any]) -> Literal["float32"] | None:
    return None if options.get("normalize") == "none" else "float32"


class BaseOptions(BaseModel, frozen=True, extra="forbid"):
    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`, and raise a `BatchwellError` for the first invalid one."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise BatchwellError(cls._format_error(error.errors()[0], values)) from None

    @classmethod
    def _format_error(cls, error: Mapping[str, Any], values: Mapping[str, Any]) -> str:
        reason: str = error["msg"].removeprefix("Value error, ")
        if not error["loc"]:  # From a validator of several options.
            return reason
        name = str(error["loc"][0])
        if error["type"] == "extra_forbidden":
            return f"Unknown option {name[:100]!r}. {cls._suggest_option(name)}"
        message = f"Bad {name}={values.get(name)!r:.100}: {reason[0].lower()}{reason[1:]}."
        # For these errors, pydantic's message does not list all valid values.
        if error["type"] == "string_type" or name in ("dtype", "batch_size", "mean", "std"):
            message += f" {cls.model_fields[name].description}"
        return message

    @classmethod
    def _suggest_option(cls, name: str) -> str:
        if name in _BATCHES_ARGUMENTS:
            return "It belongs to Python's client.batches()."
        return format_suggestion(_SYNONYMS.get(name, name), cls.model_fields)

    def replace(self, **changes: Any) -> Self:
        return self.parse({name: getattr(self, name) for name in self.model_fields_set} | changes)

    def to_query(self, names: Iterable[str] | None = None) -> dict[str, str]:
        """Return the options that were set explicitly, as URL query parameters."""
        names = type(self).model_fields if names is None else names
        return {
            name: _format_query_value(getattr(self, name)) for name in names if self._is_set(name)
        }

    def _is_set(self, name: str) -> bool:
        has_value = getattr(self, name) is not None or name == "batch_size"
        return has_value and name in self.model_fields_set


def _format_query_value(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    if isinstance(value, bool):
        return str(value).lower()
    return "all" if value is None else str(value)


class SelectOptions(BaseOptions, frozen=True):
    """The options that select rows, and the rows that statistics are computed from."""

    split: Split = Field(
        default="train",
        description="A name, slice or sum: `train`, `train[:10%]`, `train[100:200]`, `train+val`. "
        "`validation` and `eval` mean `val`.",
    )
    fit_on: Split = Field(
        default="train", description="The rows that statistics and fill values come from."
    )
    classes: Classes | None = Field(
        default=None,
        description="Only these classes, relabelled from 0 in the order given. Digits are a "
        "class's number, as in `y`, and anything else is its name.",
    )
    balance: bool = Field(
        default=False, description="Every class equally often, in an epoch of the same length."
    )
    fold: Pair | None = Field(
        default=None,
        description="`i,k`: fold i of a stratified k-fold over `train+val`. `train` and `val` "
        "then mean its two sides.",
    )
    partition: str | None = Field(
        default=None,
        description="One client's rows for federated learning: `iid:3/100` or "
        "`dirichlet:0.5:3/100`.",
    )
    fingerprint: Fingerprint = None

    @field_validator("fold")
    @classmethod
    def _check_fold(cls, fold: tuple[int, int] | None) -> tuple[int, int] | None:
        if fold is not None and fold[1] < 2:
            raise ValueError("there must be at least 2 folds")
        return fold

    @field_validator("partition")
    @classmethod
    def _check_partition(cls, text: str | None) -> str | None:
        return text if text and parse_partition(text) else None


class TransformOptions(BaseOptions, frozen=True):
    """The deterministic transforms from stored rows to model inputs."""

    normalize: Literal["imagenet", "standard", "global", "unit", "none"] = Field(
        default="standard",
        description="`standard`: mean and std per channel or column. `global`: one mean and std. "
        "`unit`: uint8 / 255, other data by minimum and maximum. `imagenet`: the mean and std "
        "of ImageNet. `none`: stored values.",
    )
    mean: ChannelMeans | None = Field(
        default=None,
        description="With `std`: normalize images by these per-channel values, on a scale of "
        "0 to 1.",
    )
    std: ChannelStds | None = Field(
        default=None, description="With `mean`: per-channel values on a scale of 0 to 1."
    )
    image_size: ImageSize | None = Field(
        default=None,
        description="`N` or `height,width`: resize images and crop their centre to this size. "
        "By default 224 for encoded images, and otherwise the stored size.",
    )
    crop_fraction: float = Field(
        default=1.0,
        ge=0.01,
        le=1,
        description="The fraction of the shorter side that the centre crop keeps. "
        "The ImageNet convention is 0.875.",
    )
    flatten: bool = Field(default=False, description="Make each row of `x` a vector.")
    channels_first: bool = Field(default=False, description="Images as (channels, height, width).")
    one_hot: bool = Field(default=False, description="`y` as one-hot float32 rows.")
    dtype: Literal["float32", "float16", "float64"] | None = Field(
        default_factory=_get_default_dtype,
        description="Without it `x` is float32, or as stored with `normalize=none`.",
    )

    @model_validator(mode="after")
    def _check_mean_and_std(self) -> Self:
        if (self.mean is None) != (self.std is None):
            raise ValueError("Pass both `mean` and `std`, or neither.")
        if self.mean is not None and self.normalize != "standard":
            raise ValueError(f"Pass either `mean` and `std`, or normalize={self.normalize!r}.")
        return self

    def without_normalization(self) -> Self:
        """Return options for the same rows and pixels, in their stored units, dtype and layout."""
        return self.replace(
            normalize="none",
            mean=None,
            std=None,
            dtype=None,
            flatten=False,
            channels_first=False,
            one_hot=False,
        )


class Options(TransformOptions, SelectOptions, frozen=True):
    """All options that determine a batch."""

    batch_size: BatchSize = Field(
        default=32, description="Rows per batch and shard. `all` is the whole split."
    )
    shuffle: bool = Field(
        default_factory=_get_default_shuffle,
        description="A full, uniform permutation, new each epoch. By default on where `split` "
        "includes `train`.",
    )
    seed: int = Field(default=0, ge=0, lt=2**64, description="Of the shuffle and augmentation.")
    epoch: int = Field(default=0, ge=0, le=limits.MAX_EPOCH, description="The epoch to begin with.")
    start: int = Field(default=0, ge=0, description="Rows of that epoch's global order to skip.")
    repeat: bool = Field(
        default=False, description="Endless: full batches that run across epoch boundaries."
    )
    remainder: Literal["keep", "drop", "pad"] = Field(
        default="keep",
        description="The last short batch. With `pad`, added rows have `weight` 0 and `index` -1.",
    )
    shard: Pair = Field(
        default=(0, 1),
        description="`i,n`: worker i of n gets the i-th part of each step's n x `batch_size` rows.",
    )
    augment: str | None = Field(
        default=None,
        description="For images, steps such as `crop:4,flip,cutout:8` or `resized_crop,flip`, "
        "in the order given.",
    )

    @property
    def is_random(self) -> bool:
        """Whether the batches depend on the seed."""
        return self.shuffle or self.augment is not None

    def check_shareable(self, *, seed_is_given: bool) -> None:
        if self.is_random and not seed_is_given:
            raise BatchwellError(
                "Workers that split one shuffled or augmented stream must share its order. "
                "Give them all the same seed=."
            )

    @field_validator("shard")
    @classmethod
    def _check_shard(cls, shard: tuple[int, int]) -> tuple[int, int]:
        if shard[1] > limits.MAX_SHARDS:
            raise ValueError(f"it is past the limit of {limits.MAX_SHARDS:,} shards")
        return shard

    @field_validator("augment")
    @classmethod
    def _check_augment(cls, text: str | None) -> str | None:
        return text.replace(" ", "") if text and parse_augmentation(text) else None


def parse_integer_argument(value: Any, name: str, minimum: int = 0) -> int:
    """Convert an argument that may be a NumPy number, or a framework's tensor or variable."""
    try:
        if (number := int(value)) == value and number >= minimum:
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise BatchwellError(f"{name} must be a whole number from {minimum}, not {value!r:.100}.")


def resolve_class_indexes(
    selected: Sequence[int | str], names: Sequence[str] | None
) -> tuple[int, ...]:
    """Resolve the `classes` option against a dataset's class names."""
    if names is None:
        raise BatchwellError("`classes` needs class labels, and this dataset has none.")
    index_by_name = {name: index for index, name in enumerate(names)}
    indexes = []
    for item in selected:
        if isinstance(item, str) and item not in index_by_name:
            raise BatchwellError(f"Unknown class {item[:100]!r}. {format_suggestion(item, names)}")
        if isinstance(item, int) and not 0 <= item < len(names):
            message = f"There is no class number {item}: they run from 0 to {len(names) - 1}."
            if str(item) in index_by_name:
                message += f" The class named '{item}' is number {index_by_name[str(item)]}."
            raise BatchwellError(message)
        indexes.append(index_by_name[item] if isinstance(item, str) else item)
    if len(set(indexes)) < len(indexes):
        raise BatchwellError("`classes` names a class twice.")
    return tuple(indexes)
