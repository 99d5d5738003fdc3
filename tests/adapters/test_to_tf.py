import gc
import platform
import signal
import threading
import time
from itertools import islice

import numpy as np
import pytest

from batchwell import BatchwellError, Client
from tests.adapters.support import flatten, get_row_numbers, read_passes, run_ranks, start_program
from tests.support import fetch_batch, require_module, run_server, send_get_request

pytestmark = pytest.mark.slow
tf = require_module("tensorflow")

ALL_FIELDS = {name: name for name in ("x", "y", "index", "weight")}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": None, "normalize": "global", "flatten": True, "one_hot": True},
        {"remainder": "drop", "dtype": "float16", "channels_first": True},
        {"remainder": "pad", "shard": (2, 3), "normalize": "none"},
        {"shard": (0, 4), "batch_size": 25, "normalize": "unit"},
        {"split": "train[:803]", "shard": (3, 4), "batch_size": 25, "epoch": 7, "start": 1},
        {"repeat": True, "shard": (1, 2), "dtype": "float64"},
        {"classes": (3, 5), "balance": True, "batch_size": 7},
        {"split": "val", "fold": (1, 20)},
        {"partition": "dirichlet:0.5:1/3"},
        {"augment": "crop:4,flip,cutout:8", "shard": (1, 2)},
    ],
    ids=str,
)
def test_equals_the_numpy_loop_and_the_batch_route(client, options):
    def open_mnist():
        defaults = {"split": "train[:203]", "batch_size": 32, "seed": 3, "fields": ALL_FIELDS}
        return client.batches("mnist_sample", **defaults | options)

    train = open_mnist()
    dataset, expected = open_mnist().to_tf(), list(islice(train, 9))
    actual = list(islice(dataset.as_numpy_iterator(), 9))
    assert len(actual) == len(expected) > 0
    for step, (batch, expected_batch) in enumerate(zip(actual, expected, strict=True)):
        served = fetch_batch(train.url(step, options.get("epoch", 0)))
        for field in ALL_FIELDS:
            np.testing.assert_array_equal(batch[field], expected_batch[field], strict=True)
        for field in ("x", "y", "index"):
            np.testing.assert_array_equal(batch[field], served[field], strict=True)


def test_shapes_and_cardinality_are_known_before_the_first_batch(client, monkeypatch):
    def create_dataset(split="train", **options):
        return client.batches("mnist_sample", split, batch_size=64, **options).to_tf()

    spec = tf.TensorSpec((None, 28, 28, 1), tf.float32), tf.TensorSpec((None,), tf.int32)
    splits = (
        create_dataset(repeat=True),
        create_dataset("val"),
        create_dataset("test", shard=(1, 2)),
    )
    assert [split.element_spec for split in splits] == [spec] * 3
    assert [split.cardinality() for split in splits] == [tf.data.INFINITE_CARDINALITY, 8, 8]
    dropped = create_dataset(remainder="drop")
    assert (dropped.element_spec[0].shape, len(dropped)) == ((64, 28, 28, 1), 78)
    one_device = tf.config.list_logical_devices()[:1]
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda: one_device)
    padded = create_dataset(remainder="pad", fields=ALL_FIELDS)
    assert (padded.element_spec["weight"].shape, len(padded)) == ((64,), 79)


def test_each_pass_is_the_next_epoch_also_after_take(open_stream):
    first, second, third = read_passes(open_stream(), 3)
    dataset = open_stream().to_tf()
    assert get_row_numbers(dataset.take(2)) == first[:2]
    assert read_passes(dataset.prefetch(2), 2) == [second, third]


def test_a_custom_loop_resumes_at_what_it_consumed(open_stream):
    first, second = read_passes(open_stream(), 2)
    train = open_stream()
    position, _ = list(islice(train.to_tf(positions=True).prefetch(4), 2))[-1]
    with pytest.raises(BatchwellError, match="positions=True"):
        train.state_dict()

    resumed = open_stream(seed=None, batch_size=4)
    dataset = resumed.to_tf()
    resumed.load_state_dict(train.state_dict(position))
    assert [flatten(epoch) for epoch in read_passes(dataset, 2)] == [
        flatten(first[2:]),
        flatten(second),
    ]


def test_a_third_field_that_keras_would_take_for_weights_is_rejected(open_stream):
    with pytest.raises(BatchwellError, match="sample weights"):
        open_stream(fields=("x", "y", "index")).to_tf()


def test_server_error_keeps_its_message(server, client, serve):
    name = serve(np.ones((4, 1), "float32"), [0, 1, 0, 1])
    dataset = client.batches(name).to_tf()
    server.store.remove(name)
    with pytest.raises(tf.errors.OpError, match=rf"BatchwellError: .*{name}"):
        list(dataset)


def create_two_views(batch, rng):
    x, y = batch
    views = np.stack([x + rng.normal(size=x.shape).astype("float32") for _ in range(2)])
    return {"views": views, "targets": [y, y[::-1]], "mix": rng.random()}


@pytest.mark.parametrize("positions", [False, True])
def test_signature_follows_transform(open_stream, positions):
    dataset = open_stream(transform=create_two_views).to_tf(positions=positions)
    if positions:
        dataset = dataset.map(lambda position, batch: batch)
    assert dataset.element_spec == {
        "views": tf.TensorSpec((None, None, 1), tf.float32),
        "targets": (tf.TensorSpec((None,), tf.int32),) * 2,
        "mix": tf.TensorSpec((), tf.float64),
    }
    train = open_stream(transform=create_two_views)
    for _ in range(2):
        np.testing.assert_equal(list(dataset.as_numpy_iterator()), list(train))


def test_dataset_without_x_yields_dicts_of_stored_dtypes(client, serve, mirrored):
    fields = {"ids": np.arange(60, dtype="uint16").reshape(20, 3), "score": np.arange(20) / 2}
    name = serve(fields=fields)
    train, expected = (client.batches(name, batch_size=8, seed=0) for _ in range(2))
    assert train.shape is None
    for batch, expected_batch in zip(train.to_tf(), expected, strict=True):
        for key in fields:
            np.testing.assert_array_equal(batch[key].numpy(), expected_batch[key], strict=True)
    steps = map(mirrored.experimental_local_results, train.distribute(mirrored))
    assert sorted(np.concatenate([part["ids"][:, 0] for part in flatten(steps)])) == [
        *range(0, 60, 3)
    ]


def count_open_streams(server):
    lines = send_get_request(f"{server.url}/metrics").data.decode().splitlines()
    return next(
        float(line.split()[1]) for line in lines if line.startswith("batchwell_open_streams ")
    )


# A cache that is filling may download rows on a second connection.
@pytest.mark.parametrize(("cache", "stream_counts"), [(False, {1}), (True, {1, 2})])
def test_leaving_early_frees_the_thread_and_the_connection(data_dir, cache, stream_counts):
    def count_resources():
        return sum(t.name == "batchwell" for t in threading.enumerate()), count_open_streams(server)

    def wait_until_released():
        deadline = time.monotonic() + 20
        while count_resources() != (0, 0) and time.monotonic() < deadline:
            time.sleep(0.02)
        return count_resources() == (0, 0)

    # A server for this test only, because TensorFlow may keep the readers of other tests alive.
    with run_server(data_dir) as server, Client(server.url) as client:
        gc.collect()
        assert wait_until_released()
        dataset = client.batches("mnist_sample", repeat=True, cache=cache).to_tf()
        for _ in dataset:
            thread_count, stream_count = count_resources()
            assert thread_count > 0 and stream_count in stream_counts
            break
        assert wait_until_released()


def test_ctrl_c_ends_a_wait_for_the_server_and_python_exits(server, data_dir):
    with (
        run_server(data_dir) as stopped_server,
        start_program("interrupted_wait.py", stopped_server.url, server.url) as child,
    ):
        assert child.stdout.readline() == "ready\n"
        stopped_server.stop()
        child.stdin.close()
        for loop in ("to_tf", "reader"):
            assert "Retrying" in child.stdout.readline()
            child.send_signal(signal.SIGINT)
            assert child.stdout.readline() == f"{loop} interrupted\n"
        assert child.wait(timeout=20) == 0


def test_a_position_may_be_kept_in_a_variable(open_stream):
    assert open_stream().state_dict(tf.Variable(20, dtype=tf.int64))["start"] == 20


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_freed_tensors_cause_no_page_faults_after_from_generator(server):
    [fault_count] = run_ranks("page_faults.py", 1, server.url)
    assert fault_count < 256
