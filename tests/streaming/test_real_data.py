"""Full MNIST and a sample of CIFAR-10, from `batchwell add` to the client."""

import gzip

import numpy as np
import pytest

from soak.support import run_add_command

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def mnist(server, shared):
    run_add_command(server.store.root, "mnist", shared / "data/mnist", "--replace")
    return shared / "data/mnist"


def test_mnist_has_the_published_statistics_and_labels(client, mnist):
    info = client.info("mnist")
    assert [split["rows"] for split in info["splits"].values()] == [55_000, 5_000, 10_000]
    assert np.allclose([info["stats"]["mean"], info["stats"]["std"]], [[33.332771], [78.590144]])
    counts = [980, 1135, 1032, 1010, 982, 892, 958, 1028, 974, 1009]
    assert info["splits"]["test"]["class_counts"] == counts
    y, index = client.arrays("mnist", "test", fields=("y", "index"))
    assert y[:10].tolist() == [7, 2, 1, 0, 4, 1, 4, 9, 5, 9]
    assert index.tolist() == list(range(60_000, 70_000))
    x, _ = client.arrays("mnist", "train+val", normalize="unit", dtype="float64")
    assert np.allclose([x.mean(), x.std()], [0.1306605, 0.3081078], atol=1e-7)


def test_mnist_epoch_contains_each_row_once_with_its_label(client, mnist):
    def read_idx(name, header_bytes):
        return np.frombuffer(
            gzip.decompress((mnist / name).read_bytes()), np.uint8, offset=header_bytes
        )

    images = read_idx("train-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28, 1)
    labels = read_idx("train-labels-idx1-ubyte.gz", 8)
    train = client.batches("mnist", batch_size=128, normalize="none", fields=("x", "y", "index"))
    x, y, index = map(np.concatenate, zip(*train, strict=True))
    assert np.array_equal(np.sort(index), np.arange(55_000))
    assert np.array_equal(x, images[index])
    assert np.array_equal(y, labels[index])


def test_cifar_has_the_published_first_pixels_and_labels(server, client, shared):
    run_add_command(
        server.store.root, "cifar10_sample", shared / "data/cifar10_sample", "--replace"
    )
    x, y, index = client.arrays(
        "cifar10_sample", "train+val+test", normalize="none", fields=("x", "y", "index")
    )
    x, y = x[index.argsort()], y[index.argsort()]
    assert (x[0, 0, 0].tolist(), x[4000, 0, 0].tolist()) == ([59, 62, 63], [158, 112, 49])
    assert y[:8].tolist() == [6, 9, 9, 4, 1, 1, 2, 7]
    assert y[4000:4008].tolist() == [3, 8, 8, 0, 6, 6, 1, 6]
