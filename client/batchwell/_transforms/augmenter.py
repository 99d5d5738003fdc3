"""Random crops, flips and cutouts, keyed on the seed and each row's position."""

from functools import lru_cache
from math import prod

import numpy as np

from batchwell._core import hashing
from batchwell._core.arrays import Array, IndexedRows, RowSpec
from batchwell._core.errors import BatchwellError
from batchwell._transforms.compilation import Kernel
from batchwell._transforms.stage import RandomKeys, get_source_array

CROP, FLIP, CUTOUT = range(3)
_STEP_CODES = {"crop": CROP, "flip": FLIP, "cutout": CUTOUT}

_augment_images = Kernel(
    "batchwell._transforms.kernels.augment:augment_images", outputs=["scratch", "output"]
)


class Augmenter:
    """Applies augmentation steps to images or masks, and optionally moves their channels first.

    The random choices depend on the image's height and width but not on its values, so a mask
    gets the same crop and flip as its image.
    """

    def __init__(
        self, spec: RowSpec, steps: dict[str, int], cutout_colour: Array, *, channels_first: bool
    ) -> None:
        height, width, channel_count = (*spec.shape, 1)[:3]
        _check_step_sizes(steps, height, width)
        self._image_shape = height, width, channel_count
        self._step_names = tuple(steps)
        step_rows = [(_STEP_CODES[name], size) for name, size in steps.items()]
        self._steps = np.array(step_rows, np.int64).reshape(-1, 2)
        self._splits_channels = channels_first and channel_count > 1

        self._bits_dtype = np.dtype(f"u{spec.dtype.itemsize}")
        colour = np.broadcast_to(cutout_colour, channel_count).astype(spec.dtype)
        self._line_of_colour = np.tile(colour, width).view(self._bits_dtype)
        self.spec = RowSpec(spec.dtype, (channel_count, height, width)) if channels_first else spec

    def transform_rows(self, rows: IndexedRows, keys: RandomKeys, output: Array) -> None:
        source = get_source_array(rows)
        image_length = prod(self._image_shape)
        _augment_images(
            source.view(self._bits_dtype).reshape(len(source), image_length),
            rows.indexes,
            self._image_shape,
            self._steps,
            _derive_step_keys(self._step_names, keys.seed),
            keys.positions,
            self._line_of_colour,
            self._splits_channels,
            np.empty((2, image_length), self._bits_dtype),
            output.view(self._bits_dtype).reshape(len(rows), image_length),
        )


@lru_cache(maxsize=64)
def _derive_step_keys(step_names: tuple[str, ...], seed: int) -> Array:
    return np.array([hashing.derive_key(name, seed) for name in step_names], np.uint64)


def _check_step_sizes(steps: dict[str, int], height: int, width: int) -> None:
    padding = steps.get("crop", 0)
    mean_shift = padding * (padding + 1) / (2 * padding + 1)
    mean_image_fraction = max(0, 1 - mean_shift / height) * max(0, 1 - mean_shift / width)
    if mean_image_fraction < 0.5:
        raise BatchwellError(
            f"crop:{padding} pads each side with {padding} pixels, so images of {height} x {width} "
            f"pixels would be mostly padding. For crops of {padding} x {padding} pixels, pass "
            f"image_size={padding} with augment='resized_crop'. For small shifts, use crop:4."
        )
    for name, size in steps.items():
        if size > min(height, width):
            raise BatchwellError(
                f"Bad augment step {name}:{size}: the images are only {min(height, width)} pixels."
            )
