"""A dataset: named fields whose rows are in source order, and splits as lists of row indexes."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from batchwell._core.arrays import Array, FieldRows
from batchwell._core.info import DatasetInfo
from batchwell._core.schema import Stats
from batchwell_service.storage.mapped import (
    DamagedFileError,
    MappedArray,
    MappedEncodedRows,
    ReadableArray,
    ReadableRows,
    take_rows,
)
from batchwell_service.storage.origins import Origins
from batchwell_service.storage.statistics import compute_field_statistics
from batchwell_service.storage.watch import FileWatch

FILE_CHECK_INTERVAL_SECONDS = 0.05

Result = TypeVar("Result")


@dataclass(eq=False)
class Dataset:
    """The rows of one version of a dataset, in memory or mapped from the store.

    A method that reads rows raises `BatchwellError` with the code `dataset_unavailable` if a
    stored file is damaged. A `name` parameter is a field name or a role.
    """

    info: DatasetInfo
    field_rows: Mapping[str, ReadableRows]
    stored_members: ReadableArray
    stored_groups: ReadableArray
    origins: Origins
    is_private: bool = False  # Whether only the owner may read its files, and its exports.
    watch: FileWatch = field(default_factory=FileWatch)

    damage: str | None = field(default=None, init=False)  # The first failed check, if any.
    # A cache key that, unlike the dataset itself, does not keep the files mapped.
    identity: object = field(default_factory=object, init=False)
    _next_file_check: float = field(default=0.0, init=False)

    @property
    def row_count(self) -> int:
        return len(self.stored_groups)

    @cached_property
    def members(self) -> Array:
        """uint32: the row indexes of each split in turn, in the order of `info.splits`."""
        return self._read_verified(lambda: self.stored_members[:])

    @cached_property
    def groups(self) -> Array:
        """uint32 per row: the index of the first row of its group, or of its first duplicate."""
        return self._read_verified(lambda: self.stored_groups[:])

    @property
    def splits(self) -> dict[str, Array]:
        ends = np.cumsum([split.rows for split in self.info.splits.values()])
        return dict(zip(self.info.splits, np.split(self.members, ends[:-1]), strict=True))

    def get_field_rows(self, name: str) -> ReadableRows:
        """Return all rows of a field, without reading them."""
        self.info.get_field(name)  # Raises for an unknown name.
        return self.field_rows[self.info.resolve_name(name) or name]

    def read_rows(self, name: str, indexes: Array) -> FieldRows:
        """Return a copy of a field's stored rows at `indexes`."""
        rows = self.get_field_rows(name)
        return self._read_verified(lambda: take_rows(rows, indexes))

    def read_array(self, name: str, indexes: Array) -> Array:
        """As `read_rows`, for a field that is not encoded."""
        rows = self.read_rows(name, indexes)
        assert isinstance(rows, np.ndarray)
        return rows

    def get_row_sizes(self, name: str, indexes: Array) -> Array:
        """Return the length in bytes of an encoded field's files at `indexes`, as int64."""
        rows = self.get_field_rows(name)
        assert not isinstance(rows, ReadableArray)
        offsets = rows.offsets
        return self._read_verified(lambda: offsets.take(indexes + 1) - offsets.take(indexes))

    def read_ahead(self, names: Iterable[str], indexes: Array) -> None:
        """Ask the kernel to start loading rows that will be read soon. Does not wait for them."""
        for rows in map(self.get_field_rows, names):
            if isinstance(rows, MappedArray | MappedEncodedRows):
                self._read_verified(partial(rows.read_ahead, indexes))

    def compute_statistics(self, name: str, indexes: Array) -> Stats:
        """Return the statistics of a features or image field over the rows at `indexes`."""
        rows, field_info = self.get_field_rows(name), self.info.get_field(name)
        return self._read_verified(lambda: compute_field_statistics(field_info, rows, indexes))

    def _read_verified(self, read: Callable[[], Result]) -> Result:
        try:
            self._check_files()
            return read()
        except DamagedFileError as error:
            self.damage = str(error)
            raise

    def _check_files(self) -> None:
        """Mapped files check themselves. This covers those that were loaded into memory."""
        if (now := time.monotonic()) < self._next_file_check:
            return
        if path := self.watch.find_overwritten_file():
            raise DamagedFileError(Path(path), "was modified while it was open")
        self._next_file_check = now + FILE_CHECK_INTERVAL_SECONDS
