"""Whether a text column holds numbers, and how they are written."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from batchwell._encoding import cells
from batchwell._encoding.cells import DecimalSeparator

FEW_VALUES = 20
_MAX_SCALE_VALUES = 12
_MAX_MARKER_WORDS = 3
_CURRENCY_SAMPLE_SIZE = 100

_PRICE = re.compile(rf"[-(]?([{cells.CURRENCIES}]) ?[-(\d][\d., ]*\)?")
_NUMBER_WITH_UNIT = re.compile(rf"[-+\d][\d., ]*?( [^\W\d]\S*|%|°\w?|[{cells.CURRENCIES}])")
_QUALIFIED_NUMBER = re.compile(r"[<>≤≥]=? ?\d[\d.,]*|\d[\d.,]* ?([-+]|(or )?more)")
_CODE = re.compile(r"[A-Z][A-Z\d./ _-]*\d[A-Z]*|\d[\d-]*[A-Z]+\d*")
_NO_ANSWER = re.compile(
    r"(?i)unk(nown)?|missing|blank|refused|declined|skipped|tb[acd]|n[./]?d\.?|[-?]+|#.+[!?]"
    r"|(not|no|don.?t) (known?|answer(ed)?|data|recorded|available|applicable|given|stated)"
)


@dataclass(frozen=True)
class ParsedTexts:
    """The distinct cells of a text column, parsed as numbers where that is possible."""

    counts: Counter[str]
    unit: str
    numbers: dict[str, dict[DecimalSeparator, float]]  # By text: its candidate values.
    words: list[str]  # The texts that are neither numbers nor missing.

    @cached_property
    def word_share(self) -> float:
        """The share of words among the cells that are not missing."""
        word_count = sum(self.counts[word] for word in self.words)
        number_count = sum(self.counts[text] for text in self.numbers)
        return word_count / max(1, word_count + number_count)

    @cached_property
    def separators(self) -> set[DecimalSeparator]:
        """The decimal separators that some number uses unambiguously."""
        return {min(candidates) for candidates in self.numbers.values() if len(candidates) == 1}

    @cached_property
    def ambiguous_texts(self) -> list[str]:
        """The numbers whose value depends on the decimal separator, such as 1,234."""
        return [text for text, values in self.numbers.items() if len(set(values.values())) > 1]


def parse_texts(counts: Counter[str]) -> ParsedTexts:
    texts = [text for text in counts if not cells.is_missing_number(text)]
    unit = find_currency(texts) or find_unit(texts)
    numbers, words = {}, []
    for text in texts:
        if candidates := cells.parse_number_candidates(cells.strip_unit(text, unit)):
            numbers[text] = candidates
        else:
            words.append(text)
    return ParsedTexts(counts, unit, numbers, words)


def find_currency(texts: list[str]) -> str:
    """Return the one currency sign that precedes most numbers, or an empty string."""
    sample = texts[:_CURRENCY_SAMPLE_SIZE]
    signs = Counter(match[1] for text in sample if (match := _PRICE.fullmatch(text)))
    return min(signs) if len(signs) == 1 and 2 * signs.total() >= len(sample) else ""


def find_unit(texts: list[str]) -> str:
    """Return the unit that follows every number, in the plural if any, or an empty string."""
    units = set()
    for text in texts:
        if (match := _NUMBER_WITH_UNIT.fullmatch(text)) is None:
            return ""
        units.add(match[1].strip())
        if len(set(map(cells.singularize_unit, units))) > 1:
            return ""
    return max(units, default="")


def is_numeric_column(parsed: ParsedTexts) -> bool:
    """Return whether the column is meant to hold numbers. Its words are then errors."""
    if not parsed.words or has_only_no_answer_words(parsed):
        return True
    if is_ordinal_scale(parsed) or is_code_column(parsed):
        return False
    has_qualified_numbers = all(map(_QUALIFIED_NUMBER.fullmatch, parsed.words))
    has_marker_words = len(parsed.words) <= _MAX_MARKER_WORDS and len(parsed.numbers) >= FEW_VALUES
    return parsed.word_share < 0.5 or has_qualified_numbers or has_marker_words


def has_only_no_answer_words(parsed: ParsedTexts) -> bool:
    """Scores beside "unknown" are still numbers, however frequent that word is."""
    return len(parsed.words) <= len(parsed.numbers) and all(map(_NO_ANSWER.fullmatch, parsed.words))


def is_ordinal_scale(parsed: ParsedTexts) -> bool:
    """A few values with a bound (0, 1, 2+) or a frequent word (1, 2, ICU) are categories."""
    if len(parsed.numbers) + len(parsed.words) > _MAX_SCALE_VALUES:
        return False
    are_qualified = all(map(_QUALIFIED_NUMBER.fullmatch, parsed.words))
    if are_qualified and all(map(str.isdecimal, parsed.numbers)):
        return True
    return parsed.word_share >= 0.2 and parsed.counts[parsed.words[0]] > 2


def is_code_column(parsed: ParsedTexts) -> bool:
    """Integers mixed with codes such as "QX 38240" are codes too, as with ticket numbers."""
    code_count = sum(bool(_CODE.fullmatch(word)) for word in parsed.words)
    are_integers = all(map(str.isdecimal, parsed.numbers))
    return are_integers and 2 * code_count > len(parsed.words) and parsed.word_share >= 0.05
