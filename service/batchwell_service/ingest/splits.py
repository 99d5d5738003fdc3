"""Applying a `SplitPlan`. A split code is an index into `SOURCE_SPLITS`."""

from typing import get_args

import numpy as np

from batchwell._core.arrays import Array, FieldRows, iter_chunk_slices
from batchwell._core.errors import BatchwellError
from batchwell._encoding import cells
from batchwell_service.ingest.options import SPLITS
from batchwell_service.ingest.plan import IngestPlan, SourceSplit, SplitPlan
from batchwell_service.ingest.source_rows import SourceRows
from batchwell_service.ingest.stratification import (
    compute_strata,
    interleave_strata,
    select_held_out,
)
from batchwell_service.readers.split_names import infer_split, is_unlabelled_name
from batchwell_service.storage.chunks import release_pages

SOURCE_SPLITS: tuple[SourceSplit, ...] = get_args(SourceSplit)
TRAIN, VAL, TEST, UNLABELLED, UNASSIGNED = range(len(SOURCE_SPLITS))
_CHUNK_ROWS = 1 << 20


def parse_split_code(value: object) -> int:
    text = cells.format_cell(value)
    split = "unlabelled" if is_unlabelled_name(text) else infer_split(text)
    return SPLITS.index(split) if split else UNASSIGNED


def read_source_codes(rows: SourceRows, column_name: str | None) -> Array:
    """Return each row's split code by the column `column_name` or, failing that, by its file."""
    part_codes = np.array([parse_split_code(part.inferred_split) for part in rows.parts], np.uint8)
    file_codes = np.repeat(part_codes, [part.row_count for part in rows.parts])
    if column_name not in rows.columns:
        return file_codes
    values, indexes = cells.factorize(rows.columns[column_name])
    column_codes = np.array(list(map(parse_split_code, values)), np.uint8).take(indexes)
    return np.where(column_codes == UNASSIGNED, file_codes, column_codes)


def map_source_codes(source_codes: Array, plan: SplitPlan) -> Array:
    """Return the codes after `plan.mapping`. A split that it lacks becomes `UNASSIGNED`."""
    codes = np.full(len(source_codes), UNASSIGNED, np.uint8)
    for source_split, split in plan.mapping.items():
        codes[source_codes == SOURCE_SPLITS.index(source_split)] = SPLITS.index(split)
    return codes


def reject_unassigned_rows(codes: Array, rows: SourceRows) -> None:
    is_unassigned = codes == UNASSIGNED
    if is_unassigned.any():
        raise BatchwellError(
            f"{rows.locate_row(int(is_unassigned.argmax()))} belongs to no split, and may repeat "
            "the rows of the other files. Name only the files to read, or pass --resplit.",
            "bad_file",
        )


def assign_splits(
    codes: Array, plan: IngestPlan, labels: FieldRows | None, groups: Array
) -> dict[str, Array]:
    """Return the uint32 row indexes of each split that has rows. `codes` is modified."""
    if (codes == UNLABELLED).all():
        return {"unlabelled": find_rows(codes, UNLABELLED)}
    label_field = plan.find_field("y")
    classes = label_field.classes if label_field else None
    if isinstance(labels, np.ndarray) and labels.ndim == 1:
        strata = compute_strata(labels, classes)
        release_pages(labels)
    else:
        strata = np.zeros(len(codes), np.uint8)

    seed = plan.splits.seed
    remaining_share = 1.0
    for code, share in [(TEST, plan.splits.test), (VAL, plan.splits.val)]:
        if not share or not (codes == TRAIN).any():
            continue
        held_out = select_held_out(
            find_rows(codes, TRAIN),
            share / remaining_share,
            strata,
            groups,
            seed=seed,
            purpose=SPLITS[code],
            has_classes=classes is not None,
            is_grouped=bool(plan.inputs.group),
        )
        codes[held_out] = code
        remaining_share -= share

    splits = {}
    for code, name in enumerate(SPLITS):
        if len(indexes := find_rows(codes, code)):
            is_shuffled = name in plan.splits.shuffled
            splits[name] = interleave_strata(indexes, strata, seed) if is_shuffled else indexes
    return splits


def find_rows(codes: Array, code: int) -> Array:
    """Return the indexes at which `codes` equals `code`, as uint32 and with no int64 copy."""
    chunks = iter_chunk_slices(len(codes), 1, _CHUNK_ROWS)
    return np.concatenate(
        [(np.flatnonzero(codes[chunk] == code) + chunk.start).astype(np.uint32) for chunk in chunks]
    )
