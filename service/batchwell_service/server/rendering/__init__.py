"""One batch in each format. A renderer checks its limits at once and produces its bytes lazily."""

from collections.abc import Iterable
from typing import Literal, TypeAlias

from batchwell._core import wire
from batchwell._core.schedule import StepRange
from batchwell_service.sampling.batch_producer import BatchProducer
from batchwell_service.server.rendering.as_csv import render_csv
from batchwell_service.server.rendering.as_json import render_json
from batchwell_service.server.rendering.as_npz import render_npz
from batchwell_service.storage.dataset import Dataset

Format: TypeAlias = Literal["json", "msgpack", "npz", "png", "csv"]

MEDIA_TYPES: dict[Format, str] = {
    "json": "application/json",
    "msgpack": wire.MEDIA_TYPE,
    "npz": "application/octet-stream",
    "png": "image/png",
    "csv": "text/csv; charset=utf-8",
}


def render_batch(
    format: Format, producer: BatchProducer, step_range: StepRange
) -> Iterable[wire.Buffer]:
    match format:
        case "msgpack":
            return wire.EncodedMap(wire.nest_fields(producer.create_lazy_batch(step_range)))
        case "json":
            return render_json(producer, step_range)
        case "csv":
            return render_csv(producer, step_range)
        case "npz":
            return render_npz(producer, step_range)
        case "png":
            # Imported on first use, so that a server starts without loading Pillow.
            from batchwell_service.server.rendering.as_png import render_sheet

            return render_sheet(producer, step_range)


def render_small_batch(producer: BatchProducer, step_range: StepRange) -> wire.EncodedMap:
    """Build a batch at once, as msgpack. With `x` last, everything before its data is one write."""
    [fields] = producer.build_batches(step_range)
    return wire.EncodedMap(wire.nest_fields(dict(reversed(fields.items()))))


def render_row_image(dataset: Dataset, index: int, name: str | None) -> bytes:
    from batchwell_service.server.rendering.as_png import render_row

    return render_row(dataset, index, name)
