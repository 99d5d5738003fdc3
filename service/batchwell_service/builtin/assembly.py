"""A built-in's verified rows as a dataset in memory."""

from collections.abc import Mapping, Sequence

import numpy as np

from batchwell._core.arrays import Array
from batchwell._core.inputs import Inputs
from batchwell._core.schema import Roles, Schema
from batchwell_service.builtin.sources import BUILTINS
from batchwell_service.storage.assembly import Metadata, assemble_dataset, describe_array
from batchwell_service.storage.dataset import Dataset
from batchwell_service.storage.duplicates import find_duplicates
from batchwell_service.storage.leaks import find_leaks
from batchwell_service.storage.origins import Origins, encode_texts


def create_published_splits(name: str, train_count: int, row_count: int) -> dict[str, Array]:
    """Return the published splits, with `val` taken from the end of the training rows."""
    ends = [train_count - BUILTINS[name].val_rows, train_count]
    return dict(zip(("train", "val", "test"), np.split(np.arange(row_count), ends), strict=True))


def assemble_builtin(
    name: str,
    x: Array,
    y: Array,
    splits: Mapping[str, Array],
    files: Sequence[tuple[str, int]],
    *,
    classes: Sequence[str] = (),
    inputs: Inputs | None = None,
) -> Dataset:
    """`files` has the name and the row count of each file that the rows came from, in order."""
    builtin = BUILTINS[name]
    classes = list(builtin.classes or classes)
    inputs = inputs or Inputs(label=["label"])
    y = y.astype(np.int32)
    fields = {
        "x": describe_array(x, "image" if x.ndim == 4 else "features"),
        "y": describe_array(y, "class", classes),
    }
    duplicates = find_duplicates(x)
    metadata = Metadata(
        splits=splits,
        groups=duplicates,
        leaks=find_leaks(duplicates, y, classes, splits),
        inputs=inputs,
        source=builtin.source,
        licence=builtin.licence,
        features=[column.name for column in inputs.columns] or None,
    )
    schema = Schema(fields=fields, roles=Roles(x="x", y="y"))
    return assemble_dataset(name, schema, {"x": x, "y": y}, _create_origins(files), metadata)


def _create_origins(files: Sequence[tuple[str, int]]) -> Origins:
    row_counts = [count for _, count in files]
    return Origins(
        file_names=encode_texts(file_name for file_name, _ in files),
        file_numbers=np.arange(len(files), dtype=np.uint32).repeat(row_counts),
        lines=np.concatenate([np.arange(1, count + 1, dtype=np.uint32) for count in row_counts]),
        ids=encode_texts([]),
    )
