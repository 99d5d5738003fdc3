"""The one exception that batchwell raises, and the stable codes that it carries."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Literal

Code = Literal[
    "bad_file",
    "bad_option",
    "bad_response",
    "bad_state",
    "bad_upload",
    "dataset_exists",
    "dataset_preparing",
    "dataset_unavailable",
    "download_failed",
    "fingerprint_mismatch",
    "foreign_host",
    "internal",
    "no_labels",
    "read_only",
    "store_failed",
    "step_out_of_range",
    "too_large",
    "too_many_streams",
    "unauthorized",
    "unknown_dataset",
    "unknown_route",
    "unknown_split",
    "unreachable",
]


class BatchwellError(Exception):
    """An error whose message names the cause and the fix.

    Args:
        detail: The message.
        code: A stable identifier for programs, kept as the attribute `code`.
    """

    def __init__(self, detail: str, code: Code = "bad_option") -> None:
        super().__init__(detail)
        self.code = code


class NotASequence(BatchwellError, TypeError):
    """Raised by indexing a stream or by `len()` of an endless one. tqdm expects a TypeError."""


def format_suggestion(word: str, known: Iterable[str]) -> str:
    """Return the sentence that follows "Unknown ...": the closest match, or else the choices."""
    names = list(known)
    if nearest := get_close_matches(word.lower()[:100], names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(names[:30])}{', ...' if len(names) > 30 else ''}."
