"""The kernel that resizes a box of an image with an antialiased bilinear filter, like Pillow's.

It uses no fused multiply-add and a fixed order of summation, so all CPUs give the same pixels.
"""

import numpy as np

from batchwell._core.arrays import Array
from batchwell._transforms.kernels.intrinsics import (
    STRIP_LINES,
    VECTOR_LANES,
    compile_inline,
    filter_pixels,
)


def resize_image(
    image: Array, box: tuple[float, float, float, float], rounding: np.floating, output: Array
) -> None:
    """Resize the (top, left, height, width) `box` of `image` to the size of `output`.

    Both arrays have the shape (height, width, channels), with at most VECTOR_LANES channels.
    `rounding` is 0.5 for uint8 pixels and 0 for floats, and its type is that of the arithmetic.
    """
    top, left, box_height, box_width = box
    height, width, channel_count = image.shape
    output_height, output_width, _ = output.shape
    first_ys, y_weights = _compute_filter(top, box_height, height, output_height, rounding)
    first_xs, x_weights = _compute_filter(left, box_width, width, output_width, rounding)

    line_start = first_xs[0] * channel_count
    line_stop = (first_xs[-1] + x_weights.shape[1]) * channel_count
    source_lines = image.reshape(height, width * channel_count)
    output_lines = output.reshape(output_height, output_width * channel_count)
    # The last vector of each line extends past its end.
    blended = np.zeros((STRIP_LINES, line_stop - line_start + VECTOR_LANES), y_weights.dtype)
    resized = np.empty((STRIP_LINES, output_width * channel_count + VECTOR_LANES), blended.dtype)

    for strip_top in range(0, output_height, STRIP_LINES):
        strip = range(strip_top, min(strip_top + STRIP_LINES, output_height))
        for y in strip:
            blended_line = blended[y - strip_top]
            _blend_lines(
                source_lines, first_ys[y], line_start, line_stop, y_weights[y], blended_line
            )
        _filter_strip(blended, first_xs, x_weights, channel_count, resized)
        for y in strip:
            _round_line(resized[y - strip_top], rounding, output_lines[y])


@compile_inline
def _compute_filter(
    box_start: float, box_size: float, size: int, output_size: int, rounding: np.floating
) -> tuple[Array, Array]:
    """Return, for each output pixel of one axis, its first source pixel and its tap weights."""
    scale = box_size / output_size
    radius = max(scale, 1.0)
    tap_count = min(int(np.ceil(2 * radius)), size)
    first_pixels = np.empty(output_size, np.int64)
    weights = np.empty((output_size, tap_count), type(rounding))
    for pixel in range(output_size):
        centre = box_start + (pixel + 0.5) * scale - 0.5
        first_pixel = max(0, min(int(np.floor(centre - radius)) + 1, size - tap_count))
        first_pixels[pixel] = first_pixel
        total = 0.0
        for tap in range(tap_count):
            weights[pixel, tap] = max(0.0, 1 - abs(first_pixel + tap - centre) / radius)
            total += weights[pixel, tap]
        for tap in range(tap_count):
            weights[pixel, tap] /= total
    return first_pixels, weights


@compile_inline
def _blend_lines(
    lines: Array, first_y: int, start: int, stop: int, weights: Array, output: Array
) -> None:
    """Compute the weighted sum of the lines from `first_y`, between `start` and `stop`."""
    to_float = output.dtype.type
    for tap in range(0, len(weights), 2):  # Two taps in each pass halve the stores.
        next_tap = min(tap + 1, len(weights) - 1)
        line, next_line = lines[first_y + tap, start:stop], lines[first_y + next_tap, start:stop]
        weight, next_weight = weights[tap], to_float(weights[next_tap] * (next_tap - tap))
        if tap == 0:
            for i in range(len(line)):
                output[i] = weight * to_float(line[i]) + next_weight * to_float(next_line[i])
        elif weight != 0 or next_weight != 0:
            for i in range(len(line)):
                output[i] += weight * to_float(line[i]) + next_weight * to_float(next_line[i])


@compile_inline
def _filter_strip(
    lines: Array, first_xs: Array, weights: Array, channel_count: int, output: Array
) -> None:
    for x in range(len(first_xs)):
        start = (first_xs[x] - first_xs[0]) * channel_count
        filter_pixels(lines, start, channel_count, weights[x], output, x * channel_count)


@compile_inline
def _round_line(line: Array, rounding: np.floating, output: Array) -> None:
    for index in range(len(output)):
        output[index] = line[index] + rounding
