"""Parsers for the values of the `split`, `partition` and `augment` options."""

import re
from fractions import Fraction
from typing import NamedTuple

from batchwell._core import limits

DEFAULT_MIN_AREA = 0.08

_BOUND = r"-?\d+(?:(?:\.\d+)?%)?"
_SPLIT_TERM = re.compile(rf"([a-z_]+)(?:\[({_BOUND})?:({_BOUND})?\])?")
_DECIMAL = r"\d{0,30}\.?\d{1,30}(?:e-?\d{1,3})?"  # Unbounded repeats would take quadratic time.
_PARTITION = re.compile(rf"(?:iid|dirichlet:({_DECIMAL})):(\d{{1,9}})/(\d{{1,9}})")
_AUGMENT_STEP = re.compile(rf"flip|(crop|cutout):[1-9]\d{{0,3}}|resized_crop(:{_DECIMAL})?")
_SPLIT_ALIASES = {"validation": "val", "eval": "val", "unlabeled": "unlabelled"}


class Term(NamedTuple):
    """One summand of a split expression. A bound is a row number, a percentage or empty."""

    name: str
    first: str
    last: str

    def __str__(self) -> str:
        return f"{self.name}[{self.first}:{self.last}]" if self.first or self.last else self.name

    def to_slice(self, row_count: int) -> slice:
        return slice(_resolve_bound(self.first, row_count), _resolve_bound(self.last, row_count))


def _resolve_bound(bound: str, row_count: int) -> int | None:
    if not bound:
        return None
    if not bound.endswith("%"):
        return int(bound)
    # With exact fractions and the same rounding for both bounds, adjacent slices never overlap.
    fraction = Fraction(bound[:-1]) / 100
    if fraction < 0:
        fraction += 1
    return round(row_count * fraction)


def parse_split(text: str) -> list[Term]:
    if len(text) > limits.MAX_SPLIT_CHARACTERS:
        raise ValueError(f"it is past the limit of {limits.MAX_SPLIT_CHARACTERS} characters")
    text = re.sub(r"\s*\[[^\]]*\]", _remove_whitespace, text.strip().lower())
    summands = re.split(r"\s*\+\s*|\s+", text)  # A '+' in a URL is decoded as a space.
    return [_parse_split_term(summand) for summand in summands]


def _remove_whitespace(match: re.Match[str]) -> str:
    return "".join(match[0].split())


def _parse_split_term(text: str) -> Term:
    if not (match := _SPLIT_TERM.fullmatch(text)):
        raise ValueError("write a name, slice or sum, such as train[:10%] or train+val")
    name, first, last = match.groups("")
    for bound in (first, last):
        if bound.endswith("%") and abs(float(bound[:-1])) > 100:
            raise ValueError("a percentage cannot be above 100")
    return Term(_SPLIT_ALIASES.get(name, name), first, last)


class Partition(NamedTuple):
    alpha: float | None  # The Dirichlet concentration, or None for identically distributed parts.
    part: int
    parts: int


def parse_partition(text: str) -> Partition:
    if not (match := _PARTITION.fullmatch(text)):
        raise ValueError("write iid:3/100 or dirichlet:0.5:3/100, for part 3 of 100")
    alpha = float(match[1]) if match[1] else None
    part, part_count = int(match[2]), int(match[3])
    if alpha is not None and not 1e-6 <= alpha <= 1e6:
        raise ValueError("the concentration must be between 0.000001 and 1000000")
    if part_count > limits.MAX_PARTS:
        raise ValueError(f"it is past the limit of {limits.MAX_PARTS:,} parts")
    if part >= part_count:
        raise ValueError(f"parts count from 0, so there is no part {part} of {part_count}")
    return Partition(alpha, part, part_count)


class Augmentation(NamedTuple):
    min_area: float | None  # Of `resized_crop`, which is applied first. None without that step.
    steps: dict[str, int]  # The other steps in order, each with its size in pixels (0 for flip).


def parse_augmentation(text: str | None) -> Augmentation:
    arguments = _parse_augment_steps(text) if text else {}
    min_area = None
    if "resized_crop" in arguments:
        names = list(arguments)
        if {"crop", "cutout"} & set(names[: names.index("resized_crop")]):
            raise ValueError("resized_crop must come before crop and cutout")
        min_area = float(arguments.pop("resized_crop") or DEFAULT_MIN_AREA)
        if not 0 < min_area <= 1:
            raise ValueError(
                "MIN_AREA in resized_crop:MIN_AREA is a fraction above 0 and at most 1. "
                "Set the output size with image_size"
            )
    return Augmentation(min_area, {name: int(size or 0) for name, size in arguments.items()})


def _parse_augment_steps(text: str) -> dict[str, str]:
    """Return the argument of each step, or an empty string, in the order given."""
    arguments: dict[str, str] = {}
    for step in text.replace(" ", "").split(","):
        if not _AUGMENT_STEP.fullmatch(step):
            raise ValueError(
                "write steps from resized_crop[:MIN_AREA], crop:PIXELS, flip and cutout:PIXELS, "
                "with commas"
            )
        name, _, argument = step.partition(":")
        if name in arguments:
            raise ValueError(f"{name} is given twice")
        arguments[name] = argument
    return arguments
