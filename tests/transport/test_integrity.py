"""Corruption in transit, and errors in the middle of a stream."""

import random
from itertools import repeat

import pytest

from batchwell import BatchwellError, Client
from batchwell._core import wire
from batchwell._transport import retry
from soak.proxy import Fault
from soak.support import hash_batches
from tests.transport.support import create_response, open_faulty_stream

pytestmark = pytest.mark.slow

DATASET = "mnist_sample", "test[:200]"


def create_stream_response(*frames):
    body = b"".join(buffer for frame in frames for buffer in wire.encode_frame(frame))
    return create_response(200, f"Content-Type: {wire.MEDIA_TYPE}", body=body)


def test_no_flipped_bit_reaches_the_loop_or_the_cache(proxy, client, sleeps, tmp_path):
    expected = hash_batches(client.batches(*DATASET))
    rng = random.Random(0)
    for run in range(60):
        compress = run % 3 == 0
        # A third of the flips are in the HTTP headers or the first frames' metadata.
        offset = rng.randrange(rng.choice([600, 25_000, 25_000 if compress else 150_000]))
        options = {"cache": run % 2 == 0, "cache_dir": tmp_path / str(run), "compress": compress}
        # With the cache, indexes arrive on one connection and rows on a second.
        faults = [Fault("flip", offset)] * (2 if options["cache"] else 1)
        batches = open_faulty_stream(proxy, faults, *DATASET, timeout=1, **options)
        assert hash_batches(batches) == expected, offset
        assert hash_batches(batches) == expected, offset
    assert len(sleeps) >= 55  # A flip in a header such as Date needs no retry.


def test_no_flipped_bit_reaches_the_statistics(proxy, client, sleeps):
    expected = hash_batches(client.batches("iris", seed=0, cache=False))
    proxied = Client(proxy.url, timeout=1)
    proxied.datasets()
    for offset in [9, 11, *range(200, 900, 23)]:
        proxied.close()
        proxy.faults = iter([Fault("flip", offset)])
        assert hash_batches(proxied.batches("iris", seed=0, cache=False)) == expected


def test_response_to_another_query_is_retried(proxy, client, sleeps):
    header = {"type": "header", "query_checksum": wire.compute_checksum({"seed": "1"})}
    batches = open_faulty_stream(proxy, [create_stream_response(header)])
    assert hash_batches(batches) == hash_batches(client.batches("iris", seed=0))
    assert len(sleeps) == 1


def test_persistent_corruption_is_raised_before_retry_for(proxy, sleeps):
    with pytest.raises(BatchwellError, match="corrupt") as error:
        list(open_faulty_stream(proxy, repeat(create_response(200, body=b"<html>Hello</html>"))))
    assert error.value.code == "bad_response"
    assert len(sleeps) == retry.MAX_CORRUPT_RESPONSES - 1


@pytest.fixture
def error_response(client):
    header = {"type": "header", "fingerprint": client.info("iris")["fingerprint"]}
    error = {"type": "error", "code": "dataset_unavailable", "detail": "x.npy is damaged."}
    return create_stream_response(header, error)


def test_error_frame_is_raised_at_once(proxy, sleeps, error_response):
    with pytest.raises(BatchwellError, match=r"x\.npy is damaged") as error:
        list(open_faulty_stream(proxy, repeat(error_response)))
    assert error.value.code == "dataset_unavailable"
    assert not sleeps


def test_error_frame_fails_over_to_another_replica(proxy, server, client, sleeps, error_response):
    expected = hash_batches(client.batches("iris", seed=0))
    replicated = Client([proxy.url, server.url])
    batches = replicated.batches("iris", seed=0)
    replicated.close()
    replicated._replicas._current_index = 0
    proxy.faults = iter([error_response])
    assert hash_batches(batches) == expected
    assert next(proxy.faults, None) is None
    assert not sleeps
