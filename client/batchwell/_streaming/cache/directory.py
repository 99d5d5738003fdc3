"""The cache's directory: permissions, the size limit and eviction.

batchwell-rows-UID/
    lock            held while writing or evicting
    usage           the total size in bytes, so that a write need not scan the directory
    KEY/            one version of a dataset on one server; its mtime is the time of last use
        dataset.json
        FIELD.rows, FIELD.index
"""

import errno
import json
import os
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from filelock import FileLock
from platformdirs import user_cache_path
from pydantic import ByteSize, TypeAdapter, ValidationError

from batchwell._core.errors import BatchwellError

DEFAULT_MAX_BYTES = 20 << 30
MAX_RESERVED_DISK_BYTES = 5 << 30  # Writes leave this much free, or 5% of a smaller disk.
LOCK_TIMEOUT_SECONDS = 5
DESCRIPTION_FILE_NAME = "dataset.json"
_USAGE_BYTES = 8


class CachedDataset(NamedTuple):
    path: Path
    byte_count: int
    last_use_ns: int

    def read_description(self) -> dict[str, str]:
        """Return the `name`, `fingerprint` and `url`, or nothing if the file is damaged."""
        try:
            return TypeAdapter(dict[str, str]).validate_json(
                (self.path / DESCRIPTION_FILE_NAME).read_bytes()
            )
        except (OSError, ValidationError):
            return {}


class CacheDirectory:
    """Its methods raise OSError if the directory is unusable."""

    def __init__(
        self, cache_dir: str | os.PathLike[str] | None = None, cache_size: int | str | None = None
    ) -> None:
        self.path = _resolve_parent_directory(cache_dir) / f"batchwell-rows-{_get_user_id()}"
        self.max_bytes = _parse_cache_size(cache_size)

    def create(self) -> None:
        """Create the directory if necessary, and ensure that no other user has access to it."""
        try:
            status = self.path.lstat()
        except FileNotFoundError:
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            self.path.mkdir(0o700, exist_ok=True)
            status = self.path.lstat()
        if not stat.S_ISDIR(status.st_mode) or status.st_uid != _get_user_id():
            raise PermissionError(f"{self.path} is not a directory that this user owns")
        if status.st_mode & 0o077:
            self.path.chmod(0o700)

    @contextmanager
    def lock(self) -> Iterator[None]:
        self.create()
        lock = FileLock(self.path / "lock", mode=0o600)
        with lock.acquire(LOCK_TIMEOUT_SECONDS, poll_interval=0.002):
            yield

    def create_dataset(self, key: str, description: dict[str, str]) -> None:
        """Create the subdirectory `key` unless it exists. Requires the lock."""
        description_path = self.path / key / DESCRIPTION_FILE_NAME
        if not description_path.exists():
            description_path.parent.mkdir(0o700, exist_ok=True)
            with open_for_update(description_path) as file:
                file.write(json.dumps(description).encode())
            (self.path / "usage").unlink(missing_ok=True)

    def mark_used(self, key: str) -> None:
        now = time.time_ns()
        with suppress(OSError):  # Nothing is cached yet, or the disk is read-only.
            os.utime(self.path / key, ns=(now, now))

    def reserve_bytes(self, byte_count: int, key: str, first_use_ns: int) -> int:
        """Make space for the dataset `key`, and return how many bytes it may append.

        Datasets that were used after `first_use_ns` are not evicted: two streams that alternate
        would otherwise delete each other's rows in every epoch. Requires the lock.
        """
        with open_for_update(self.path / "usage") as usage_file:
            recorded_usage = usage_file.read(_USAGE_BYTES)
            used_bytes = int.from_bytes(recorded_usage, "little")
            if len(recorded_usage) < _USAGE_BYTES or self._get_free_bytes(used_bytes) < byte_count:
                used_bytes = self._evict_datasets(byte_count, key, first_use_ns)
            if self._get_free_disk_bytes() <= 0:
                raise OSError(errno.ENOSPC, "the disk is nearly full")
            reserved_bytes = max(0, min(byte_count, self._get_free_bytes(used_bytes)))
            usage_file.seek(0)
            usage_file.write((used_bytes + reserved_bytes).to_bytes(_USAGE_BYTES, "little"))
        return reserved_bytes

    def list_datasets(self) -> list[CachedDataset]:
        """Return the cached datasets, least recently used first."""
        datasets = []
        for path in self.path.glob("*/"):
            with suppress(FileNotFoundError, NotADirectoryError):  # Deleted concurrently.
                byte_count = sum(file.stat().st_size for file in path.iterdir())
                datasets.append(CachedDataset(path, byte_count, path.stat().st_mtime_ns))
        return sorted(datasets, key=lambda dataset: dataset.last_use_ns)

    def clear(self) -> None:
        """Delete all cached rows. Running streams download theirs again."""
        self.create()  # Without the lock, which needs free space.
        for dataset in self.list_datasets():
            shutil.rmtree(dataset.path)
        (self.path / "usage").unlink(missing_ok=True)

    def _evict_datasets(self, required_bytes: int, kept_key: str, first_use_ns: int) -> int:
        """Delete datasets until `required_bytes` are free, and return the remaining usage."""
        datasets = self.list_datasets()
        used_bytes = sum(dataset.byte_count for dataset in datasets)
        for dataset in datasets:
            if self._get_free_bytes(used_bytes) >= required_bytes:
                break
            if dataset.path.name != kept_key and dataset.last_use_ns < first_use_ns:
                shutil.rmtree(dataset.path)
                used_bytes -= dataset.byte_count
        return used_bytes

    def _get_free_bytes(self, used_bytes: int) -> int:
        return min(self.max_bytes - used_bytes, self._get_free_disk_bytes())

    def _get_free_disk_bytes(self) -> int:
        disk = shutil.disk_usage(self.path)
        return disk.free - min(MAX_RESERVED_DISK_BYTES, disk.total // 20)


def open_for_update(path: Path) -> BinaryIO:
    """Open a file for reading and writing, creating it with mode 600 if necessary."""
    return open(path, "r+b", opener=lambda name, flags: os.open(name, flags | os.O_CREAT, 0o600))


def _get_user_id() -> int:
    return os.getuid() if os.name == "posix" else 0  # Windows reports 0 as every file's owner.


def _resolve_parent_directory(cache_dir: str | os.PathLike[str] | None) -> Path:
    if not isinstance(cache_dir, str | os.PathLike | None):
        raise BatchwellError(f"cache_dir takes the path of a directory, not {cache_dir!r}.")
    path = cache_dir or os.environ.get("BATCHWELL_CACHE_DIR") or user_cache_path("batchwell")
    return Path(path).expanduser().absolute()


def _parse_cache_size(cache_size: int | str | None) -> int:
    name = "BATCHWELL_CACHE_SIZE" if cache_size is None else "cache_size"
    size = os.environ.get(name, "") if cache_size is None else cache_size
    if size == "":
        return DEFAULT_MAX_BYTES
    try:
        return int(TypeAdapter(ByteSize).validate_python(size))
    except ValidationError:
        raise BatchwellError(
            f"{name} takes a number of bytes or a size such as '50GB' or '512MiB', not {size!r}."
        ) from None
