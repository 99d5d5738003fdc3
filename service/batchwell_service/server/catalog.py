"""The datasets that a server offers at present: embedded, stored and downloading."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from batchwell._core.errors import BatchwellError, format_suggestion
from batchwell._core.info import DatasetInfo, Status, VersionInfo
from batchwell_service.builtin import BUILTINS, EMBEDDED, load_embedded
from batchwell_service.server.background_downloads import read_download_status
from batchwell_service.settings import Settings
from batchwell_service.storage.dataset import Dataset
from batchwell_service.storage.dataset_cache import DatasetCache
from batchwell_service.storage.history import check_fingerprint
from batchwell_service.storage.store import Store


class Catalog:
    """Follows the store, so that every worker sees what is added, replaced or removed.

    `fingerprint` selects a version, by default the newest. A method that takes a name raises
    `BatchwellError` with the code `unknown_dataset`, `fingerprint_mismatch`, `dataset_preparing`
    or `dataset_unavailable`.

    Args:
        settings: Gives the data directory.
        run_dir: Exists as long as the server. It holds the datasets from paths given to `serve`,
            and the status of downloads.
        only: The names to serve. If empty, all are served.
    """

    def __init__(self, settings: Settings, run_dir: Path, only: Sequence[str] = ()) -> None:
        self.public_names = [name for name in only or BUILTINS if name in BUILTINS]
        self.store = Store(settings.data_dir)
        self.store.remove_abandoned_files()
        self._cache = DatasetCache(self.store)
        self._run_dir, self._only = run_dir, only
        self._start_time = datetime.now(UTC)
        # Opened now, so that they remain readable if the temporary directory is cleaned.
        run_store = Store(run_dir)
        self._unversioned = {name: run_store.open(name) for name in run_store.list_names()}
        for name in only or self.store.list_names():  # Makes the first listing as fast as the next.
            with suppress(BatchwellError):
                self._cache.read_info(name)

    def list_names(self) -> list[str]:
        return list(dict.fromkeys(self._only or [*EMBEDDED, *self.store.list_names(), *BUILTINS]))

    def peek(self, name: str, fingerprint: str | None = None) -> Dataset | None:
        """Return the dataset if it is open and unchanged. Fast enough for the event loop."""
        if (dataset := self._unversioned.get(name)) is None:
            return self._cache.peek(name, fingerprint)
        return dataset if fingerprint in (None, dataset.info.fingerprint) else None

    def get(self, name: str, fingerprint: str | None = None) -> Dataset:
        """Return the dataset, and open it if necessary."""
        self._check_served(name)
        if self._is_stored(name):
            return self._cache.open(name, fingerprint)
        if name not in self._unversioned:
            self._unversioned.setdefault(name, load_embedded(name))
        dataset = self._unversioned[name]
        check_fingerprint(dataset.info, fingerprint)
        return dataset

    def describe(self, name: str, fingerprint: str | None = None) -> Status:
        """Return a `DatasetInfo` if the dataset is ready, and otherwise why it is not."""
        try:
            return self.get(name, fingerprint).info
        except BatchwellError as error:
            return _convert_to_status(name, error)

    def describe_all(self) -> list[Status]:
        """As `describe` for every name, but without opening the rows of stored datasets."""
        statuses = []
        for name in self.list_names():
            with suppress(BatchwellError):  # It was removed after it was listed.
                statuses.append(self._read_status(name))
        return statuses

    def list_versions(self, name: str) -> list[VersionInfo]:
        """Return the versions of a dataset, newest first."""
        self._check_served(name)
        if self._is_stored(name):
            return self.store.list_versions(name)
        dataset = self.get(name)
        version = VersionInfo(
            fingerprint=dataset.info.fingerprint,
            created=self._start_time,
            rows=dataset.row_count,
            bytes=sum(rows.nbytes for rows in dataset.field_rows.values()),
        )
        return [version]

    def check_writable(self, name: str) -> None:
        """Raise `read_only` if this server would not serve a dataset stored under `name`."""
        if name in EMBEDDED or name in self._unversioned:
            raise BatchwellError(
                f"{name!r} is not served from the store. Use another name.", "read_only"
            )
        if self._only and name not in self._only:
            raise BatchwellError(
                f"This server serves only the datasets named at its start, and not {name[:100]!r}.",
                "read_only",
            )

    def evict_changed(self) -> None:
        """Unmap removed files, whose disk space is not free until then."""
        self._cache.evict_changed()

    def _read_status(self, name: str) -> Status:
        try:
            return self._read_info(name)
        except BatchwellError as error:
            return _convert_to_status(name, error)

    def _read_info(self, name: str) -> DatasetInfo:
        return self._cache.read_info(name) if self._is_stored(name) else self.get(name).info

    def _check_served(self, name: str) -> None:
        is_served = name in self._only if self._only else name in BUILTINS or name in self.store
        if not is_served:
            suggestion = format_suggestion(name, self.list_names())
            raise BatchwellError(f"Unknown dataset {name[:100]!r}. {suggestion}", "unknown_dataset")

    def _is_stored(self, name: str) -> bool:
        """Whether a served name is in the store. Raises if it should be there, and is not yet."""
        if name in EMBEDDED or name in self._unversioned:
            return False
        # Read the status first: a download that ends in between is then found in the store.
        download = read_download_status(self._run_dir, name) if name in BUILTINS else None
        if name in self.store:
            return True
        if download and download.status == "preparing":
            raise BatchwellError(str(download.detail), "dataset_preparing")
        missing = f"{name!r} is not in the store. Run `batchwell add {name}` on the server."
        raise BatchwellError(str(download.detail) if download else missing, "dataset_unavailable")


def _convert_to_status(name: str, error: BatchwellError) -> Status:
    if error.code == "dataset_preparing":
        return Status(name=name, status="preparing", detail=str(error))
    if error.code == "dataset_unavailable":
        return Status(name=name, status="unavailable", detail=str(error))
    raise error
