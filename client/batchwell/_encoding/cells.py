"""What one cell of a table means: a missing value, a number or a name."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, Literal, TypeAlias

import numpy as np

from batchwell._core.arrays import Array

DecimalSeparator: TypeAlias = Literal[".", ","]

MISSING_MARKERS = frozenset(
    {"", "?", ".", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NaT"}
    | {"NULL", "null", "\\N"}
)
BOOLEANS = {"false": 0, "true": 1}
CURRENCIES = "$€£¥₹"

# These mark a missing value only in a numeric column: elsewhere they may be categories.
_MISSING_NUMBER_MARKERS = frozenset(
    {"na", "n/a", "n.a.", "nan", "null", "none", "-", "--", "\u2014"}
)
_GROUPED_DIGITS = r"[1-9]\d{0,2}(?:[%s ']\d{3})+"
_POINT_NUMBER = re.compile(
    rf"(?i)[-+]?(?:(?:\d+|{_GROUPED_DIGITS % ','})(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?", re.ASCII
)
_COMMA_NUMBER = re.compile(
    rf"(?i)[-+]?(?:(?:\d+|{_GROUPED_DIGITS % '.'})(?:,\d+)?|,\d+)(?:e[-+]?\d+)?", re.ASCII
)
_PARENTHESIZED_NEGATIVE = re.compile(r"\(([\d., ]+)\)")
_INFINITY = re.compile(r"(?i)[-+]?inf(inity)?", re.ASCII)
_INVISIBLE_CHARACTERS = dict.fromkeys(map(ord, "\0\x1a\u200b\ufeff"))
# Full-width forms, the minus sign and non-breaking spaces. NFKC would also turn 10³ into 103.
_ASCII_EQUIVALENTS = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {
    0x2212: ord("-"),
    0x00A0: ord(" "),
    0x202F: ord(" "),
}


def format_cell(value: object) -> str:
    """Return a cell as text, with whitespace collapsed and 3.0 written as 3."""
    if isinstance(value, float | np.floating):
        return str(value).removesuffix(".0")
    text = "" if value is None else str(value).translate(_INVISIBLE_CHARACTERS)
    return unicodedata.normalize("NFC", " ".join(text.split()))


def parse_number_candidates(text: str) -> dict[DecimalSeparator, float]:
    """Return the value of `text` under each decimal separator that makes it a number.

    "1.5" has one candidate, "1,234" has two different ones, and a word has none.
    """
    if not text.isascii():
        text = text.translate(_ASCII_EQUIVALENTS)
    if match := _PARENTHESIZED_NEGATIVE.fullmatch(text):
        text = f"-{match[1]}"
    if _INFINITY.fullmatch(text):
        return {".": float(text), ",": float(text)}
    digits = text.replace(" ", "").replace("'", "")
    candidates: dict[DecimalSeparator, float] = {}
    if _POINT_NUMBER.fullmatch(text):
        candidates["."] = float(digits.replace(",", ""))
    if _COMMA_NUMBER.fullmatch(text):
        candidates[","] = float(digits.replace(".", "").replace(",", "."))
    return candidates


def parse_numeric_markers(markers: Iterable[str]) -> list[float]:
    """Return the values of those missing-value `markers` that are numbers, such as -999."""
    return [number for text in markers for number in parse_number_candidates(text).values()]


def is_missing_number(text: str) -> bool:
    return text in MISSING_MARKERS or text.lower() in _MISSING_NUMBER_MARKERS


def singularize_unit(unit: str) -> str:
    """Return "year" for "years". Short units are unchanged: "ms" is not the plural of "m"."""
    return unit.removesuffix("s") if len(unit) > 2 else unit


def strip_unit(text: str, unit: str) -> str:
    """Return `text` without one occurrence of `unit`. Another unit stays, and fails to parse."""
    if not unit:
        return text
    if unit in CURRENCIES:
        amount = text.replace(unit, "", 1).strip()
        is_accounting_zero = amount == "-" and unit in text
        return "0" if is_accounting_zero else amount
    suffix = unit if text.endswith(unit) else singularize_unit(unit)
    return text.removesuffix(suffix).strip()


def factorize(column: Array) -> tuple[list[Any], Array]:
    """Return the distinct values of `column`, and each row's index among them."""
    if column.dtype != object:
        values, indexes = np.unique(column, return_inverse=True)
        return values.tolist(), indexes
    cells = column.tolist()
    index_by_value = {value: index for index, value in enumerate(dict.fromkeys(cells))}
    indexes = np.fromiter(map(index_by_value.__getitem__, cells), np.intp, len(cells))
    return list(index_by_value), indexes


def get_name_key(text: str) -> str:
    """Return a key that all spellings of a name share: Setosa and "SETOSA.", or 1 and 1.0."""
    if re.fullmatch(r"-?\d+\.0+", text):
        return text.partition(".")[0]
    return text.translate(_ASCII_EQUIVALENTS).casefold().removesuffix(".")


@lru_cache(maxsize=4096)
def get_column_key(name: str) -> str:
    """Return a key that "Sepal Length", sepal_length and Sepal.Length share."""
    # csv.DictReader leaves a byte-order mark, NumPy's "# " and some quotes in the first name.
    key = get_name_key(name.translate(_INVISIBLE_CHARACTERS)).removeprefix("# ").strip("'\"")
    if re.fullmatch(r"-?[\d.]+", key):  # -1 is not 1, and 1.5 is not 15.
        return key
    return re.sub(r"[\s_.:-]", "", key)


def match_names(texts: Iterable[str], names: Sequence[str]) -> list[int]:
    """Return the index of each text in `names`, by exact match or else by key; -1 for neither."""
    index_by_name = {name: index for index, name in enumerate(names)}
    index_by_key = {get_name_key(name): index for name, index in reversed(index_by_name.items())}
    return [
        index_by_name[text] if text in index_by_name else index_by_key.get(get_name_key(text), -1)
        for text in texts
    ]


def match_columns(expected: Sequence[str], actual: Iterable[str]) -> dict[str, str]:
    """Map each `expected` column name that is present to its spelling in `actual`."""
    actual_names = set(actual)
    name_by_key = {get_column_key(name): name for name in sorted(actual_names - set(expected))}
    matches = {}
    for name in expected:
        if name in actual_names:
            matches[name] = name
        elif get_column_key(name) in name_by_key:
            matches[name] = name_by_key[get_column_key(name)]
    return matches
