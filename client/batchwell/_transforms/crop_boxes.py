"""The part of an image that is resized to `image_size`, computed as torchvision does."""

import math
import random
from typing import NamedTuple

MIN_ASPECT_RATIO, MAX_ASPECT_RATIO = 3 / 4, 4 / 3
MAX_ATTEMPTS = 10


class Box(NamedTuple):
    """A rectangle in pixels of the source image. Its edges need not be integers."""

    top: float
    left: float
    height: float
    width: float


def compute_centre_box(
    size: tuple[int, int], output_size: tuple[int, int], crop_fraction: float
) -> Box:
    """Return the box that torchvision's `Resize` followed by `CenterCrop` keeps."""
    scale = max(
        round(output_side / crop_fraction) / side
        for side, output_side in zip(size, output_size, strict=True)
    )
    top, height = _compute_centre_interval(size[0], output_size[0], scale)
    left, width = _compute_centre_interval(size[1], output_size[1], scale)
    return Box(top, left, height, width)


def _compute_centre_interval(side: int, output_side: int, scale: float) -> tuple[float, float]:
    resized_side = int(side * scale + 1e-6)  # An exact product must not be rounded down.
    margin = round((resized_side - output_side) / 2)
    return margin * side / resized_side, output_side * side / resized_side


def draw_random_box(size: tuple[int, int], min_area: float, key: int, position: int) -> Box:
    """Draw a box from the distribution of torchvision's `RandomResizedCrop`."""
    height, width = size
    # Python guarantees that `random()` gives the same sequence for a seed in every version.
    draw_uniform = random.Random(key << 64 | position).random
    for _ in range(MAX_ATTEMPTS):
        area = height * width * (min_area + (1 - min_area) * draw_uniform())
        aspect_ratio = MIN_ASPECT_RATIO * (MAX_ASPECT_RATIO / MIN_ASPECT_RATIO) ** draw_uniform()
        box_height = round(math.sqrt(area / aspect_ratio))
        box_width = round(math.sqrt(area * aspect_ratio))
        if 0 < box_height <= height and 0 < box_width <= width:
            top = int(draw_uniform() * (height - box_height + 1))
            left = int(draw_uniform() * (width - box_width + 1))
            return Box(top, left, box_height, box_width)

    box_height = min(height, round(width / MIN_ASPECT_RATIO))
    box_width = min(width, round(height * MAX_ASPECT_RATIO))
    return Box((height - box_height) // 2, (width - box_width) // 2, box_height, box_width)
