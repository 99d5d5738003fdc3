"""The kernel that gathers images, and applies crop, flip, cutout and the channel layout.

It only moves values, so one specialization serves all dtypes of the same size.
"""

import numpy as np

from batchwell._core.arrays import Array
from batchwell._core.hashing import compute_splitmix64
from batchwell._transforms.augmenter import CROP, FLIP
from batchwell._transforms.kernels.intrinsics import (
    compile_inline,
    copy_elements,
    prefetch_elements,
)

MAX_PREFETCH_BYTES = 4096

_draw_bits = compile_inline(compute_splitmix64)

Box = tuple[int, int, int, int]  # Top, left, bottom and right. The last two are exclusive.


def augment_images(
    source: Array,
    indexes: Array,
    image_shape: tuple[int, int, int],
    steps: Array,
    keys: Array,
    positions: Array,
    line_of_colour: Array,
    channels_first: bool,
    scratch: Array,
    output: Array,
) -> None:
    """Augment `source[indexes]`, where each row is a flattened image with channels last.

    `steps` has a (step code, size) row for each step, and `keys` a random key.
    `line_of_colour` is one image line in the cutout colour. `scratch` has space for two images.
    """
    height, width, channel_count = image_shape
    image_length = source.shape[1]
    prefetch_length = min(image_length, MAX_PREFETCH_BYTES // source.itemsize)
    for row in range(len(indexes)):
        next_index = indexes[min(row + 1, len(indexes) - 1)]
        prefetch_elements(source, next_index * image_length, prefetch_length)
        is_flipped, shift, cutout = _draw_geometry(steps, keys, positions[row], height, width)

        image = source[indexes[row]]
        if is_flipped:
            _reverse_pixels(image, channel_count, scratch[0])
            image = scratch[0]
        window = scratch[1] if channels_first else output[row]
        _copy_window(image, image_shape, shift, is_flipped, window)
        _fill_box(cutout, line_of_colour, width, window)
        if channels_first:
            _split_channels(window, channel_count, output[row])


@compile_inline
def _draw_geometry(
    steps: Array, keys: Array, position: int, height: int, width: int
) -> tuple[bool, tuple[int, int], Box]:
    """Reduce steps in any order to a flip, followed by a shift, followed by a cutout."""
    is_flipped = False
    shift_y = shift_x = top = left = bottom = right = 0
    for step in range(len(steps)):
        code, size = steps[step, 0], steps[step, 1]
        bits = _draw_bits(keys[step], np.uint64(position))
        if code == CROP:
            window_y, window_x = _draw_point(bits, 2 * size + 1, 2 * size + 1)
            shift_y, shift_x = window_y - size, window_x - size
            top, bottom = top - shift_y, bottom - shift_y
            left, right = left - shift_x, right - shift_x
        elif code == FLIP:
            is_flipped = bits & np.uint64(1) == 1
            if is_flipped:
                shift_x = -shift_x
                left, right = width - right, width - left
        else:
            centre_y, centre_x = _draw_point(bits, height, width)
            top, left = centre_y - size // 2, centre_x - size // 2
            bottom, right = top + size, left + size
        top, left, bottom, right = max(top, 0), max(left, 0), min(bottom, height), min(right, width)
    return is_flipped, (shift_y, shift_x), (top, left, bottom, right)


@compile_inline
def _draw_point(bits: np.uint64, height: int, width: int) -> tuple[int, int]:
    pixel = np.int64(bits % np.uint64(height * width))
    return int(pixel // width), int(pixel % width)


@compile_inline
def _reverse_pixels(image: Array, channel_count: int, output: Array) -> None:
    """Rotate by 180 degrees. Unlike a loop over each short line, this loop is vectorized."""
    last_pixel = len(image) // channel_count - 1
    if channel_count == 1:
        for pixel in range(last_pixel + 1):
            output[pixel] = image[np.uint64(last_pixel - pixel)]
    elif channel_count == 3:
        for pixel in range(last_pixel + 1):
            for channel in range(3):
                output[3 * pixel + channel] = image[np.uint64(3 * (last_pixel - pixel) + channel)]
    else:
        for pixel in range(last_pixel + 1):
            source_start = (last_pixel - pixel) * channel_count
            copy_elements(image, source_start, output, pixel * channel_count, channel_count)


@compile_inline
def _copy_window(
    image: Array,
    image_shape: tuple[int, int, int],
    shift: tuple[int, int],
    is_upside_down: bool,
    output: Array,
) -> None:
    """Copy the window whose top left corner is at `shift`, with zeros outside the image."""
    height, width, channel_count = image_shape
    shift_y, shift_x = shift
    if shift_y != 0 or shift_x != 0:
        for index in range(len(output)):
            output[index] = 0
    left = max(0, -shift_x)
    line_length = max(0, width - abs(shift_x)) * channel_count
    for y in range(max(0, -shift_y), min(height, height - shift_y)):
        source_y = height - 1 - (y + shift_y) if is_upside_down else y + shift_y
        source_start = (source_y * width + left + shift_x) * channel_count
        copy_elements(image, source_start, output, (y * width + left) * channel_count, line_length)


@compile_inline
def _fill_box(box: Box, line_of_colour: Array, width: int, output: Array) -> None:
    top, left, bottom, right = box
    channel_count = len(line_of_colour) // width
    line_length = max(0, right - left) * channel_count
    for y in range(top, bottom):
        copy_elements(line_of_colour, 0, output, (y * width + left) * channel_count, line_length)


@compile_inline
def _split_channels(image: Array, channel_count: int, output: Array) -> None:
    pixel_count = len(image) // channel_count
    if channel_count == 3:  # LLVM vectorizes the loop only with a constant stride.
        red, green, blue = output, output[pixel_count:], output[2 * pixel_count :]
        for pixel in range(pixel_count):
            red[pixel] = image[3 * pixel]
            green[pixel] = image[3 * pixel + 1]
            blue[pixel] = image[3 * pixel + 2]
    else:
        for channel in range(channel_count):
            for pixel in range(pixel_count):
                output[channel * pixel_count + pixel] = image[pixel * channel_count + channel]
