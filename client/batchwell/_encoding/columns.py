"""From a table's columns to stored rows: in `add`, with `--like` and in the preprocessor."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from batchwell._core.arrays import Array, IndexedRows
from batchwell._core.errors import BatchwellError
from batchwell._core.inputs import Column, Locate
from batchwell._core.notes import format_list
from batchwell._core.schema import FieldInfo
from batchwell._encoding import cells
from batchwell._encoding.categories import encode_classes, encode_one_hot
from batchwell._encoding.numbers import MAX_REPORTED_ERRORS, EncodingContext, encode_numbers

_MAX_SCALE_RATIO = 15


@dataclass(frozen=True)
class FeatureMatrix:
    """Encoded columns side by side. Rows are assembled only when they are read."""

    blocks: list[Array | IndexedRows]  # For each column: (rows, its features).
    feature_names: list[str]
    locate: Locate

    def __len__(self) -> int:
        return len(self.blocks[0])

    def read_rows(self, rows: slice, dtype: str) -> Array:
        """Return consecutive rows as a (rows, features) array of `dtype`."""
        transposed_blocks = []
        for block in self.blocks:
            chunk = block[rows]
            values = chunk.gather() if isinstance(chunk, IndexedRows) else chunk
            assert isinstance(values, np.ndarray)
            transposed_blocks.append(values.T)
        # One transposition of a whole chunk is several times faster than a copy per column.
        matrix = np.concatenate(transposed_blocks).T
        stored = cast_rows(matrix, dtype, self.locate, rows.start, self.feature_names)
        return np.ascontiguousarray(stored)


def encode_features(
    columns: Sequence[Column], table: Mapping[str, Array], context: EncodingContext
) -> FeatureMatrix:
    """Encode `columns` of `table`, whose other columns are ignored.

    Raises:
        BatchwellError: A column is absent or has invalid cells.
    """
    raw_columns = select_columns(table, [column.name for column in columns], context.locate)
    blocks: list[Array | IndexedRows] = []
    problems = []
    for column, raw in zip(columns, raw_columns, strict=True):
        if column.categories is not None:
            blocks.append(encode_one_hot(column, raw, context))
            continue
        try:
            blocks.append(encode_numbers(column, raw, context)[:, None])
        except BatchwellError as error:
            problems.append(str(error))
            if len(problems) == MAX_REPORTED_ERRORS:
                break
    if problems:
        raise BatchwellError("\n".join(problems), "bad_file")
    feature_names = [feature for column in columns for feature in column.features]
    return FeatureMatrix(blocks, feature_names, context.locate)


def encode_field_column(
    column: Column, field: FieldInfo, table: Mapping[str, Array], context: EncodingContext
) -> Array:
    """Return the stored rows of a `field` that holds one `column` of `table`."""
    [raw] = select_columns(table, [column.name], context.locate)
    if field.classes is not None:
        return encode_classes(column.name, raw, field.classes, context)
    numbers = encode_numbers(column, raw, context)
    stored = cast_rows(numbers, field.dtype, context.locate, column_names=[column.name])
    return stored.reshape(len(raw), *field.shape)


def select_columns(table: Mapping[str, Array], names: Sequence[str], locate: Locate) -> list[Array]:
    """Return the columns `names` of `table`, however it spells them."""
    spellings = cells.match_columns(names, table)
    if absent := [name for name in names if name not in spellings]:
        raise BatchwellError(
            f"{locate(0)}: there is no column {format_list(list(map(repr, absent)))}."
            f"{_explain_repeated_name(absent[0], table)} "
            "Give every column that the dataset's fields come from.",
            "bad_file",
        )
    return [table[spellings[name]] for name in names]


def cast_rows(
    rows: Array, dtype: str, locate: Locate, first_row: int = 0, column_names: Sequence[str] = ()
) -> Array:
    """Return `rows` in the stored `dtype`.

    Args:
        rows: The values, with one row per entry of the first axis.
        dtype: The name of the stored dtype.
        locate: Returns the origin of a row, for the error message.
        first_row: The index of `rows[0]` for `locate`.
        column_names: The name of each value of a row, if the values have names.

    Raises:
        BatchwellError: `dtype` cannot represent one of the values.
    """
    if rows.dtype == dtype:
        return rows
    with np.errstate(invalid="ignore", over="ignore"):
        stored = rows.astype(dtype)
    is_altered = np.isinf(stored) if stored.dtype.kind == "f" else stored != rows
    if not is_altered.any():
        return stored
    row, position = divmod(int(is_altered.argmax()), rows[0].size)
    column = f", column {column_names[position]!r}" if column_names else ""
    raise BatchwellError(
        f"{locate(first_row + row)}{column}: the dataset stores {dtype}, which cannot represent "
        f"{np.ravel(rows[row])[position]}. Give raw values, on the scale of the training data.",
        "bad_file",
    )


def check_pixel_scale(field: FieldInfo, maximum: float) -> None:
    """Raise if images whose largest value is `maximum` are on another scale than `field`'s.

    Pixels may go up to 1, 16 or 255 in one dtype, so `cast_rows` does not detect this.
    """
    if field.kind != "image" or field.stats is None:
        return
    expected = max(field.stats.max)
    is_too_large = 0 < _MAX_SCALE_RATIO * expected < maximum <= 255
    is_float = np.dtype(field.dtype).kind == "f"
    is_too_small = is_float and 128 <= expected <= 255 and 0 < maximum <= 1
    if is_too_large or is_too_small:
        raise BatchwellError(
            f"The dataset's values go up to {expected:.3g}, and these up to {maximum:.3g}. Give "
            "arrays on the scale of the training data; image files are read as 0 to 255.",
            "bad_file",
        )


def _explain_repeated_name(name: str, present_names: Iterable[str]) -> str:
    stem, _, suffix = name.rpartition("_")
    if stem in present_names and suffix.isdecimal():
        return f" That is the name of the source's second column {stem!r}."
    return ""
