"""The containers that `add_dataset` accepts, as named columns."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from batchwell._core.errors import BatchwellError, format_suggestion

SPLIT_BY_NAME = {
    **{split: split for split in ("train", "val", "test", "unlabelled")},
    **dict.fromkeys(("validation", "valid", "eval", "dev"), "val"),
    **dict.fromkeys(("unlabeled", "unsupervised"), "unlabelled"),
}


class Table(NamedTuple):
    columns: dict[str, Any]
    class_names: dict[str, list[str]]  # Of the columns that hold class numbers.
    label: str | None  # The label column, if the container determines it.
    is_data_frame: bool  # As opposed to separate arrays.


def read_tables(data: Any, splits: Mapping[str, Any] | None) -> dict[str | None, Table]:
    """Return the table of each split. Data without splits has the key None."""
    if (data is None) == (splits is None):
        raise BatchwellError("Pass either `data` or `splits`.")
    if _get_library(data) == "datasets" and isinstance(data, Mapping):
        splits = data
    if splits is None:
        return {None: _read_table(data)}
    if not isinstance(splits, Mapping) or not splits:
        raise BatchwellError('`splits` takes a dict such as {"train": table, "test": other_table}.')

    tables: dict[str | None, Table] = {}
    for name, split_data in splits.items():
        split = SPLIT_BY_NAME.get(str(name))
        if split is None or split in tables:
            suggestion = format_suggestion(str(name), dict.fromkeys(SPLIT_BY_NAME.values()))
            raise BatchwellError(
                f"Unknown or repeated split {name!r}. {suggestion} To rename splits, pass "
                'splits={"train": ..., "test": ...}.',
                "unknown_split",
            )
        tables[split] = _read_table(split_data)
    return tables


def _get_library(data: Any) -> str | None:
    """Identify a container by its module, so that no library has to be imported."""
    libraries = (cls.__module__.partition(".")[0] for cls in type(data).__mro__)
    known_libraries = ("pandas", "polars", "pyarrow", "datasets")
    return next((library for library in libraries if library in known_libraries), None)


def _read_table(data: Any) -> Table:
    if isinstance(data, tuple) and len(data) == 2:
        return _read_pair(*data)
    if isinstance(data, Mapping):
        return Table(_name_columns(data.items()), {}, None, is_data_frame=False)
    if table := _read_data_frame(data):
        return table
    raise BatchwellError(
        f"Cannot publish a {type(data).__name__}. Pass a dict of arrays, an (x, y) tuple, a pandas "
        "or Polars DataFrame, an Arrow table, or a Hugging Face Dataset or DatasetDict. For files, "
        "run `batchwell add NAME PATH --url URL`."
    )


def _read_pair(x: Any, y: Any) -> Table:
    table = _read_data_frame(x)
    if table is None:
        return Table({"x": x, "y": y}, {}, "y", is_data_frame=False)
    if _get_library(x) == _get_library(y) == "pandas" and not x.index.equals(y.index):
        raise BatchwellError("x and y have different indexes. Align them, or pass y.to_numpy().")
    label = "y"
    while label in table.columns:
        label += "_"
    return table._replace(columns=table.columns | {label: y}, label=label)


def _read_data_frame(data: Any) -> Table | None:
    library, class_names = _get_library(data), {}
    if library == "datasets" and hasattr(data, "num_rows"):
        features = data.features.items()
        class_names = {
            name: list(map(str, feature.names))
            for name, feature in features
            if hasattr(feature, "names")
        }
        library, data = "pyarrow", data.with_format("arrow")[:]  # This applies a shuffle or filter.

    if library == "pandas" and hasattr(data, "columns"):
        levels = [name for name in data.index.names if name is not None and name not in data]
        columns = [*((name, data.index.get_level_values(name)) for name in levels), *data.items()]
    elif library == "polars" and hasattr(data, "get_columns"):
        columns = [(series.name, series) for series in data.get_columns()]
    elif library == "pyarrow" and hasattr(data, "column_names"):
        columns = list(zip(data.column_names, data.columns, strict=True))
    else:
        return None
    return Table(_name_columns(columns), class_names, None, is_data_frame=True)


def _name_columns(items: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    columns = {}
    for name, values in items:
        if str(name) in columns:
            raise BatchwellError(f"Two columns are named {str(name)!r}. Rename one.")
        columns[str(name)] = values
    return columns
