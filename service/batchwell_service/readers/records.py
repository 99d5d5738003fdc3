"""The TFRecord container: payloads, each framed by its length and two checksums."""

import struct
from collections.abc import Iterator

from google_crc32c import value as crc32c

from batchwell_service.readers.errors import make_damage_error

HEADER_BYTES = 12
CHECKSUM_BYTES = 4


def frame_record(payload: bytes) -> bytes:
    length = struct.pack("<Q", len(payload))
    return b"".join([length, _compute_checksum(length), payload, _compute_checksum(payload)])


def is_record_header(head: bytes) -> bool:
    return head[8:HEADER_BYTES] == _compute_checksum(head[:8])


def iter_payload_ranges(content: memoryview, name: str) -> Iterator[tuple[int, int]]:
    """Verify each record of a file, and yield the start and end offsets of its payload."""
    offset, record_number = 0, 0
    while offset < len(content):
        record_number += 1
        start = offset + HEADER_BYTES
        header = bytes(content[offset:start])
        if not is_record_header(header):
            raise make_damage_error(name, f"record {record_number} has no valid TFRecord header")
        end = start + int.from_bytes(header[:8], "little")
        offset = end + CHECKSUM_BYTES
        if offset > len(content):
            raise make_damage_error(name, f"it ends inside record {record_number}")
        if content[end:offset] != _compute_checksum(bytes(content[start:end])):
            raise make_damage_error(name, f"record {record_number} fails its checksum")
        yield start, end


def _compute_checksum(data: bytes) -> bytes:
    """Return the masked CRC-32C."""
    crc = crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
