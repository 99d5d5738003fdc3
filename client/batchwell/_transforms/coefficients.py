"""The per-channel offset and scale of each `normalize` mode."""

from typing import NamedTuple

import numpy as np

from batchwell._core.arrays import Array
from batchwell._core.errors import BatchwellError
from batchwell._core.options import TransformOptions
from batchwell._core.schema import FieldInfo, Stats

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Coefficients(NamedTuple):
    """The result is `(x - offsets) * scales`. Each array has one value, or one per channel."""

    offsets: Array
    scales: Array
    should_divide: bool = False  # Slower than multiplying, but maps the maximum to exactly 1.

    def transform_rows(self, values: Array) -> Array:
        """Normalize a few values with NumPy, in their own dtype."""
        centred = values - self.offsets.astype(values.dtype)
        scales = self.scales.astype(values.dtype)
        normalized: Array = centred / scales if self.should_divide else centred * scales
        return normalized


def compute_coefficients(field: FieldInfo, stats: Stats, options: TransformOptions) -> Coefficients:
    if options.normalize == "none":
        return Coefficients(np.zeros(1), np.ones(1))
    if options.normalize == "unit" and field.dtype == "uint8":
        return Coefficients(np.zeros(1), np.array([255.0]), should_divide=True)
    if options.normalize == "unit":
        minimum, maximum = np.array([stats.min, stats.max])
        return Coefficients(minimum, _replace_zeros(maximum - minimum), should_divide=True)

    if options.normalize == "global":
        mean, std = _pool_channels(stats)
    elif field.kind == "image" and options.normalize == "imagenet":
        mean, std = _to_stored_units(IMAGENET_MEAN, IMAGENET_STD, field, stats)
    elif field.kind == "image" and options.mean and options.std:
        mean, std = _to_stored_units(options.mean, options.std, field, stats)
    else:
        mean, std = np.array(stats.mean), np.array(stats.std)
    return Coefficients(mean, 1 / _replace_zeros(std))


def _replace_zeros(divisors: Array) -> Array:
    """Dividing by infinity maps a constant feature to 0 instead of NaN."""
    return np.where(divisors > 0, divisors, np.inf)


def _pool_channels(stats: Stats) -> tuple[Array, Array]:
    """Return the mean and standard deviation over all channels."""
    means, stds = np.array([stats.mean, stats.std])
    if min(stats.min) == max(stats.max):
        return means[:1], np.zeros(1)
    mean = np.average(means, weights=stats.count)
    variance = np.average(stds**2 + (means - mean) ** 2, weights=stats.count)
    return np.array([mean]), np.array([np.sqrt(variance)])


def _to_stored_units(
    mean: tuple[float, ...], std: tuple[float, ...], field: FieldInfo, stats: Stats
) -> tuple[Array, Array]:
    """Convert a mean and standard deviation from the scale of 0 to 1."""
    channel_count = field.shape[-1]
    if not {len(mean), len(std)} <= {1, channel_count}:
        raise BatchwellError(
            f"The images have {channel_count} channel(s), but the normalization has mean={mean} "
            f"and std={std}. Pass `mean` and `std` with one value, or one for each channel."
        )
    if field.dtype == "uint8":
        return 255 * np.array(mean), 255 * np.array(std)
    if min(stats.min) < 0 or max(stats.max) > 1:
        raise BatchwellError(
            "`mean`, `std` and normalize='imagenet' need uint8 pixels or values from 0 to 1, but "
            f"these are {field.dtype} from {min(stats.min):g} to {max(stats.max):g}. "
            "Use normalize='standard'."
        )
    return np.array(mean), np.array(std)
