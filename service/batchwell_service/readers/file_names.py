"""The relative names by which files are ordered, stored and shown."""

import os
import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

HIDDEN_NAME = re.compile(
    r"\.|~\$|(__macosx|__pycache__|@eadir|thumbs\.db|desktop\.ini)$", re.IGNORECASE
)
_NUMBER = re.compile("0*([0-9]+)")


def get_natural_sort_key(name: str) -> tuple[str, str]:
    """Return a key that sorts part2 before part10, and a directory's files together."""
    # A number sorts before any text, and by its digit count first.
    key = _NUMBER.sub(lambda number: f"\1{chr(len(number[1]))}{number[1]}", name.lower())
    return key.replace("/", "\0"), name


def is_hidden_path(name: str) -> bool:
    return any(map(HIDDEN_NAME.match, name.split("/")))


def escape_name(name: str) -> str:
    """A file name's bytes need not be UTF-8, but text that is stored and served must be."""
    return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")


def make_distinct_names(paths: Sequence[Path]) -> list[str]:
    """Name absolute `paths` by their last two unshared components, or more if those collide."""
    levels = zip(*(path.parent.parts for path in paths), strict=False)
    shared_count = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    suffixes = [path.parts[max(1, shared_count) :] for path in paths]
    component_count = 2
    while True:
        names = ["/".join(suffix[-component_count:]) for suffix in suffixes]
        is_complete = component_count >= max(map(len, suffixes), default=0)
        if is_complete or len(set(names)) == len(names):
            return [escape_name(name) for name in names]
        component_count += 1


def get_directory(name: str) -> str:
    return name.rpartition("/")[0]


def get_base_name(name: str) -> str:
    return name.rpartition("/")[2]


def get_stem(name: str) -> str:
    base_name = get_base_name(name)
    return base_name.rpartition(".")[0] or base_name
