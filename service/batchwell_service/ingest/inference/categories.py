"""The categories or classes of a column: merging spellings, and sorting."""

from collections import Counter, defaultdict

import numpy as np

from batchwell._core.notes import Note
from batchwell._encoding import cells
from batchwell_service.ingest.inference.profile import ColumnProfile
from batchwell_service.ingest.options import IngestOptions

_ONE_LETTER_ANSWERS = ({"y", "n"}, {"m", "f"}, {"t", "f"})


def infer_categories(column: ColumnProfile, options: IngestOptions, notes: list[Note]) -> list[str]:
    """Return the column's distinct names: numbers in numeric order first, then words."""
    if options.keep_spellings:
        return sorted(column.counts, key=_get_sort_key)
    spellings_by_key = group_spellings(column.counts)
    are_answers = any(spellings_by_key.keys() <= pair for pair in _ONE_LETTER_ANSWERS)
    names, merged, distinct = [], [], []
    for key, (preferred, *others) in spellings_by_key.items():
        names.append(preferred)
        for text in others:
            is_frequent = 4 * column.counts[text] >= column.counts[preferred]
            if is_case_sensitive(key) and is_frequent and not are_answers:
                names.append(text)
                distinct.append(f"{text!r} and {preferred!r}")
            else:
                merged.append(f"{text!r} as {preferred!r}")
    if merged:
        notes.append(Note("merged_spellings", column.name, {"spellings": merged}))
    if distinct:
        notes.append(Note("distinct_spellings", column.name, {"spellings": distinct}))
    return sorted(names, key=_get_sort_key)


def group_spellings(counts: Counter[str]) -> dict[str, list[str]]:
    """Group the texts that differ only in case or a final period, the most frequent first."""
    spellings_by_key = defaultdict(list)
    # A spelling with a final period, as in the test file of UCI Adult, is never the preferred one.
    for text in sorted(counts, key=lambda text: (text.endswith("."), -counts[text])):
        spellings_by_key[cells.get_name_key(text)].append(text)
    return spellings_by_key


def is_case_sensitive(key: str) -> bool:
    """Letters and genotypes (a and A, Aa and AA) differ only in case."""
    return len(key) <= 2 and key.isalpha() and key != "no"


def _get_sort_key(text: str) -> tuple[float, str]:
    return cells.parse_number_candidates(text).get(".", np.inf), text
