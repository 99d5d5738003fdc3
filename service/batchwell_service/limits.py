"""The server's limits, beside those that the client enforces too."""

from batchwell._core.errors import BatchwellError

MAX_TEXT_VALUES = 10_000_000  # Numbers in one JSON or CSV response.
MAX_ROW_VALUES = 100_000  # Numbers in one field of a single row.
MAX_SHEET_IMAGES = 1024
MAX_SHEET_PIXELS = 16_000_000
MAX_UPLOAD_OBJECT_BYTES = 1 << 30  # Text cells and image references are Python objects.
MAX_SPLIT_REPEATS = 4  # A sum of splits may have up to this many times the dataset's rows.
ORDER_CACHE_BYTES = 256 << 20
SELECTION_CACHE_BYTES = 128 << 20
BUILDER_CACHE_BYTES = 32 << 20


def check_limit(amount: int, limit: int, unit: str, hint: str) -> None:
    if amount > limit:
        raise BatchwellError(
            f"{amount:,} is past the limit of {limit:,} {unit}. {hint}", "too_large"
        )
