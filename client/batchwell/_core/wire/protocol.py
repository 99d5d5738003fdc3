"""The constants, errors and checksums that encoding and decoding share."""

import struct
from collections.abc import Mapping
from typing import Any, TypeAlias

import msgpack
from xxhash import xxh3_64_hexdigest

from batchwell._core.errors import BatchwellError

MEDIA_TYPE = "application/msgpack"
CHECKSUM_HEADER = "Batchwell-Checksum"
PROTOCOL = 1
CHUNK_BYTES = 1 << 20  # The size of the chunks in which a large array is produced.
MAX_METADATA_BYTES = 1 << 20  # Of one frame, not counting its arrays' data.
TOP_LEVEL_NAMES = ("x", "y", "index", "weight")
END_FRAME = {"type": "end"}  # It has no checksum: with any bit changed it is not a valid frame.

BIN32_HEADER = struct.Struct(">BI")
BIN32_TAG = 0xC6
ABORT_MARKER = b"\xc1"  # Invalid in msgpack, so that no decoder accepts an aborted frame.

Buffer: TypeAlias = bytes | memoryview
Frame: TypeAlias = dict[str, Any]


class CorruptResponseError(BatchwellError):
    """A body that cannot be decoded or fails its checksum. Repeating the request may succeed."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"The received data is corrupt: {reason}.", "bad_response")
        self.reason = reason


class ErrorFrameError(BatchwellError):
    """The error that the sender reported in an error frame."""


def compute_checksum(query: Mapping[str, str], body: bytes = b"") -> str:
    """Hash a request's query with a response body, to detect corruption in either direction."""
    return xxh3_64_hexdigest(msgpack.packb(sorted(query.items())) + body)


def verify_checksum(checksum: str | None, query: Mapping[str, str], body: bytes = b"") -> None:
    """Raise CorruptResponseError on a mismatch. A proxy's own responses have no checksum."""
    if checksum not in (None, compute_checksum(query, body)):
        raise CorruptResponseError("the request or its response does not match the checksum")


def create_malformed_error(reason: str) -> BatchwellError:
    return BatchwellError(
        f"The server's response is malformed: {reason}. Check that the address is a batchwell "
        "server and that no proxy rewrites its responses.",
        "bad_response",
    )
