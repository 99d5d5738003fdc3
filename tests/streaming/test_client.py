"""NumPy loops against a real server."""

import math
import subprocess
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

from batchwell import BatchwellError, Client
from tests.support import fetch_batch

ALL_FIELDS = {"x": "x", "y": "y", "index": "index", "weight": "weight"}


def get_indexes(batches):
    return [index.tolist() for (index,) in batches]


def test_each_pass_is_the_next_epoch_even_after_break(client):
    def create_stream(**options):
        return client.batches("iris", seed=3, fields="index", **options)

    train = create_stream()
    first, _, third = get_indexes(train), next(iter(train)), get_indexes(train)
    assert [len(batch) for batch in first] == [32, 32, 26]
    assert len(train) == 3
    assert first == get_indexes(create_stream()) != third == get_indexes(create_stream(epoch=2))


def test_only_train_is_shuffled_by_default_with_a_random_seed(client):
    test = client.batches("iris", "test", fields="index")
    assert get_indexes(test) == get_indexes(test)
    unseeded = client.batches("iris", fields="index")
    assert unseeded.seed != client.batches("iris").seed
    assert get_indexes(unseeded) == get_indexes(
        client.batches("iris", fields="index", seed=unseeded.seed)
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shard": (1, 3), "augment": "crop:4,flip,cutout:8", "epoch": 2, "start": 77},
        {"classes": ["8", 3], "balance": True, "one_hot": True, "flatten": True},
        {"fold": (1, 5), "partition": "dirichlet:0.5:1/2", "dtype": "float16"},
        {"split": "val+test[:10%]", "remainder": "pad", "normalize": "unit"},
        {"repeat": True, "split": "val", "channels_first": True, "fit_on": "test"},
    ],
)
def test_batch_url_returns_the_batch_of_the_loop(client, options):
    train = client.batches("mnist_sample", batch_size=300, seed=1, fields=ALL_FIELDS, **options)
    for epoch in range(options.get("epoch", 0), 3)[: 1 if "repeat" in options else 2]:
        for step, batch in enumerate(islice(train, 20)):
            url = train.url(step, epoch)
            assert "seed=1" in url
            assert "fingerprint=" in url
            for field, array in fetch_batch(url).items():
                np.testing.assert_array_equal(batch[field], array, strict=True)


def test_augmentation_is_the_same_for_any_batch_size_and_shard_count(client):
    def read_images(**options):
        batches = client.batches(
            "mnist_sample", "val", seed=0, augment="crop:4,flip", fields=("index", "x"), **options
        )
        return {i: x.tobytes() for batch in batches for i, x in zip(*batch, strict=True)}

    assert (
        read_images(batch_size=7, shard=(0, 2)) | read_images(batch_size=7, shard=(1, 2))
        == read_images()
    )


def test_retained_batches_are_unchanged_and_writable(client):
    train = client.batches("mnist_sample", batch_size=500, fields=("x", "index"))
    retained = [(x, x.copy()) for _ in range(2) for x, _ in islice(train, 0, None, 4)]
    assert all(np.array_equal(x, copy) and x.flags.writeable for x, copy in retained)


def test_arrays_returns_a_split_in_stored_order(client):
    x, y, index = client.arrays("mnist_sample", fields=("x", "y", "index"))
    assert (x.shape, x.dtype, y.dtype) == ((5000, 28, 28, 1), np.float32, np.int32)
    assert y[:10].tolist() == [5, 0, 4, 1, 9, 2, 1, 3, 1, 4]
    assert index.tolist() == client.rows("mnist_sample")["index"].tolist() == list(range(5000))
    assert np.allclose([x.mean(dtype=float), x.std(dtype=float)], [0, 1], atol=1e-6)


@pytest.mark.parametrize("size", [None, 1000])
@pytest.mark.parametrize("remainder", ["keep", "drop"])
def test_batch_size_is_capped_at_the_split_size(client, size, remainder):
    [(x, _)] = client.batches("iris", "test", batch_size=size, remainder=remainder)
    assert x.shape == (30, 4)


def test_class_name_may_contain_a_comma_or_be_numeric(client, serve):
    name = serve(np.eye(3), [0, 1, 2], classes=["1", "a,b", "0"])
    for classes, rows in ([["0", "a,b"], [1, 2]], [[2], [2]]):
        assert client.arrays(name, classes=classes, fields="index")[0].tolist() == rows
    with pytest.raises(BatchwellError, match="could be the class named '0'"):
        client.arrays(name, classes=[0])


@pytest.mark.parametrize("route", ["/v1", "/v1/datasets", "/v1/datasets/iris"])
def test_url_with_a_route_is_rejected(server, route):
    with pytest.raises(BatchwellError, match=f"{server.url}{route}.*ends before /v1"):
        Client(server.url + route).batches("iris")


def test_unlabelled_rows_have_no_y(client, serve):
    name = serve(np.eye(3), [0, 1, -1], splits={"train": [0, 1], "unlabelled": [2]})
    with pytest.raises(BatchwellError) as error:
        client.batches(name, "unlabelled")
    assert error.value.code == "no_labels"
    assert client.arrays(name, "unlabelled", fields=("x",))[0].shape == (1, 3)


def test_float_target_stays_float32(client, serve):
    _, y = client.arrays(serve(np.eye(2), [0.5, -2.0]))
    assert (y.dtype, y.tolist()) == (np.float32, [0.5, -2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "mnsit_sample"}, "Did you mean 'mnist_sample'"),
        ({"name": "./data/iris.csv"}, "batchwell add"),
        ({"split": "tarin"}, "Did you mean 'train'"),
        ({"shufle": True}, "Did you mean 'shuffle'"),
        ({"batch_size": 0}, "batch_size=0"),
        ({"batch_size": 10**9, "repeat": True}, "past the limit of 2 GiB"),
        ({"normalize": True}, "'standard', 'global', 'unit' or 'none'"),
        ({"normalize": None}, "'standard', 'global', 'unit' or 'none'"),
        ({"drop_last": True}, "Did you mean 'remainder'"),
        ({"augment": ["crop:4", "flip"]}, "crop:4,flip,cutout:8"),
        ({"epochs": 3}, "no count of epochs"),
        ({"repeat": 1}, "no count of epochs"),
        ({"split": "all"}, r"Use train\+val\+test"),
        ({"shard": (0, 2)}, "the same seed="),
        ({"remainder": "pad"}, '"weight": "weight"'),
        ({"fields": ("x", "label")}, "Unknown field 'label'"),
        ({"fields": 5}, "fields takes"),
        ({"fields": ()}, "fields takes"),
        ({"fingerprint": "abc"}, "fingerprint"),
        ({"transform": "flip"}, "augment="),
        ({"decode": "gpu"}, "decode takes"),
        ({"num_threads": 0}, "num_threads"),
        ({"cache_dir": "directory"}, r"argument of Client\(\)"),
    ],
)
def test_invalid_option_raises_immediately_with_its_cause(client, options, message):
    with pytest.raises(BatchwellError, match=message):
        client.batches(**{"name": "iris"} | options)


@pytest.mark.parametrize("cache", ["/some/directory", Path("directory"), "yes", 5])
def test_cache_directory_is_rejected_as_the_cache_option(client, cache):
    with pytest.raises(BatchwellError, match="cache_dir") as error:
        client.batches("iris", cache=cache)
    assert error.value.code == "bad_option"


@pytest.mark.parametrize("name", ["batch_size", "remainder", "repeat", "start", "transform"])
def test_arrays_rejects_arguments_of_batches(client, name):
    with pytest.raises(BatchwellError, match=f"{name} applies only to batches"):
        client.arrays("iris", **{name: 1})


def test_indexing_a_stream_suggests_to_torch(client):
    with pytest.raises(BatchwellError, match="to_torch"):
        client.batches("iris")[0]


def test_repeating_stream_has_no_length(client):
    train = client.batches("iris", repeat=True)
    with pytest.raises(TypeError, match="steps_per_epoch"):
        len(train)
    assert train.steps_per_epoch == 3


@pytest.mark.slow
def test_interpreter_exits_with_an_open_iterator(server):
    program = f"""
import batchwell, threading
loop = iter(batchwell.Client("{server.url}").batches("mnist_sample", repeat=True, num_threads=2))
next(loop)
assert threading.active_count() > 1
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=30)


@pytest.mark.parametrize(
    ("name", "numpy_value", "python_value"),
    [
        ("seed", np.int64(2**62 + 1), 2**62 + 1),
        ("seed", np.uint64(2**64 - 1), 2**64 - 1),
        ("classes", np.array([2, 0]), [2, 0]),
        ("dtype", np.float16, "float16"),
        ("dtype", np.dtype("float64"), "float64"),
    ],
)
def test_numpy_option_values_equal_python_values(client, name, numpy_value, python_value):
    urls = {
        client.batches("iris", **{"seed": 0, name: value}).url(0)
        for value in (numpy_value, python_value)
    }
    assert len(urls) == 1


def test_unordered_set_of_classes_is_rejected(client):
    with pytest.raises(BatchwellError, match="a set has no order"):
        client.batches("iris", classes={"setosa", "virginica"})


@pytest.mark.parametrize("number", [-1, 1.5, "1", np.arange(2)])
def test_step_and_position_must_be_non_negative_integers(client, number):
    train = client.batches("iris")
    for method in (train.url, train.state_dict):
        with pytest.raises(BatchwellError, match="must be a whole number from 0"):
            method(number)


@pytest.mark.parametrize(
    "arguments",
    [
        {"cache_size": "large"},
        {"cache_size": -1},
        {"cache_dir": 5},
        {"timeout": None},
        {"retry_for": "3"},
        {"url": 8000},
        {"url": [None]},
        {"token": b"a"},
    ],
)
def test_invalid_client_argument_is_named(arguments):
    with pytest.raises(BatchwellError, match=next(iter(arguments))):
        Client(**arguments)


@pytest.mark.parametrize("seconds", [math.inf, np.float32(5), np.int64(5)])
def test_durations_accept_any_real_type(server, seconds):
    assert Client(server.url, timeout=seconds, retry_for=seconds).info("iris")["name"] == "iris"


@pytest.mark.parametrize("fold", [5, "5", (5,), (0, 1, 2)])
def test_fold_must_be_a_pair(client, fold):
    with pytest.raises(BatchwellError, match="give two numbers"):
        client.batches("iris", fold=fold)


@pytest.mark.parametrize("options", [{}, {"balance": True}, {"classes": [1, 7], "balance": True}])
def test_rows_has_the_order_of_arrays(client, options):
    (index,) = client.arrays("mnist_sample", fields=("index",), shuffle=None, **options)
    assert np.array_equal(client.rows("mnist_sample", **options)["index"], index)


def test_protocol_mismatch_is_reported(client, monkeypatch):
    monkeypatch.setattr("batchwell._core.wire.PROTOCOL", 0)
    with pytest.raises(BatchwellError, match="uses protocol 1"):
        client.arrays("iris")
