"""File modes: a stored copy or an export is no more readable than its source."""

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path


def has_private_source(paths: Iterable[Path]) -> bool:
    """Whether any file or directory at or below `paths` denies read access to other users."""
    return any(not mode & stat.S_IROTH for path in paths for mode in _iter_modes(path))


def _iter_modes(path: Path) -> Iterator[int]:
    yield path.stat().st_mode
    for directory, subdirectories, file_names in os.walk(path):
        for name in subdirectories + file_names:
            entry = Path(directory, name)
            if not name.startswith(".") and entry.exists():
                yield entry.stat().st_mode


def restrict_to_owner(path: Path) -> None:
    path.chmod(path.stat().st_mode & stat.S_IRWXU)
