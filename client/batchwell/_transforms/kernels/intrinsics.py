"""Operations that Numba lacks, in portable LLVM IR. None of them checks bounds.

The cache of compiled code is keyed on each kernel's own file. After changing an intrinsic's
behaviour, rename it, so that the kernels that call it change too.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from batchwell._core.arrays import Array

Function = TypeVar("Function", bound=Callable[..., Any])

CACHE_LINE_BYTES = 64
VECTOR_LANES = 4
STRIP_LINES = 8

_INT32 = ir.IntType(32)


def compile_inline(function: Function) -> Function:
    """Decorate a helper function of a kernel, so that LLVM inlines it."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(error_model="numpy", **options)(function))


def _define_intrinsic(definition: Callable[..., Any]) -> Callable[..., None]:
    return cast(Callable[..., None], intrinsic(definition))


def _get_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    """Return the address of element `index` of the flattened array."""
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


@_define_intrinsic
def prefetch_element(typing_context: Any, array: Any, index: Any) -> Any:
    """Start loading element `index` of the flattened array into the CPU cache."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = _get_pointer(context, builder, array, *values)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        for_reading, all_cache_levels, data_cache = _INT32(0), _INT32(3), _INT32(1)
        address = builder.bitcast(pointer, cgutils.voidptr_t)
        builder.call(function, [address, for_reading, all_cache_levels, data_cache])

    return numba.void(array, numba.intp), generate_code


@compile_inline
def prefetch_elements(array: Array, start: int, count: int) -> None:
    for index in range(start, start + count, CACHE_LINE_BYTES // array.itemsize):
        prefetch_element(array, index)
    prefetch_element(array, start + count - 1)


@_define_intrinsic
def copy_elements(
    typing_context: Any, source: Any, source_start: Any, output: Any, output_start: Any, count: Any
) -> Any:
    """Call `memcpy`, which is faster than a vectorized loop on short ranges."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        source_pointer = _get_pointer(context, builder, source, values[0], values[1])
        output_pointer = _get_pointer(context, builder, output, values[2], values[3])
        cgutils.raw_memcpy(
            builder, output_pointer, source_pointer, values[4], source.dtype.bitwidth // 8
        )

    return numba.void(source, numba.intp, output, numba.intp, numba.intp), generate_code


@_define_intrinsic
def filter_pixels(
    typing_context: Any,
    lines: Any,
    start: Any,
    stride: Any,
    weights: Any,
    output: Any,
    output_start: Any,
) -> Any:
    """Compute VECTOR_LANES channels of one pixel in each of STRIP_LINES lines, with SIMD.

    For each `y` and `lane`, `output[y, output_start + lane]` becomes the sum over all taps of
    `weights[tap] * lines[y, start + tap * stride + lane]`.
    """

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        lines_value, start, stride, weights_value, output_value, output_start = values
        vector_type = ir.VectorType(context.get_value_type(lines.dtype), VECTOR_LANES)
        zeros = vector_type([0] * VECTOR_LANES)
        first_lane = ir.VectorType(_INT32, VECTOR_LANES)([0] * VECTOR_LANES)

        def get_vector_pointer(array_type: Any, array: Any, y: int, index: Any) -> Any:
            shape = context.make_array(array_type)(context, builder, array).shape
            line_start = builder.mul(builder.extract_value(shape, 1), index.type(y))
            flat_index = builder.add(line_start, index)
            pointer = _get_pointer(context, builder, array_type, array, flat_index)
            return builder.bitcast(pointer, vector_type.as_pointer())

        totals = [cgutils.alloca_once_value(builder, zeros) for _ in range(STRIP_LINES)]
        tap_count = context.make_array(weights)(context, builder, weights_value).nitems
        with cgutils.for_range(builder, tap_count) as loop:
            weight_pointer = _get_pointer(context, builder, weights, weights_value, loop.index)
            weight = builder.insert_element(zeros, builder.load(weight_pointer), _INT32(0))
            weight = builder.shuffle_vector(weight, zeros, first_lane)
            index = builder.add(start, builder.mul(loop.index, stride))
            for y, total in enumerate(totals):
                pixel = builder.load(get_vector_pointer(lines, lines_value, y, index), align=1)
                builder.store(builder.fadd(builder.load(total), builder.fmul(pixel, weight)), total)
        for y, total in enumerate(totals):
            pointer = get_vector_pointer(output, output_value, y, output_start)
            builder.store(builder.load(total), pointer, align=1)

    return numba.void(lines, numba.intp, numba.intp, weights, output, numba.intp), generate_code
