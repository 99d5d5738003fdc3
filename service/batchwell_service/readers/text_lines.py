"""Reading a text file's lines, each of bounded length."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from batchwell._core.errors import BatchwellError
from batchwell_service.readers.errors import make_file_error
from batchwell_service.readers.limits import MAX_LINE


@contextmanager
def open_lines(path: Path, name: str, encoding: str) -> Iterator[Iterator[str]]:
    """Yield an iterator over the lines of `path`, without a byte-order mark."""
    try:
        with path.open(encoding=encoding) as stream:
            yield _iter_lines(stream, name)
    except UnicodeError as error:
        raise make_file_error(
            name,
            f"is not {encoding} text. Save it as UTF-8 (in Excel: 'CSV UTF-8'), or name its "
            "encoding: --encoding cp1252 for Excel's plain CSV in Western Europe and the Americas, "
            "or utf-16 for its 'Unicode Text'.",
        ) from error


def _iter_lines(stream: TextIO, name: str) -> Iterator[str]:
    line = stream.readline(MAX_LINE)
    if line.count("\0") > 1:
        raise UnicodeError("UTF-16 decodes without error in other encodings, with NUL characters")
    if len(line) < MAX_LINE:
        line = line.removeprefix("\ufeff")
    while line:
        if len(line) == MAX_LINE:
            raise BatchwellError(
                f"{name} has a line over the limit of {MAX_LINE >> 20} MiB. Save it as .npy.",
                "too_large",
            )
        yield line
        line = stream.readline(MAX_LINE)
