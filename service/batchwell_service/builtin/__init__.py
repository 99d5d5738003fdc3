"""The built-in datasets. A built-in name always means the real, verified data."""

from collections.abc import Sequence
from pathlib import Path

from batchwell._core.errors import BatchwellError
from batchwell_service.builtin.embedded import EMBEDDED, load_embedded
from batchwell_service.builtin.sources import BUILTINS
from batchwell_service.settings import Settings
from batchwell_service.storage.dataset import Dataset

__all__ = ["BUILTINS", "EMBEDDED", "load_embedded", "obtain_builtin"]


def obtain_builtin(
    name: str, paths: Sequence[Path], settings: Settings, *, progress: bool
) -> Dataset:
    """Return a built-in from the copies at `paths`, or else download it. It is not stored."""
    if name in EMBEDDED:
        if paths:
            raise BatchwellError(
                f"{name!r} is embedded in batchwell and takes no files. "
                f"Use another name for yours, such as my_{name}."
            )
        return load_embedded(name)

    # Imported here, because a server that starts with its data stored needs neither.
    from batchwell_service.builtin.copies import load_from_copies
    from batchwell_service.builtin.downloads import download_builtin

    if paths:
        return load_from_copies(name, paths)
    return download_builtin(name, settings, progress=progress)
