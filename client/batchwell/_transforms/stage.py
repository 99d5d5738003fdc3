"""The interface of one step from stored rows to model inputs."""

from typing import NamedTuple, Protocol

import numpy as np

from batchwell._core.arrays import Array, IndexedRows, RowSpec


class RandomKeys(NamedTuple):
    """The inputs of the random choices for a chunk of rows."""

    seed: int
    positions: Array  # Of each row in the global order, which includes the epoch.


class Stage(Protocol):
    spec: RowSpec  # Of one output row.

    def transform_rows(self, rows: IndexedRows, keys: RandomKeys, output: Array) -> None:
        """Write the result for `rows` to `output`, a C-contiguous array of any row shape."""


def get_source_array(rows: IndexedRows) -> Array:
    assert isinstance(rows.source, np.ndarray)
    return rows.source
