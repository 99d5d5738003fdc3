"""Decodes images and masks, and resizes a centred or random box of each to `image_size`."""

import numpy as np

from batchwell._core import hashing
from batchwell._core.arrays import Array, EncodedRows, IndexedRows, RowSpec
from batchwell._core.schema import FieldInfo
from batchwell._transforms import decoding
from batchwell._transforms.compilation import Kernel
from batchwell._transforms.crop_boxes import Box, compute_centre_box, draw_random_box
from batchwell._transforms.stage import RandomKeys

MAX_KERNEL_CHANNELS = 4

_resize_image = Kernel("batchwell._transforms.kernels.resize:resize_image")


class Resizer:
    """The box depends only on a row's size and position, so a mask gets that of its image."""

    def __init__(
        self, field: FieldInfo, size: tuple[int, int], crop_fraction: float, min_area: float | None
    ) -> None:
        self.spec = RowSpec(np.dtype(field.dtype), (*size, *field.shape[2:]))
        self._is_mask = field.kind == "mask"
        self._size = size
        self._crop_fraction = crop_fraction
        self._min_area = min_area

    def transform_rows(self, rows: IndexedRows, keys: RandomKeys, output: Array) -> None:
        output = output.reshape(len(rows), *self.spec.shape)
        key = int(hashing.derive_key("resized_crop", keys.seed))
        resize = _resize_nearest if self._is_mask else _resize_bilinear
        for row, index in enumerate(rows.indexes.tolist()):
            position = int(keys.positions[row])
            if isinstance(rows.source, EncodedRows):
                file = rows.source.get_file(index)
                box = self._select_box(decoding.read_image_size(file), key, position)
                pixels, box = self._decode_box(file, box)
            else:
                pixels = rows.source[index]
                box = self._select_box(pixels.shape[:2], key, position)
            resize(pixels, box, output[row])

    def _select_box(self, size: tuple[int, int], key: int, position: int) -> Box:
        if self._min_area is None:
            return compute_centre_box(size, self._size, self._crop_fraction)
        return draw_random_box(size, self._min_area, key, position)

    def _decode_box(self, file: memoryview, box: Box) -> tuple[Array, Box]:
        if self._is_mask:
            return decoding.decode_mask(file), box
        # The error of approximate decoding is small compared with the variation of a random crop.
        is_approximate = self._min_area is not None
        return decoding.decode_box(file, box, self.spec.shape, is_approximate=is_approximate)


def _resize_bilinear(image: Array, box: Box, output: Array) -> None:
    coordinates = tuple(map(float, box))
    if image.dtype == np.uint8 and image.shape[2] <= MAX_KERNEL_CHANNELS:
        _resize_image(image, coordinates, np.float32(0.5), output)
        return
    resized = np.empty((*output.shape[:2], 1), np.float64)
    for channel in range(image.shape[2]):
        plane = np.ascontiguousarray(image[..., channel, None], np.float64)
        _resize_image(plane, coordinates, np.float64(0), resized)
        output[..., channel, None] = resized if image.dtype.kind == "f" else resized.round()


def _resize_nearest(mask: Array, box: Box, output: Array) -> None:
    ys = _find_nearest_pixels(box.top, box.height, output.shape[0])
    xs = _find_nearest_pixels(box.left, box.width, output.shape[1])
    output[...] = mask.take(ys, axis=0).take(xs, axis=1)


def _find_nearest_pixels(box_start: float, box_size: float, output_size: int) -> Array:
    centres = box_start + (np.arange(output_size) + 0.5) * (box_size / output_size)
    return centres.astype(np.intp)
