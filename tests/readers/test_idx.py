import gzip
import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.readers.samples import (
    IDX_TYPE_CODES,
    encode_idx,
    get_read_error,
    make_noise,
    read_files,
    write_file,
    write_files,
)

IMAGES, LABELS = make_noise(4, 3, 5), np.array([1, 0, 2, 1], np.uint8)


@pytest.mark.parametrize("dtype", IDX_TYPE_CODES)
def test_every_dtype_is_converted_to_native_byte_order(tmp_path, dtype):
    images = IMAGES.astype(dtype)
    [part] = read_files(write_file(tmp_path, "images", encode_idx(images)))
    assert part.x.dtype == dtype
    assert_array_equal(part.x, images[..., None])


@pytest.mark.parametrize(
    "files",
    [
        {"t10k-images-idx3-ubyte.gz": gzip.compress},
        {"t10k-images-idx3-ubyte.gz": bytes},
        {"t10k-images.idx3-ubyte": bytes},
        {"t10k-images-idx3-ubyte": gzip.compress},
        {"t10k-images-idx3-ubyte": bytes, "t10k-images-idx3-ubyte.gz": gzip.compress},
        {"t10k-images.idx3-ubyte": bytes, "t10k-images-idx3-ubyte/t10k-images-idx3-ubyte": bytes},
    ],
    ids=["gzip", "browser", "7-zip", "renamed", "torchvision", "kaggle"],
)
def test_compressed_and_renamed_copies_are_read_once(tmp_path, files):
    [part] = read_files(
        write_files(
            tmp_path, {name: compress(encode_idx(IMAGES)) for name, compress in files.items()}
        )
    )
    assert_array_equal(part.x[..., 0], IMAGES)


def test_label_file_has_no_x(tmp_path):
    [part] = read_files(write_file(tmp_path, "train-labels-idx1-ubyte", encode_idx(LABELS)))
    assert (part.x, part.label) == (None, "label")
    assert_array_equal(part.columns["label"], LABELS)


def test_emnist_is_transposed_and_its_sets_are_not_mixed(tmp_path):
    files = {"emnist-letters-train-images-idx3-ubyte": encode_idx(IMAGES)}
    [part] = read_files(write_files(tmp_path, files | {"emnist-letters-mapping.txt": b"1 65 97\n"}))
    assert_array_equal(part.x[..., 0], IMAGES.swapaxes(1, 2))
    write_files(tmp_path, {"emnist-digits-train-images-idx3-ubyte": encode_idx(IMAGES)})
    assert "digits, letters" in get_read_error(tmp_path)


def test_qmnist_table_gives_its_first_column(shared):
    [table], [plain] = (
        read_files(file) for file in sorted((shared / "files/idx/qmnist").iterdir())
    )
    assert len(table.columns["label"]) == 60_000
    assert_array_equal(table.columns["label"], plain.columns["label"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (encode_idx(IMAGES)[:-1], "truncated"),
        (encode_idx(IMAGES)[:9], "header"),
        (encode_idx(IMAGES) + b"x", "needs 60 bytes"),
        (gzip.compress(encode_idx(IMAGES))[:-12], "truncated"),
        (b"\n<!DOCTYPE html><title>Moved</title>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1", "LFS"),
        (b"1111111111111111\xb9\x0f", "not an IDX file"),
        (struct.pack(">HBB3I", 0, 8, 3, *[2**32 - 1] * 3), "needs"),
        (encode_idx(IMAGES[:0]), "no values"),
        (b"", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_error_names_the_file_and_cause(tmp_path, content, cause):
    message = get_read_error(write_files(tmp_path, {"train-images-idx3-ubyte.gz": content}))
    assert "train-images-idx3-ubyte.gz" in message
    assert cause in message
