"""The table of file formats, and detection of a file's format from its name and first bytes."""

import re
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from batchwell_service.readers.errors import make_file_error, translate_read_errors
from batchwell_service.readers.options import ReadOptions
from batchwell_service.readers.part import Part
from batchwell_service.readers.records import is_record_header


class Format(NamedTuple):
    """A file format.

    Attributes:
        title: Its name in messages.
        module: A module of this package with `read_file(path, name, options) -> list[Part]`. It is
            imported on first use.
        name_pattern: Matches the end of the lower-case file name, without .gz.
        magic: Matches the first bytes, and takes precedence over any name.
        is_text: Whether it is a text table, which can be searched for the names of images.
        is_zip: Whether it is a zip file that must not be extracted as an archive.
        is_secondary: Whether such files often accompany data, as model weights, logs and
            codebooks do. In a directory they are read only if no other format is.
    """

    title: str
    module: str
    name_pattern: str
    magic: bytes | None = None
    is_text: bool = False
    is_zip: bool = False
    is_secondary: bool = False

    def read_file(self, path: Path, name: str, options: ReadOptions) -> list[Part]:
        reader = import_module(f"{__package__}.{self.module}")
        with translate_read_errors(name):
            parts: list[Part] = reader.read_file(path, name, options)
        return parts


_TABLE_NAME = r"\.(csv|tsv|tab|psv|txt|dat|data|train|test|tra|tes)"
_TFRECORD_NAME = r"\.(tfrecords?|tfrec|tfr|records?)([-_.][-\dof]+)?(\.zlib|\.z)?"
_IDX_NAME = r"[-._]idx\d?([-._][a-z]+\d*)?|ubyte|^(train|test|t10k)-(image|label)s?"

FORMATS = (
    TFRECORD := Format("TFRecord", "tfrecord", _TFRECORD_NAME),
    PARQUET := Format("Parquet", "parquet", r"\.(parquet|pq)", b"PAR1\x15"),
    NPY := Format(".npy", "numpy_files", r"\.npy", b"\x93NUMPY"),
    Format(".npz", "numpy_files", r"\.npz", is_zip=True),
    Format("CIFAR", "cifar", r"\.bin|^data_batch_\d+|^test_batch", b"\x80[\x02-\x05]"),
    TABLE := Format("CSV", "delimited", _TABLE_NAME, is_text=True),
    Format("IDX", "idx", _IDX_NAME, b"\0\0[\x08\x09\x0b-\x0e][\x01-\x08]"),
    Format("JSON Lines", "json_lines", r"\.(jsonl|ndjson)", is_text=True, is_secondary=True),
    XLSX := Format(".xlsx", "xlsx", r"\.xlsx", is_zip=True, is_secondary=True),
    Format("Arrow", "arrow", r"\.(arrow|arrows|feather)", b"ARROW1", is_secondary=True),
    Format("MATLAB", "matlab", r"\.mat", rb"MATLAB \d\.\d MAT-file", is_secondary=True),
    Format("HDF5", "hdf5", r"\.(h5|hdf5?)", b"\x89HDF\r\n", is_secondary=True),
)
# Detected from the members of a tar archive, so it has no pattern.
WEBDATASET = Format("WebDataset", "webdataset", "")

FORMAT_TITLES = ", ".join(file_format.title for file_format in FORMATS)
IMAGE_NAME = re.compile(r"\.(png|jpe?g|jfif|bmp|gif|tiff?|p[bgpn]m|webp)$", re.IGNORECASE)
ARCHIVE_NAME = re.compile(r"\.(zip|tar|tgz|gz)$", re.IGNORECASE)
# These would be misread as an archive or as a text table.
UNSUPPORTED_NAME = re.compile(r"\.(xls[mb]|ods|arff|json|libsvm)(\.gz)?$", re.IGNORECASE)
WEB_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|head|\?xml)", re.IGNORECASE)


def find_format_by_name(name: str) -> Format | None:
    base_name = name.rpartition("/")[2].lower().removesuffix(".gz")
    for file_format in FORMATS:
        if re.search(f"({file_format.name_pattern})$", base_name):
            return file_format
    return None


def detect_format(head: bytes, name: str) -> Format | None:
    """Return the format of the file `name`, which begins with the bytes `head`."""
    if is_record_header(head):
        return TFRECORD
    # CIFAR's binary files have no magic number, and their first pixels can match another's.
    is_raw_binary = name.lower().endswith(".bin")
    for file_format in (NPY,) if is_raw_binary else FORMATS:
        if file_format.magic and re.match(file_format.magic, head):
            return file_format
    return find_format_by_name(name)


def check_not_placeholder(head: bytes, name: str) -> None:
    """Refuse what a failed download or checkout leaves in place of the data."""
    if not head:
        raise make_file_error(name, "is empty. Download or copy it again, or remove it.")
    if WEB_PAGE.match(head):
        raise make_file_error(
            name, "is a web page (HTML), not data. Download it again from the file's direct link."
        )
    if head.startswith(b"version https://git-lfs"):
        raise make_file_error(name, "is a Git LFS pointer, not data. Run `git lfs pull` first.")
