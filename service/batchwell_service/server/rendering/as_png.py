"""A batch as a contact sheet (augmented, not normalized, with labels), and one row as an image."""

from collections.abc import Iterator
from io import BytesIO
from math import ceil, sqrt
from typing import Any

import numpy as np
from anyascii import anyascii
from PIL import Image, ImageDraw, ImageFont

from batchwell._core.arrays import Array, EncodedRows
from batchwell._core.schedule import StepRange
from batchwell._transforms.decoding import decode_image, decode_mask
from batchwell_service import limits
from batchwell_service.sampling.batch_producer import BatchProducer
from batchwell_service.server.rendering.images import Layers, compose_image, find_layers
from batchwell_service.storage.dataset import Dataset

# Smaller images are enlarged by an integer factor, to stay sharp. Larger ones are reduced.
MIN_TILE_SIDE, MAX_TILE_SIDE = 96, 256
MAX_ROW_IMAGE_SIDE = 1024
MARGIN, LINE_HEIGHT, MIN_CAPTION_WIDTH = 10, 15, 72
BACKGROUND_COLOR, PADDING_COLOR = "#ffffff", "#eceef2"
CAPTION_COLORS = ("#1b1f27", "#69717f")


class Grid:
    """The layout of a sheet. Each cell has a tile and two lines of caption."""

    def __init__(self, tile_count: int, shape: tuple[int, ...]) -> None:
        height, width = shape[:2]
        longer_side = max(height, width)
        self.scale = MIN_TILE_SIDE // longer_side or min(1, MAX_TILE_SIDE / longer_side)
        self.tile_size = max(1, round(width * self.scale)), max(1, round(height * self.scale))
        self.caption_width = max(self.tile_size[0], MIN_CAPTION_WIDTH)
        self._cell_width = self.caption_width + MARGIN
        self._cell_height = self.tile_size[1] + 2 * LINE_HEIGHT + MARGIN
        self._column_count = max(1, min(tile_count, 8 * ceil(sqrt(tile_count) / 8)))
        row_count = ceil(tile_count / self._column_count)
        self.size = (
            MARGIN + self._column_count * self._cell_width,
            MARGIN + row_count * self._cell_height,
        )

    def get_corner(self, tile_index: int) -> tuple[int, int]:
        row, column = divmod(tile_index, self._column_count)
        return MARGIN + column * self._cell_width, MARGIN + row * self._cell_height


def render_sheet(producer: BatchProducer, step_range: StepRange) -> Iterator[bytes]:
    info = producer.info
    layers = find_layers(info, producer.names)
    names = [name for name in layers if name is not None]
    if info.labelled and info.get_field("y").shape == ():
        names.append("y")
    options = producer.options.without_normalization()
    pixel_producer = BatchProducer(producer.dataset, producer.selection, options, [*names, "index"])

    tile_count = step_range.size + step_range.padding
    hint = "Use a smaller batch_size, or format=npz."
    limits.check_limit(tile_count, limits.MAX_SHEET_IMAGES, "images on a sheet", hint)
    grid = Grid(tile_count, pixel_producer.builder.specs[names[0]].shape)
    limits.check_limit(
        grid.size[0] * grid.size[1], limits.MAX_SHEET_PIXELS, "pixels on a sheet", hint
    )

    def iter_body() -> Iterator[bytes]:
        yield _encode_png(_draw_sheet(pixel_producer, step_range, layers, grid))

    return iter_body()


def _draw_sheet(
    producer: BatchProducer, step_range: StepRange, layers: Layers, grid: Grid
) -> Image.Image:
    sheet = Image.new("RGB", grid.size, BACKGROUND_COLOR)
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(12)
    resample = Image.Resampling.NEAREST if grid.scale >= 1 else Image.Resampling.LANCZOS
    fields = producer.create_lazy_batch(step_range)
    rows = zip(*(field.iter_rows() for field in fields.values()), strict=True)
    for tile_index, values in enumerate(rows):
        row = dict(zip(fields, values, strict=True))
        if row["index"] < 0:
            tile = Image.new("RGB", grid.tile_size, PADDING_COLOR)
            caption = ["", "padding"]
        else:
            tile = compose_image(producer.dataset.info, layers, row).resize(
                grid.tile_size, resample
            )
            caption = [_format_label(row.get("y"), producer.info.classes), f"#{row['index']}"]
        left, top = grid.get_corner(tile_index)
        sheet.paste(tile, (left, top))
        for line_index, (text, color) in enumerate(zip(caption, CAPTION_COLORS, strict=True)):
            corner = left, top + grid.tile_size[1] + 2 + line_index * LINE_HEIGHT
            draw.text(corner, _truncate_text(text, font, grid.caption_width), color, font)
    return sheet


def _format_label(y: Any, classes: list[str] | None) -> str:
    if y is None or np.ndim(y):
        return ""
    if classes is None:
        return f"{y:.6g}"
    return " ".join(anyascii(classes[y][:60]).split())  # Pillow's font has little beyond ASCII.


def _truncate_text(
    text: str, font: ImageFont.FreeTypeFont | ImageFont.ImageFont, width: int
) -> str:
    if font.getlength(text) <= width:
        return text
    while font.getlength(f"{text}...") > width:
        text = text[: len(text) * 7 // 8]
    return f"{text}..."


def render_row(dataset: Dataset, index: int, name: str | None) -> bytes:
    """Return a row's stored image with its mask, or only the field `name`."""
    if name is not None:
        dataset.info.get_field(name)  # Rejects an unknown name.
    layers = find_layers(dataset.info, ["x", "y", *dataset.info.fields] if name is None else [name])
    pixels = {layer: _read_pixels(dataset, layer, index) for layer in layers if layer is not None}
    image = compose_image(dataset.info, layers, pixels)
    image.thumbnail((MAX_ROW_IMAGE_SIDE, MAX_ROW_IMAGE_SIDE))
    return _encode_png(image)


def _read_pixels(dataset: Dataset, name: str, index: int) -> Array:
    rows = dataset.read_rows(name, np.array([index]))
    if not isinstance(rows, EncodedRows):
        return np.asarray(rows[0])
    field = dataset.info.get_field(name)
    file = rows.get_file(0)
    return decode_mask(file) if field.kind == "mask" else decode_image(file, field.shape[2])


def _encode_png(image: Image.Image) -> bytes:
    file = BytesIO()
    image.save(file, "png", compress_level=3)
    return file.getvalue()
