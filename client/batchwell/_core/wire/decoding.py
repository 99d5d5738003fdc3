"""A body as verified frames, with array data read directly into arrays."""

from collections.abc import Callable, Iterator, Mapping
from math import prod
from typing import Any, Protocol, TypeVar

import msgpack
import numpy as np
from xxhash import xxh3_64

from batchwell._core import memory
from batchwell._core.arrays import DTYPES, Array, EncodedRows, FieldRows, RowSpec
from batchwell._core.wire.protocol import (
    ABORT_MARKER,
    BIN32_HEADER,
    BIN32_TAG,
    CHUNK_BYTES,
    END_FRAME,
    MAX_METADATA_BYTES,
    TOP_LEVEL_NAMES,
    CorruptResponseError,
    ErrorFrameError,
    Frame,
    create_malformed_error,
)

_CHECKSUM_VALUE_BYTES = len(msgpack.packb(xxh3_64().digest()))

T = TypeVar("T")


class Body(Protocol):
    def read1(self, size: int, /) -> bytes: ...
    def readinto(self, buffer: memoryview, /) -> int: ...


def decode_frames(body: Body, max_bytes: int) -> Iterator[Frame]:
    """Yield each complete frame of `body`, after verifying its checksum.

    Raises:
        CorruptResponseError: A frame is invalid, or its arrays exceed `max_bytes`.
        ErrorFrameError: The body has an error frame.
    """
    decoder = _FrameDecoder(body, max_bytes)
    while True:
        try:
            frame = decoder.read_frame()
        except _FrameAborted:
            continue
        except EOFError:
            return
        except (ValueError, TypeError, msgpack.UnpackException) as error:
            raise CorruptResponseError("it is not a sequence of small msgpack maps") from error
        if frame.get("type") == "error":
            raise ErrorFrameError(str(frame.get("detail")), frame.get("code", "internal"))
        yield frame


class _FrameAborted(Exception):
    """The sender abandoned this frame. An error frame follows."""


class _FrameDecoder:
    """msgpack parses the metadata, and array data is read from the body directly into arrays."""

    def __init__(self, body: Body, max_bytes: int) -> None:
        self._body = body
        self._max_bytes = max_bytes
        self._unpacker = msgpack.Unpacker(read_size=256, max_buffer_size=MAX_METADATA_BYTES)
        self._unhashed = bytearray()  # What the unpacker was fed, from `_hashed_position` on.
        self._hashed_position = 0

    def read_frame(self) -> Frame:
        self._consume_parsed_bytes()
        self._checksum = xxh3_64()
        self._remaining_array_bytes = self._max_bytes
        self._max_position = self._hashed_position + MAX_METADATA_BYTES
        frame: Frame = {}
        for _ in range(self._read_map_length() - 1):
            key = self._read_value()
            if key in TOP_LEVEL_NAMES:
                frame[key] = self._read_rows()
            elif key == "fields":
                field_count = self._read_map_length()
                frame[key] = {self._read_value(): self._read_rows() for _ in range(field_count)}
            else:
                frame[key] = self._read_value()
        last_key = self._read_value()
        if not frame and {last_key: self._read_value()} == END_FRAME:
            return dict(END_FRAME)
        if not frame or last_key != "checksum":
            raise CorruptResponseError("a frame has no checksum")
        self._checksum.update(self._consume_parsed_bytes())
        if self._read_bytes(_CHECKSUM_VALUE_BYTES) != msgpack.packb(self._checksum.digest()):
            raise CorruptResponseError("a frame does not match its checksum")
        return frame

    def _read_rows(self) -> Any:
        key_count = self._read_map_length()
        if key_count != 2:
            return self._read_array(key_count)
        arrays = {self._read_value(): self._read_array(self._read_map_length()) for _ in range(2)}
        return _create_encoded_rows(arrays)

    def _read_array(self, key_count: int) -> Array:
        match [key_count, *(self._read_value() for _ in range(5))]:
            case [3, "dtype", str(dtype_name), "shape", list(shape), "data"] if (
                dtype_name in DTYPES
            ):
                tag, byte_count = BIN32_HEADER.unpack(self._read_bytes(BIN32_HEADER.size))
            case _:
                raise CorruptResponseError("an array is not a dtype, a shape and data")
        if byte_count > self._remaining_array_bytes:
            raise CorruptResponseError(f"a frame exceeds the limit of {self._max_bytes:,} bytes")
        self._remaining_array_bytes -= byte_count
        dtype = np.dtype(dtype_name).newbyteorder("<")
        is_valid_shape = all(type(length) is int and length >= 0 for length in shape)
        if tag != BIN32_TAG or not is_valid_shape or byte_count != prod(shape) * dtype.itemsize:
            raise CorruptResponseError(f"{byte_count:,} bytes do not match an array's shape")
        array = memory.allocate_array((prod(shape),), dtype)
        self._read_data_into(array.view(np.uint8).data)
        self._check_not_aborted()
        return array.reshape(shape)

    def _read_data_into(self, target: memoryview) -> None:
        self._checksum.update(self._consume_parsed_bytes())
        offset = min(len(target), len(self._unhashed))
        target[:offset] = self._unpacker.read_bytes(offset)
        self._checksum.update(self._consume_parsed_bytes())
        while offset < len(target):
            # Bounded reads let the hash find the data still in the processor's cache.
            window = target[offset : offset + CHUNK_BYTES]
            byte_count = self._body.readinto(window)
            if not byte_count:
                raise EOFError
            self._checksum.update(window[:byte_count])
            offset += byte_count

    def _check_not_aborted(self) -> None:
        if not self._unhashed:
            self._feed_unpacker()
        if self._unhashed.startswith(ABORT_MARKER):
            self._unpacker.read_bytes(len(ABORT_MARKER))
            raise _FrameAborted

    def _read_value(self) -> Any:
        return self._parse_value(self._unpacker.unpack)

    def _read_map_length(self) -> int:
        return int(self._parse_value(self._unpacker.read_map_header))

    def _read_bytes(self, count: int) -> bytes:
        data: bytes = self._unpacker.read_bytes(count)
        while len(data) < count:
            self._feed_unpacker()
            data += self._unpacker.read_bytes(count - len(data))
        return data

    def _parse_value(self, parse: Callable[[], T]) -> T:
        while True:
            try:
                return parse()
            except msgpack.OutOfData:
                self._feed_unpacker()

    def _feed_unpacker(self) -> None:
        if self._hashed_position + len(self._unhashed) > self._max_position:
            raise CorruptResponseError(f"a frame's metadata exceeds {MAX_METADATA_BYTES:,} bytes")
        data = self._body.read1(256)
        if not data:
            raise EOFError
        self._unpacker.feed(data)
        self._unhashed += data

    def _consume_parsed_bytes(self) -> bytearray:
        """Return the bytes that the unpacker has parsed since the last call."""
        count = self._unpacker.tell() - self._hashed_position
        parsed = self._unhashed[:count]
        del self._unhashed[:count]
        self._hashed_position += count
        return parsed


def _create_encoded_rows(arrays: Mapping[str, Array]) -> EncodedRows:
    if arrays.keys() != {"offsets", "files"}:
        raise CorruptResponseError("encoded rows are not offsets and files")
    offsets, files = arrays["offsets"], arrays["files"]
    layout = offsets.dtype, offsets.ndim, files.dtype, files.ndim
    if layout != (np.dtype(np.int64), 1, np.dtype(np.uint8), 1) or not len(offsets):
        raise CorruptResponseError("encoded rows have a wrong dtype or shape")
    if offsets[0] != 0 or offsets[-1] != len(files) or (offsets[1:] < offsets[:-1]).any():
        raise CorruptResponseError("the offsets of encoded rows do not match their files")
    return EncodedRows(files, offsets)


def get_checked_rows(
    frame: Mapping[str, Any], name: str, spec: RowSpec, row_count: int, *, encoded: bool = False
) -> FieldRows:
    """Return a frame's field, which must be `row_count` files if `encoded`, or else of `spec`."""
    if not encoded:
        return get_checked_array(frame, name, spec, row_count)
    rows = _find_rows(frame, name)
    if not isinstance(rows, EncodedRows) or len(rows) != row_count:
        raise create_malformed_error(f"{name} is not {row_count:,} encoded rows")
    return rows


def get_checked_array(frame: Mapping[str, Any], name: str, spec: RowSpec, row_count: int) -> Array:
    """Return a frame's field, which must be an array of `row_count` rows of `spec`."""
    array = _find_rows(frame, name)
    shape = (row_count, *spec.shape)
    if not isinstance(array, np.ndarray) or array.dtype != spec.dtype or array.shape != shape:
        raise create_malformed_error(f"{name} is not {spec.dtype} of shape {shape}")
    return array


def _find_rows(frame: Mapping[str, Any], name: str) -> FieldRows | None:
    container = frame if name in TOP_LEVEL_NAMES else frame.get("fields", {})
    rows: FieldRows | None = container.get(name)
    return rows
