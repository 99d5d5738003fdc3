"""OUT.json: what an export's file format cannot hold, so that `add` restores it exactly."""

import hashlib
import zlib
from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path

import numpy as np
from pydantic import BaseModel
from xxhash import xxh3_128

from batchwell._core.arrays import Array
from batchwell._core.info import DatasetInfo
from batchwell_service.storage.dataset import Dataset
from batchwell_service.storage.npy import view_npy


class RowMetadata(BaseModel, frozen=True):
    """Arrays with an entry for each row of the export, in its order. See `encode_array`."""

    indexes: str
    groups: str
    ids: str  # Has no entries without an id column.


class Description(BaseModel, frozen=True):
    # Covers the export and this description. Once either is edited, the export is a plain file.
    checksum: str
    info: DatasetInfo  # Its `splits` are those in the export.
    rows: RowMetadata | None = None  # Format 1 has none.


def get_description_path(export_path: Path) -> Path:
    return export_path.with_name(f"{export_path.name}.json")


def describe_export(
    export_path: Path, dataset: Dataset, splits: Mapping[str, Array]
) -> Description:
    """Return the description of a file that holds `splits` of `dataset`, one after another."""
    split_infos = {name: dataset.info.splits[name] for name in splits}
    info = dataset.info.model_copy(update={"splits": split_infos})
    indexes, ids = np.concatenate(list(splits.values())), dataset.origins.ids
    rows = RowMetadata(
        indexes=encode_array(indexes),
        groups=encode_array(dataset.groups[indexes]),
        ids=encode_array(ids[indexes] if len(ids) else ids[:]),
    )
    return Description(checksum=_compute_checksum(export_path, info, rows), info=info, rows=rows)


def find_description(paths: Sequence[Path]) -> Description | None:
    """Return the description, if `paths` is one unedited export."""
    try:
        [path] = paths
        description = Description.model_validate_json(get_description_path(path).read_bytes())
        checksum = _compute_checksum(path, description.info, description.rows)
    except (OSError, ValueError):
        return None
    return description if checksum == description.checksum else None


def encode_array(array: Array) -> str:
    """Return `array` as a .npy file, compressed with zlib, in base64."""
    file = BytesIO()
    np.save(file, array)
    return b64encode(zlib.compress(file.getbuffer(), level=1)).decode()


def decode_array(text: str) -> Array:
    return view_npy(zlib.decompress(b64decode(text)))


def _compute_checksum(export_path: Path, info: DatasetInfo, rows: RowMetadata | None) -> str:
    with export_path.open("rb") as file:
        digest = hashlib.file_digest(file, xxh3_128)
    digest.update(str([info.x_shape, info.x_dtype, info.classes, info.fingerprint]).encode())
    digest.update(str([split.rows for split in info.splits.values()]).encode())
    if rows is not None:
        fields = [(name, f.kind, f.dtype, f.shape, f.classes) for name, f in info.fields.items()]
        for text in (ascii(fields), rows.indexes, rows.groups, rows.ids):
            digest.update(text.encode())
    return digest.hexdigest()
