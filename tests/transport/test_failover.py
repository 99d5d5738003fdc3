"""Retries on one server, and fail-over between replicas."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from itertools import islice, repeat

import numpy as np
import pytest
import zstandard

from batchwell import BatchwellError, Client
from batchwell._transport import replica
from batchwell_service.server.process import find_free_port
from soak.proxy import Fault, FaultProxy
from soak.support import TOKEN, create_endless_batches, hash_batches, wait_until
from tests.support import make_dataset, require_module
from tests.transport.support import create_response, open_faulty_stream

pytestmark = pytest.mark.slow

ROWS = np.arange(400, dtype=np.float32).reshape(100, 4)
LABELS = np.arange(100) % 2


@pytest.mark.parametrize("status", [429, 502, 503, 504])
def test_retryable_status_is_retried_with_one_warning(proxy, client, sleeps, caplog, status):
    batches = open_faulty_stream(proxy, [create_response(status)] * 5)
    assert hash_batches(batches) == hash_batches(client.batches("iris", seed=0))
    [message] = caplog.messages
    assert len(sleeps) == 5
    assert f"responded with {status}" in message and "600 s" in message


@pytest.mark.parametrize("status", [301, 400, 403, 404, 500])
def test_other_status_is_not_retried(proxy, sleeps, status):
    with pytest.raises(BatchwellError, match=f"responded with {status}"):
        list(open_faulty_stream(proxy, [create_response(status)]))
    assert not sleeps


def test_replica_that_responds_with_500_is_skipped(proxy, server, sleeps):
    proxy.faults = repeat(create_response(500, body=b"<html>"))
    for _ in range(12):  # Each client starts at a random replica.
        assert Client([proxy.url, server.url]).info("iris")["status"] == "ready"


def test_backoff_grows_with_jitter_until_retry_for(proxy, sleeps):
    with pytest.raises(BatchwellError, match="Gave up after retry_for=60 seconds"):
        list(open_faulty_stream(proxy, repeat(create_response(502)), retry_for=60))
    assert sum(sleeps) == pytest.approx(60)
    assert len(set(sleeps)) == len(sleeps)
    assert sleeps[0] <= 0.1
    assert all(2 <= duration <= 4 for duration in sleeps[6:-1])


def test_retry_after_is_honoured_in_seconds_and_as_a_date(proxy, sleeps):
    date = time.strftime("%a, %d %b %Y %H:%M:%S GMT", time.gmtime(time.time() + 200))
    faults = [create_response(429, f"Retry-After: {value}") for value in (7, date, "soon")]
    assert len(list(open_faulty_stream(proxy, faults))) == 3
    assert 7 <= sleeps[0] < 8 and 150 < sleeps[1] < 201 and sleeps[2] < 1


def test_response_truncated_at_any_early_byte_is_retried(proxy, client, sleeps):
    proxied = Client(proxy.url)
    expected_info = client.info("iris")
    expected_batches = hash_batches(client.batches("iris", seed=0))
    assert proxied.info("iris") == expected_info
    for length in range(0, 330, 11):
        proxied.close()
        proxy.faults = iter([Fault("cut", length)])
        assert proxied.info("iris") == expected_info
        assert hash_batches(open_faulty_stream(proxy, [Fault("cut", length)])) == expected_batches
    assert len(sleeps) == 60


def test_consumer_that_pauses_for_an_hour_continues(proxy, client, sleeps):
    proxied = Client(proxy.url, retry_for=1)
    options = {"seed": 7, "repeat": True, "cache": False, "num_threads": 1}
    batches = proxied.batches("mnist_sample", **options)
    proxied.close()
    proxy.faults = iter([Fault("reset", 3_000_000), Fault("cut", 3_000_000)])

    def iterate_with_pauses():
        for batch in islice(batches, 400):
            yield batch
            sleeps.append(3600)

    expected = hash_batches(islice(client.batches("mnist_sample", **options), 400))
    assert hash_batches(iterate_with_pauses()) == expected
    assert len(sleeps) == 402


def test_failover_to_the_next_replica_does_not_sleep(server, client, sleeps):
    expected = hash_batches(islice(create_endless_batches(client), 300))
    with FaultProxy(server) as first, FaultProxy(server) as second:
        for failing, healthy in [(first, second), (second, first)]:
            urls = [f"127.0.0.1:{find_free_port()}", first.url, second.url]
            replicated = Client(urls, retry_for=0)
            failing.faults, healthy.faults = iter(()), iter(())
            batches = create_endless_batches(replicated, cache=True)
            replicated.close()
            failing.faults = repeat(Fault("reset", 1000))
            assert hash_batches(islice(batches, 300)) == expected
    assert not sleeps


def test_replica_with_other_data_is_never_used(server, serve, token_server, proxy, sleeps):
    name = serve(ROWS, LABELS)
    token_server.store.save(make_dataset(name, -ROWS, LABELS))
    fingerprint = Client(server.url).info(name)["fingerprint"]
    client = Client([proxy.url, token_server.url], token=TOKEN, retry_for=30)
    batches = client.batches(name, shuffle=False, normalize="none", fingerprint=fingerprint)

    client.close()
    proxy.faults = iter([Fault("cut", 600)] * 3)
    assert (np.concatenate([x for x, _ in batches]) == ROWS).all()

    client.close()
    proxy.faults = repeat(create_response(502))
    with pytest.raises(BatchwellError, match="Gave up"):
        next(iter(batches))


def test_version_that_no_replica_has_is_an_error_at_once(server, serve, client, sleeps):
    name = serve(ROWS, LABELS)
    batches = client.batches(name)
    server.store.save(make_dataset(name, -ROWS, LABELS), replace=True)
    server.store.prune(name)
    with pytest.raises(BatchwellError) as error:
        list(batches)
    assert error.value.code == "fingerprint_mismatch"
    assert not sleeps


def test_wrong_address_fails_at_the_first_call(server, proxy, sleeps, monkeypatch):
    proxy.faults = repeat(create_response(200, "Content-Type: text/html", body=b"<html></html>"))
    causes_by_address = {
        f"localhost:{find_free_port()}": "Connection refused.*Is `batchwell serve` running",
        server.url.replace("http", "https"): "are the scheme and the port",
        proxy.url: "is a batchwell server",
        "ftp://localhost": "not a server's address",
    }
    for address, cause in causes_by_address.items():
        with pytest.raises(BatchwellError, match=cause):
            Client(address).datasets()
    monkeypatch.setattr(replica, "CONNECT_TIMEOUT_SECONDS", 0.1)
    with (
        socket.create_server(("127.0.0.1", 0)) as silent_server,
        pytest.raises(BatchwellError, match="timed out"),
    ):
        Client(f"127.0.0.1:{silent_server.getsockname()[1]}").datasets()
    assert not sleeps


def test_error_message_is_readable_through_tensorflow(proxy):
    tf = require_module("tensorflow")
    dataset = open_faulty_stream(proxy, repeat(create_response(502)), retry_for=0).to_tf()
    with pytest.raises(tf.errors.OpError, match=r"responded with 502.*Gave up after retry_for=0"):
        list(dataset)


BLOCKED_TRAINER_PROGRAM = """
import sys
import batchwell, keras

client = batchwell.Client(sys.argv[1], timeout=600)
batches = client.batches("mnist_sample", seed=0, num_threads=2)
model = keras.Sequential([keras.Input((28, 28, 1)), keras.layers.Flatten()])
model.compile("sgd", "sparse_categorical_crossentropy")
client.close()
input("ready\\n")
for loop in (lambda: list(batches), lambda: model.fit(batches.to_tf(), verbose=0)) * 2:
    try:
        loop()
    except BaseException as error:
        # TensorFlow wraps a KeyboardInterrupt that arrives while it is building an error.
        assert "KeyboardInterrupt" in repr(error)
        input("interrupted\\n")
"""


def test_ctrl_c_interrupts_a_blocked_loop_and_keras(proxy):
    require_module("tensorflow")

    def interrupt_after(fault):
        threading.Timer(0.2, trainer.send_signal, [signal.SIGINT]).start()
        yield from repeat(fault)

    command = [sys.executable, "-c", BLOCKED_TRAINER_PROGRAM, proxy.url]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(command, **pipes) as trainer:
        try:
            assert trainer.stdout.readline() == "ready\n"
            for fault in [Fault("stall", 0)] * 2 + [create_response(503, "Retry-After: 500")] * 2:
                proxy.faults = interrupt_after(fault)
                trainer.stdin.write("\n")
                assert trainer.stdout.readline() == "interrupted\n"
            trainer.stdin.write("\n")
            assert trainer.wait(30) == 0
        finally:
            trainer.kill()


@pytest.mark.parametrize("options", [{"cache": False}, {"cache": True}, {"decode": "server"}])
def test_abandoned_loop_ends_its_threads_during_an_outage(proxy, options):
    initial_threads = set(threading.enumerate())
    client = Client(proxy.url)
    batches = iter(client.batches("mnist_sample", repeat=True, num_threads=2, **options))
    client.close()
    outage = create_response(503, "Retry-After: 500")
    proxy.faults = iter([Fault("cut", 2_000_000)] * 2 + [outage] * 100)
    next(batches)
    threads = [
        thread
        for thread in threading.enumerate()
        if thread.name == "batchwell" and thread not in initial_threads
    ]
    assert threads
    del batches
    wait_until(lambda: not any(thread.is_alive() for thread in threads))


def test_blocks_grow_again_after_a_long_outage(proxy, sleeps):
    stream = open_faulty_stream(proxy, [create_response(502)] * 20)._stream
    blocks = stream.source.read_pass(stream.options.replace(batch_size=1, repeat=True))
    end_positions = [block.end_positions for block in islice(blocks, 70)]
    assert len(end_positions[0]) == 1
    assert len(end_positions[-1]) > 1000
    assert (np.diff(np.concatenate(end_positions)) == 1).all()


@pytest.mark.parametrize("kind", ["cut", "reset", "stall"])
def test_compressed_stream_resumes_after_a_fault(proxy, client, sleeps, kind):
    faults = [Fault(kind, 400), Fault(kind, 300_000)]
    batches = open_faulty_stream(proxy, faults, "mnist_sample", compress=True, timeout=0.5)
    assert hash_batches(batches) == hash_batches(client.batches("mnist_sample", seed=0))
    assert len(sleeps) >= 2


def test_error_body_that_a_proxy_compressed_is_read(proxy):
    body = zstandard.compress(b'{"code": "unauthorized", "detail": "The token is wrong."}')
    response = create_response(401, "Content-Encoding: zstd", body=body)
    with pytest.raises(BatchwellError, match="The token is wrong"):
        list(open_faulty_stream(proxy, [response], compress=True))


FORKING_PROGRAM = """
import itertools, os, sys, zlib
import batchwell

def compute_checksums(batches):
    return [zlib.crc32(x) for x, _ in itertools.islice(batches, 300)]

def start_loop(**options):
    client = batchwell.Client(sys.argv[1])
    batches = iter(client.batches("mnist_sample", seed=0, repeat=True, **options))
    next(batches)
    return batches

expected = compute_checksums(start_loop(cache=False))
loops = [
    start_loop(cache=cache, num_threads=num_threads)
    for cache in (False, True)
    for num_threads in (1, 2)
]
if child := os.fork():
    assert os.waitpid(child, 0)[1] == 0
print(all(compute_checksums(loop) == expected for loop in loops), flush=True)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_parent_and_forked_child_both_continue_a_loop(server):
    command = [sys.executable, "-W", "ignore", "-c", FORKING_PROGRAM, server.url]
    result = subprocess.run(command, capture_output=True, timeout=100)
    assert result.stdout.split() == [b"True", b"True"]
    assert result.stderr == b""
