"""Limits that client and server both hold. docs/reference.md lists them all."""

from batchwell._core.errors import BatchwellError

MAX_BATCH_BYTES = 2 << 30
MAX_SPLIT_CHARACTERS = 200
MAX_EPOCH = 10**9  # With under 2**32 rows, a position always fits an int64.
MAX_STEP = 10**12
MAX_SHARDS = 65_536
MAX_PARTS = 10_000
MAX_BLOCK_ROWS = 65_536


def check_batch_bytes(rows: int, row_bytes: int) -> None:
    if rows * row_bytes > MAX_BATCH_BYTES:
        raise BatchwellError(
            f"A batch of {rows:,} rows is past the limit of {MAX_BATCH_BYTES >> 30} GiB "
            f"in one batch. Use a batch size of at most {MAX_BATCH_BYTES // row_bytes:,}.",
            "too_large",
        )
