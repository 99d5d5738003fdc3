"""The file formats of `export`. Each module writes one, and reads it back with a known schema."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from batchwell._core.arrays import Array, FieldRows
from batchwell._core.info import DatasetInfo
from batchwell_service.ingest.export_formats import npz, tables, tfrecord
from batchwell_service.storage.dataset import Dataset


class ExportFormat(NamedTuple):
    # Writes the given splits of a dataset to a path in an otherwise empty temporary directory.
    write: Callable[[Dataset, Mapping[str, Array], Path], None]
    # Yields the rows of some or all fields in file order, given a temporary directory.
    read: Callable[[Path, DatasetInfo, Path], Iterator[Mapping[str, FieldRows]]]
    supports_encoded: bool
    first_line: int = 1  # The line or record number of the first row.


FORMATS_BY_SUFFIX = {
    ".npz": ExportFormat(npz.write_npz, npz.read_npz, supports_encoded=False),
    ".csv": ExportFormat(tables.write_csv, tables.read_csv, supports_encoded=False, first_line=2),
    ".parquet": ExportFormat(tables.write_parquet, tables.read_parquet, supports_encoded=True),
    ".tfrecord": ExportFormat(tfrecord.write_records, tfrecord.read_records, supports_encoded=True),
}
FORMATS_BY_SUFFIX[".tfrecords"] = FORMATS_BY_SUFFIX[".tfrecord"]
