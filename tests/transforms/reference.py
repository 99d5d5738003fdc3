"""The transforms in plain NumPy, as the expected values for the kernels."""

import numpy as np

from batchwell._core import hashing
from batchwell._core.expressions import parse_augmentation


def augment_image(image, augment, cutout_colour, seed, position):
    height, width = image.shape[:2]
    for name, size in parse_augmentation(augment).steps.items():
        bits = int(hashing.draw_bits(hashing.derive_key(name, seed), np.array([position]))[0])
        if name == "crop":
            top, left = divmod(bits % (2 * size + 1) ** 2, 2 * size + 1)
            padded = np.pad(image, [(size, size), (size, size), (0, 0)])
            image = padded[top : top + height, left : left + width]
        elif name == "flip":
            image = image[:, ::-1] if bits & 1 else image
        else:
            top, left = np.array(divmod(bits % (height * width), width)) - size // 2
            image = image.copy()
            image[max(top, 0) : top + size, max(left, 0) : left + size] = cutout_colour
    return image


def normalize_rows(rows, stats, mode, dtype):
    output_dtype = np.dtype(dtype or rows.dtype)
    mean, std, minimum, maximum = np.array([stats.mean, stats.std, stats.min, stats.max])
    rows = np.where(np.isnan(rows), mean.astype(rows.dtype), rows)
    if mode == "none":
        return rows.astype(output_dtype)

    arithmetic_dtype = np.result_type(rows.dtype, output_dtype, np.float32)
    values = rows.astype(arithmetic_dtype)
    if mode == "unit" and rows.dtype == np.uint8:
        values /= 255
    elif mode == "unit":
        values -= minimum.astype(arithmetic_dtype)
        values /= np.where(maximum > minimum, maximum - minimum, np.inf).astype(arithmetic_dtype)
    else:
        if mode == "global":
            pooled_mean = np.average(mean, weights=stats.count)
            std = np.sqrt(np.average(std**2 + (mean - pooled_mean) ** 2, weights=stats.count))
            mean = pooled_mean
        values -= mean.astype(arithmetic_dtype)
        values *= (1 / np.where(std > 0, std, np.inf)).astype(arithmetic_dtype)
    return values.astype(output_dtype)


def transform_rows(rows, stats, options, positions):
    if options.augment:
        mean = np.array(stats.mean)
        colour = mean if rows.dtype.kind == "f" else mean.round()
        rows = np.stack(
            [
                augment_image(image, options.augment, colour, options.seed, position)
                for image, position in zip(rows, positions, strict=True)
            ]
        )
    rows = normalize_rows(rows, stats, options.normalize, options.dtype)
    if options.channels_first:
        rows = rows.transpose(0, 3, 1, 2)
    return rows.reshape(len(rows), -1) if options.flatten else rows
