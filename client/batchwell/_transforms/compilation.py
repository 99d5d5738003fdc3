"""Numba kernels that are imported and compiled at their first call, and cached on disk."""

import inspect
import os
import threading
from collections.abc import Sequence
from hashlib import blake2b
from pathlib import Path
from pickle import UnpicklingError
from pkgutil import resolve_name
from types import FunctionType
from typing import Any

import numpy as np

# Division by zero needs no check, which would prevent vectorization.
_NUMBA_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}

# A child process that is forked during a compilation would inherit Numba's locks in a held state.
_compilation_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_compilation_lock.acquire,
        after_in_parent=_compilation_lock.release,
        after_in_child=_compilation_lock.release,
    )


class Kernel:
    """A function that is compiled once for each combination of argument types.

    It runs without the GIL. Array arguments must be C-contiguous.

    Args:
        path: The function, as `package.module:name`.
        outputs: The parameters that it writes to. Other arrays may be read-only.
    """

    def __init__(self, path: str, outputs: Sequence[str] = ("output",)) -> None:
        self._path = path
        self._outputs = outputs
        self._specializations: dict[tuple[object, ...], Any] = {}

    def __call__(self, *arguments: Any) -> Any:
        key = tuple(
            (argument.dtype, argument.ndim) if isinstance(argument, np.ndarray) else type(argument)
            for argument in arguments
        )
        if (specialization := self._specializations.get(key)) is None:
            with _compilation_lock:
                if key not in self._specializations:
                    self._specializations[key] = self._compile_specialization(arguments)
            specialization = self._specializations[key]
        return specialization(*arguments)

    def _compile_specialization(self, arguments: Sequence[Any]) -> Any:
        import numba

        function = resolve_name(self._path)
        parameter_names = inspect.signature(function).parameters
        argument_types = []
        for name, argument in zip(parameter_names, arguments, strict=True):
            argument_type = numba.typeof(argument)
            if isinstance(argument, np.ndarray):
                argument_type = argument_type.copy(layout="C", readonly=name not in self._outputs)
            argument_types.append(argument_type)

        signature = tuple(argument_types)
        function = _copy_with_unique_name(function, f"{signature} {numba.__version__}")
        try:
            return numba.njit(signature, cache=True, **_NUMBA_OPTIONS)(function)
        except (RuntimeError, OSError, EOFError, UnpicklingError):
            # No cache directory is writable, the disk is full, or a cache file is truncated.
            return numba.njit(signature, **_NUMBA_OPTIONS)(function)


def _copy_with_unique_name(function: FunctionType, specialization: str) -> FunctionType:
    """Give a specialization its own cache files, which Numba names after the function.

    Numba numbers the files of one name without a lock, so processes that compile different
    specializations at the same time could otherwise load each other's code.
    """
    source = Path(function.__code__.co_filename).read_bytes()
    digest = blake2b(source + specialization.encode(), digest_size=8).hexdigest()
    copy = FunctionType(function.__code__, function.__globals__)
    copy.__qualname__ = f"{function.__name__}_{digest}"
    return copy
