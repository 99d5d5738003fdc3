"""The cached fields of one version of a dataset."""

import json
import logging
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numpy as np

from batchwell._core.arrays import Array, IndexedRows
from batchwell._streaming.blocks import RemoteDataset, StoredSpecs
from batchwell._streaming.cache.directory import CacheDirectory
from batchwell._streaming.cache.field_cache import FieldCache
from batchwell._streaming.rows import RowsByField

logger = logging.getLogger("batchwell")

FORMAT_VERSION = 1


class DatasetCache:
    """It never raises for a problem with the disk: the rows are then reported as not cached."""

    def __init__(
        self, directory: CacheDirectory, dataset: RemoteDataset, name: str, specs: StoredSpecs
    ) -> None:
        self.specs = specs
        self._directory = directory
        self._row_count = dataset.info.dataset_rows
        urls = ",".join(sorted(replica.url for replica in dataset.replicas.replicas))
        self._description = {"name": name, "fingerprint": dataset.info.fingerprint, "url": urls}
        # A fingerprint is only a server's claim, so servers do not share rows with each other.
        identity = json.dumps([FORMAT_VERSION, urls, dataset.info.fingerprint])
        self._key = blake2b(identity.encode(), digest_size=16).hexdigest()
        self._fields_by_pid: dict[int, dict[str, FieldCache]] = {}
        self._first_use_ns = 0

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_fields_by_pid": {}, "_first_use_ns": 0}

    def is_usable(self) -> bool:
        try:
            self._directory.create()
        except OSError as error:
            _warn_once(self._directory.path, error.strerror or str(error))
            return False
        return True

    def mark_used(self) -> None:
        self._first_use_ns = self._first_use_ns or time.time_ns()
        self._directory.mark_used(self._key)

    def find_cached(self, indexes: Array) -> Array:
        """Return a mask of the `indexes` whose fields are all cached."""
        masks = [field.find_cached(indexes) for field in self._get_fields().values()]
        return np.logical_and.reduce(masks)  # type: ignore[no-any-return]

    def read(self, indexes: Array) -> tuple[RowsByField, Array]:
        """Return the rows at `indexes`, and a mask of those whose fields are all intact."""
        rows = {}
        is_intact = np.ones(len(indexes), bool)
        for name, field in self._get_fields().items():
            rows[name], is_field_intact = field.read(indexes)
            is_intact &= is_field_intact
        return rows, is_intact

    def is_verified(self, indexes: Array) -> bool:
        return all(field.is_verified(indexes) for field in self._get_fields().values())

    @contextmanager
    def map_verified_rows(self, indexes: Array) -> Iterator[dict[str, IndexedRows] | None]:
        """Yield rows that are valid within the context, or None if `read` must verify them."""
        with ExitStack() as stack:
            rows = {}
            for name, field in self._get_fields().items():
                field_rows = stack.enter_context(field.map_verified_rows(indexes))
                if field_rows is not None:
                    rows[name] = field_rows
            yield rows if len(rows) == len(self.specs) else None

    def append(self, indexes: Array, rows: RowsByField) -> bool:
        """Cache rows with distinct `indexes`, and return whether the cache can take more."""
        directory = self._directory
        reserve_bytes = partial(
            directory.reserve_bytes, key=self._key, first_use_ns=self._first_use_ns
        )
        try:
            with directory.lock():
                directory.create_dataset(self._key, self._description)
                fields = self._get_fields().items()
                return all(
                    field.append(indexes, rows[name], reserve_bytes) for name, field in fields
                )
        except OSError as error:
            _warn_once(directory.path, error.strerror or str(error))
            return False

    def _get_fields(self) -> dict[str, FieldCache]:
        # After a fork, the parent's threads may have left the locks held.
        pid = os.getpid()
        if pid not in self._fields_by_pid:
            dataset_path = self._directory.path / self._key
            self._fields_by_pid[pid] = {
                name: FieldCache(dataset_path, name, spec, self._row_count)
                for name, spec in self.specs.items()
            }
        return self._fields_by_pid[pid]


@cache
def _warn_once(path: Path, reason: str) -> None:
    logger.warning(
        "batchwell: Cannot write to the cache in %s (%s), so uncached rows are downloaded in every "
        "epoch. Set cache_dir= or BATCHWELL_CACHE_DIR to another directory, or pass cache=False.",
        path,
        reason,
    )
