"""The versions of one dataset: NAME/manifest.json and the NAME/rows-* directories."""

import errno
import os
import secrets
import sys
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from batchwell._core.errors import BatchwellError
from batchwell._core.info import DatasetInfo, VersionInfo
from batchwell_service.storage.version import (
    DIRECTORY_PATTERN,
    INFO_FILE,
    MANIFEST_FILE,
    Manifest,
    VersionReader,
    read_manifest,
    sync_files,
)


def create_directory_name() -> str:
    return f"rows-{secrets.token_hex(8)}"


class History:
    """Reads and changes the versions in `directory`. A change needs the dataset's lock.

    Versions are deleted by moving them into a `trash_directory`, which is atomic.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._name = directory.name

    def list_directories(self) -> list[Path]:
        paths = self._directory.glob("rows-*")
        return [path for path in paths if DIRECTORY_PATTERN.fullmatch(path.name)]

    def find_version(self, fingerprint: str | None) -> VersionReader:
        current = self._read_current_version()
        if fingerprint in (None, current.manifest.fingerprint):
            return current
        for reader in self._read_other_versions(current):
            if reader.manifest.fingerprint == fingerprint:
                return reader
        raise _create_fingerprint_error(self._name, current.manifest.fingerprint, str(fingerprint))

    def describe_versions(self) -> list[VersionInfo]:
        current = self._read_current_version()
        versions = [_describe_version(current)]
        for reader in self._read_other_versions(current):
            # One damaged or unreadable old version must not hide the others.
            with suppress(BatchwellError, OSError, ValueError):
                versions.append(_describe_version(reader))
        versions[1:] = sorted(versions[1:], key=lambda version: version.created, reverse=True)
        return versions

    def count_old_version_bytes(self) -> int:
        directories = self.list_directories()
        if len(directories) < 2:
            return 0
        current_directory = self._read_current_version().directory
        return sum(_count_bytes(path) for path in directories if path != current_directory)

    def add_version(self, staged: Path, manifest: Manifest, trash_directory: Path) -> None:
        """Move the directory `staged` into the dataset, and make it the current version.

        It supersedes a version with the same fingerprint, whose ids or source may differ.
        """
        current = self._preserve_current_manifest(trash_directory)
        others = self._read_other_versions(None)
        superseded = [old for old in others if old.manifest.fingerprint == manifest.fingerprint]
        if current and current.manifest.fingerprint == manifest.fingerprint:
            created = current.manifest.created or manifest.created
            manifest = manifest.model_copy(update={"created": created})

        new_manifest_path = _stage_manifest(manifest, staged, trash_directory)
        sync_directory(staged)
        self._directory.mkdir(exist_ok=True)
        directory = staged.rename(self._directory / staged.name)
        try:
            sync_directory(self._directory)
            sync_directory(self._directory.parent)
            new_manifest_path.replace(self._directory / MANIFEST_FILE)
        except OSError:
            directory.rename(staged)
            self._remove_if_empty()
            raise
        # After a power failure, the manifest must not name a directory that was deleted.
        self._sync_committed_manifest()
        _move_directories([reader.directory for reader in superseded], trash_directory)

    def remove_old_versions(self, trash_directory: Path) -> int:
        current_directory = self._read_current_version().directory
        old_directories = [path for path in self.list_directories() if path != current_directory]
        _move_directories(old_directories, trash_directory)
        return len(old_directories)

    def remove_all(self, trash_directory: Path) -> None:
        (self._directory / MANIFEST_FILE).unlink(missing_ok=True)
        with suppress(FileNotFoundError):  # Another process removed the dataset first.
            sync_directory(self._directory)
        _move_directories(self.list_directories(), trash_directory)
        self._remove_if_empty()

    def _remove_if_empty(self) -> None:
        with suppress(OSError):
            self._directory.rmdir()

    def _sync_committed_manifest(self) -> None:
        try:
            sync_directory(self._directory)
        except OSError as error:
            raise BatchwellError(
                f"{self._name!r} was stored, but its directory could not be synced to disk: "
                f"{error.strerror}. A power failure may undo the change.",
                "store_failed",
            ) from error

    def _read_current_version(self) -> VersionReader:
        manifest = read_manifest(self._directory / MANIFEST_FILE, self._name)
        return VersionReader(self._directory, manifest)

    def _read_other_versions(self, current: VersionReader | None) -> list[VersionReader]:
        readers = []
        for directory in self.list_directories():
            if current and directory == current.directory:
                continue
            with suppress(BatchwellError, OSError, ValueError):  # `prune` deletes such a directory.
                manifest = read_manifest(directory / MANIFEST_FILE, self._name)
                if manifest.directory_name == directory.name:
                    readers.append(VersionReader(self._directory, manifest))
        return readers

    def _preserve_current_manifest(self, temporary_directory: Path) -> VersionReader | None:
        """Copy the current manifest into its version's directory, and return that version."""
        try:
            current = self._read_current_version()
        except (FileNotFoundError, ValueError):
            return None
        if current.directory.is_dir():
            staged_path = _stage_manifest(current.manifest, current.directory, temporary_directory)
            staged_path.replace(current.directory / MANIFEST_FILE)
            sync_directory(current.directory)
        return current


def check_fingerprint(info: DatasetInfo, fingerprint: str | None) -> None:
    """Raise unless `fingerprint` is None or selects `info`, a dataset with only one version."""
    if fingerprint is not None and fingerprint != info.fingerprint:
        raise _create_fingerprint_error(info.name, info.fingerprint, fingerprint)


def _create_fingerprint_error(name: str, current: str, requested: str) -> BatchwellError:
    return BatchwellError(
        f"{name!r} has no version with the fingerprint {requested[:32]}: it was pruned, or this is "
        f"other data. The newest version has the fingerprint {current}.",
        "fingerprint_mismatch",
    )


def sync_directory(directory: Path) -> None:
    if sys.platform == "win32":
        return
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some network file systems cannot sync a directory.
            raise
    finally:
        os.close(descriptor)


def _stage_manifest(manifest: Manifest, version_directory: Path, destination: Path) -> Path:
    """Write `manifest` into `destination`, no more readable than the version it describes."""
    path = destination / MANIFEST_FILE
    path.write_bytes(manifest.encode())
    path.chmod(path.stat().st_mode & version_directory.stat().st_mode)
    sync_files([path])
    return path


def _describe_version(reader: VersionReader) -> VersionInfo:
    info = reader.read_info()
    modified = datetime.fromtimestamp((reader.directory / INFO_FILE).stat().st_mtime, UTC)
    return VersionInfo(
        fingerprint=info.fingerprint,
        created=reader.manifest.created or modified,
        rows=sum(split.rows for split in info.splits.values()),
        bytes=_count_bytes(reader.directory),
    )


def _count_bytes(directory: Path) -> int:
    return sum(path.stat().st_size for path in directory.glob("*"))


def _move_directories(directories: list[Path], destination: Path) -> None:
    for directory in directories:
        directory.rename(destination / directory.name)
