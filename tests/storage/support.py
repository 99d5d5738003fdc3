from contextlib import contextmanager

import pytest

from batchwell import BatchwellError


@contextmanager
def expect_error(code, match=None):
    with pytest.raises(BatchwellError, match=match) as raised:
        yield
    assert raised.value.code == code


def flip_bit(path, offset=-1):
    """Change one bit in place, without truncating the file."""
    offset %= path.stat().st_size
    with path.open("r+b") as file:
        file.seek(offset)
        [value] = file.read(1)
        file.seek(offset)
        file.write(bytes([value ^ 1]))


def list_files(directory):
    """Return the relative paths of the files that hold data; lock files are empty."""
    paths = [path for path in directory.rglob("*") if path.is_file() and path.stat().st_size]
    return sorted(str(path.relative_to(directory)) for path in paths)
