"""The forms in which a caller can pass rows to the preprocessor, converted to named columns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from batchwell._core.arrays import Array
from batchwell._core.errors import BatchwellError
from batchwell._core.inputs import Inputs


def convert_to_columns(rows: Any, inputs: Inputs, x_shape: tuple[int, ...]) -> dict[str, Array]:
    """Return `rows` as one array of cells per column, with the names of `inputs` if they lack any.

    Raises:
        BatchwellError: The columns differ in length, or unnamed columns cannot be identified.
    """
    named_columns = find_named_columns(rows)
    if named_columns is None:
        values = np.atleast_2d(convert_to_array(rows))
        is_one_image = len(x_shape) > 1 and squeeze_shape(values.shape) == squeeze_shape(x_shape)
        table = dict(enumerate(values.reshape(1 if is_one_image else len(values), -1).T))
    else:
        pairs = _expand_list_columns(named_columns, inputs)
        table = {name: convert_to_array(column).reshape(-1) for name, column in pairs}
    if len({len(column) for column in table.values()}) > 1:
        raise BatchwellError("The columns differ in length. Give each a value per row.")
    if list(table) == list(range(len(table))):
        return _name_columns(list(table.values()), inputs, x_shape)
    return {str(name) or f"unnamed{index}": table[name] for index, name in enumerate(table)}


def find_named_columns(rows: Any) -> dict[Any, Any] | None:
    """Return a dict, data frame, Arrow table or list of dicts as a dict; otherwise None."""
    if hasattr(rows, "to_pydict"):  # Through NumPy, a null in an Arrow category would be a name.
        return dict(rows.to_pydict())
    if hasattr(rows, "items"):
        # A column is a mapping in the result of `DataFrame.to_dict()`.
        return {
            name: list(column.values()) if isinstance(column, Mapping) else column
            for name, column in rows.items()
        }
    record_names = getattr(getattr(rows, "dtype", None), "names", None)
    if names := record_names or getattr(rows, "columns", None):
        return {name: np.asarray(rows[name]) for name in names}
    if isinstance(rows, list) and all(isinstance(row, Mapping) for row in rows):
        names = dict.fromkeys(name for row in rows for name in row)
        return {name: np.fromiter((row.get(name) for row in rows), object) for name in names}
    return None


def convert_to_array(values: Any) -> Array:
    # Without the object dtype, NumPy would convert the numbers of a mixed list to text.
    return _call_asarray(values, None if hasattr(values, "shape") else object)


def convert_to_numbers(values: Any) -> Array:
    """Return nested sequences, or a column of arrays, as one array. Integers stay exact."""
    array = _call_asarray(values, None)
    if array.dtype == object:
        array = _call_asarray(array.tolist(), None)
    return array if array.dtype.kind in "biuf" else _call_asarray(array, np.float64)


def squeeze_shape(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]


def _call_asarray(values: Any, dtype: type | None) -> Array:
    try:
        return np.asarray(values, dtype)
    except (TypeError, ValueError) as error:
        raise BatchwellError(f"Give rows of numbers, all of one shape: {error}.") from error


def _expand_list_columns(table: dict[Any, Any], inputs: Inputs) -> Iterator[tuple[Any, Any]]:
    """Yield the source's columns, with a list column `v` as `v[0]`, `v[1]`, as `add` reads it."""
    source_names = set(inputs.headings)
    for name, column in table.items():
        if f"{name}[0]" in source_names and name not in source_names:
            lists = np.atleast_2d(convert_to_numbers(column))
            for index, values in enumerate(lists.reshape(len(lists), -1).T):
                yield f"{name}[{index}]", values
        else:
            yield name, column


def _name_columns(
    columns: list[Array], inputs: Inputs, x_shape: tuple[int, ...]
) -> dict[str, Array]:
    column_count = len(columns)
    # One-hot columns can make up for the id and the label, and so give the source's width.
    has_encoded_width = (column_count,) == x_shape and any(c.categories for c in inputs.columns)
    if has_encoded_width and all(np.array(c.tolist()).dtype.kind in "biuf" for c in columns):
        raise BatchwellError(
            f"Rows of {column_count} numbers could be one-hot encoded already. Give the source's "
            "values, with the names of their columns."
        )
    # The features and the label are as many columns as the features and an id.
    labelled_count = len(inputs.columns) + len(inputs.label)
    is_ambiguous = bool(inputs.label) and len(inputs.headings) > column_count == labelled_count
    names = inputs.find_names_by_count(column_count)
    if names is None or is_ambiguous:
        raise BatchwellError(
            f"The rows have {column_count} values. Of the source's {len(inputs.headings)} columns, "
            f"{len(inputs.columns)} are features. Give those, or name the columns."
        )
    return dict(zip(names, columns, strict=True))
