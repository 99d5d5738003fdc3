"""Applying an `IngestPlan` to parts, and writing the result. Nothing here changes the plan."""

from collections.abc import Mapping

import numpy as np

from batchwell._core.arrays import Array, FieldRows
from batchwell._core.info import DatasetInfo
from batchwell._core.notes import Note
from batchwell_service.ingest.coincidences import find_copies
from batchwell_service.ingest.field_rows import FieldRowReader
from batchwell_service.ingest.groups import compute_groups
from batchwell_service.ingest.labels import encode_labels
from batchwell_service.ingest.origins import iter_origins
from batchwell_service.ingest.plan import IngestPlan
from batchwell_service.ingest.source_rows import SourceRows
from batchwell_service.ingest.splits import (
    UNLABELLED,
    assign_splits,
    map_source_codes,
    read_source_codes,
    reject_unassigned_rows,
)
from batchwell_service.readers.part import Part
from batchwell_service.readers.progress import show_progress
from batchwell_service.storage.assembly import Metadata
from batchwell_service.storage.chunks import release_pages
from batchwell_service.storage.dataset import Dataset
from batchwell_service.storage.duplicates import (
    compute_row_hashes,
    find_repeated_rows,
    select_input_rows,
)
from batchwell_service.storage.leaks import (
    add_shared_training_rows,
    find_conflicting_rows,
    find_leaks,
)
from batchwell_service.storage.writer import DatasetWriter

MAX_CONFLICT_EXAMPLES = 3


def build_dataset(
    parts: list[Part],
    plan: IngestPlan,
    writer: DatasetWriter,
    notes: list[Note],
    *,
    source: str,
    like: Dataset | None = None,
) -> DatasetInfo:
    """Write and commit the dataset that `plan` describes, and append observations to `notes`.

    Args:
        parts: The source's rows.
        plan: Its fields must be the schema of `writer`.
        writer: Receives the rows.
        notes: Is appended to.
        source: Where the data came from, for display.
        like: The dataset whose `train` split the leak report compares the rows with.
    """
    rows = SourceRows(parts, plan.inputs)
    codes = _write_rows(rows, plan, writer, notes)
    field_rows = writer.finish_rows()
    labels = field_rows[plan.roles.y] if plan.roles.y else None
    label_field = plan.find_field("y")
    classes = label_field.classes if label_field else None

    duplicates, coincidental_count = find_copies(plan, field_rows, plan.inputs.columns)
    groups = None
    if plan.inputs.group:
        groups = compute_groups(rows, plan.inputs.group, codes != UNLABELLED)
    split_groups = duplicates if groups is None else groups
    splits = assign_splits(codes, plan, labels, split_groups)
    notes += _describe_splits(plan, splits)
    if coincidental_count:
        notes.append(Note("coincidental_duplicates"))
    notes += _describe_duplicates(rows, duplicates, labels, classes)

    leaks = find_leaks(duplicates, labels, classes, splits, groups=groups)
    leaks = leaks.model_copy(update={"coincidental_rows": coincidental_count})
    if like is not None:
        row_hashes = compute_row_hashes(*select_input_rows(plan, field_rows))
        leaks = add_shared_training_rows(leaks, like, row_hashes, splits)
    has_flat_x = bool(plan.inputs.columns) and len(plan.get_field("x").shape) == 1
    metadata = Metadata(
        splits=splits,
        groups=split_groups,
        leaks=leaks,
        inputs=plan.inputs,
        source=source,
        features=plan.inputs.feature_names if has_flat_x else None,
    )
    return writer.commit(metadata)


def _write_rows(
    rows: SourceRows, plan: IngestPlan, writer: DatasetWriter, notes: list[Note]
) -> Array:
    """Append every field and the origins, and return each row's split code before holding out."""
    codes = map_source_codes(read_source_codes(rows, plan.splits.column), plan.splits)
    labels = encode_labels(rows, plan.inputs, plan.find_field("y"), codes == UNLABELLED)
    codes[~labels.is_labelled] = UNLABELLED
    reject_unassigned_rows(codes, rows)

    reader = FieldRowReader(rows, plan, labels, notes)
    for name in plan.fields:
        with show_progress(f"Storing {name!r}", len(rows)) as set_progress:
            stored_count = 0
            for chunk in reader.iter_chunks(name):
                writer.append_rows({name: chunk})
                stored_count += len(chunk)
                set_progress(stored_count)
    for origins in iter_origins(rows, plan.inputs.id):
        writer.append_origins(origins)
    for column in rows.columns.values():
        release_pages(column)
    return codes


def _describe_splits(plan: IngestPlan, splits: Mapping[str, Array]) -> list[Note]:
    notes = []
    shares = {"val": plan.splits.val, "test": plan.splits.test}
    if held_out := [split for split, share in shares.items() if share]:
        label_field = plan.find_field("y")
        method = "stratified by label" if label_field and not label_field.shape else "at random"
        details = {
            "splits": " and ".join(held_out),
            "method": "by group" if plan.inputs.group else method,
            "seed": plan.splits.seed,
        }
        notes.append(Note("held_out", details=details))
    notes += [
        Note("empty_split", details={"split": name}) for name in held_out if name not in splits
    ]
    if "unlabelled" in splits:
        notes.append(Note("unlabelled_rows", details={"count": len(splits["unlabelled"])}))
    return notes


def _describe_duplicates(
    rows: SourceRows, duplicates: Array, labels: FieldRows | None, classes: list[str] | None
) -> list[Note]:
    def locate_pair(first_row: int, second_row: int) -> dict[str, str]:
        return {
            "first": rows.locate_row(int(first_row)),
            "second": rows.locate_row(int(second_row)),
        }

    repeated_rows = find_repeated_rows(duplicates)
    if not len(repeated_rows):
        return []
    example = locate_pair(duplicates[repeated_rows[0]], repeated_rows[0])
    notes = [Note("duplicates", details={"count": len(repeated_rows), **example})]

    conflicts = find_conflicting_rows(duplicates, labels, classes)
    _, first_indexes = np.unique(duplicates[conflicts[:, 1]], return_index=True)
    for pair in conflicts[first_indexes[:MAX_CONFLICT_EXAMPLES]]:
        notes.append(Note("conflicting_labels", details=locate_pair(min(pair), max(pair))))
    return notes
