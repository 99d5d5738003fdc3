"""The directory of one version of a dataset. docs/storage.md specifies its files."""

import os
import re
import stat
from collections.abc import Iterable
from datetime import datetime
from io import FileIO
from pathlib import Path

import numpy as np
from pydantic import BaseModel, Field
from pydantic_core import from_json, to_json
from xxhash import xxh3_128_hexdigest

from batchwell._core.arrays import EncodedRows
from batchwell._core.errors import BatchwellError
from batchwell._core.info import DatasetInfo
from batchwell._core.schema import ROLE_NAMES, Schema
from batchwell_service.storage.dataset import Dataset
from batchwell_service.storage.mapped import (
    DamagedFileError,
    MappedArray,
    MappedEncodedRows,
    ReadableArray,
    ReadableRows,
    compute_checksums,
)
from batchwell_service.storage.npy import view_npy
from batchwell_service.storage.origins import Origins
from batchwell_service.storage.watch import FileWatch

FORMAT = 2
DIRECTORY_PATTERN = re.compile(r"rows-[0-9a-f]{16}")
MANIFEST_FILE = "manifest.json"
INFO_FILE = "info.json"
MEMBERS_FILE = "members.npy"
GROUPS_FILE = "twins.npy"
CHECKSUMS_SUFFIX = ".checksums"
# A file up to this size is loaded when the dataset is opened, and needs no file descriptor.
MAX_LOADED_FILE_BYTES = 1 << 20


class _FormatHeader(BaseModel, frozen=True):
    format: int


class Manifest(_FormatHeader, frozen=True):
    """Identifies a version, and holds the checksums that all of its files are verified with."""

    fingerprint: str
    directory_name: str = Field(alias="folder", pattern=f"^{DIRECTORY_PATTERN.pattern}$")
    checksums: dict[str, str]
    created: datetime | None = None  # Format 1 has none.

    def compute_checksum(self) -> str:
        return xxh3_128_hexdigest(self.model_dump_json(by_alias=True).encode())

    def encode(self) -> bytes:
        document = self.model_dump(by_alias=True) | {"checksum": self.compute_checksum()}
        return to_json(document, indent=2)


def read_manifest(path: Path, name: str) -> Manifest:
    """Read the manifest of the dataset `name`.

    Raises:
        BatchwellError: `dataset_unavailable` if a later release wrote it.
        ValueError: It is malformed.
    """
    document = from_json(_read_bytes(path))
    if (store_format := _FormatHeader.model_validate(document).format) > FORMAT:
        raise BatchwellError(
            f"{name!r} is stored in format {store_format}, and this release reads up to "
            f"{FORMAT}. Upgrade batchwell.",
            "dataset_unavailable",
        )
    manifest = Manifest.model_validate(document)
    has_checksum = "checksum" in document or store_format != 1
    if has_checksum and document.get("checksum") != manifest.compute_checksum():
        raise ValueError(f"{path} has the wrong checksum")
    return manifest


def get_field_file_names(schema: Schema, name: str) -> tuple[str, str]:
    """Return the file name of a field's rows, and that of its offsets if it is encoded."""
    stem = name if name in ROLE_NAMES else f"field-{list(schema.fields).index(name)}"
    return f"{stem}.npy", f"{stem}.offsets.npy"


def write_checksums(directory: Path) -> dict[str, str]:
    """Write the chunk checksums of each large array. Returns the manifest's `checksums`."""
    checksums = {}
    for path in sorted(directory.iterdir()):
        file_checksum, chunk_checksums = compute_checksums(path)
        if path.suffix == ".npy" and path.stat().st_size > MAX_LOADED_FILE_BYTES:
            checksums_path, contents = path.with_suffix(CHECKSUMS_SUFFIX), chunk_checksums.tobytes()
            checksums_path.write_bytes(contents)
            checksums[checksums_path.name] = xxh3_128_hexdigest(contents)
        checksums[path.name] = file_checksum
    return checksums


def sync_files(paths: Iterable[Path]) -> None:
    for path in paths:
        with path.open("r+b") as file:
            os.fsync(file.fileno())


def _read_bytes(path: Path) -> bytes:
    with FileIO(path) as file:  # Unbuffered, which halves the time for a small file.
        return file.readall()


class VersionReader:
    """Reads the version that `manifest` describes, below `dataset_directory`.

    Its methods raise `DamagedFileError`, `OSError` or `ValueError` for a damaged file.
    """

    def __init__(self, dataset_directory: Path, manifest: Manifest) -> None:
        self.manifest = manifest
        self.directory = dataset_directory / manifest.directory_name
        self._name = dataset_directory.name

    def read_info(self) -> DatasetInfo:
        info = DatasetInfo.model_validate_json(self._read_file(INFO_FILE))
        if info.fingerprint != self.manifest.fingerprint:
            raise DamagedFileError(self.directory / MANIFEST_FILE, "has the wrong fingerprint")
        return info if info.name == self._name else info.model_copy(update={"name": self._name})

    def watch_files(self) -> FileWatch:
        return FileWatch(self.directory / file_name for file_name in self.manifest.checksums)

    def open_dataset(self) -> Dataset:
        watch = self.watch_files()
        info = self.read_info()
        return Dataset(
            info=info,
            field_rows={name: self._open_field(info, name) for name in info.fields},
            stored_members=self._open_array(MEMBERS_FILE),
            stored_groups=self._open_array(GROUPS_FILE),
            origins=Origins(*(self._open_array(f"{name}.npy") for name in Origins._fields)),
            is_private=not self.directory.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH),
            watch=watch,
        )

    def verify_files(self) -> None:
        """Read every file to its end, and compare its checksum."""
        for file_name in self.manifest.checksums:
            file_checksum, _ = compute_checksums(self.directory / file_name)
            self._compare_checksum(file_name, file_checksum)

    def _open_field(self, schema: Schema, name: str) -> ReadableRows:
        rows_file, offsets_file = get_field_file_names(schema, name)
        rows = self._open_array(rows_file)
        if not schema.fields[name].encoded:
            return rows
        offsets = self._open_array(offsets_file)
        if isinstance(rows, MappedArray):
            return MappedEncodedRows(rows, offsets)
        return EncodedRows(rows, offsets[:])

    def _open_array(self, file_name: str) -> ReadableArray:
        path = self.directory / file_name
        checksums_file = path.with_suffix(CHECKSUMS_SUFFIX).name
        if checksums_file in self.manifest.checksums:
            return MappedArray(path, np.frombuffer(self._read_file(checksums_file), "<u8"))
        if path.stat().st_size <= MAX_LOADED_FILE_BYTES:
            return view_npy(self._read_file(file_name))
        file_checksum, chunk_checksums = compute_checksums(path)  # Format 1 stores only the first.
        self._compare_checksum(file_name, file_checksum)
        return MappedArray(path, chunk_checksums)

    def _read_file(self, file_name: str) -> bytes:
        contents = _read_bytes(self.directory / file_name)
        self._compare_checksum(file_name, xxh3_128_hexdigest(contents))
        return contents

    def _compare_checksum(self, file_name: str, actual: str) -> None:
        if actual != self.manifest.checksums.get(file_name):
            raise DamagedFileError(self.directory / file_name, "has the wrong checksum")
