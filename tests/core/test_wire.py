from io import BytesIO

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from xxhash import xxh3_64_digest

from batchwell import BatchwellError
from batchwell._core import wire
from batchwell._core.arrays import DTYPES, EncodedRows, RowSpec

ARRAYS = arrays(st.sampled_from(sorted(DTYPES)), array_shapes(min_side=0, max_side=5))
ENCODED_ROWS = st.lists(st.binary(max_size=300), max_size=4).map(EncodedRows.from_files)
FIELD_NAMES = st.sampled_from(["x", "y", "weight", "type", "step", "fields", "checksum", "größe"])


class FragmentedBody(BytesIO):
    """Returns at most `max_read_bytes` per read, as a socket may."""

    def __init__(self, data, max_read_bytes):
        super().__init__(data)
        self.max_read_bytes = max_read_bytes

    def read1(self, size):
        return super().read1(min(size, self.max_read_bytes))

    def readinto(self, buffer):
        return super().readinto(buffer[: self.max_read_bytes])


def encode_fields(**fields):
    chunked = {name: wire.to_chunked_rows(rows) for name, rows in fields.items()}
    return b"".join(wire.encode_frame({"step": 3, **wire.nest_fields(chunked), "last": "key"}))


def decode(data, max_bytes=1 << 20):
    return list(wire.decode_frames(BytesIO(data), max_bytes))


@given(ARRAYS)
@settings(max_examples=30)
def test_stock_msgpack_reads_array_and_documented_checksum(array):
    data = encode_fields(x=array)
    packed = {"dtype": array.dtype.name, "shape": list(array.shape), "data": array.tobytes()}
    checksum = xxh3_64_digest(data[:-10])
    assert msgpack.unpackb(data) == {"step": 3, "x": packed, "last": "key", "checksum": checksum}


@pytest.mark.slow
@given(st.dictionaries(FIELD_NAMES, ARRAYS | ENCODED_ROWS, max_size=4), st.integers(1, 400))
def test_random_schema_round_trips_in_any_fragmentation(fields, max_read_bytes):
    body = FragmentedBody(encode_fields(**fields) * 2, max_read_bytes)
    frames = list(wire.decode_frames(body, 1 << 20))
    assert [(frame["step"], frame["last"]) for frame in frames] == [(3, "key")] * 2
    for name, expected in fields.items():
        if isinstance(expected, EncodedRows):
            spec = RowSpec(np.dtype("uint8"))
            actual = wire.get_checked_rows(frames[1], name, spec, len(expected), encoded=True)
            assert actual.offsets.tolist() == expected.offsets.tolist()
            assert actual.data.tobytes() == expected.data.tobytes()
        else:
            spec = RowSpec(expected.dtype, expected.shape[1:])
            actual = wire.get_checked_rows(frames[1], name, spec, len(expected))
            assert actual.tobytes() == expected.tobytes()


def test_encoded_map_reports_its_length():
    encoded = wire.EncodedMap({"fields": {"a": wire.to_chunked_rows(np.arange(7))}, "b": 1})
    assert encoded.nbytes == len(b"".join(encoded))


def test_truncated_frame_is_never_yielded():
    data = encode_fields(x=np.arange(100))
    assert not any(decode(data[:length]) for length in range(len(data)))


def test_frame_with_any_flipped_bit_is_never_yielded():
    data = encode_fields(x=np.arange(3), photo=EncodedRows.from_files([b"abc", b"de"]))
    for bit in range(8 * len(data)):
        corrupt = bytearray(data)
        corrupt[bit // 8] ^= 1 << bit % 8
        frames = wire.decode_frames(BytesIO(corrupt + data), 1000)
        try:
            first_frame = next(frames, None)
        except wire.CorruptResponseError:
            continue
        assert first_frame is None, bit


@pytest.mark.parametrize("max_read_bytes", [1, 10_000])
def test_error_frame_after_aborted_frame_is_raised(max_read_bytes):
    def fail_after_first_chunk():
        yield np.arange(100)
        raise OSError

    array = wire.ChunkedArray(np.dtype("int64"), (300,), fail_after_first_chunk())
    body = bytearray()
    with pytest.raises(OSError):
        for buffer in wire.encode_frame({"x": array}):
            body += buffer
    body += b"".join(wire.encode_frame({"type": "error", "code": "internal", "detail": "No."}))

    with pytest.raises(BatchwellError) as raised:
        next(wire.decode_frames(FragmentedBody(body, max_read_bytes), 1 << 20))
    assert (raised.value.code, str(raised.value)) == ("internal", "No.")
    stock_unpacker = msgpack.Unpacker(BytesIO(body))
    with pytest.raises(msgpack.FormatError):
        next(stock_unpacker)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (encode_fields(x=np.zeros(5, "uint8")).replace(b"\x91\x05", b"\x91\x06"), "do not match"),
        (encode_fields(x=np.zeros(5, "uint8")).replace(b"uint8", b"bool_"), "not a dtype"),
        (encode_fields(x=np.zeros(2000, "uint8")), "limit of 1,000 bytes"),
        (encode_fields(x=EncodedRows(np.zeros(2, "uint8"), np.array([1, 2]))), "offsets"),
        (b"<html>", "not a sequence of small msgpack maps"),
        (msgpack.packb({"type": "batch"}), "no checksum"),
        (msgpack.packb({"note": "x" * 2_000_000, "checksum": 0}), "small msgpack maps"),
        (msgpack.packb(dict.fromkeys(f"{key:999}" for key in range(2000))), "metadata exceeds"),
    ],
    ids=range(8),
)
def test_malformed_frame_is_rejected(data, message):
    with pytest.raises(wire.CorruptResponseError, match=message):
        decode(data, 1000)


def test_array_of_unexpected_shape_is_rejected():
    [frame] = decode(encode_fields(x=np.zeros((2, 3), "uint8")))
    with pytest.raises(BatchwellError, match=r"x is not uint8 of shape \(3, 3\)"):
        wire.get_checked_array(frame, "x", RowSpec(np.dtype("uint8"), (3,)), 3)


def test_response_checksum_covers_query_and_body():
    checksum = wire.compute_checksum({"seed": "1", "split": "val"}, b"{}")
    wire.verify_checksum(checksum, {"split": "val", "seed": "1"}, b"{}")
    for seed, body in [("3", b"{}"), ("1", b"[}")]:
        with pytest.raises(wire.CorruptResponseError):
            wire.verify_checksum(checksum, {"split": "val", "seed": seed}, body)
