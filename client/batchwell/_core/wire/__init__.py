"""Frames on the wire: msgpack maps whose arrays are {"dtype", "shape", "data"}.

docs/protocol.md specifies the format.
"""

from batchwell._core.wire.decoding import Body, decode_frames, get_checked_array, get_checked_rows
from batchwell._core.wire.encoding import (
    ChunkedArray,
    ChunkedRows,
    EncodedMap,
    chunk_encoded_rows,
    encode_frame,
    nest_fields,
    to_chunked_rows,
)
from batchwell._core.wire.protocol import (
    CHECKSUM_HEADER,
    CHUNK_BYTES,
    END_FRAME,
    MEDIA_TYPE,
    PROTOCOL,
    TOP_LEVEL_NAMES,
    Buffer,
    CorruptResponseError,
    ErrorFrameError,
    Frame,
    compute_checksum,
    create_malformed_error,
    verify_checksum,
)

__all__ = [
    "CHECKSUM_HEADER",
    "CHUNK_BYTES",
    "END_FRAME",
    "MEDIA_TYPE",
    "PROTOCOL",
    "TOP_LEVEL_NAMES",
    "Body",
    "Buffer",
    "ChunkedArray",
    "ChunkedRows",
    "CorruptResponseError",
    "EncodedMap",
    "ErrorFrameError",
    "Frame",
    "chunk_encoded_rows",
    "compute_checksum",
    "create_malformed_error",
    "decode_frames",
    "encode_frame",
    "get_checked_array",
    "get_checked_rows",
    "nest_fields",
    "to_chunked_rows",
    "verify_checksum",
]
