"""NumPy's .npy and .npz, memory-mapped and without pickles."""

import shutil
import warnings
from collections.abc import Iterable
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryFile

from numpy.lib import format as npy

from batchwell._core.arrays import Array
from batchwell._core.errors import BatchwellError
from batchwell_service.readers.archives import open_zip
from batchwell_service.readers.array_conversion import (
    check_axis_count,
    make_single_array_part,
    to_storable_dtype,
    view_array,
)
from batchwell_service.readers.errors import make_damage_error, make_file_error
from batchwell_service.readers.named_arrays import read_named_arrays
from batchwell_service.readers.options import ReadOptions
from batchwell_service.readers.part import Part
from batchwell_service.readers.spool import ArraySpool, map_file

MAX_HEADER_BYTES = 1 << 14  # NumPy refuses longer headers too, but only after reading them.


def read_file(path: Path, name: str, options: ReadOptions) -> list[Part]:
    with path.open("rb") as file:
        if file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX or ".npz" not in name.lower():
            return [make_single_array_part(_parse_npy(map_file(file), name), name)]
    arrays = _extract_arrays(path, name)
    if {"data", "format", "shape"} <= arrays.keys() and arrays["format"].dtype.kind in "SU":
        raise make_file_error(
            name, "holds a sparse matrix. Save `matrix.toarray()` with `numpy.save`."
        )
    return read_named_arrays(name, arrays, options)


def stack_npy_files(files: Iterable[tuple[str, bytes | memoryview]], field_name: str) -> Array:
    """Return an array with a row for each .npy file, given each one's name and content."""
    spool = ArraySpool()
    first_name, first_shape = "", None
    for name, content in files:
        row = to_storable_dtype(_parse_npy(memoryview(content), name), name)
        if first_shape is None:
            check_axis_count((1, *row.shape), f"The field {field_name!r} of {name}")
            first_name, first_shape = name, row.shape
        if row.shape != first_shape:
            raise BatchwellError(
                f"{name}, field {field_name!r}: the shape is {row.shape}, and that of {first_name} "
                f"is {first_shape}. Pad the arrays to one shape. If each file holds many rows, "
                "pass the files' paths instead of their directory.",
                "bad_file",
            )
        spool.append(row[None])
    return spool.finish()


def _extract_arrays(path: Path, name: str) -> dict[str, Array]:
    arrays = {}
    with open_zip(path, name) as archive:
        for member in archive.infolist():
            key = member.filename.removesuffix(".npy")
            with archive.open(member) as content, TemporaryFile() as extracted:
                shutil.copyfileobj(content, extracted, 1 << 20)
                arrays[key] = _parse_npy(map_file(extracted), f"The array {key!r} of {name}")
    return arrays


def _parse_npy(content: memoryview, name: str) -> Array:
    header = BytesIO(content[:MAX_HEADER_BYTES])
    try:
        with warnings.catch_warnings(action="ignore"):
            is_version_1 = npy.read_magic(header) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
            shape, is_fortran_order, dtype = read_header(header)
    except Exception as error:  # The header is a Python literal, whose parser raises many types.
        raise make_damage_error(name, "it has no valid .npy header") from error
    if dtype.hasobject:
        raise make_file_error(
            name,
            "holds Python objects, and loading those could run code. Save it as numbers or text, "
            "for example with `array.astype(float)`, after padding rows of varying length.",
        )
    if dtype.kind == "V":
        raise make_file_error(name, "holds records with named fields. Save it as CSV or Parquet.")
    values = content[header.tell() :]
    return view_array(values, name, dtype, tuple(map(int, shape)), "F" if is_fortran_order else "C")
