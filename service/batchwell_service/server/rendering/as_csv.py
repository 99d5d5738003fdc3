"""A batch of a table as CSV: `index`, a column for each value of each field, and the class name."""

import csv
from collections.abc import Iterable, Iterator, Mapping
from io import StringIO
from itertools import chain

from batchwell._core.errors import BatchwellError
from batchwell._core.schedule import StepRange
from batchwell._core.wire import ChunkedArray
from batchwell_service.ingest.spreadsheets import escape_formula, make_unique_column_names
from batchwell_service.sampling.batch_producer import BatchProducer
from batchwell_service.sampling.field_names import includes_label
from batchwell_service.server.rendering.as_json import (
    create_text_batch,
    encode_value,
    has_class_labels,
)


def render_csv(producer: BatchProducer, step_range: StepRange) -> Iterator[bytes]:
    for name in producer.names:
        field = producer.info.find_field(name)
        if field is not None and len(field.shape) > 1:
            formats = "png, npz or json" if field.kind in ("image", "mask") else "npz or json"
            raise BatchwellError(
                f"format=csv is for tables, and a row of {name} has {len(field.shape)} axes. "
                f"Use format={formats}, or select other `fields`."
            )
    fields = create_text_batch(producer, step_range)
    if "index" in fields:
        fields = {"index": fields["index"]} | fields
    return _iter_lines(producer, step_range, fields)


def _iter_lines(
    producer: BatchProducer, step_range: StepRange, fields: Mapping[str, ChunkedArray]
) -> Iterator[bytes]:
    cell_groups = [_iter_cells(field) for field in fields.values()]
    if has_class_labels(producer):
        class_names = chain.from_iterable(producer.iter_class_names(step_range))
        cell_groups.append([escape_formula(name or "")] for name in class_names)
    yield _encode_line(map(escape_formula, _list_column_names(producer, fields)))
    for row in zip(*cell_groups, strict=True):
        yield _encode_line(chain.from_iterable(row))


def _list_column_names(producer: BatchProducer, fields: Mapping[str, ChunkedArray]) -> list[str]:
    """Return unique names. `index`, `y`, `weight` and `label` keep theirs in a collision."""
    label_names = ["label"] if has_class_labels(producer) else []
    groups = {name: _name_field_columns(producer, name, field) for name, field in fields.items()}
    reserved_fields = [name for name in ("index", "y", "weight") if name in groups]
    used_names = [*label_names, *chain.from_iterable(groups[name] for name in reserved_fields)]
    for name in groups:
        if name not in reserved_fields:
            groups[name] = make_unique_column_names(groups[name], used_names)
            used_names += groups[name]
    return [*chain.from_iterable(groups.values()), *label_names]


def _name_field_columns(producer: BatchProducer, name: str, field: ChunkedArray) -> list[str]:
    info = producer.info
    if producer.dataset.info.features and name in ("x", info.roles.x):
        return producer.dataset.info.features
    if len(field.shape) == 1:
        return [name]
    if info.classes is not None and includes_label(info, [name]):
        return [f"{name}={class_name}" for class_name in info.classes]
    return [f"{name}{column}" for column in range(field.shape[1])]


def _iter_cells(field: ChunkedArray) -> Iterator[list[str]]:
    """Yield each row's cells. JSON has the shortest text that parses back to the same number."""
    for row in field.iter_rows():
        yield encode_value(row).decode().strip("[]").replace("null", "").split(",")


def _encode_line(cells: Iterable[str]) -> bytes:
    line = StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue().encode()
