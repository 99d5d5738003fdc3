"""The rows of all parts as one table, under one set of column names."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from batchwell._core.arrays import Array
from batchwell._core.errors import BatchwellError
from batchwell._core.inputs import Inputs
from batchwell._core.notes import format_list
from batchwell._encoding import cells
from batchwell_service.readers.column_names import are_positional
from batchwell_service.readers.database import has_inexact_integers
from batchwell_service.readers.part import Part, PartArray


class SourceRows:
    """Concatenates `parts`, whose columns are renamed to match `inputs`.

    A column that a part lacks is missing in that part's rows. Arrays are not concatenated, because
    they may be larger than memory.
    """

    def __init__(self, parts: list[Part], inputs: Inputs) -> None:
        self.parts = [rename_columns(part, inputs) for part in parts]
        self._starts = np.cumsum([0, *(part.row_count for part in parts)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    @cached_property
    def columns(self) -> dict[str, Array]:
        names = dict.fromkeys(name for part in self.parts for name in part.columns)
        return {
            name: concatenate_cells([self._get_cells(part, name) for part in self.parts])
            for name in names
        }

    @cached_property
    def class_names(self) -> dict[str, list[str]]:
        """By column: the class names that the parts list, in order of first appearance."""
        merged: dict[str, list[str]] = {}
        for part in self.parts:
            for column_name, names in part.class_names.items():
                known_names = merged.setdefault(column_name, [])
                matches = zip(names, cells.match_names(names, known_names), strict=True)
                known_names += [name for name, index in matches if index < 0]
        return merged

    @cached_property
    def part_slices(self) -> list[slice]:
        """The rows of each part."""
        return list(map(slice, self._starts[:-1].tolist(), self._starts[1:].tolist()))

    def locate_row(self, row: int) -> str:
        part_index = int(np.searchsorted(self._starts, row, side="right")) - 1
        return self.parts[part_index].locate_row(row - int(self._starts[part_index]))

    def require_columns(self, names: Sequence[str], hint: str) -> None:
        for part in self.parts:
            if absent := [repr(name) for name in names if name not in part.columns]:
                raise BatchwellError(
                    f"{part.file} has no column {format_list(absent)}. {hint}", "bad_file"
                )

    def _get_cells(self, part: Part, name: str) -> Array:
        """Return a part's column, with class numbers replaced by their names."""
        if name not in part.columns:
            return np.full(part.row_count, np.nan, np.float32)
        column = part.columns[name]
        if name not in self.class_names or column.dtype == object:
            return column
        class_names = part.class_names.get(name, self.class_names[name])
        numbers = np.nan_to_num(column.astype(np.float64), nan=-1)
        is_unknown = ~np.isin(numbers, range(-1, len(class_names)))
        if is_unknown.any():
            row = int(is_unknown.argmax())
            raise BatchwellError(
                f"{part.locate_row(row)}, column {name!r}: {cells.format_cell(column[row])} is "
                f"none of the {len(class_names)} classes that are named. Correct it.",
                "bad_file",
            )
        return np.array([*class_names, None], object).take(numbers.astype(np.intp))


def get_arrays(part: Part) -> dict[str, PartArray]:
    """Return all of a part's arrays by name, `x` included."""
    return part.arrays if part.x is None else {part.x_name: part.x} | part.arrays


def concatenate_cells(columns: list[Array]) -> Array:
    """Concatenate without rounding long integers, as a conversion to float64 would."""
    if len(columns) == 1:
        return columns[0]
    if np.result_type(*columns).kind == "f" and any(map(has_inexact_integers, columns)):
        return np.concatenate(columns, dtype=object)
    return np.concatenate(columns)


def rename_columns(part: Part, inputs: Inputs) -> Part:
    """Return `part` with the column names of `inputs`, however its file spells or orders them."""
    new_names = _match_names(part, inputs)
    if part.label in part.columns and len(inputs.label) == 1:
        is_label_matched = inputs.label[0] in new_names.values()
        if not is_label_matched and part.label not in inputs.headings:
            new_names[part.label] = inputs.label[0]
    if part.id and inputs.id and inputs.id not in (*part.columns, *new_names.values()):
        new_names[part.id] = inputs.id
    return replace(
        part,
        columns={new_names.get(name, name): column for name, column in part.columns.items()},
        id=part.id and new_names.get(part.id, part.id),
        class_names={new_names.get(name, name): names for name, names in part.class_names.items()},
    )


def _match_names(part: Part, inputs: Inputs) -> dict[str, str]:
    """Map the part's column names to those of `inputs`: by position if either has no header."""
    own_names = [name for name in part.columns if name != part.label or name.startswith("column")]
    has_no_header = are_positional(own_names) or are_positional(inputs.headings)
    if not (part.is_table and has_no_header):
        matches = cells.match_columns(inputs.headings, part.columns)
        return {actual: expected for expected, actual in matches.items()}
    if list(part.columns) == inputs.headings:
        return {name: name for name in part.columns}
    expected_names = inputs.find_names_by_count(len(own_names))
    if expected_names is None:
        raise BatchwellError(
            f"{part.file} has {len(own_names)} columns where {len(inputs.headings)} are expected, "
            "and no header to match them by. Give all files the same columns.",
            "bad_file",
        )
    return dict(zip(own_names, expected_names, strict=True))
