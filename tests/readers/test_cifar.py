import gzip
import os
import pickle
import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.readers.samples import (
    encode_cifar_binary,
    encode_cifar_pickle,
    encode_tar,
    flatten_channels_first,
    get_read_error,
    make_noise,
    read_files,
    write_file,
    write_files,
)

IMAGES, LABELS = make_noise(3, 32, 32, 3), [2, 0, 1]
REPEATED_CALLS = b"X\x64\0\0\0" + bytes(100) + b"\x85q\1" + b"h\0h\1R" * 9 + b"."


def test_real_sample_has_the_published_first_pixels(shared):
    first, *_, test = read_files(shared / "data/cifar10_sample")
    assert (first.x[0, 0, 0].tolist(), test.x[0, 0, 0].tolist()) == ([59, 62, 63], [158, 112, 49])
    assert first.columns["label"][:8].tolist() == [6, 9, 9, 4, 1, 1, 2, 7]
    assert (first.split, first.class_names["label"][9]) == ("train", "truck")


def test_cifar_100_has_both_labels_with_their_names(tmp_path):
    files = {
        "train.bin": encode_cifar_binary(IMAGES, [0, 0, 1], LABELS),
        "coarse_label_names.txt": b"fish\r\nfruit\r\n",
        "fine_label_names.txt": b"ray\nshark\npear\n\n",
    }
    [part] = read_files(write_files(tmp_path, files))
    assert_array_equal(part.x, IMAGES)
    assert (part.label, part.columns["fine_label"].tolist()) == ("fine_label", LABELS)
    assert part.columns["coarse_label"].tolist() == [0, 0, 1]
    assert part.class_names["coarse_label"] == ["fish", "fruit"]


def test_first_pixels_equal_to_a_magic_number_are_read_as_cifar(tmp_path):
    images = IMAGES.copy()
    images[0, 0, :3, 0] = [0, 8, 1]
    [part] = read_files(
        write_file(tmp_path, "test_batch.bin", encode_cifar_binary(images, [0, 1, 2]))
    )
    assert_array_equal(part.x, images)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("labels", [LABELS, np.array(LABELS), list(np.array(LABELS))])
def test_pickled_batches_are_read_from_an_archive(tmp_path, protocol, labels):
    files = {
        "c/train": encode_cifar_pickle(
            IMAGES, protocol, fine_labels=labels, coarse_labels=[0, 0, 0]
        ),
        "c/meta": pickle.dumps({b"fine_label_names": [b"a", b"b", b"c"]}, protocol),
        "c/file.txt~": b"",
    }
    [part] = read_files(write_file(tmp_path, "cifar.tar.gz", gzip.compress(encode_tar(files))))
    assert_array_equal(part.x, IMAGES)
    assert part.columns["fine_label"].tolist() == LABELS
    assert part.class_names == {"fine_label": ["a", "b", "c"]}


def test_python_2_pickle_is_read(tmp_path):
    pixels = flatten_channels_first(IMAGES).tobytes()
    content = (
        b"\x80\x02}q\x01(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\n"
        b"K\x00\x85U\x01b\x87R(K\x01K\x03M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R"
        b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T"
        + struct.pack("<I", len(pixels))
        + pixels
        + b"tbU\x06labels](K\x02K\x00K\x01eu."
    )
    [part] = read_files(write_file(tmp_path, "data_batch_1", content))
    assert_array_equal(part.x, IMAGES)
    assert (part.split, part.columns["label"].tolist()) == ("train", LABELS)


def test_a_pickle_runs_no_code(tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    file = write_file(tmp_path, "data_batch_1", pickle.dumps({"data": DirectoryCreator()}))
    assert "mkdir" in get_read_error(file)
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("test_batch.bin", encode_cifar_binary(IMAGES, LABELS)[:-7], "truncated"),
        ("test_batch.bin", encode_cifar_binary(IMAGES, [0, 77, 0]), "record 2 has label 77"),
        ("test_batch", encode_cifar_pickle(IMAGES, labels=[0, 1]), "3 rows but 2 labels"),
        ("test_batch", encode_cifar_pickle(IMAGES, labels=LABELS)[:-50], "truncated"),
        ("test_batch", b"\x80\x04\x8e" + struct.pack("<Q", 1 << 50), "truncated"),
        ("test_batch", pickle.dumps({"data": np.array([None])}), "other than numbers"),
        ("test_batch", b"\x80\x02c_codecs\nencode\nq\0" + REPEATED_CALLS, "too many copies"),
        ("model.pkl", pickle.dumps([1, 2]), "not a CIFAR batch"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_error_names_the_cause(tmp_path, name, content, cause):
    assert cause in get_read_error(write_file(tmp_path, name, content))
