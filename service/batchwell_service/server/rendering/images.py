"""Rows of image and mask fields as displayable RGB images."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from PIL import Image

from batchwell._core.arrays import Array
from batchwell._core.errors import BatchwellError
from batchwell._core.schema import FieldInfo, Schema

MIN_VISIBLE_MAXIMUM = 64  # uint8 images whose maximum is lower are stretched.
MASK_COLORS = np.array(
    [
        *[(230, 25, 75), (60, 180, 75), (0, 130, 200), (255, 225, 25), (145, 30, 180)],
        *[(70, 240, 240), (245, 130, 48), (240, 50, 230), (210, 245, 60), (0, 128, 128)],
    ],
    np.uint8,
)


class Layers(NamedTuple):
    """The names of the image to draw and of the mask to draw over it. One may be None."""

    image: str | None
    mask: str | None


def find_layers(schema: Schema, names: Iterable[str]) -> Layers:
    """Return the first image and the first mask among `names`."""
    first_name_by_kind: dict[str, str] = {}
    for name in names:
        if field := schema.find_field(name):
            first_name_by_kind.setdefault(field.kind, name)
    layers = Layers(first_name_by_kind.get("image"), first_name_by_kind.get("mask"))
    if layers == (None, None):
        raise BatchwellError(
            "format=png is for images, and the requested fields have none. "
            "Use format=csv, npz or json."
        )
    return layers


def compose_image(schema: Schema, layers: Layers, rows: dict[str, Array]) -> Image.Image:
    """Draw one row. `rows` has its pixels under each name in `layers`."""
    if layers.image is not None:
        pixels = _convert_to_rgb(rows[layers.image], schema.get_field(layers.image))
    if layers.mask is None:
        return Image.fromarray(pixels)
    labels = _flatten_mask(rows[layers.mask])
    colors = MASK_COLORS[(labels - 1) % len(MASK_COLORS)]
    if layers.image is None:
        pixels = np.zeros_like(colors)
    else:
        colors = colors // 2 + pixels // 2
    return Image.fromarray(np.where(labels[..., None] != 0, colors, pixels))


def _flatten_mask(mask: Array) -> Array:
    """Return one label per pixel. Of several channels, the first nonzero one is the label."""
    if mask.ndim == 2 or mask.shape[2] == 1:
        return mask.reshape(mask.shape[:2]).astype(np.int64)
    is_set = mask != 0
    return np.where(is_set.any(2), is_set.argmax(2) + 1, 0)


def _convert_to_rgb(image: Array, field: FieldInfo) -> Array:
    """Three or four channels are color, and any other number is averaged to grey."""
    if image.shape[2] in (3, 4):
        values = image[..., :3].astype(np.float32)
    else:
        values = image.mean(2, np.float32, keepdims=True).repeat(3, 2)
    black, white = _get_value_range(field)
    levels = (values - black) * (255 / (white - black))
    rgb: Array = np.nan_to_num(levels).round().clip(0, 255).astype(np.uint8)
    return rgb


def _get_value_range(field: FieldInfo) -> tuple[float, float]:
    """Return the values that are drawn as black and as white."""
    assert field.stats is not None
    minimum, maximum = min(field.stats.min), max(field.stats.max)
    if field.dtype == "uint8" and maximum >= MIN_VISIBLE_MAXIMUM:
        return 0, 255
    return minimum, maximum if maximum > minimum else minimum + 1
