"""HDF5: every dataset is a named array, and a group such as train/ states a split."""

from pathlib import Path
from typing import Any

import numpy as np

from batchwell._core.arrays import Array
from batchwell_service.readers.array_conversion import check_axis_count
from batchwell_service.readers.errors import import_optional, make_file_error, translate_read_errors
from batchwell_service.readers.limits import ExtractionBudget
from batchwell_service.readers.named_arrays import read_named_arrays
from batchwell_service.readers.options import ReadOptions
from batchwell_service.readers.part import Part
from batchwell_service.readers.spool import convert_array

DAMAGE_ERRORS = (KeyError, ValueError, TypeError, RuntimeError, OverflowError)


def read_file(path: Path, name: str, options: ReadOptions) -> list[Part]:
    return read_named_arrays(name, read_datasets(path, name), options)


def read_datasets(path: Path, name: str) -> dict[str, Array]:
    """Return the non-empty datasets by their paths. Links to other files are not followed."""
    h5py = import_optional("h5py", name)
    budget = ExtractionBudget(name, path.stat().st_size)
    with translate_read_errors(name, *DAMAGE_ERRORS), h5py.File(path, "r") as file:
        nodes: dict[str, Any] = {}
        file.visititems(nodes.__setitem__)
        if any("pandas_type" in node.attrs for node in nodes.values()):
            raise make_file_error(name, "is a pandas HDFStore. Save the table with `to_parquet`.")
        datasets = {
            key: node for key, node in nodes.items() if isinstance(node, h5py.Dataset) and node.size
        }
        total_bytes = sum(dataset.nbytes for dataset in datasets.values())
        budget.add_bytes(total_bytes - budget.file_bytes)
        return {
            key: _read_dataset(h5py, dataset, f"The array {key!r} of {name}")
            for key, dataset in datasets.items()
            if not key.startswith("#")  # MATLAB keeps the elements of cell arrays in #refs#.
        }


def _read_dataset(h5py: Any, dataset: Any, name: str) -> Array:
    check_axis_count(dataset.shape, name)
    if dataset.external or dataset.is_virtual:
        raise make_file_error(name, "is stored in other files. Copy it into one file.")
    if h5py.check_string_dtype(dataset.dtype):
        return np.atleast_1d(np.asarray(dataset[()], "S"))
    if h5py.check_vlen_dtype(dataset.dtype):
        return _stack_variable_length_rows(np.ravel(dataset[()]), name)
    if dataset.dtype.kind not in "biuf" or not dataset.shape:
        return np.atleast_1d(dataset[()])
    return convert_array(dataset, np.dtype(dataset.dtype.name))


def _stack_variable_length_rows(rows: Array, name: str) -> Array:
    for index, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise make_file_error(
                name,
                f"has {len(row):,} values in row {index + 1:,} and {len(rows[0]):,} in row 1. Pad "
                "the rows to one length.",
            )
    return np.stack(list(rows))
