import gzip
import tarfile
import tempfile

import numpy as np
import pytest

from batchwell import BatchwellError
from batchwell_service.readers import limits
from tests.readers.samples import (
    encode_npy,
    encode_npz,
    encode_tar,
    encode_zip,
    get_read_error,
    get_skipped_files,
    read_files,
    write_file,
    write_files,
)

ROWS = encode_npy(np.ones((2, 3)))
ARCHIVE_ENCODERS = {
    "zip": encode_zip,
    "tar": encode_tar,
    "tgz": lambda files: gzip.compress(encode_tar(files)),
}


@pytest.fixture(autouse=True)
def check_temporary_files_are_removed(tmp_path_factory, monkeypatch):
    directory = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    yield
    assert not list(directory.iterdir())


def list_part_files(*paths):
    return [part.file for part in read_files(*paths)]


@pytest.mark.parametrize("kind", ARCHIVE_ENCODERS)
def test_archive_is_read_like_its_directory(tmp_path, kind):
    files = {"d/x10.npy": ROWS, "./d/x2.npy": ROWS, "d/README.txt": b"Hi", "d/._x2.npy": b"junk"}
    archive = write_file(tmp_path, f"a.{kind}", ARCHIVE_ENCODERS[kind](files))
    assert (
        list_part_files(archive)
        == list_part_files(write_files(tmp_path / "plain", files))
        == ["d/x2.npy", "d/x10.npy"]
    )


def test_tar_without_magic_number_is_read(tmp_path):
    old = bytearray(encode_tar({"x.npy": ROWS}))
    old[257:265], old[148:156] = bytes(8), b" " * 8  # No magic, and the checksum to match.
    old[148:155] = b"%06o\0" % sum(old[:512])
    assert list_part_files(write_file(tmp_path, "a.tar", old)) == ["x.npy"]


def test_file_names_omit_the_common_prefix(tmp_path):
    write_files(tmp_path, {"train/x.npy": ROWS, "test/x.npy": ROWS})
    train, test = tmp_path / "train", tmp_path / "test"
    assert list_part_files(test) == list_part_files(test / "x.npy", test / "x.npy") == ["x.npy"]
    both = ["train/x.npy", "test/x.npy"]
    assert list_part_files(train, test) == list_part_files(train / "x.npy", test / "x.npy") == both


def test_path_inside_a_given_directory_is_read_once(tmp_path):
    write_files(tmp_path, {"a/x.npy": ROWS, ".hidden/z.npy": ROWS})
    assert list_part_files(tmp_path, tmp_path / "a", tmp_path / "a/x.npy") == ["a/x.npy"]
    assert len(list_part_files(tmp_path, tmp_path / ".hidden/z.npy")) == 2


def test_text_files_are_data_only_alone_or_by_their_name(tmp_path):
    assert list_part_files(write_files(tmp_path, {"notes.txt": b"1 2\n3 4\n"})) == ["notes.txt"]
    write_files(
        tmp_path, {"a.csv": b"1,2\n3,4\n", "labels.txt": b"0\n1\n", "sample_submission.csv": b"0"}
    )
    assert list_part_files(tmp_path) == ["a.csv", "labels.txt"]


def test_nested_archives_keep_their_names(tmp_path):
    archive = write_file(
        tmp_path, "all.zip", encode_zip({"train.zip": encode_zip({"x.npy": ROWS})})
    )
    assert list_part_files(archive) == ["train.zip/x.npy"]


def test_symbolic_links_are_followed_except_in_cycles(tmp_path):
    write_files(tmp_path, {"blob": ROWS, "data/.keep": b""})
    (tmp_path / "data/x.npy").symlink_to(tmp_path / "blob")
    (tmp_path / "data/again").symlink_to(tmp_path / "data")
    assert list_part_files(tmp_path / "data") == ["x.npy"]
    (tmp_path / "blob").unlink()
    assert "x.npy is a link" in get_read_error(tmp_path / "data")


def test_unknown_format_is_named_in_the_error(tmp_path):
    assert "book.ods is not known" in get_read_error(write_files(tmp_path, {"book.ods": b"PK\0\1"}))
    assert "no format" in get_read_error(tmp_path / "book.ods")


@pytest.mark.parametrize("kind", ARCHIVE_ENCODERS)
@pytest.mark.parametrize("member", ["../x.npy", "a/../../x.npy", "..\\x.npy", "C:x.npy", None])
def test_member_path_outside_the_archive_is_refused(tmp_path, kind, member):
    archive = write_file(
        tmp_path, f"a.{kind}", ARCHIVE_ENCODERS[kind]({member or f"{tmp_path}/x.npy": ROWS})
    )
    with pytest.raises(BatchwellError, match="points outside"):
        read_files(archive)
    assert list(tmp_path.iterdir()) == [archive]


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE])
def test_links_in_archives_are_refused(tmp_path, kind):
    content = encode_tar({"x.npy": b""}, type=kind, linkname="../y.npy")
    assert "link or a device" in get_read_error(write_file(tmp_path, "a.tar", content))


@pytest.mark.parametrize(
    ("kind", "kept_bytes"), [("zip", -9), ("tgz", -9), ("tar", 1024), ("tar", 1100)]
)
def test_truncated_archive_is_refused(tmp_path, kind, kept_bytes):
    content = ARCHIVE_ENCODERS[kind]({"x1.npy": ROWS, "x2.npy": ROWS})[:kept_bytes]
    assert "truncated" in get_read_error(write_file(tmp_path, f"a.{kind}", content))


@pytest.mark.parametrize("name", ["a.zip", "a.tgz", "x.npy.gz", "x.npz", "many.zip"])
def test_expansion_is_limited(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "RATIO_EXEMPT_BYTES", 1 << 20)
    zeros = np.zeros((2048, 1024), np.uint8)
    content = {
        "a.zip": lambda: encode_zip({"x.npy": encode_npy(zeros)}),
        "a.tgz": lambda: ARCHIVE_ENCODERS["tgz"]({"x.npy": encode_npy(zeros)}),
        "x.npy.gz": lambda: gzip.compress(encode_npy(zeros)),
        "x.npz": lambda: encode_npz(x=zeros),
        "many.zip": lambda: encode_zip({f"{n}.npz": encode_npz(x=zeros[:512]) for n in range(4)}),
    }[name]()
    assert "limit of 200 times" in get_read_error(
        write_file(tmp_path, name, content), code="too_large"
    )


def test_nesting_is_limited(tmp_path):
    content = ROWS
    for _ in range(limits.MAX_NESTING + 1):
        content = gzip.compress(content)
    assert "deeper than the limit" in get_read_error(
        write_file(tmp_path, "x.npy.gz", content), code="too_large"
    )


def test_zip_names_are_decoded_as_utf8_without_the_flag(tmp_path):
    archive = encode_zip({"caf__.npy": ROWS})
    [part] = read_files(
        write_file(tmp_path, "a.zip", archive.replace(b"caf__", "caf\xe9".encode()))
    )
    assert part.file == "caf\xe9.npy"
    assert "not UTF-8" in get_read_error(
        write_file(tmp_path, "b.zip", archive.replace(b"caf__", b"caf\x82s"))
    )


def test_duplicate_member_is_named_in_the_error(tmp_path):
    archive = write_file(tmp_path, "a.tar", encode_tar({"x.npy": ROWS, "./x.npy": ROWS}))
    assert "holds './x.npy' twice" in get_read_error(archive)


def test_member_name_with_a_colon_is_refused_on_windows(tmp_path, monkeypatch):
    archive = write_file(tmp_path, "a.tar", encode_tar({"12:30.npy": ROWS}))
    monkeypatch.setattr("sys.platform", "win32")
    assert "Windows cannot name" in get_read_error(archive)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.ods", encode_zip({"xl/printerSettings/printerSettings1.bin": b"A4"})),
        ("a.arff", b"@attribute a real\n@attribute class {x,y}\n@data\n1,x\n2,y\n"),
        ("a.json", b'{"a": 1, "label": 0}\n' * 3),
    ],
    ids=["ods", "arff", "json"],
)
def test_unsupported_formats_are_not_read_as_archives_or_tables(tmp_path, name, content):
    assert f"{name} is in no format" in get_read_error(write_file(tmp_path, name, content))


def test_tra_and_tes_files_are_found_as_train_and_test(tmp_path):
    parts = read_files(write_files(tmp_path, {"a.tra": b"1,2\n3,4\n", "a.tes": b"5,6\n7,8\n"}))
    assert {part.file: part.inferred_split for part in parts} == {"a.tra": "train", "a.tes": "test"}


def test_weights_logs_and_workbooks_beside_data_are_skipped(tmp_path):
    companions = {"model.h5": b"version https://git-lfs", "log.jsonl": b"{}", "codes.xlsx": b"PK"}
    parts = read_files(write_files(tmp_path, {"x.npy": ROWS} | companions))
    assert [part.file for part in parts] == ["x.npy"]
    assert get_skipped_files(parts).keys() == companions.keys()
