"""Adding an export again: its description is the plan, so nothing is inferred."""

import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import duckdb
import numpy as np

from batchwell._core.arrays import Array, FieldRows
from batchwell._core.errors import BatchwellError
from batchwell._core.info import DatasetInfo, Leaks
from batchwell._core.schema import Schema
from batchwell_service.ingest.coincidences import find_copies
from batchwell_service.ingest.export_description import Description, decode_array, find_description
from batchwell_service.ingest.export_formats import FORMATS_BY_SUFFIX
from batchwell_service.storage.assembly import Metadata
from batchwell_service.storage.chunks import iter_row_slices
from batchwell_service.storage.duplicates import (
    find_first_occurrences,
)
from batchwell_service.storage.fingerprint import compute_fingerprint
from batchwell_service.storage.leaks import find_leaks
from batchwell_service.storage.mapped import take_rows
from batchwell_service.storage.origins import Origins
from batchwell_service.storage.permissions import has_private_source
from batchwell_service.storage.store import Store
from batchwell_service.storage.writer import DatasetWriter, translate_write_errors


class _RowOrder(NamedTuple):
    """The rows of the original dataset, which an export holds split by split."""

    file_positions: Array  # Per row: its position in the export.
    splits: dict[str, Array]
    groups: Array | None  # None if the description has none.
    ids: Array


def find_export_info(paths: Sequence[Path]) -> DatasetInfo | None:
    """Return the info of the dataset whose unedited export `paths` is, if it is one."""
    description = _find_restorable_description(paths)
    return description.info if description else None


def restore_export(
    name: str, paths: Sequence[Path], store: Store, *, replace: bool = False
) -> DatasetInfo | None:
    """Store the dataset whose unedited export `paths` is, with its fingerprint, ids and groups.

    Returns:
        The stored info, or None if `paths` is not an unedited export with its description.

    Raises:
        BatchwellError: `bad_file`, `dataset_exists` or `store_failed`.
    """
    description = _find_restorable_description(paths)
    if description is None:
        return None
    [path], info = paths, description.info
    is_private = has_private_source(paths)
    # The first writer only spools the rows in the export's order, and never commits.
    with (
        store.create_writer(name, info, replace=replace) as spool,
        store.create_writer(name, info, replace=replace, is_private=is_private) as writer,
    ):
        try:
            order = _decode_row_order(description)
            _copy_in_order(_spool_export(path, info, spool, store), order.file_positions, writer)
        except (ValueError, LookupError, BadZipFile, zlib.error, duckdb.Error) as error:
            raise BatchwellError(
                f"{path.name} does not match its description {path.name}.json. Export it again, "
                "or delete the description.",
                "bad_file",
            ) from error
        source = path.name.encode(errors="replace").decode()
        lines = order.file_positions + FORMATS_BY_SUFFIX[path.suffix.lower()].first_line
        writer.append_origins(Origins.from_file(source, lines)._replace(ids=order.ids))
        return _commit_rows(writer, info, order, source)


def _find_restorable_description(paths: Sequence[Path]) -> Description | None:
    has_known_suffix = all(path.suffix.lower() in FORMATS_BY_SUFFIX for path in paths)
    return find_description(paths) if has_known_suffix else None


def _decode_row_order(description: Description) -> _RowOrder:
    split_ends = np.cumsum([split.rows for split in description.info.splits.values()])
    groups, ids = None, np.empty(0, "S1")
    if (rows := description.rows) is None:
        file_positions = members = np.arange(split_ends[-1])
    else:
        indexes = decode_array(rows.indexes)
        _, file_positions, members = np.unique(indexes, return_index=True, return_inverse=True)
        # An export of one split may lack the first row of a group.
        groups = find_first_occurrences(decode_array(rows.groups)[file_positions])
        if len(exported_ids := decode_array(rows.ids)):
            ids = exported_ids[file_positions]
    splits = dict(zip(description.info.splits, np.split(members, split_ends[:-1]), strict=True))
    return _RowOrder(file_positions, splits, groups, ids)


def _spool_export(
    path: Path, info: DatasetInfo, spool: DatasetWriter, store: Store
) -> dict[str, FieldRows]:
    with store.create_temporary_directory() as directory, translate_write_errors():
        for chunk in FORMATS_BY_SUFFIX[path.suffix.lower()].read(path, info, directory):
            spool.append_rows(chunk)
    return spool.finish_rows()


def _copy_in_order(
    field_rows: Mapping[str, FieldRows], positions: Array, writer: DatasetWriter
) -> None:
    for name, rows in field_rows.items():
        for row_slice in iter_row_slices(rows, len(positions)):
            writer.append_rows({name: take_rows(rows, positions[row_slice])})


def _commit_rows(
    writer: DatasetWriter, info: DatasetInfo, order: _RowOrder, source: str
) -> DatasetInfo:
    field_rows = writer.finish_rows()
    inputs, groups, leaks = info.inputs, order.groups, info.leaks
    # The leak report still holds only for all splits of a dataset, with its groups.
    if groups is None or len(info.splits) == 1:
        duplicates, leaks = _find_duplicates_and_leaks(info, field_rows, order.splits)
        if groups is None:
            inputs, groups = inputs.model_copy(update={"group": []}), duplicates

    # The fingerprint covers statistics only if they do not follow from the training rows.
    fields = {name: field.model_copy(update={"stats": None}) for name, field in info.fields.items()}
    schema_without_stats = Schema(fields=fields, roles=info.roles)
    explicit_groups = groups if inputs.group else None
    fingerprint = compute_fingerprint(
        schema_without_stats, field_rows, order.splits, explicit_groups
    )
    if fingerprint == info.fingerprint:
        writer.schema = schema_without_stats

    metadata = Metadata(
        splits=order.splits,
        groups=groups,
        leaks=leaks,
        inputs=inputs,
        source=source,
        licence=info.licence,
        features=info.features,
    )
    return writer.commit(metadata)


def _find_duplicates_and_leaks(
    info: DatasetInfo, field_rows: Mapping[str, FieldRows], splits: Mapping[str, Array]
) -> tuple[Array, Leaks]:
    duplicates, coincidental_count = find_copies(info, field_rows, info.inputs.columns)
    labels = field_rows[info.roles.y] if info.roles.y else None
    leaks = find_leaks(duplicates, labels, info.classes, splits)
    return duplicates, leaks.model_copy(update={"coincidental_rows": coincidental_count})
