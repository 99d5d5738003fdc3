"""Users' text in a CSV file, which a spreadsheet may open."""

import re
from collections.abc import Iterable

_FORMULA_PATTERN = re.compile(r"\s*[-+=@](?!\d+(\.\d+)?$)|[\t\r]")


def escape_formula(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate `text` as a formula."""
    return f"'{text}" if _FORMULA_PATTERN.match(text) else text


def make_unique_column_names(names: Iterable[str], reserved: Iterable[str]) -> list[str]:
    """Append underscores to each name that is reserved or repeated, ignoring letter case."""
    used_names, unique_names = {name.lower() for name in reserved}, []
    for name in names:
        while name.lower() in used_names:
            name += "_"
        used_names.add(name.lower())
        unique_names.append(name)
    return unique_names
