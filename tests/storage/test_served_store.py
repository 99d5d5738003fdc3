"""Changes to the store under a running server."""

import json

import numpy as np
import pytest

from batchwell import BatchwellError
from tests.storage.support import flip_bit
from tests.support import fetch_batch, make_dataset, parse_problem, send_get_request

pytestmark = pytest.mark.slow

X = np.random.default_rng(0).integers(0, 256, (3000, 400), np.uint8)  # Large enough to be mapped.


def open_endless_stream(client, name):
    options = {"normalize": "none", "fields": ("x", "index"), "repeat": True, "cache": False}
    return iter(client.batches(name, batch_size=1000, **options))


def check_batches(batches, batch_count):
    for _ in range(batch_count):
        x, index = next(batches)
        np.testing.assert_array_equal(x, X[index])


def test_stream_and_fingerprint_keep_their_version_until_it_is_pruned(server, client, serve):
    name = serve(X, np.arange(len(X)) % 2)
    old_fingerprint = client.info(name)["fingerprint"]
    batches = open_endless_stream(client, name)
    check_batches(batches, 1)
    server.store.save(make_dataset(name, [[7]], [0]), replace=True)
    check_batches(batches, 100)

    url = f"{server.url}/v1/datasets/{name}"
    assert fetch_batch(f"{url}/batch")["x"].shape == (1, 1)
    assert fetch_batch(f"{url}/batch?fingerprint={old_fingerprint}")["x"].shape[1] == 400
    server.store.prune(name)
    assert (
        parse_problem(send_get_request(f"{url}/batch?fingerprint={old_fingerprint}"))[0]
        == "fingerprint_mismatch"
    )


@pytest.mark.parametrize("file_name", ["x.npy", "lines.npy"])
def test_damage_in_mid_stream_is_an_error_until_the_file_is_restored(
    server, client, serve, file_name
):
    name = serve(X, np.arange(len(X)) % 2)
    [path] = server.store.root.glob(f"{name}/rows-*/{file_name}")
    batches = open_endless_stream(client, name)
    check_batches(batches, 1)
    flip_bit(path)
    with pytest.raises(BatchwellError) as raised:
        check_batches(batches, 10_000)
    assert raised.value.code == "dataset_unavailable"

    url = f"{server.url}/v1/datasets/{name}"
    assert parse_problem(send_get_request(f"{url}/batch"))[0] == "dataset_unavailable"
    assert json.loads(send_get_request(url).data)["status"] == "unavailable"
    flip_bit(path)
    check_batches(open_endless_stream(client, name), 3)
