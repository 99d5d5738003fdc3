"""Extracting gzip, zlib, zip and tar, within limits and only into the given directory."""

import gzip
import shutil
import stat
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from batchwell._core.errors import BatchwellError
from batchwell_service.readers.errors import (
    make_damage_error,
    make_file_error,
    translate_read_errors,
)
from batchwell_service.readers.limits import MAX_DIRECTORY_DEPTH, ExtractionBudget
from batchwell_service.readers.spool import map_file

DAMAGE_ERRORS = (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError)
# zipfile and tarfile let these propagate when a header holds invalid values.
INVALID_HEADER_ERRORS = (ValueError, IndexError, OverflowError, RuntimeError)
ZIP_ENCRYPTED_FLAG = 1


def is_gzip(head: bytes) -> bool:
    return head.startswith(b"\x1f\x8b\x08")


def is_zlib(head: bytes) -> bool:
    return head[:1] == b"x" and int.from_bytes(head[:2]) % 31 == 0


def is_zip(head: bytes) -> bool:
    return head.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def is_tar(head: bytes) -> bool:
    try:
        tarfile.TarInfo.frombuf(head, "utf-8", "replace")
    except tarfile.TarError:
        return False
    return True


def decompress_file(path: Path, name: str, output_path: Path, budget: ExtractionBudget) -> None:
    """Decompress a gzip file or a bare zlib stream."""
    with (
        translate_read_errors(name, *DAMAGE_ERRORS),
        path.open("rb") as compressed,
        output_path.open("wb") as output,
    ):
        iter_chunks = _iter_gzip_chunks if is_gzip(compressed.peek()) else _iter_zlib_chunks
        for chunk in iter_chunks(compressed):
            budget.add_bytes(output.write(chunk))
            # Neither format states a reliable size, so the ratio is checked on the part read.
            budget.check_ratio(output.tell(), compressed.tell())


def _iter_gzip_chunks(compressed: IO[bytes]) -> Iterator[bytes]:
    with gzip.open(compressed) as stream:
        while chunk := stream.read(1 << 20):
            yield chunk


def _iter_zlib_chunks(compressed: IO[bytes]) -> Iterator[bytes]:
    decompressor = zlib.decompressobj()
    while data := compressed.read(1 << 14):  # Deflate expands by a factor of about 1,000 at most.
        yield decompressor.decompress(data)
        if decompressor.unused_data:
            raise zlib.error("other data follows its end")
    if not decompressor.eof:
        raise EOFError


@contextmanager
def open_zip(path: Path, name: str) -> Iterator[zipfile.ZipFile]:
    with translate_read_errors(name, *DAMAGE_ERRORS, *INVALID_HEADER_ERRORS):
        try:
            # Linux and macOS write UTF-8 names without the flag, which zipfile reads as CP437.
            archive = zipfile.ZipFile(path, metadata_encoding="utf-8")
        except UnicodeDecodeError as error:
            raise make_file_error(
                name, "has file names that are not UTF-8. Extract it yourself."
            ) from error
        with archive:
            if not all(map(_is_supported_zip_member, archive.infolist())):
                raise make_file_error(
                    name, "is encrypted, or not compressed with Deflate. Extract it yourself."
                )
            yield archive


def _is_supported_zip_member(member: zipfile.ZipInfo) -> bool:
    """zipfile decompresses Deflate in bounded steps, and other methods all at once."""
    is_encrypted = member.flag_bits & ZIP_ENCRYPTED_FLAG
    return not is_encrypted and member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


def check_zip_size(path: Path, name: str, budget: ExtractionBudget) -> None:
    """Add the members' stated sizes to `budget`. zipfile never reads beyond them."""
    with open_zip(path, name) as archive:
        members = archive.infolist()
        for _ in members:
            budget.add_member()
        budget.add_bytes(sum(member.file_size for member in members) - path.stat().st_size)


def extract_zip(path: Path, name: str, directory: Path, budget: ExtractionBudget) -> None:
    check_zip_size(path, name, budget)
    with open_zip(path, name) as archive:
        for member in archive.infolist():
            if stat.S_ISLNK(member.external_attr >> 16):
                raise _make_special_file_error(name, member.filename)
            if member.filename.endswith(("/", "\\")):
                continue
            member_name = _normalize_member_name(member.filename, name)
            with (
                archive.open(member) as content,
                create_member(directory, member_name, name) as file,
            ):
                shutil.copyfileobj(content, file)


def map_tar_members(path: Path, name: str, budget: ExtractionBudget) -> dict[str, memoryview]:
    """Return the content of each file in an uncompressed tar, without copying it."""
    members = {}
    with (
        translate_read_errors(name, *DAMAGE_ERRORS, *INVALID_HEADER_ERRORS),
        path.open("rb") as file,
    ):
        content = map_file(file)
        file.seek(0)
        with tarfile.open(fileobj=file, mode="r:") as archive:
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
                budget.add_member()
                if member.isdir():
                    continue
                if member.size < 0 or not member.isfile() or member.issparse():
                    raise _make_special_file_error(name, member.name)
                member_name = _normalize_member_name(member.name, name)
                if member_name in members:
                    raise _make_duplicate_error(name, member.name)
                members[member_name] = content[member.offset_data :][: member.size]
            end_marker = content[archive.offset :][: tarfile.BLOCKSIZE]
    # tarfile treats a truncated or damaged header as the end of the archive.
    if end_marker != bytes(tarfile.BLOCKSIZE):
        raise make_damage_error(name, "its end marker is missing")
    return members


def create_member(directory: Path, member_name: str, archive_name: str) -> IO[bytes]:
    """Open a new file for a member whose name has been normalized."""
    if ":" in member_name and sys.platform == "win32":  # It would be an alternate data stream.
        raise make_file_error(
            archive_name, f"has a member {member_name!r} that Windows cannot name. Rename it."
        )
    path = directory / member_name
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        return path.open("xb")
    except FileExistsError as error:
        raise _make_duplicate_error(archive_name, member_name) from error


def _normalize_member_name(member_name: str, archive_name: str) -> str:
    """Return a relative path with forward slashes that stays inside the archive."""
    components = member_name.replace("\\", "/").split("/")
    is_absolute = not components[0]
    components = [component for component in components if component not in ("", ".")]
    has_drive = bool(components) and components[0][1:2] == ":"
    # Windows ignores trailing dots and spaces, so ".. " is the parent directory too.
    has_parent = not all(component.strip(". ") for component in components)
    if is_absolute or has_drive or has_parent or not components:
        raise make_file_error(
            archive_name,
            f"has a member {member_name!r} that points outside the archive. Create it again.",
        )
    if len(components) > MAX_DIRECTORY_DEPTH:
        raise make_file_error(
            archive_name, f"nests more than {MAX_DIRECTORY_DEPTH} directories. Create it again."
        )
    return "/".join(components)


def _make_duplicate_error(archive_name: str, member_name: str) -> BatchwellError:
    return make_file_error(archive_name, f"holds {member_name!r} twice. Create it again.")


def _make_special_file_error(archive_name: str, member_name: str) -> BatchwellError:
    return make_file_error(
        archive_name,
        f"has a member {member_name!r} that is a link or a device, or is sparse. Create it with "
        "regular files only.",
    )
