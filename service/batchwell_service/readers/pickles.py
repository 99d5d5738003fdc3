"""Reading plain data and NumPy arrays from a pickle, without the pickle module.

The opcodes are only disassembled. Nothing that the file names is imported or called.
"""

import pickletools
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from io import BytesIO
from typing import Any, Literal

import numpy as np

from batchwell_service.readers.errors import make_damage_error, make_file_error
from batchwell_service.readers.limits import MAX_PICKLE_INSTRUCTIONS

MAX_NAME_LENGTH = 200
CONSTANT_BY_OPCODE = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
LITERAL_OPCODE = re.compile(r"(SHORT_)?(BIN)?(INT|LONG|FLOAT|UNICODE|BYTES|BYTEARRAY)\d?")


@dataclass
class Placeholder:
    """A dtype or an array, which a pickle creates first and fills later."""

    value: Any = None


class UnsupportedPickleError(Exception):
    """The pickle holds more than plain data and arrays."""


def load_data(data: bytes, name: str) -> Any:
    """Return dict keys as `str`, other text as `str` or `bytes`, and arrays in a `Placeholder`."""
    interpreter = _Interpreter(copy_budget=len(data))
    try:
        with warnings.catch_warnings(action="ignore"):  # For invalid escapes in damaged strings.
            for step, (opcode, argument, _) in enumerate(pickletools.genops(BytesIO(data))):
                if step > MAX_PICKLE_INSTRUCTIONS:
                    raise UnsupportedPickleError(f"more than {MAX_PICKLE_INSTRUCTIONS:,} values")
                interpreter.execute_opcode(opcode.name, argument)
        return interpreter.stack.pop()
    except UnsupportedPickleError as error:
        raise make_file_error(
            name,
            f"is a pickle that holds {error}, which no CIFAR batch does. Pickles can run code, so "
            "others are not loaded. Save the arrays with `numpy.savez`.",
        ) from None
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise make_damage_error(name, "it is not a complete pickle") from error


def decode_text(value: Any) -> str:
    if not isinstance(value, str | bytes):
        raise UnsupportedPickleError("a key that is not text")
    value = value[:MAX_NAME_LENGTH]
    return str(value, errors="replace") if isinstance(value, bytes) else str(value)


def _encode_latin1(value: str, _encoding: str = "latin1") -> bytes:
    """Python 2 wrote bytes as strings, and so does Python 3 below protocol 3."""
    return value.encode("latin1")


def _build_dtype(code: Any, *_flags: Any) -> Placeholder:
    if not re.fullmatch("[iuf][1248]", decode_text(code)):
        raise UnsupportedPickleError("an array of something other than numbers")
    return Placeholder(np.dtype(decode_text(code)))


def _build_array(
    data: Any, dtype: Placeholder, shape: Any, order: Literal["C", "F"]
) -> Placeholder:
    if not isinstance(dtype.value, np.dtype) or not all(type(size) is int for size in shape):
        raise TypeError("not a dtype and a shape")
    return Placeholder(np.frombuffer(data, dtype.value).reshape(shape, order=order))


# Safe replacements for the globals that NumPy's pickles refer to.
BUILDERS: dict[str, Callable[..., Any]] = {
    "_codecs encode": _encode_latin1,
    "numpy dtype": _build_dtype,
    "numpy ndarray": Placeholder,
    "numpy.core.multiarray _reconstruct": lambda *_: Placeholder(),
    "numpy.core.multiarray scalar": lambda dtype, data: _build_array(
        data, dtype, (), "C"
    ).value.item(),
    "numpy.core.numeric _frombuffer": _build_array,
}


@dataclass
class _Interpreter:
    copy_budget: int  # In bytes. Through the memo, one string could be copied without limit.
    stack: list[Any] = field(default_factory=list)
    marks: list[int] = field(default_factory=list)
    memo: dict[int, Any] = field(default_factory=dict)

    def execute_opcode(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        match opcode:
            case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self.memo[len(self.memo) if argument is None else argument] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(self.memo[argument])
            case "MARK":
                self.marks.append(len(stack))
            case "EMPTY_LIST":
                stack.append([])
            case "EMPTY_DICT":
                stack.append({})
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._pop_items(int(opcode[5:] or 0))))
            case "APPEND" | "APPENDS":
                items = self._pop_items(1 if opcode == "APPEND" else 0)
                stack[-1].extend(items)
            case "SETITEM" | "SETITEMS":
                items = self._pop_items(2 if opcode == "SETITEM" else 0)
                stack[-1].update(zip(map(decode_text, items[::2]), items[1::2], strict=True))
            case "GLOBAL" | "STACK_GLOBAL":
                stack.append(_get_builder(argument or " ".join(self._pop_items(2))))
            case "REDUCE":
                stack.append(self._call_builder(*self._pop_items(2)))
            case "BINSTRING" | "SHORT_BINSTRING":
                stack.append(_encode_latin1(argument))
            case "BUILD":
                state = stack.pop()
                _set_state(stack[-1], state)
            case _ if opcode in CONSTANT_BY_OPCODE or LITERAL_OPCODE.fullmatch(opcode):
                stack.append(CONSTANT_BY_OPCODE.get(opcode, argument))
            case _ if opcode not in ("PROTO", "FRAME", "STOP"):
                raise UnsupportedPickleError(f"the instruction {opcode}")

    def _call_builder(self, builder: Callable[..., Any], arguments: Any) -> Any:
        self.copy_budget -= len(arguments[0]) if builder is _encode_latin1 else 0
        if self.copy_budget < 0 or len(arguments) > 4:
            raise UnsupportedPickleError("too many copies of the same values")
        return builder(*arguments)

    def _pop_items(self, count: int) -> list[Any]:
        """Pop the top `count` items or, if it is 0, all items since the last mark."""
        first = -count if count else self.marks.pop()
        items = self.stack[first:]
        del self.stack[first:]
        return items


def _get_builder(reference: str) -> Callable[..., Any]:
    try:
        return BUILDERS[reference.replace("._core.", ".core.")]
    except KeyError:
        raise UnsupportedPickleError(
            f"a reference to {reference.replace(' ', '.')[:80]!r}"
        ) from None


def _set_state(placeholder: Placeholder, state: Any) -> None:
    if placeholder.value is None:
        _, shape, dtype, is_fortran_order, data = state
        placeholder.value = _build_array(data, dtype, shape, "F" if is_fortran_order else "C").value
    else:
        placeholder.value = placeholder.value.newbyteorder(decode_text(state[1]))
