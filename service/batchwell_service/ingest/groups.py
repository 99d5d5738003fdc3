"""Rows that must stay on one side of a split, such as the visits of one patient."""

import numpy as np

from batchwell._core.arrays import Array
from batchwell._core.errors import BatchwellError
from batchwell._encoding import cells
from batchwell_service.ingest.source_rows import SourceRows


def compute_groups(rows: SourceRows, column_names: list[str], is_labelled: Array) -> Array:
    """Return, as uint32 per row, the index of the first row that agrees in all `column_names`.

    Duplicate rows do not merge groups: in a narrow table, coincidences would merge all of them.
    """
    group_numbers = np.zeros(len(rows), np.int64)
    for name in column_names:
        if name not in rows.columns:
            rows.require_columns([name], "It names each row's group.")
        values, value_indexes = cells.factorize(rows.columns[name])
        # Compared as text, because 7 in one file may be "7" in another.
        texts = np.array(list(map(cells.format_cell, values)), object)
        is_missing = np.array([text in cells.MISSING_MARKERS for text in texts])[value_indexes]
        _reject_missing_groups(rows, name, is_missing & is_labelled)

        _, text_indexes = cells.factorize(texts)
        keys = group_numbers * len(texts) + text_indexes[value_indexes]
        keys[is_missing] = -1 - np.flatnonzero(is_missing)  # Each is a group of its own.
        _, first_rows, group_numbers = np.unique(keys, return_index=True, return_inverse=True)
    return first_rows.astype(np.uint32).take(group_numbers)


def _reject_missing_groups(rows: SourceRows, name: str, is_missing: Array) -> None:
    if is_missing.any():
        raise BatchwellError(
            f"{rows.locate_row(int(is_missing.argmax()))} has no {name!r}, nor have "
            f"{is_missing.sum() - 1:,} more rows, so they could leak into any split. Give each its "
            "group, also below merged cells.",
            "bad_file",
        )
