"""The datasets that a server keeps open, which are reopened when their files change."""

import logging
from collections import defaultdict
from threading import Lock
from typing import NamedTuple, TypeAlias
from weakref import WeakValueDictionary

from cachetools import LRUCache

from batchwell._core.errors import BatchwellError
from batchwell._core.info import DatasetInfo
from batchwell_service.storage.dataset import Dataset
from batchwell_service.storage.store import Store
from batchwell_service.storage.watch import FileWatch

log = logging.getLogger("batchwell")

MAX_IDLE_DATASETS = 64  # Each holds two file descriptors for each of its large files.

VersionKey: TypeAlias = tuple[str, str]  # The name and the fingerprint.


class _NewestVersion(NamedTuple):
    manifest_watch: FileWatch
    info: DatasetInfo


class _Damage(NamedTuple):
    """A failed verification, which is not repeated until a file changes."""

    watch: FileWatch
    detail: str


class DatasetCache:
    """Keeps open the datasets in use, and the `MAX_IDLE_DATASETS` most recently used.

    Thread-safe. Its methods raise what those of `Store` raise.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._newest: dict[str, _NewestVersion] = {}
        self._open: WeakValueDictionary[VersionKey, Dataset] = WeakValueDictionary()
        self._recent: LRUCache[VersionKey, Dataset] = LRUCache(MAX_IDLE_DATASETS)
        self._overwritten: set[VersionKey] = set()
        self._damage: dict[VersionKey, _Damage] = {}
        self._lock = Lock()  # For `_open` and `_recent`.
        self._opening_locks: defaultdict[str, Lock] = defaultdict(Lock)

    def peek(self, name: str, fingerprint: str | None) -> Dataset | None:
        """Return the dataset if it is open and unchanged. Reads no file."""
        newest = self._newest.get(name)
        if newest is None or newest.manifest_watch.has_changed():
            return None
        return self._find_unchanged((name, fingerprint or newest.info.fingerprint))

    def open(self, name: str, fingerprint: str | None) -> Dataset:
        with self._opening_locks[name]:
            newest_info = self._read_newest_info(name)
            key = name, fingerprint or newest_info.fingerprint
            return self._find_unchanged(key) or self._open_version(key)

    def read_info(self, name: str) -> DatasetInfo:
        """Return the info of the newest version. Its rows are opened only if they are suspect."""
        info = self._read_newest_info(name)
        key = name, info.fingerprint
        if key in self._open or key in self._overwritten or key in self._damage:
            return self.open(name, None).info
        return info

    def evict_changed(self) -> None:
        with self._lock:
            datasets = list(self._open.items())
        for key, dataset in datasets:
            self._evict_if_changed(key, dataset)

    def _read_newest_info(self, name: str) -> DatasetInfo:
        newest = self._newest.get(name)
        if newest is None or newest.manifest_watch.has_changed():
            self._newest.pop(name, None)
            watch = self._store.watch_manifest(name)
            newest = self._newest[name] = _NewestVersion(watch, self._store.read_info(name))
        return newest.info

    def _find_unchanged(self, key: VersionKey) -> Dataset | None:
        dataset = self._open.get(key)
        if dataset is None or self._evict_if_changed(key, dataset):
            return None
        with self._lock:
            self._recent[key] = dataset
        return dataset

    def _evict_if_changed(self, key: VersionKey, dataset: Dataset) -> bool:
        if dataset.damage is None and not dataset.watch.has_changed():
            return False
        if dataset.damage or dataset.watch.find_overwritten_file():
            self._overwritten.add(key)
        with self._lock:
            self._open.pop(key, None)
            self._recent.pop(key, None)
        return True

    def _open_version(self, key: VersionKey) -> Dataset:
        damage = self._damage.get(key)
        if damage and not damage.watch.has_changed():
            raise BatchwellError(damage.detail, "dataset_unavailable")
        watch = self._store.watch_version(*key)
        try:
            dataset = self._store.open(*key, verify=key in self._overwritten)
        except BatchwellError as error:
            # An OSError, such as a lack of file descriptors, may end without a change to a file.
            if error.code == "dataset_unavailable" and not isinstance(error.__cause__, OSError):
                log.error("%s", error)
                self._damage[key] = _Damage(watch, str(error))
            raise
        self._overwritten.discard(key)
        self._damage.pop(key, None)
        with self._lock:
            self._open[key] = self._recent[key] = dataset
        return dataset
