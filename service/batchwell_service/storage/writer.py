"""The streaming writer, through which every dataset enters the store."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from batchwell._core.arrays import EncodedRows, FieldRows
from batchwell._core.errors import BatchwellError
from batchwell._core.info import DatasetInfo
from batchwell._core.schema import Schema
from batchwell_service.storage import version
from batchwell_service.storage.assembly import Metadata, assemble_dataset
from batchwell_service.storage.chunks import iter_contiguous_chunks, iter_row_slices, release_pages
from batchwell_service.storage.dataset import Dataset
from batchwell_service.storage.mapped import ReadableArray, ReadableRows
from batchwell_service.storage.npy import NpyWriter
from batchwell_service.storage.origins import Origins, OriginsWriter
from batchwell_service.storage.validation import check_rows, check_schema
from batchwell_service.storage.version import Manifest, VersionReader


@contextmanager
def translate_write_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BatchwellError(
            f"Could not write to the data directory: {error.strerror or 'the disk is full'}. "
            "Nothing was changed. Fix that, or set BATCHWELL_DATA_DIR to another directory.",
            "store_failed",
        ) from error


class DatasetWriter:
    """Stages one version of a dataset on disk, in bounded memory. See `Store.create_writer`.

    Call `append_rows` and `append_origins` any number of times, then `finish_rows` if the splits
    depend on the rows, then `commit`. A failed write raises `BatchwellError` (`store_failed`).
    """

    @translate_write_errors()
    def __init__(
        self, name: str, schema: Schema, directory: Path, publish: Callable[[Manifest], None]
    ) -> None:
        check_schema(schema)
        self.name, self.schema = name, schema
        self._directory, self._publish = directory, publish
        self._field_writers = {key: _FieldWriter(directory, schema, key) for key in schema.fields}
        self._origins_writer = OriginsWriter(directory)
        self._finished_rows: dict[str, FieldRows] | None = None

    @translate_write_errors()
    def append_rows(self, chunk: Mapping[str, ReadableRows]) -> None:
        """Append rows to some or all fields.

        Args:
            chunk: Rows by field name, with the dtype and shape of the schema. They may be mapped
                from a file of any size.

        Raises:
            BatchwellError: `bad_file` if a row is not a valid value of its field.
        """
        assert self._finished_rows is None
        for name, rows in chunk.items():
            for row_slice in iter_row_slices(rows):
                values = rows[row_slice]
                check_rows(self.schema, name, values, self._count_rows(name))
                self._field_writers[name].append(values)
                release_pages(values)

    @translate_write_errors()
    def append_origins(self, origins: Origins) -> None:
        """Append the origins of the next rows, which need not be those of one `append_rows`."""
        self._origins_writer.append(origins)

    @translate_write_errors()
    def finish_rows(self) -> dict[str, FieldRows]:
        """End the appending of rows, and return all of them by field name, memory-mapped.

        Raises:
            BatchwellError: `bad_file` if there are no rows, or the fields differ in row count.
        """
        if self._finished_rows is None:
            self._check_row_counts()
            self._finished_rows = {
                name: writer.finish() for name, writer in self._field_writers.items()
            }
        return self._finished_rows

    @translate_write_errors()
    def commit(self, metadata: Metadata) -> DatasetInfo:
        """Make the staged rows the newest version of the dataset, and return its info.

        Raises:
            BatchwellError: `dataset_exists` if the name is taken and `replace` is false;
                `bad_file` if the statistics are not finite.
        """
        field_rows, origins = self.finish_rows(), self._origins_writer.finish()
        # The disk writes the rows while the statistics and the fingerprint are computed.
        with ThreadPoolExecutor(1) as executor:
            syncing = executor.submit(version.sync_files, self._directory.iterdir())
            dataset = assemble_dataset(self.name, self.schema, field_rows, origins, metadata)
            syncing.result()
        self._write_version(dataset)
        return dataset.info

    @translate_write_errors()
    def commit_dataset(self, dataset: Dataset) -> None:
        """Append all of an assembled dataset, and commit it with its own info."""
        self.append_rows(dataset.field_rows)
        self.append_origins(dataset.origins)
        self.finish_rows()
        self._origins_writer.finish()
        self._write_version(dataset)

    def _count_rows(self, name: str) -> int:
        self.schema.get_field(name)  # Raises for an unknown name.
        return self._field_writers[name].row_count

    def _check_row_counts(self) -> None:
        shortest = min(self.schema.fields, key=self._count_rows)
        longest = max(self.schema.fields, key=self._count_rows)
        min_count, max_count = self._count_rows(shortest), self._count_rows(longest)
        if max_count == 0:
            raise BatchwellError("A dataset needs at least one row.", "bad_file")
        if min_count != max_count:
            raise BatchwellError(
                f"Field {shortest!r} has no row {min_count:,}: it has {min_count:,} rows, and "
                f"field {longest!r} has {max_count:,}. Give every field the same row count.",
                "bad_file",
            )

    def _write_version(self, dataset: Dataset) -> None:
        row_counts = {len(rows) for rows in dataset.field_rows.values()}
        assert row_counts == {dataset.row_count} == {self._origins_writer.row_count}
        directory = self._directory
        _write_indexes(directory / version.MEMBERS_FILE, dataset.stored_members)
        _write_indexes(directory / version.GROUPS_FILE, dataset.stored_groups)
        (directory / version.INFO_FILE).write_bytes(dataset.info.model_dump_json().encode())
        manifest = Manifest(
            format=version.FORMAT,
            fingerprint=dataset.info.fingerprint,
            folder=directory.name,
            checksums=version.write_checksums(directory),
            created=datetime.now(UTC),
        )
        try:
            VersionReader(directory.parent, manifest).open_dataset()
        except ValueError as error:
            raise BatchwellError(
                f"{self.name!r} was not stored, because it could not be read back: {error}",
                "bad_file",
            ) from error
        version.sync_files(directory.iterdir())
        self._publish(manifest)


def _write_indexes(path: Path, indexes: ReadableArray) -> None:
    writer = NpyWriter(path, np.dtype(np.uint32))
    for chunk in iter_contiguous_chunks(indexes):
        writer.append(chunk)
    writer.finish()


class _FieldWriter:
    """Writes the rows of one field, and their offsets if the field is encoded."""

    def __init__(self, directory: Path, schema: Schema, name: str) -> None:
        self.row_count = 0
        field = schema.fields[name]
        rows_file, offsets_file = version.get_field_file_names(schema, name)
        self._offsets: NpyWriter | None = None
        if field.encoded:
            self._rows = NpyWriter(directory / rows_file, np.dtype(np.uint8))
            self._offsets = NpyWriter(directory / offsets_file, np.dtype(np.int64))
            self._offsets.append(np.zeros(1, np.int64))
        else:
            self._rows = NpyWriter(directory / rows_file, np.dtype(field.dtype), field.shape)

    def append(self, rows: FieldRows) -> None:
        if isinstance(rows, EncodedRows):
            assert self._offsets is not None
            self._offsets.append(rows.offsets[1:] + self._rows.row_count)
            self._rows.append(rows.data)
        else:
            self._rows.append(rows)
        self.row_count += len(rows)

    def finish(self) -> FieldRows:
        rows = self._rows.finish()
        return rows if self._offsets is None else EncodedRows(rows, self._offsets.finish())
