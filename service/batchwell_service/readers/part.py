"""The result of every reader."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Self, TypeAlias

from batchwell._core.arrays import Array
from batchwell._core.notes import Note
from batchwell._core.schema import FieldKind
from batchwell_service.readers.encoded_images import EncodedImages
from batchwell_service.readers.options import TableFormat
from batchwell_service.readers.split_names import infer_split
from batchwell_service.readers.spool import take_array_rows

# (rows, ...) in native byte order and possibly memory-mapped, or one image file per row.
PartArray: TypeAlias = Array | EncodedImages


@dataclass(frozen=True)
class Part:
    """The rows of one file or directory, before any decision about labels, features or splits.

    Attributes:
        file: The name, relative to the path that the user gave, since clients may see it.
        x: The evident features (pixels, a matrix), if the file has any.
        columns: One value per row: numbers (NaN if missing) or `str` objects (None if missing).
        label: The key of `columns` or `arrays` that holds the label, if the format determines it.
        class_names: For a column of class numbers, the name of each number.
        split: The split that the content or layout states. Otherwise `file` determines it.
        lines: Each row's number in its file, from 1, unless that is its position. In a text
            table it is the line number.
        row_files: Each row's file name, if every row is a file of its own.
        unreadable: The names of files that were left out of `row_files` as unreadable.
        notes: What the reader skipped or converted, for `add` to report.
        id: The column that matched the rows to their images or labels.
        arrays: Every other array with several values per row. Each becomes a field.
        x_name: The name of the field that stores `x`.
        kinds: The kind of `x_name` or of a key of `arrays`, if the format determines it.
        ragged: For each column whose rows vary in length, the index of the first row that differs.
            Such a column is in neither `columns` nor `arrays`.
        dropped: The arrays that the reader left out because --drop names them.
        table_format: How a text table was parsed.
    """

    file: str
    x: PartArray | None = None
    columns: dict[str, Array] = field(default_factory=dict)
    label: str | None = None
    class_names: dict[str, Sequence[str]] = field(default_factory=dict)
    split: str | None = None
    lines: Array | None = None
    row_files: Sequence[str] | None = None
    unreadable: Set[str] = frozenset()
    notes: Sequence[Note] = ()
    id: str | None = None
    arrays: dict[str, PartArray] = field(default_factory=dict)
    x_name: str = "x"
    kinds: dict[str, FieldKind] = field(default_factory=dict)
    ragged: dict[str, int] = field(default_factory=dict)
    dropped: Sequence[str] = ()
    table_format: TableFormat | None = None

    @property
    def is_table(self) -> bool:
        """Whether the part has nothing but `columns`."""
        return self.x is None and not self.arrays

    @property
    def row_count(self) -> int:
        if self.x is not None:
            return len(self.x)
        return len(next(iter((self.arrays | self.columns).values()), ()))

    @property
    def inferred_split(self) -> str | None:
        return self.split or infer_split(self.file)

    def get_image_file_fields(self) -> dict[str, EncodedImages]:
        """Return the fields whose rows are image files, with `x` first."""
        fields = {self.x_name: self.x} | self.arrays
        return {name: rows for name, rows in fields.items() if isinstance(rows, EncodedImages)}

    def take_rows(self, indexes: Array) -> Self:
        """Return the part with only the rows at `indexes`."""
        row_files = self.row_files
        return replace(
            self,
            x=None if self.x is None else _take_rows(self.x, indexes),
            arrays={name: _take_rows(array, indexes) for name, array in self.arrays.items()},
            columns={name: column[indexes] for name, column in self.columns.items()},
            lines=None if self.lines is None else self.lines[indexes],
            row_files=None if row_files is None else [row_files[i] for i in indexes.tolist()],
        )

    def locate_row(self, row: int) -> str:
        """Return the row's origin, for a message."""
        if self.row_files is not None:
            return self.row_files[row]
        if self.lines is None:
            return f"{self.file}, row {row + 1}"
        return f"{self.file}, {'line' if self.is_table else 'row'} {self.lines[row]}"


def _take_rows(rows: PartArray, indexes: Array) -> PartArray:
    return rows[indexes] if isinstance(rows, EncodedImages) else take_array_rows(rows, indexes)
