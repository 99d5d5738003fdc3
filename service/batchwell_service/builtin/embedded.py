"""The two datasets inside the package, so that batchwell works with no network."""

from importlib.resources import files

import numpy as np

from batchwell._core import hashing
from batchwell._core.arrays import Array
from batchwell._core.inputs import Column, Inputs
from batchwell_service.builtin.assembly import assemble_builtin, create_published_splits
from batchwell_service.builtin.sources import IDX_FILES
from batchwell_service.storage.dataset import Dataset
from batchwell_service.storage.duplicates import find_duplicates

EMBEDDED = ("iris", "mnist_sample")
IRIS_FEATURES = ("sepal_length", "sepal_width", "petal_length", "petal_width")
IRIS_SPLIT_ENDS = (30, 40)  # Of each species' 50 rows: 30 for train, 10 for val, 10 for test.
SAMPLE_TRAIN_ROWS = 5500


def load_embedded(name: str) -> Dataset:
    with (files(__package__) / "files" / f"{name}.npz").open("rb") as file, np.load(file) as arrays:
        x, y = arrays["x"], arrays["y"]
    return _assemble_iris(x, y) if name == "iris" else _assemble_mnist_sample(x, y)


def _assemble_mnist_sample(x: Array, y: Array) -> Dataset:
    splits = create_published_splits("mnist_sample", SAMPLE_TRAIN_ROWS, len(x))
    sources = [(IDX_FILES[0], SAMPLE_TRAIN_ROWS), (IDX_FILES[2], len(x) - SAMPLE_TRAIN_ROWS)]
    return assemble_builtin("mnist_sample", x, y, splits, sources)


def _assemble_iris(x: Array, y: Array) -> Dataset:
    inputs = Inputs(
        columns=[Column(name=feature) for feature in IRIS_FEATURES],
        label=["species"],
        headings=[*IRIS_FEATURES, "species"],
    )
    return assemble_builtin(
        "iris", x, y, _create_iris_splits(x, y), [("iris.csv", len(x))], inputs=inputs
    )


def _create_iris_splits(x: Array, y: Array) -> dict[str, Array]:
    # Identical rows get the same key, which keeps them adjacent.
    sort_keys = hashing.draw_bits(hashing.derive_key("iris"), find_duplicates(x))
    by_species = np.lexsort((sort_keys, y)).reshape(3, -1)
    # Interleave the species, so that any slice of a split is stratified.
    rows = [block.T.ravel() for block in np.split(by_species, IRIS_SPLIT_ENDS, axis=1)]
    return dict(zip(("train", "val", "test"), rows, strict=True))
