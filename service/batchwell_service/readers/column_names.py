"""Column names: making them unique, and what a name says about its column."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from batchwell._encoding.cells import format_cell, get_column_key
from batchwell_service.readers.split_names import split_words

# These sets hold keys as `get_column_key` returns them.
LABEL_NAMES = frozenset({"label", "labels", "target", "targets"})
LIKELY_LABEL_NAMES = frozenset(
    {"class", "classes", "classname", "classlabel", "category", "y", "digit", "species"}
    | {"variety", "diagnosis", "outcome", "survived", "classid", "labelid"}
)
SPLIT_COLUMN_NAMES = frozenset({"split", "subset", "set", "fold", "partition", "usage"})
WEIGHT_NAMES = frozenset({"sampleweight", "sampleweights"})

_ID_WORDS = frozenset({"id", "uuid", "guid"})
_ROW_NUMBER_NAME = re.compile(
    r"unnamed\d+|indexlevel\d+|index|idx|#|no|nr"
    r"|row(s|names?|num|number|no)?|(sl|sr|s|seq|serial)no"
)


def make_positional_names(column_count: int) -> list[str]:
    """Return the names of the columns of a table that has no header."""
    return [f"column{index}" for index in range(column_count)]


def are_positional(names: Iterable[str]) -> bool:
    names = list(names)
    return names == make_positional_names(len(names))


def make_unique_names(header_cells: Sequence[object]) -> list[str]:
    """Return a distinct name for each header cell, even an empty or repeated one."""
    names: dict[str, None] = {}
    for index, cell in enumerate(header_cells):
        name = format_cell(cell) or f"unnamed{index}"
        while name in names:
            name += f"_{index}"
        names[name] = None
    return list(names)


@lru_cache(maxsize=4096)
def is_id_name(name: str) -> bool:
    """Return True for Id, PassengerId, customer_id or "ID number", but not for class_id."""
    words = split_words(name)
    if not words or get_column_key(name) in LIKELY_LABEL_NAMES:
        return False
    return words[0] in _ID_WORDS or words[-1] in _ID_WORDS


def is_row_number_name(name: str) -> bool:
    return bool(_ROW_NUMBER_NAME.fullmatch(get_column_key(name)))


def is_label_name(name: str) -> bool:
    return get_column_key(name) in LABEL_NAMES
