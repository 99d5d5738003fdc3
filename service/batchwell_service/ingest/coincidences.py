"""Whether identical rows are copies of each other, or merely coincide in a table of few values."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np

from batchwell._core.arrays import Array, FieldRows
from batchwell._core.inputs import Column
from batchwell._core.schema import Schema
from batchwell_service.storage.duplicates import (
    find_duplicates,
    find_repeated_rows,
    select_input_rows,
)

MAX_COLUMNS = 32  # With more columns, unrelated rows hardly ever coincide.
MIN_DUPLICATES_PER_ROW = 1.5  # Fewer do not harm a split by staying together.
MAX_DEPENDENCE = 6  # By how much a column's odds of matching may rise once all others match.
MAX_SAMPLE_ROWS = 1_000_000


def find_copies(
    schema: Schema, field_rows: Mapping[str, FieldRows], columns: Sequence[Column]
) -> tuple[Array, int]:
    """Return each row's first copy, and the count of repeated rows that are not copies."""
    duplicates = find_duplicates(*select_input_rows(schema, field_rows))
    x = field_rows[schema.roles.x] if schema.roles.x else None
    if isinstance(x, np.ndarray) and are_duplicates_coincidental(x, duplicates, columns):
        return np.arange(len(x), dtype=np.uint32), len(find_repeated_rows(duplicates))
    return duplicates, 0


def are_duplicates_coincidental(x: Array, duplicates: Array, columns: Sequence[Column]) -> bool:
    """Return whether duplicates are frequent, but no more so than among independent rows.

    Kept in one split, such rows would leave each split with its own few distinct rows. Coincidence
    also produces rows that differ in just one column. Copying, as in oversampling, does not.
    """
    if x.ndim != 2:
        return False
    widths = [len(column.features) for column in columns] or [1] * x.shape[1]
    if len(widths) > MAX_COLUMNS:
        return False
    row_match_probability = _compute_match_probability(duplicates)
    if row_match_probability * len(x) < MIN_DUPLICATES_PER_ROW:
        return False

    sample = x[:: math.ceil(len(x) / MAX_SAMPLE_ROWS)]
    explanations = []
    for width, end in zip(widths, accumulate(widths), strict=True):
        features = slice(end - width, end)
        column_probability = _compute_match_probability(find_duplicates(sample[:, features]))
        if column_probability == 1:
            continue
        others = np.delete(sample, features, axis=1)
        others_probability = (
            _compute_match_probability(find_duplicates(others)) if others.size else 1
        )
        near_match_probability = others_probability - row_match_probability
        column_odds = column_probability / (1 - column_probability)
        expected_probability = near_match_probability * column_odds
        explanations.append(expected_probability * MAX_DEPENDENCE >= row_match_probability)
        # One column is not enough: it may be a measurement that determines the others in a copy.
        if sum(explanations) == 2:
            return True
    return all(explanations)


def _compute_match_probability(duplicates: Array) -> float:
    """Return the probability that two different rows are identical."""
    _, copy_counts = np.unique(duplicates[find_repeated_rows(duplicates)], return_counts=True)
    pair_count = len(duplicates) * (len(duplicates) - 1)
    return float(copy_counts @ (copy_counts + 1.0)) / max(1, pair_count)
