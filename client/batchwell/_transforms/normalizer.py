"""Fills missing values, normalizes, and converts to the output dtype."""

from math import prod
from typing import Any

import numpy as np

from batchwell._core import memory
from batchwell._core.arrays import Array, IndexedRows, RowSpec
from batchwell._core.errors import BatchwellError
from batchwell._core.options import TransformOptions
from batchwell._core.schema import FieldInfo
from batchwell._transforms.coefficients import Coefficients, compute_coefficients
from batchwell._transforms.compilation import Kernel
from batchwell._transforms.stage import RandomKeys, get_source_array

# Long enough for SIMD loops, and short enough that the coefficients stay in the L1 cache.
SEGMENT_PIXELS = 256
UINT8_EXTREMES = np.array([[0], [255]])

_normalize_rows = Kernel("batchwell._transforms.kernels.normalize:normalize_rows")


class Normalizer:
    """Raises a `BatchwellError` instead of returning a value that overflows the output dtype."""

    def __init__(
        self, name: str, field: FieldInfo, shape: tuple[int, ...], options: TransformOptions
    ) -> None:
        assert field.stats is not None
        self._name = name
        self.spec = RowSpec(np.dtype(options.dtype or field.dtype), shape)
        coefficients = compute_coefficients(field, field.stats, options)
        self._should_divide = coefficients.should_divide

        if options.normalize == "none" and self.spec.dtype == np.float32:
            self._arithmetic_dtype = self.spec.dtype
        else:
            self._arithmetic_dtype = np.result_type(field.dtype, self.spec.dtype, np.float32)
        extremes = np.array([field.stats.min, field.stats.max])
        if self._would_overflow(coefficients, extremes):
            self._arithmetic_dtype = np.dtype(np.float64)
        if self._would_overflow(coefficients, extremes):
            raise self._create_overflow_error()
        # Rows that the statistics do not cover can overflow too, so the kernel checks each value.
        self._max_value = self._arithmetic_dtype.type(np.finfo(self.spec.dtype).max)
        if field.dtype == "uint8" and not self._would_overflow(coefficients, UINT8_EXTREMES):
            self._max_value = None

        self._channel_count = len(field.stats.mean)
        self._is_planar = options.channels_first and field.kind == "image"
        fill_values = np.array(field.stats.mean).astype(field.dtype)
        self._fill_values = self._tile_channels(fill_values, _widen_float16(fill_values.dtype))
        self._offsets = self._tile_channels(coefficients.offsets, self._arithmetic_dtype)
        self._scales = self._tile_channels(coefficients.scales, self._arithmetic_dtype)

    def _would_overflow(self, coefficients: Coefficients, values: Array) -> bool:
        """Return whether any operation overflows when `values` are normalized."""
        try:
            with np.errstate(all="ignore", over="raise"):
                coefficients.transform_rows(values.astype(self._arithmetic_dtype)).astype(
                    self.spec.dtype
                )
        except FloatingPointError:
            return True
        return False

    def _tile_channels(self, values: Array, dtype: np.dtype[Any]) -> Array:
        """Repeat per-channel values to the kernel's shape (planes, segment length)."""
        pixel_count = min(prod(self.spec.shape) // self._channel_count, SEGMENT_PIXELS)
        pixels = np.broadcast_to(values, (pixel_count, self._channel_count))
        return np.array(pixels.T if self._is_planar else pixels.reshape(1, -1), dtype, order="C")

    def transform_rows(self, rows: IndexedRows, keys: RandomKeys, output: Array) -> None:
        source, indexes = get_source_array(rows), rows.indexes
        if source.dtype == np.float16:  # Numba has no float16.
            source, indexes = source[indexes].astype(np.float32), np.arange(len(rows))
        result = output
        if output.dtype == np.float16:
            result = memory.allocate_array(output.shape, self._arithmetic_dtype)

        plane_count = len(self._offsets)
        row_shape = plane_count, prod(self.spec.shape) // plane_count
        is_in_range = _normalize_rows(
            source.reshape(len(source), *row_shape),
            indexes,
            self._fill_values,
            self._offsets,
            self._scales,
            self._should_divide,
            self._max_value,
            result.reshape(len(rows), *row_shape),
        )
        if not is_in_range:
            raise self._create_overflow_error()
        if result is not output:
            output[...] = result

    def _create_overflow_error(self) -> BatchwellError:
        dtype = self.spec.dtype
        return BatchwellError(
            f"Field {self._name!r} has a value past the range of {dtype}, whose maximum is "
            f"{float(np.finfo(dtype).max):g}. Pass a wider `dtype` or another `normalize`."
        )


def _widen_float16(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.float32) if dtype == np.float16 else dtype
