"""The data directory: named datasets, each with one or more immutable versions.

Replacing NAME/manifest.json is the step that commits a version. See docs/storage.md.
"""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from batchwell._core.errors import BatchwellError, format_suggestion
from batchwell._core.info import DatasetInfo, VersionInfo
from batchwell._core.schema import Schema
from batchwell_service.storage.dataset import Dataset
from batchwell_service.storage.history import History, create_directory_name
from batchwell_service.storage.mapped import format_damage
from batchwell_service.storage.permissions import restrict_to_owner
from batchwell_service.storage.staging import StagingArea
from batchwell_service.storage.version import MANIFEST_FILE, Manifest
from batchwell_service.storage.watch import FileWatch
from batchwell_service.storage.writer import DatasetWriter, translate_write_errors

NAME_PATTERN = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
WINDOWS_DEVICE_PATTERN = re.compile(r"con|prn|aux|nul|(com|lpt)[0-9]")

Result = TypeVar("Result")


def check_name(name: str) -> None:
    """Raise `BatchwellError` unless `name` is a valid dataset name."""
    # Lower case only, because some file systems are case-insensitive.
    if not NAME_PATTERN.fullmatch(name):
        raise BatchwellError(
            f"{name[:100]!r} cannot name a dataset. Use up to 64 lower-case letters, digits, "
            "'_' and '-', starting with a letter or digit."
        )
    if WINDOWS_DEVICE_PATTERN.fullmatch(name) and sys.platform == "win32":
        raise BatchwellError(f"Windows reserves the name {name!r} for a device. Use another.")


class Store:
    """The datasets below `root`. Any number of processes may read and write them at once.

    A method that takes a dataset's name raises `BatchwellError` with the code `unknown_dataset`
    if it is not stored, `dataset_unavailable` if it is damaged, and `store_failed` if a write
    fails. `fingerprint` selects a version, by default the newest; if none has it, the code is
    `fingerprint_mismatch`.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self._staging = StagingArea(root / ".staging")

    def list_names(self) -> list[str]:
        return [name for name in self._list_directories() if self._has_manifest(name)]

    def list_incomplete_names(self) -> list[str]:
        """Return the names that have rows but no manifest. `remove` deletes them."""
        names = [name for name in self._list_directories() if not self._has_manifest(name)]
        return [name for name in names if History(self.root / name).list_directories()]

    def __contains__(self, name: str) -> bool:
        return bool(NAME_PATTERN.fullmatch(name)) and self._has_manifest(name)

    def open(self, name: str, fingerprint: str | None = None, *, verify: bool = False) -> Dataset:
        """Open a version. Large files are verified as they are read, or now if `verify` is set."""

        def open_version(history: History) -> Dataset:
            reader = history.find_version(fingerprint)
            dataset = reader.open_dataset()
            if verify:
                reader.verify_files()
            return dataset

        return self._read_version(name, open_version)

    def read_info(self, name: str, fingerprint: str | None = None) -> DatasetInfo:
        """Return a version's info without opening its rows."""
        return self._read_version(
            name, lambda history: history.find_version(fingerprint).read_info()
        )

    def list_versions(self, name: str) -> list[VersionInfo]:
        """Return the versions of a dataset, newest first."""
        return self._read_version(name, History.describe_versions)

    def count_old_version_bytes(self, name: str) -> int:
        """Return the disk space that `prune` would free."""
        return self._read_version(name, History.count_old_version_bytes)

    def watch_manifest(self, name: str) -> FileWatch:
        """Return a watch that changes when the dataset is added, replaced or removed."""
        return FileWatch([f"{self.root}/{name}/{MANIFEST_FILE}"])

    def watch_version(self, name: str, fingerprint: str) -> FileWatch:
        """Return a watch on all files of a version."""
        return self._read_version(
            name, lambda history: history.find_version(fingerprint).watch_files()
        )

    @contextmanager
    def create_writer(
        self, name: str, schema: Schema, *, replace: bool = False, is_private: bool = True
    ) -> Iterator[DatasetWriter]:
        """Yield a writer for a new version. Unless it commits, the store is left unchanged.

        Args:
            name: The dataset's name.
            schema: Its fields and roles.
            replace: Whether the name may exist. Its earlier versions are kept.
            is_private: Whether only the owner may read the files. Otherwise the umask applies.
        """
        check_name(name)
        if not replace:
            self.check_absent(name)
        with self.create_temporary_directory() as staging_directory:
            directory = staging_directory / create_directory_name()
            with translate_write_errors():
                directory.mkdir()
            publish = partial(self._publish_version, name, directory, replace, is_private)
            yield DatasetWriter(name, schema, directory, publish)

    def save(self, dataset: Dataset, *, replace: bool = False) -> None:
        """Store a dataset that was assembled in memory, or opened from another store."""
        name, is_private = dataset.info.name, dataset.is_private
        with self.create_writer(
            name, dataset.info, replace=replace, is_private=is_private
        ) as writer:
            writer.commit_dataset(dataset)

    def remove(self, name: str) -> None:
        """Delete all versions of a dataset."""
        self.check_removable(name)
        with self._modify_dataset(name) as (history, trash_directory):
            history.remove_all(trash_directory)

    def prune(self, name: str) -> int:
        """Delete all versions but the newest, and return how many were deleted."""
        self.open(name, verify=True)  # Earlier versions may be the only intact copies.
        with self._modify_dataset(name) as (history, trash_directory):
            self.check_present(name)
            return history.remove_old_versions(trash_directory)

    @contextmanager
    def create_temporary_directory(self) -> Iterator[Path]:
        """Yield a private directory on the store's disk, which is deleted even after a kill."""
        with translate_write_errors():
            directory, lock = self._staging.create_directory()
        try:
            yield directory
        finally:
            self._staging.delete_directory(directory, lock)

    def remove_abandoned_files(self) -> None:
        """Delete what killed processes left in the staging area."""
        self._staging.remove_abandoned_directories()

    def check_absent(self, name: str) -> None:
        if name in self:
            raise BatchwellError(
                f"A dataset named {name!r} exists. Pass --replace to replace it.", "dataset_exists"
            )

    def check_present(self, name: str) -> None:
        if name not in self:
            names = self.list_names()
            hint = format_suggestion(name, names) if names else "The store is empty."
            raise BatchwellError(
                f"No dataset named {name[:100]!r} is stored. {hint}", "unknown_dataset"
            )

    def check_removable(self, name: str) -> None:
        if name not in self and name not in self.list_incomplete_names():
            self.check_present(name)

    def create_lock(self, name: str) -> FileLock:
        """Return a lock between processes, which the system releases if its holder is killed."""
        (self.root / ".locks").mkdir(parents=True, exist_ok=True)
        return FileLock(self.root / ".locks" / name)

    def _list_directories(self) -> list[str]:
        try:
            entries = os.listdir(self.root)  # noqa: PTH208 (pathlib is slow for thousands)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return []
        return sorted(filter(NAME_PATTERN.fullmatch, entries))

    def _has_manifest(self, name: str) -> bool:
        try:
            os.stat(f"{self.root}/{name}/{MANIFEST_FILE}")  # noqa: PTH116
        except PermissionError:
            return os.path.isdir(f"{self.root}/{name}")  # noqa: PTH112
        except OSError:
            return False
        return True

    def _read_version(self, name: str, read: Callable[[History], Result]) -> Result:
        """Call `read`, and again if a writer changed the dataset meanwhile."""
        while True:
            watch = self.watch_manifest(name)
            self.check_present(name)
            try:
                return read(History(self.root / name))
            except (OSError, ValueError) as error:
                if not watch.has_changed():
                    raise _translate_read_error(name, error) from error

    def _publish_version(
        self, name: str, directory: Path, replace: bool, is_private: bool, manifest: Manifest
    ) -> None:
        with self._modify_dataset(name) as (history, trash_directory):
            if not replace:
                self.check_absent(name)
            if is_private:
                for path in [directory, *directory.iterdir()]:
                    restrict_to_owner(path)
            history.add_version(directory, manifest, trash_directory)

    @contextmanager
    def _modify_dataset(self, name: str) -> Iterator[tuple[History, Path]]:
        """Lock a dataset. Yields its history, and a directory that is deleted afterwards."""
        with (
            self.create_temporary_directory() as trash_directory,
            translate_write_errors(),
            self.create_lock(name),
        ):
            yield History(self.root / name), trash_directory


def _translate_read_error(name: str, error: OSError | ValueError) -> BatchwellError:
    if isinstance(error, PermissionError):
        detail = (
            f"Permission to read {name!r} in the data directory is denied. A dataset from private "
            "files is readable only by the user who added it: add it as this user, or change the "
            "owner of its directory."
        )
    elif isinstance(error, FileNotFoundError):
        detail = format_damage(name, f"{Path(error.filename).name} is missing")
    elif isinstance(error, OSError):
        detail = f"Could not open {name!r}: {error.strerror}."
    else:
        detail = format_damage(name, "a file is truncated or malformed")
    return BatchwellError(detail, "dataset_unavailable")
