"""The cached rows of one field, in two append-only files.

FIELD.rows holds the rows in order of arrival, so that filling it is a sequential write. FIELD.index
holds one `RECORD` per row. Each process reads new records into a private table by row index.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Lock

import numpy as np

from batchwell._core import hashing, memory
from batchwell._core.arrays import Array, EncodedRows, FieldRows, IndexedRows, RowSpec
from batchwell._streaming.cache.directory import open_for_update
from batchwell._streaming.cache.mapped_file import FileVersion, MappedFile
from batchwell._streaming.rows import take_field_rows
from batchwell._transforms.compilation import Kernel

LOCATION = np.dtype([("start", "<i8"), ("size", "<u4"), ("checksum", "<u4")])
RECORD = np.dtype([("index", "<u4"), ("location", LOCATION)])
MAX_CACHED_ROW_INDEX = 1 << 24  # Exclusive. It limits the table to 256 MiB.
RECORDS_PER_READ = 1 << 18

_checksum_kernel = Kernel("batchwell._streaming.cache.kernels:compute_checksums")


class FieldCache:
    def __init__(self, dataset_path: Path, name: str, spec: RowSpec | None, row_count: int) -> None:
        self._spec = spec
        # As the checksums' key, this also rejects a file that was copied from another dataset.
        self._key = hashing.derive_key(f"cache:{dataset_path.name}:{name}")
        self._rows_file = MappedFile(dataset_path / f"{self._key:016x}.rows")
        self._index_path = dataset_path / f"{self._key:016x}.index"
        self._capacity = min(row_count, MAX_CACHED_ROW_INDEX)
        self._lock = Lock()
        self._reset_table(0)
        # By row index: 1 + the row's slot in this version of the file, or 0 if it is unverified.
        self._verified_slots = np.zeros(1, np.uint32)
        self._verified_version: FileVersion | None = None

    def find_cached(self, indexes: Array) -> Array:
        """Return a mask of the `indexes` that any process has cached."""
        with self._lock:
            self._load_new_records()
            return self._get_locations(indexes)["size"] > 0

    def read(self, indexes: Array) -> tuple[FieldRows, Array]:
        """Return the rows at `indexes`, and a mask of those that are present and intact."""
        with self._lock:
            locations = self._get_locations(indexes)
            sizes = locations["size"] if self._spec is None else self._spec.row_bytes
            offsets = _compute_offsets(sizes, len(indexes))
            data = memory.allocate_array((int(offsets[-1]),), np.dtype(np.uint8))
            version = None
            with suppress(OSError):  # The checksums will not match.
                version = self._rows_file.read_ranges(locations["start"].copy(), offsets, data)
            checksums = self._compute_checksums(indexes, data, offsets)
            is_intact = (checksums == locations["checksum"]) & (locations["size"] > 0)
            if not is_intact.all():
                self._table[np.minimum(indexes[~is_intact], self._capacity)] = 0
            elif version is not None:
                self._mark_verified(indexes, locations["start"], version)
        if self._spec is None:
            return EncodedRows(data, offsets), is_intact
        return data.view(self._spec.dtype).reshape(len(indexes), *self._spec.shape), is_intact

    def is_verified(self, indexes: Array) -> bool:
        """Return whether `read` has verified these rows in the file's last known version."""
        return bool(self._verified_slots.take(indexes, mode="clip").all())

    @contextmanager
    def map_verified_rows(self, indexes: Array) -> Iterator[IndexedRows | None]:
        """Yield verified rows without copying them, or None if the file has changed since."""
        with self._lock:
            slots = self._verified_slots.take(indexes, mode="clip").astype(np.int64) - 1
            if self._spec is None or self._verified_version is None or (slots < 0).any():
                yield None
                return
            dtype, shape = self._spec
            with self._rows_file.map_version(self._verified_version) as data:
                if data is None:
                    yield None
                else:
                    slot_count = len(data) // self._spec.row_bytes
                    yield IndexedRows(np.ndarray((slot_count, *shape), dtype, data), slots)

    def append(self, indexes: Array, rows: FieldRows, reserve_bytes: Callable[[int], int]) -> bool:
        """Append the rows that are not cached yet, and return whether all of them fit.

        Requires the directory's lock.
        """
        is_cached = self.find_cached(indexes)
        if is_cached.any():  # A row that was downloaded for another field is unverified here.
            is_cached[is_cached] = self.read(indexes[is_cached])[1]
        is_new = ~is_cached & (indexes < self._capacity)
        if not is_new.any():
            return True
        if not is_new.all():
            indexes, rows = indexes[is_new], take_field_rows(rows, np.flatnonzero(is_new))
        data, offsets = _serialize_rows(rows)
        cumulative_bytes = offsets[1:] + RECORD.itemsize * np.arange(1, len(indexes) + 1)
        reserved_bytes = reserve_bytes(int(cumulative_bytes[-1]))
        row_count = int(cumulative_bytes.searchsorted(reserved_bytes, side="right"))
        if row_count:
            self._write_rows(indexes[:row_count], data, offsets[: row_count + 1])
        return row_count == len(indexes)

    def _write_rows(self, indexes: Array, data: Array, offsets: Array) -> None:
        records = np.empty(len(indexes), RECORD)
        records["index"] = indexes
        locations = records["location"]
        locations["size"] = np.diff(offsets)
        locations["checksum"] = self._compute_checksums(indexes, data, offsets)
        with open_for_update(self._rows_file.path) as rows_file:
            file_size = rows_file.seek(0, os.SEEK_END)
            padding = -file_size % self._spec.row_bytes if self._spec else 0  # After a torn row.
            locations["start"] = rows_file.seek(file_size + padding) + offsets[:-1]
            rows_file.write(data[: offsets[-1]].data)
        with open_for_update(self._index_path) as index_file:
            file_size = index_file.seek(0, os.SEEK_END)
            index_file.seek(file_size - file_size % RECORD.itemsize)  # Overwrites a torn record.
            index_file.write(records.tobytes())
        with self._lock:
            self._load_new_records()

    def _mark_verified(self, indexes: Array, starts: Array, version: FileVersion) -> None:
        if self._spec is None:  # Decoding takes far longer than copying and verifying.
            return
        if version != self._verified_version:
            self._verified_slots = np.zeros(self._capacity + 1, np.uint32)
            self._verified_version = version
        slots, misalignments = np.divmod(starts, self._spec.row_bytes)
        if not misalignments.any():
            self._verified_slots[indexes] = slots + 1

    def _compute_checksums(self, indexes: Array, data: Array, offsets: Array) -> Array:
        checksums = np.empty(len(indexes), np.uint32)
        _checksum_kernel(data, offsets, indexes, self._key, checksums)
        return checksums

    def _get_locations(self, indexes: Array) -> Array:
        return self._table.take(indexes, mode="clip")

    def _reset_table(self, index_inode: int) -> None:
        # The extra entry stays empty, and stands for every index beyond the capacity.
        self._table = np.zeros(self._capacity + 1, LOCATION)
        self._index_inode = index_inode
        self._loaded_bytes = 0

    def _load_new_records(self) -> None:
        try:
            status = self._index_path.stat()
            if status.st_ino != self._index_inode or status.st_size < self._loaded_bytes:
                self._reset_table(status.st_ino)
            if status.st_size - self._loaded_bytes >= RECORD.itemsize:
                self._read_index_file()
        except OSError:
            if self._loaded_bytes:
                self._reset_table(0)

    def _read_index_file(self) -> None:
        with self._index_path.open("rb") as index_file:
            index_file.seek(self._loaded_bytes)
            while chunk := index_file.read(RECORDS_PER_READ * RECORD.itemsize):
                records = np.frombuffer(chunk, RECORD, len(chunk) // RECORD.itemsize)
                self._add_records(records)
                self._loaded_bytes += records.nbytes
                if len(records) < RECORDS_PER_READ:
                    return

    def _add_records(self, records: Array) -> None:
        """Add all but implausible records: a damaged size must not cause a huge allocation."""
        file_size = self._rows_file.path.stat().st_size
        starts, sizes = records["location"]["start"], records["location"]["size"].astype(np.int64)
        is_valid = (
            (records["index"] < self._capacity) & (starts >= 0) & (starts <= file_size - sizes)
        )
        valid_records = records if is_valid.all() else records[is_valid]
        # Assigning opaque bytes is several times faster than assigning structures.
        self._table.view("V16")[valid_records["index"]] = valid_records["location"].view("V16")


def _compute_offsets(sizes: Array | int, row_count: int) -> Array:
    if isinstance(sizes, int):
        return np.arange(0, (row_count + 1) * sizes, sizes, dtype=np.int64)
    return np.concatenate([[0], sizes.cumsum(dtype=np.int64)])


def _serialize_rows(rows: FieldRows) -> tuple[Array, Array]:
    """Return the rows' bytes, and the offset of each row in them."""
    if isinstance(rows, EncodedRows):
        return rows.data, rows.offsets
    data = np.ascontiguousarray(rows).reshape(-1).view(np.uint8)
    return data, _compute_offsets(len(data) // len(rows), len(rows))
