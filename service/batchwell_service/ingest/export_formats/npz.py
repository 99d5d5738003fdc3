"""Exports as .npz: an array KEY_SPLIT for each field and split, and `classes`."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from batchwell._core.arrays import Array
from batchwell._core.info import DatasetInfo
from batchwell._core.schema import FieldInfo
from batchwell._core.wire import ChunkedArray
from batchwell_service.ingest.export_formats.common import assign_keys, iter_index_chunks
from batchwell_service.storage.dataset import Dataset
from batchwell_service.storage.npy import iter_npy_bytes


def write_npz(dataset: Dataset, splits: Mapping[str, Array], path: Path) -> None:
    info = dataset.info
    with ZipFile(path, "w") as archive:
        for split, indexes in splits.items():
            for name, key in assign_keys(info, "y").items():
                field = info.fields[name]
                if _is_omitted(key, split, field):
                    continue
                index_chunks = iter_index_chunks(dataset, indexes)
                chunks = (dataset.read_array(name, chunk) for chunk in index_chunks)
                array = ChunkedArray(np.dtype(field.dtype), (len(indexes), *field.shape), chunks)
                with archive.open(f"{key}_{split}.npy", "w", force_zip64=True) as file:
                    file.writelines(iter_npy_bytes(array))
        if info.classes:
            with archive.open("classes.npy", "w") as file:
                np.save(file, np.array(info.classes))


def read_npz(
    path: Path, info: DatasetInfo, temporary_directory: Path
) -> Iterator[dict[str, Array]]:
    with ZipFile(path) as archive:
        for split, split_info in info.splits.items():
            for name, key in assign_keys(info, "y").items():
                field = info.fields[name]
                if _is_omitted(key, split, field):
                    missing_label = -1 if field.kind == "class" else np.nan
                    yield {name: np.full(split_info.rows, missing_label, field.dtype)}
                    continue
                extracted = archive.extract(f"{key}_{split}.npy", temporary_directory)
                yield {name: np.load(extracted, mmap_mode="r")}


def _is_omitted(key: str, split: str, field: FieldInfo) -> bool:
    """Whether an array would hold only the marker for a missing label."""
    is_scalar_float = field.shape == () and np.dtype(field.dtype).kind == "f"
    return key == "y" and split == "unlabelled" and (field.kind == "class" or is_scalar_float)
