"""Sets of photographs: the 200 real ones, repeated with a distinct JPEG comment in each copy."""

import io
import struct
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from benchmarks.data import get_source_directory
from benchmarks.processes import run_add

CLASS_COUNT = 10
COMMENT_MARKER = 0xFFFE


def iter_photographs(count: int, short_side: int | None = None) -> Iterator[bytes]:
    files = [path.read_bytes() for path in sorted(get_source_directory().glob("photos/*.JPEG"))]
    if short_side:
        files = [_shrink_jpeg(file, short_side) for file in files]
    for index in range(count):
        file, comment = files[index % len(files)], str(index).encode()
        yield file[:2] + struct.pack(">HH", COMMENT_MARKER, len(comment) + 2) + comment + file[2:]


def write_class_directories(root: Path, files: Iterator[bytes]) -> None:
    for label in range(CLASS_COUNT):
        (root / f"class{label}").mkdir(parents=True)
    for index, file in enumerate(files):
        (root / f"class{index % CLASS_COUNT}" / f"{index}.jpg").write_bytes(file)


def add_photographs(name: str, directory: Path, files: list[bytes]) -> None:
    """Store exactly these bytes, all in train."""
    write_class_directories(directory / name, iter(files))
    run_add(name, directory / name, "--keep-encoded", "--val", 0, "--test", 0, "--replace")


def _shrink_jpeg(file: bytes, short_side: int) -> bytes:
    image = Image.open(io.BytesIO(file)).convert("RGB")
    scale = min(1, short_side / min(image.size))
    image = image.resize((round(image.width * scale), round(image.height * scale)))
    image.save(output := io.BytesIO(), "jpeg", quality=90)
    return output.getvalue()
