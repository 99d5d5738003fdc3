"""`batchwell add --url`: uploading the parts that were read on this machine."""

from collections.abc import Iterator
from dataclasses import fields

import numpy as np

from batchwell import Client
from batchwell._core.notes import Note
from batchwell._core.upload import ArrayHeader, ArrayRole, PartHeader, UploadHeader
from batchwell._publishing.upload import (
    UploadArray,
    estimate_text_bytes,
    iter_file_chunks,
    iter_number_chunks,
    iter_text_chunks,
)
from batchwell_service.cli.remote import parse_dataset_info
from batchwell_service.ingest.options import IngestOptions
from batchwell_service.ingest.pipeline import IngestResult
from batchwell_service.ingest.plan import IngestPlan
from batchwell_service.readers.array_conversion import to_storable_dtype
from batchwell_service.readers.encoded_images import EncodedImages, read_source
from batchwell_service.readers.part import Part, PartArray

SIZE_SAMPLE_COUNT = 64


def publish_parts(
    client: Client,
    name: str,
    parts: list[Part],
    options: IngestOptions,
    *,
    source: str,
    like: str | None = None,
    plan: IngestPlan | None = None,
    replace: bool = False,
) -> IngestResult:
    """As `ingest_parts`, on the server of `client`. `like` names one of its datasets."""
    parts = [part for part in parts if part.row_count]
    arrays_by_part = [list(_iter_arrays(part)) for part in parts]
    header = UploadHeader(
        parts=list(map(_create_part_header, parts, arrays_by_part)),
        source=source,
        is_from_files=True,
        options=options.model_dump(exclude_defaults=True),
        like=like,
        plan=plan.model_dump(mode="json") if plan else None,
    )
    arrays = [array for part_arrays in arrays_by_part for array in part_arrays]
    response = client._send_upload(name, header, arrays, replace=replace)
    notes = [Note(**note) for note in response.pop("notes")]
    return IngestResult(parse_dataset_info(response), notes)


def _create_part_header(part: Part, arrays: list[UploadArray]) -> PartHeader:
    attribute_names = {field.name for field in fields(Part)} & PartHeader.model_fields.keys()
    attributes = {name: getattr(part, name) for name in attribute_names}
    attributes |= {
        "file": part.file.encode(errors="replace").decode(),
        "row_count": part.row_count,
        "arrays": [array.header for array in arrays],
        "table_format": part.table_format and part.table_format.model_dump(),
    }
    return PartHeader.model_validate(attributes)


def _iter_arrays(part: Part) -> Iterator[UploadArray]:
    if part.x is not None:
        yield _convert_array(part.x_name, "x", part.x)
    for name, array in part.arrays.items():
        yield _convert_array(name, "array", array)
    for name, column in part.columns.items():
        yield _convert_array(name, "column", column)
    if part.lines is not None:
        yield _convert_array("lines", "lines", part.lines)
    if part.row_files is not None:
        yield _convert_array("row_files", "row_files", np.array(part.row_files, object))


def _convert_array(name: str, role: ArrayRole, rows: PartArray) -> UploadArray:
    if isinstance(rows, EncodedImages):
        header = ArrayHeader.model_validate(
            {"name": name, "role": role, "type": "images", "channels": rows.channels}
        )
        sample = rows.sources[:: max(1, len(rows) // SIZE_SAMPLE_COUNT)]
        byte_count = sum(len(read_source(source)) for source in sample) * len(rows) // len(sample)
        return UploadArray(header, iter_file_chunks(map(read_source, rows.sources)), byte_count)
    if rows.dtype == object:
        header = ArrayHeader(name=name, role=role, type="text")
        return UploadArray(header, iter_text_chunks(rows), estimate_text_bytes(rows))
    rows = to_storable_dtype(rows, repr(name))
    header = ArrayHeader(name=name, role=role, type="numbers")
    return UploadArray(header, iter_number_chunks(rows), rows.nbytes)
