"""The documented limits on what files may hold. The limit on pixels is in `batchwell._encoding`."""

from dataclasses import dataclass

from batchwell._core.errors import BatchwellError

MAX_EXTRACTED_BYTES = 32 << 30
MAX_COMPRESSION_RATIO = 200
RATIO_EXEMPT_BYTES = 256 << 20  # Up to this extracted size, any ratio is accepted.
MAX_ARCHIVE_MEMBERS = 2_000_000
MAX_NESTING = 4  # Layers of zip, tar and gzip around a file.
MAX_DIRECTORY_DEPTH = 50
MAX_COLUMNS = 100_000
MAX_LINE = 16 << 20
MAX_PARQUET_VALUES = 1 << 30
MAX_AXES = 8
MAX_RECORD_FIELDS = 20_000
MAX_ABSENT_VALUES = 50_000_000  # A feature that a record lacks still takes memory in its column.
MAX_PICKLE_INSTRUCTIONS = 5_000_000


@dataclass
class ExtractionBudget:
    """How far one of the user's files may expand, including the archives inside it."""

    name: str
    file_bytes: int
    added_bytes: int = 0
    member_count: int = 0

    def add_bytes(self, byte_count: int) -> None:
        self.added_bytes += max(0, byte_count)
        self.check_ratio(self.file_bytes + self.added_bytes, self.file_bytes)
        if self.added_bytes > MAX_EXTRACTED_BYTES:
            raise self._make_error(
                f"expands to more than the limit of {MAX_EXTRACTED_BYTES >> 30} GiB"
            )

    def check_ratio(self, extracted_bytes: int, compressed_bytes: int) -> None:
        if extracted_bytes > max(RATIO_EXEMPT_BYTES, MAX_COMPRESSION_RATIO * compressed_bytes):
            raise self._make_error(
                f"expands to more than the limit of {MAX_COMPRESSION_RATIO} times its size"
            )

    def add_member(self) -> None:
        self.member_count += 1
        if self.member_count > MAX_ARCHIVE_MEMBERS:
            raise self._make_error(f"holds more than the limit of {MAX_ARCHIVE_MEMBERS:,} files")

    def check_nesting(self, layer_count: int) -> None:
        if layer_count > MAX_NESTING:
            raise self._make_error(f"nests archives deeper than the limit of {MAX_NESTING}")

    def _make_error(self, cause: str) -> BatchwellError:
        return BatchwellError(
            f"{self.name} {cause}. If you trust it, decompress it yourself and add the result.",
            "too_large",
        )
