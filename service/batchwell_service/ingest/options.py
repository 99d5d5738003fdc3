"""The flags of `add`, each of which overrides a part of inference."""

from collections.abc import Iterator, Sequence
from typing import Literal, Self, get_args

from pydantic import BaseModel, model_validator

from batchwell._core.arrays import DTYPES
from batchwell._core.errors import BatchwellError, format_suggestion
from batchwell._core.schema import FieldKind
from batchwell._encoding.cells import match_columns

SPLITS = ("train", "val", "test", "unlabelled")
DEFAULT_SHARE = 0.1
FIELD_KINDS: tuple[FieldKind, ...] = get_args(FieldKind)

_NEGATIVE_FLAGS = {"regression": "--classes", "header": "--no-header"}
_NO_COLUMNS_HINT = (
    "Images and arrays have none. Images take their labels from class directories, a labels.csv "
    "or --label prefix, and an array from a second file, such as y.npy."
)


class IngestOptions(BaseModel, frozen=True, extra="forbid"):
    """One attribute for each flag of `add`. A default value leaves the decision to inference.

    Raises:
        BatchwellError: A value is invalid, or two of them contradict each other.
    """

    label: tuple[str, ...] = ()
    no_label: bool = False
    regression: bool | None = None
    multi_label: bool = False
    x: str | None = None  # The array that has the role `x`.
    fields: tuple[str, ...] = ()  # Each is NAME or NAME:KIND.
    weight: str | None = None
    id: str | None = None
    drop: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    not_missing: tuple[str, ...] = ()
    decimal: Literal[".", ","] | None = None
    header: bool | None = None
    encoding: str | None = None
    keep_spellings: bool = False
    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    keep_encoded: bool = False
    short_side: int | None = None
    skip_unreadable: bool = False
    split: str | None = None
    group: tuple[str, ...] = ()
    resplit: bool = False
    keep_order: bool = False
    val: float | None = None
    test: float | None = None
    seed: int | None = None

    @property
    def val_share(self) -> float:
        return DEFAULT_SHARE if self.val is None else self.val

    @property
    def test_share(self) -> float:
        return DEFAULT_SHARE if self.test is None else self.test

    @property
    def field_kinds(self) -> dict[str, FieldKind | None]:
        """The NAME of each of `fields`, with its KIND if one is given."""
        kinds: dict[str, FieldKind | None] = {}
        for text in self.fields:
            name, _, suffix = text.rpartition(":")
            kind = next((kind for kind in FIELD_KINDS if name and kind == suffix), None)
            kinds[name if kind else text] = kind
        return kinds

    def reject_flags(self, names: Sequence[str], condition: str) -> None:
        """Raise if one of the attributes `names` is set: a flag is never silently ignored."""
        for name in names:
            value = getattr(self, name)
            if value == IngestOptions.model_fields[name].default:
                continue
            flag = "--field" if name == "fields" else f"--{name.replace('_', '-')}"
            flag = _NEGATIVE_FLAGS[name] if value is False else flag
            raise BatchwellError(f"{flag} has no effect {condition}.")

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        check_shares(self.val_share, self.test_share)
        check_encoding(self.encoding)
        if {"", "nan"}.intersection(self.not_missing):
            raise BatchwellError(
                "An empty cell, or nan, is always missing. Write a name in it, such as 'none'."
            )
        if self.split is not None and self.split not in SPLITS:
            suggestion = format_suggestion(self.split, SPLITS)
            raise BatchwellError(f"Unknown split {self.split!r}. {suggestion}")
        if self.dtype is not None and self.dtype not in DTYPES:
            suggestion = format_suggestion(self.dtype, sorted(DTYPES))
            raise BatchwellError(f"Unknown --dtype {self.dtype!r}. {suggestion}")
        if self.shape is not None and min(self.shape, default=0) < 1:
            raise BatchwellError("--shape takes sizes of at least 1, such as 28,28,1.")
        if self.short_side is not None and self.short_side < 1:
            raise BatchwellError("--short-side takes a pixel count of at least 1.")
        return self

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        split_flags = ["val", "test", "seed", "resplit", "group", "keep_order"]
        if self.no_label:
            self.reject_flags(["label", "regression", "multi_label"], "with --no-label")
            self.reject_flags(
                [*split_flags, "split"],
                "with --no-label: all rows are `unlabelled`. Read slices, such as unlabelled[:90%]",
            )
        if self.split:
            self.reject_flags(split_flags, "with --split, which makes only one split")
        if self.multi_label:
            self.reject_flags(["regression"], "with --multi-label")
        return self


def check_shares(val: float, test: float) -> None:
    if not (val >= 0 and test >= 0 and val + test < 1):
        raise BatchwellError("--val and --test are shares such as 0.2 or 20%, together below 1.")


def check_encoding(name: str | None) -> None:
    try:
        b"text".decode(name or "utf-8", "replace")
    except (LookupError, ValueError):
        raise BatchwellError(
            f"Unknown encoding {name!r}. Use one of Python's names, such as cp1252 (which Windows "
            "calls ANSI), utf-16, mac-roman, shift-jis or gbk."
        ) from None


def resolve_columns(references: Sequence[str], names: Sequence[str], flag: str) -> list[str]:
    """Return the `names` that a flag refers to, by name or by index from 0 (-1 is the last)."""
    resolved = []
    for reference, name in _iter_matches(references, names):
        if name is None:
            hint = format_suggestion(reference, names) if names else _NO_COLUMNS_HINT
            raise BatchwellError(f"{flag}: there is no column {reference!r}. {hint}")
        resolved.append(name)
    return list(dict.fromkeys(resolved))


def resolve_column(reference: str | None, names: Sequence[str], flag: str) -> str | None:
    """As `resolve_columns`, for an optional flag that takes one column."""
    if reference is None:
        return None
    name, *others = resolve_columns([reference], names, flag)
    if others:
        raise BatchwellError(f"{flag} takes one column, not {reference!r}.")
    return name


def find_columns(references: Sequence[str], names: Sequence[str]) -> list[str]:
    """As `resolve_columns`, but skip the references that match none of `names`."""
    return list(dict.fromkeys(name for _, name in _iter_matches(references, names) if name))


def _iter_matches(
    references: Sequence[str], names: Sequence[str]
) -> Iterator[tuple[str, str | None]]:
    for text in references:
        name_by_index = {str(index): names[index] for index in range(-len(names), len(names))}
        for reference in _split_references(text, names):
            name = match_columns([reference], names).get(reference)
            yield reference, name or name_by_index.get(reference.strip())


def _split_references(text: str, names: Sequence[str]) -> Iterator[str]:
    """Split `text` at commas, except inside a column name such as "Weight, kg"."""
    max_token_count = 1 + max((name.count(",") for name in names), default=0)
    tokens = text.split(",")
    while tokens:
        joined = (",".join(tokens[:count]) for count in range(max_token_count, 1, -1))
        reference = next((text for text in joined if match_columns([text], names)), tokens[0])
        del tokens[: 1 + reference.count(",")]
        yield reference
