"""One reader per file format, each of which returns `Part`s."""

from batchwell_service.readers.options import ReadOptions
from batchwell_service.readers.reading import read_parts

__all__ = ["ReadOptions", "read_parts"]
