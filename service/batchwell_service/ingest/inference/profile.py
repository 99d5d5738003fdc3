"""What each column of a table holds. Every property is computed at most once."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np

from batchwell._core.arrays import Array, iter_chunk_slices
from batchwell._core.errors import BatchwellError
from batchwell._core.inputs import Column, Locate
from batchwell._encoding import cells
from batchwell._encoding.cells import DecimalSeparator
from batchwell._encoding.numbers import mask_numeric_markers
from batchwell_service.ingest.inference.number_format import (
    ParsedTexts,
    is_numeric_column,
    parse_texts,
)
from batchwell_service.ingest.options import IngestOptions

CHUNK_ROWS = 1 << 20
_MAX_EXACT_DIGITS = 15
# Excludes €1,799 and 1,799 $, which may be fuel prices with a decimal comma.
_COMMA_GROUPED_PRICE = re.compile(r"[$£¥₹] ?[-(]?\d+,")


def count_texts(column: Array, excluded: Iterable[str]) -> Counter[str]:
    """Count the cells of `column` by their text, except the texts `excluded`."""
    values, indexes = cells.factorize(column)
    counts: Counter[str] = Counter()
    for value, count in zip(values, np.bincount(indexes).tolist(), strict=True):
        counts[cells.format_cell(value)] += count
    for text in excluded:
        del counts[text]
    return counts


def is_whole(numbers: Array) -> bool:
    """Return whether no value of `numbers` has a fractional part."""
    if numbers.dtype.kind in "biu":
        return True
    chunks = iter_chunk_slices(len(numbers), 1, CHUNK_ROWS)
    return not any((np.abs(np.modf(numbers[chunk])[0]) > 0).any() for chunk in chunks)


class ColumnProfile:
    def __init__(self, name: str, values: Array, missing_markers: set[str]) -> None:
        self.name = name
        self.values = values
        self.is_text = values.dtype == object
        self._missing_markers = missing_markers

    @cached_property
    def _all_counts(self) -> Counter[str]:
        return count_texts(self.values, ())

    @cached_property
    def counts(self) -> Counter[str]:
        """How often each text occurs, without the missing values."""
        counts = self._all_counts.copy()
        for marker in self._missing_markers:
            del counts[marker]
        return counts

    @cached_property
    def parsed(self) -> ParsedTexts:
        return parse_texts(self.counts if self.is_text else Counter())

    @cached_property
    def is_numeric(self) -> bool:
        return is_numeric_column(self.parsed)

    @property
    def has_missing(self) -> bool:
        return self.counts.total() < len(self.values)

    @property
    def missing_word(self) -> str | None:
        """A marker in the column, such as NA, that counts as missing but could be a name."""
        return min(self._missing_markers.intersection(self._all_counts) - {"", "nan"}, default=None)

    @property
    def is_empty(self) -> bool:
        if self.is_text:
            return not self.counts
        return self.values.dtype.kind == "f" and bool(np.isnan(self.values).all())

    @property
    def has_leading_zeros(self) -> bool:
        """Whether the spelling of its numbers may matter, as in 007."""
        return any(text[0] == "0" and text[1:].isdigit() for text in self.parsed.numbers)

    @property
    def has_long_integers(self) -> bool:
        """Whether it has integers that a float64 would round."""
        digits = (text.lstrip("+-") for text in self.parsed.numbers)
        return any(len(text) > _MAX_EXACT_DIGITS and text.isdecimal() for text in digits)


class TableProfile:
    def __init__(
        self, columns: Mapping[str, Array], locate: Locate, options: IngestOptions
    ) -> None:
        markers = {*cells.MISSING_MARKERS, *options.missing} - set(options.not_missing)
        self._profiles = {
            name: ColumnProfile(name, values, markers) for name, values in columns.items()
        }
        self._locate = locate
        self._options = options

    def __getitem__(self, name: str) -> ColumnProfile:
        return self._profiles[name]

    @cached_property
    def separators(self) -> set[DecimalSeparator]:
        """The decimal separators that some numeric column uses unambiguously."""
        separators: set[DecimalSeparator] = set()
        for column in self._profiles.values():
            if column.is_text and column.is_numeric:
                separators |= column.parsed.separators
            elif not column.is_text and "." not in separators and not is_whole(column.values):
                separators.add(".")
        return separators

    def describe_numbers(self, name: str) -> Column:
        """Return how the numbers of the column `name` are written."""
        parsed = self[name].parsed
        decimal = self._options.decimal or self.infer_decimal_separator(name)
        grouping_separator = "," if decimal == "." else "."
        is_grouped = any(grouping_separator in text for text in parsed.numbers)
        return Column(name=name, decimal=decimal, grouped=is_grouped, unit=parsed.unit)

    def get_numbers(self, column: Column) -> Array:
        """Return an array with each number that `column` holds, and NaN if any is missing."""
        profile = self[column.name]
        numbers = profile.values
        if profile.is_text:
            values = [
                candidates.get(column.decimal, min(candidates.values()))
                for candidates in profile.parsed.numbers.values()
            ]
            number_count = sum(profile.counts[text] for text in profile.parsed.numbers)
            numbers = np.array(values + [np.nan] * (number_count < len(profile.values)))
        return mask_numeric_markers(numbers, self._options.missing)

    def infer_decimal_separator(self, name: str) -> DecimalSeparator:
        """Use the separator that the column shows or, failing that, the one that the table shows.

        Raises:
            BatchwellError: A number such as 1,234 remains ambiguous.
        """
        profile = self[name]
        parsed = profile.parsed
        if not parsed.separators and not parsed.ambiguous_texts:
            return "," if self._has_only_decimal_commas else "."
        separators = parsed.separators or self.separators
        if len(separators) == 1:
            return min(separators)
        if not separators and any(map(_COMMA_GROUPED_PRICE.search, parsed.ambiguous_texts)):
            return "."
        # A point is a decimal point, unless both separators occur or 1.200 stands beside 950.
        has_hundreds = any(len(text) == 3 and text.isdigit() for text in parsed.numbers)
        for text in parsed.ambiguous_texts:
            if "," in text or separators or has_hundreds:
                raise self.make_separator_error(name, text)
        return "."

    def make_separator_error(self, name: str, text: str) -> BatchwellError:
        row = list(map(cells.format_cell, self[name].values)).index(text)
        return BatchwellError(
            f"{self._locate(row)}, column {name!r}: the separator in {text!r} may be a decimal "
            "separator or may group thousands. Name the decimal separator: --decimal . or "
            "--decimal ,",
            "bad_file",
        )

    @cached_property
    def _has_only_decimal_commas(self) -> bool:
        # The first test spares parsing the text columns of a table that has no comma in a number.
        text_columns = (column for column in self._profiles.values() if column.is_text)
        has_comma = any(_starts_with_decimal_comma(column.values) for column in text_columns)
        return has_comma and self.separators == {","}


def _starts_with_decimal_comma(column: Array) -> bool:
    return any(re.search(r"\d,\d", str(cell)) for cell in column[:1000])
