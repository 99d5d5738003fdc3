import gzip
import hashlib
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from batchwell import BatchwellError
from batchwell_service.builtin import BUILTINS, load_embedded, obtain_builtin
from batchwell_service.builtin.sources import IDX_FILES, Builtin, PublishedFile
from batchwell_service.builtin.verifying import ComponentCollector
from batchwell_service.settings import Settings
from tests.readers.samples import (
    encode_cifar_binary,
    encode_idx,
    encode_npz,
    encode_tar,
    encode_zip,
    make_noise,
    write_files,
)
from tests.support import read_field, require_module

pytestmark = pytest.mark.slow

X, Y = make_noise(9, 4, 4), np.arange(9, dtype=np.uint8) % 2
UNCOMPRESSED = dict(zip(IDX_FILES, map(encode_idx, [X[:6], Y[:6], X[6:], Y[6:]]), strict=True))
COMPRESSED = {name: gzip.compress(content) for name, content in UNCOMPRESSED.items()}
TRAIN_IMAGES = IDX_FILES[0]


def compute_sha256(content):
    return hashlib.sha256(content).hexdigest()


@pytest.fixture
def register_tiny(monkeypatch):
    """Return a function that registers `tiny` as a built-in with the layout of MNIST."""

    def register_tiny(*mirrors, by_content=True):
        components = tuple(
            (
                PublishedFile(
                    n,
                    compute_sha256(COMPRESSED[n]),
                    mirrors,
                    compute_sha256(UNCOMPRESSED[n]) if by_content else None,
                ),
            )
            for n in IDX_FILES
        )
        monkeypatch.setitem(BUILTINS, "tiny", Builtin("Noise", None, ("a", "b"), 2, components))

    return register_tiny


def load_builtin(name, *paths, progress=False, **settings):
    return obtain_builtin(name, paths, Settings(**settings), progress=progress)


def assert_is_tiny(dataset):
    assert_array_equal(read_field(dataset, "x")[..., 0], X)
    assert_array_equal(read_field(dataset, "y"), Y)
    assert [rows.tolist() for rows in dataset.splits.values()] == [[0, 1, 2, 3], [4, 5], [6, 7, 8]]


def test_embedded_datasets_need_no_heavy_import():
    program = (
        "import sys; from batchwell_service.builtin import load_embedded; load_embedded('iris');"
        "print(*{'pooch', 'PIL', 'duckdb', 'requests'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program]).strip() == b""


def test_iris_is_corrected_stratified_and_interleaved():
    iris = load_embedded("iris")
    assert_allclose(
        read_field(iris, "x").mean(0, float), [5.843333, 3.057333, 3.758000, 1.199333], atol=1e-6
    )
    assert [split.class_counts for split in iris.info.splits.values()] == [
        [30] * 3,
        *[[10] * 3] * 2,
    ]
    assert sorted(iris.members) == list(range(150))
    assert read_field(iris, "y")[iris.splits["train"][:9]].tolist() == [0, 1, 2] * 3
    assert iris.groups[142] == 101
    assert iris.info.leaks.shared_rows == {}
    assert iris.info.fingerprint == "92e1c16a7d858880"


def test_iris_equals_scikit_learns():
    expected, actual = require_module("sklearn.datasets").load_iris(), load_embedded("iris")
    assert_array_equal(read_field(actual, "x"), expected.data.astype(np.float32))
    assert_array_equal(read_field(actual, "y"), expected.target)


def test_mnist_has_published_splits_and_contains_the_sample(shared):
    mnist, sample = load_builtin("mnist", shared / "data/mnist"), load_embedded("mnist_sample")
    assert [(rows[0], len(rows)) for rows in mnist.splits.values()] == [
        (0, 55_000),
        (55_000, 5000),
        (60_000, 10_000),
    ]
    assert_allclose(mnist.info.x_stats.mean + mnist.info.x_stats.std, [33.332771, 78.590144])
    assert read_field(mnist, "y")[60_000:60_005].tolist() == [7, 2, 1, 0, 4]
    first_rows = np.r_[:5500, 60_000:61_000]
    assert_array_equal(read_field(sample, "x"), read_field(mnist, "x")[first_rows])
    assert_array_equal(read_field(sample, "y"), read_field(mnist, "y")[first_rows])
    assert [len(rows) for rows in sample.splits.values()] == [5000, 500, 1000]


def test_an_official_download_has_the_listed_checksum(shared):
    file = shared / "files/idx/official" / IDX_FILES[3]
    assert BUILTINS["mnist"].components[3][0].sha256 == compute_sha256(file.read_bytes())
    assert ComponentCollector("mnist").add_file(file)


@pytest.mark.parametrize(
    "files",
    [
        COMPRESSED,
        UNCOMPRESSED,
        {f"MNIST/raw/{name[:-3]}": content for name, content in UNCOMPRESSED.items()}
        | {
            f"FashionMNIST/raw/{TRAIN_IMAGES}": encode_idx(X),
            f"KMNIST/raw/{TRAIN_IMAGES}": b"<html>",
        },
        {
            "datasets/mnist.npz": encode_npz(
                x_test=X[6:], x_train=X[:6], y_train=Y[:6], y_test=Y[6:]
            )
        },
        {"mnist.zip": encode_zip(UNCOMPRESSED)},
    ],
    ids=["published", "unpacked", "torchvision", "keras", "zip"],
)
def test_local_copy_is_verified_and_read(tmp_path, register_tiny, files):
    register_tiny()
    assert_is_tiny(load_builtin("tiny", write_files(tmp_path, files)))


@pytest.mark.parametrize(
    ("name", "files", "by_content"),
    [
        ("tiny", COMPRESSED | {TRAIN_IMAGES: encode_idx(X[:6] ^ 1)}, True),
        ("tiny", COMPRESSED | {IDX_FILES[1]: encode_idx(Y[:6].astype("i4") + 256)}, True),
        ("tiny", {TRAIN_IMAGES: COMPRESSED[TRAIN_IMAGES]}, True),
        ("tiny", UNCOMPRESSED, False),
        ("mnist", COMPRESSED, True),
        ("cifar10", {"test_batch.bin": encode_cifar_binary(make_noise(1, 32, 32, 3), [0])}, True),
        ("iris", {"iris.csv": b"1,2\n"}, True),
    ],
)
def test_other_data_needs_another_name(tmp_path, register_tiny, name, files, by_content):
    register_tiny(by_content=by_content)
    with pytest.raises(BatchwellError, match="Use another name"):
        load_builtin(name, write_files(tmp_path, files))


@pytest.mark.parametrize("given", ["", "cifar-target", "cifar-target/c", "cifar-target_archive"])
def test_archive_is_found_under_its_keras_name(tmp_path, monkeypatch, given):
    images = make_noise(4, 32, 32, 3)
    files = {
        "c/test.bin": encode_cifar_binary(images[3:], [0], [1]),
        "c/train.bin": encode_cifar_binary(images[:3], [0, 0, 0], [0, 1, 0]),
        "c/fine_label_names.txt": b"ray\nshark\n",
    }
    archive = gzip.compress(encode_tar(files))
    components = ((PublishedFile("c.tar.gz", compute_sha256(archive), ()),),)
    monkeypatch.setitem(BUILTINS, "tiny", Builtin("Noise", None, (), 1, components))
    write_files(write_files(tmp_path, {"cifar-target_archive": archive}) / "cifar-target", files)

    dataset = load_builtin("tiny", tmp_path / given)
    assert_array_equal(read_field(dataset, "x"), images)
    assert (read_field(dataset, "y").tolist(), dataset.info.classes) == (
        [0, 1, 0, 1],
        ["ray", "shark"],
    )
    assert [rows.tolist() for rows in dataset.splits.values()] == [[0, 1], [2], [3]]
