"""The readers' options, from the flags and from a plan or an earlier dataset."""

from collections.abc import Sequence
from dataclasses import replace

from batchwell._core.info import DatasetInfo
from batchwell_service.ingest.options import IngestOptions
from batchwell_service.ingest.plan import IngestPlan
from batchwell_service.ingest.source_rows import get_arrays
from batchwell_service.readers.column_names import LABEL_NAMES
from batchwell_service.readers.options import ReadOptions
from batchwell_service.readers.part import Part


def make_read_options(
    options: IngestOptions, known: IngestPlan | DatasetInfo | None
) -> ReadOptions:
    kinds = {name: kind for names, kind in options.field_kinds.items() for name in names.split(",")}
    read_options = ReadOptions(
        shape=options.shape,
        dtype=options.dtype,
        keep_encoded=options.keep_encoded,
        short_side=options.short_side,
        skip_unreadable=options.skip_unreadable,
        x_name=options.x,
        dropped_names=_split_names(options.drop),
        field_names=[*kinds, *filter(None, [options.weight]), *_list_vector_labels(options)],
        mask_names=[name for name, kind in kinds.items() if kind == "mask"],
        encoding=options.encoding or ReadOptions.encoding,
        header=options.header,
    )
    if known is not None:
        read_options = _apply_known_fields(read_options, options, known)
    if isinstance(known, IngestPlan):
        read_options = replace(
            read_options,
            table_formats=known.parsing.tables,
            skip_unreadable=known.parsing.skip_unreadable,
            dropped_names=_split_names(known.parsing.join.drop),
        )
    return read_options


def reject_unused_read_flags(parts: list[Part], options: IngestOptions) -> None:
    if all(part.table_format is None for part in parts):
        options.reject_flags(["header"], "on files that are not text tables")
    if all(part.lines is None for part in parts):
        options.reject_flags(["encoding"], "on files that are not text tables")
    arrays = [array for part in parts for array in get_arrays(part).values()]
    if all(array.dtype != options.dtype for array in arrays):
        options.reject_flags(["dtype"], "where no TFRecord file holds raw bytes")


def _apply_known_fields(
    read_options: ReadOptions, options: IngestOptions, known: IngestPlan | DatasetInfo
) -> ReadOptions:
    inputs, x, y = known.inputs, known.find_field("x"), known.find_field("y")
    other_names = [name for name in known.fields if name not in (known.roles.x, known.roles.y)]
    if y is not None and y.kind == "raw" and y.shape:
        other_names += inputs.label
    read_options = replace(
        read_options,
        x_name=None if known.roles.x == "x" else known.roles.x,
        dtype=options.dtype or inputs.bytes_dtype,
        classes=(y and y.classes) or (),
        field_names=other_names,
        mask_names=[name for name, field in known.fields.items() if field.kind == "mask"],
        encoding=options.encoding or inputs.encoding or ReadOptions.encoding,
    )
    if x is not None and x.encoded:
        return replace(
            read_options, keep_encoded=True, short_side=inputs.short_side, channels=x.shape[-1]
        )
    if x is not None and len(x.shape) == 3:
        return replace(read_options, shape=x.shape)
    return read_options


def _list_vector_labels(options: IngestOptions) -> list[str]:
    """Return the arrays that must stay whole, even if their rows happen to be one-hot."""
    if not (options.multi_label or options.regression):
        return []
    return _split_names(options.label) or ["y", *LABEL_NAMES]


def _split_names(references: Sequence[str]) -> list[str]:
    return [name for text in references for name in text.split(",")]
