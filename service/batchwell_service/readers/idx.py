"""IDX, the format of MNIST: a type code, big-endian sizes, then the values."""

import re
import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from batchwell._core.errors import BatchwellError
from batchwell_service.readers.array_conversion import make_single_array_part, view_array
from batchwell_service.readers.errors import make_damage_error, make_file_error
from batchwell_service.readers.options import ReadOptions
from batchwell_service.readers.part import Part
from batchwell_service.readers.split_names import is_label_name
from batchwell_service.readers.spool import map_file

DTYPE_BY_CODE = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
EMNIST_NAME = re.compile(r"(?<![a-z])emnist[-_]([a-z]+)[^/]*$", re.IGNORECASE)


def read_file(path: Path, name: str, options: ReadOptions) -> list[Part]:
    with path.open("rb") as file:
        content = map_file(file)
    magic = bytes(content[:4])
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in DTYPE_BY_CODE or magic[3] == 0:
        raise make_file_error(
            name, f"is not an IDX file: it begins with {magic!r}. Download or copy it again."
        )
    dtype, axis_count = np.dtype(DTYPE_BY_CODE[magic[2]]), magic[3]
    header_bytes = 4 + 4 * axis_count
    if len(content) < header_bytes:
        raise make_damage_error(name, "its header is incomplete")
    shape = struct.unpack_from(f">{axis_count}I", content, 4)
    array = view_array(content[header_bytes:], name, dtype, shape)

    if is_label_name(name) and shape[1:] == (8,) and dtype == ">i4":
        array = array[:, 0]  # QMNIST: the class, then seven columns about the writer.
    if array.ndim == 3:
        if EMNIST_NAME.search(name):  # EMNIST is stored transposed, and only its name says so.
            array = array.swapaxes(1, 2)
        array = array[..., None]
    return [make_single_array_part(array, name)]


def check_single_emnist_set(names: Sequence[str]) -> None:
    """EMNIST's archive holds six sets that use the same numbers for different classes."""
    matches = filter(None, map(EMNIST_NAME.search, names))
    set_names = sorted({match[1] for match in matches} - {"train", "test"})
    if len(set_names) > 1:
        raise BatchwellError(
            f"These files hold several EMNIST sets: {', '.join(set_names)}. "
            f"Pass the files of one, such as emnist-{set_names[0]}-*.gz.",
            "bad_file",
        )
