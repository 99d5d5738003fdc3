"""A training run in one file: a JSON record and lists of arrays, replaced atomically."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile

import numpy as np

from batchwell._core.arrays import Array
from batchwell._core.errors import BatchwellError

HEADER_MEMBER = "batchwell_checkpoint_1"


@dataclass
class Checkpoint:
    record: dict[str, Any]
    arrays: dict[str, list[Array]]


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    lengths = {name: len(arrays) for name, arrays in checkpoint.arrays.items()}
    header = json.dumps([checkpoint.record, lengths], default=lambda v: np.asarray(v).tolist())
    members: dict[str, Any] = {HEADER_MEMBER: np.frombuffer(header.encode(), np.uint8)}
    for name, arrays in checkpoint.arrays.items():
        members |= {f"{name}/{index}": array for index, array in enumerate(arrays)}
    with _open_temporary_file(path) as file:
        np.savez(file, **members)
        file.flush()
        os.fsync(file.fileno())
        file.close()  # Windows cannot rename an open file.
        Path(file.name).replace(path)


def read_checkpoint(path: Path) -> Checkpoint | None:
    """Return the saved run, or None. Raise now if a later `write_checkpoint` would fail."""
    if path.suffix in (".keras", ".h5"):
        raise BatchwellError(
            f"Keras could not load {path.name}, because a checkpoint is in batchwell's own format. "
            f"Name it {path.with_suffix('.npz').name}, and call model.save after training."
        )
    if path.is_dir():
        raise BatchwellError(f"{path} is a directory. Pass a file, such as {path / 'run.npz'}.")
    with _open_temporary_file(path):
        if not path.exists():
            return None
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as members:
            record, lengths = json.loads(members[HEADER_MEMBER].tobytes())
            arrays = {
                name: [members[f"{name}/{index}"] for index in range(length)]
                for name, length in lengths.items()
            }
    except (BadZipFile, EOFError, KeyError, OSError, ValueError) as error:
        raise BatchwellError(
            f"{path} is not a checkpoint file of batchwell.fit, or is corrupt. Pass another "
            "file name, or delete it to start again.",
            "bad_state",
        ) from error
    return Checkpoint(record, arrays)


@contextmanager
def _open_temporary_file(path: Path) -> Iterator[IO[bytes]]:
    """Open a file next to `path`. Its name is fixed, so killed runs leave at most one."""
    temporary_path = Path(f"{path}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary_path.open("wb") as file:
                yield file
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise BatchwellError(
            f"Cannot write the checkpoint {path}: {error.strerror}. Pass another path.", "bad_file"
        ) from error
