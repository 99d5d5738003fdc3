"""MATLAB's .mat files, in which the rows may be the last axis, as in SVHN."""

import warnings
from pathlib import Path

import numpy as np

from batchwell._core.arrays import Array
from batchwell_service.readers.array_conversion import check_axis_count
from batchwell_service.readers.errors import import_optional, make_damage_error, make_file_error
from batchwell_service.readers.hdf5 import read_datasets
from batchwell_service.readers.named_arrays import group_by_split, read_named_arrays
from batchwell_service.readers.options import ReadOptions
from batchwell_service.readers.part import Part
from batchwell_service.readers.split_names import is_label_name

HDF5_HEADER = b"MATLAB 7.3"


def read_file(path: Path, name: str, options: ReadOptions) -> list[Part]:
    with path.open("rb") as file:
        is_hdf5 = file.read(len(HDF5_HEADER)) == HDF5_HEADER
    if is_hdf5:  # HDF5 sees MATLAB's column-major arrays with their axes reversed.
        variables = {key: array.T for key, array in read_datasets(path, name).items()}
    else:
        variables = _load_variables(path, name)

    arrays = {}
    for group in group_by_split(variables).values():
        row_count = _infer_row_count(group)
        for key, array in group.items():
            arrays[key] = _move_rows_first(array, row_count, f"The array {key!r} of {name}")
    return read_named_arrays(name, arrays, options)


def _load_variables(path: Path, name: str) -> dict[str, Array]:
    scipy_io = import_optional("scipy.io", name)
    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            content = scipy_io.loadmat(file)
    except MemoryError:
        raise
    except Exception as error:  # SciPy's parser raises many exception types on damaged data.
        raise make_damage_error(name, error) from error
    variables = {key: value for key, value in content.items() if not key.startswith("__")}
    for key, value in variables.items():
        if not isinstance(value, np.ndarray):
            raise make_file_error(name, f"holds the sparse matrix {key!r}. Save `full({key})`.")
    return {key: _unwrap_text_cells(array) for key, array in variables.items() if array.size}


def _unwrap_text_cells(array: Array) -> Array:
    """Return a cell array of strings as an array of text, and any other array unchanged."""
    if array.dtype != object:
        return array
    cells = [np.asarray(cell) for cell in array.flat]
    if not all(cell.dtype.kind == "U" and cell.size <= 1 for cell in cells):
        return array
    return np.array(["".join(cell.flat) for cell in cells])


def _is_vector(array: Array) -> bool:
    return array.ndim == 1 or (array.ndim == 2 and 1 in array.shape)


def _infer_row_count(arrays: dict[str, Array]) -> int | None:
    """Use a vector of labels, a length that all arrays share, or the shape of images."""
    for key, array in arrays.items():
        if is_label_name(key) and _is_vector(array):
            return array.size
    lengths = [{array.shape[0], array.shape[-1]} for array in arrays.values() if array.size > 1]
    if lengths and len(shared_lengths := set.intersection(*lengths)) == 1:
        return int(shared_lengths.pop())
    for array in arrays.values():
        if (row_axis := _infer_image_row_axis(array.shape)) is not None:
            return int(array.shape[row_axis])
    return None


def _infer_image_row_axis(shape: tuple[int, ...]) -> int | None:
    """Return 0 or -1 if only one leaves colour or grey images, or square matrices."""
    if len(shape) == 4:
        may_be_first, may_be_last = shape[3] in (1, 3), shape[2] in (1, 3)
    elif len(shape) == 3:
        may_be_first, may_be_last = shape[1] == shape[2], shape[0] == shape[1]
    else:
        return None
    if may_be_first == may_be_last:
        return None
    return 0 if may_be_first else -1


def _move_rows_first(array: Array, row_count: int | None, name: str) -> Array:
    check_axis_count(array.shape, name)
    if _is_vector(array):
        return array.ravel()
    matching_axes = [axis for axis in (0, -1) if array.shape[axis] == row_count]
    if len(matching_axes) == 1:
        return np.moveaxis(array, matching_axes[0], 0)
    if array.ndim == 2:
        return array
    if (row_axis := _infer_image_row_axis(array.shape)) is None:
        raise make_file_error(
            name,
            f"has the shape {array.shape}, so its rows may be the first or the last axis. Save a "
            "vector y with a label for each row, or save the arrays with `numpy.savez`.",
        )
    return np.moveaxis(array, row_axis, 0)
