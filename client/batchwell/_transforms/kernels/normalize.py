"""The kernel that gathers rows, fills missing values and normalizes."""

from batchwell._core.arrays import Array
from batchwell._transforms.kernels.intrinsics import compile_inline, prefetch_elements

PREFETCH_BYTES = 2048


def normalize_rows(
    source: Array,
    indexes: Array,
    fill_values: Array,
    offsets: Array,
    scales: Array,
    should_divide: bool,
    max_value: float | None,
    output: Array,
) -> bool:
    """Compute `(source[indexes] - offsets) * scales`, or divide by `scales`.

    `source` and `output` have the shape (rows, planes, values). `fill_values`, `offsets` and
    `scales` have the shape (planes, segment length), and apply to each segment of a plane.

    Returns:
        Whether the magnitude of every result is at most `max_value`, if that is given.
    """
    _, plane_count, plane_length = source.shape
    row_length = plane_count * plane_length
    segment_length = offsets.shape[1]
    prefetch_distance = 1 + PREFETCH_BYTES // max(64, row_length * source.itemsize)
    is_in_range = True
    for row in range(len(indexes)):
        upcoming_index = indexes[min(row + prefetch_distance, len(indexes) - 1)]
        for plane in range(plane_count):
            for start in range(0, plane_length, segment_length):
                stop = min(start + segment_length, plane_length)
                upcoming_start = upcoming_index * row_length + plane * plane_length + start
                prefetch_elements(source, upcoming_start, stop - start)
                is_in_range &= _normalize_segment(
                    source[indexes[row], plane, start:stop],
                    fill_values[plane],
                    offsets[plane],
                    scales[plane],
                    should_divide,
                    max_value,
                    output[row, plane, start:stop],
                )
    return is_in_range


@compile_inline
def _normalize_segment(
    values: Array,
    fill_values: Array,
    offsets: Array,
    scales: Array,
    should_divide: bool,
    max_value: float | None,
    output: Array,
) -> bool:
    is_in_range = True
    for index in range(len(values)):
        value, fill_value = values[index], fill_values[index]
        if value != value:
            value = fill_value
        centred = offsets.dtype.type(value) - offsets[index]
        result = centred / scales[index] if should_divide else centred * scales[index]
        if max_value is not None:
            is_in_range &= abs(result) <= max_value
        output[index] = result
    return is_in_range
