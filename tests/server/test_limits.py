import socket
from contextlib import ExitStack, suppress

import pytest
import urllib3

from batchwell import BatchwellError, Client
from batchwell._core.limits import check_batch_bytes
from soak.support import (
    ENDLESS_STREAM_PATH,
    get_metric,
    get_workers,
    open_stream,
    run_temporary_server,
    wait_until,
)
from tests.support import parse_problem, send_get_request


@pytest.mark.parametrize(
    ("path", "limit"),
    [
        ("batch?repeat=true&batch_size=1000000&format=msgpack", "2 GiB in one batch"),
        ("stream?repeat=true&batch_size=1000000", "2 GiB in one batch"),
        ("batch?repeat=true&batch_size=20000", "10,000,000 numbers"),
        ("batch?batch_size=1025&format=png", "1,024 images"),
        (f"batch?split={'train,' * 40}", "200 characters"),
        (f"batch?split={'+'.join(['train'] * 6)}", "26,000 rows"),
        ("batch?epoch=1000000001", "1000000000"),
        ("stream?repeat=true&step=1000000000001", "1000000000000"),
        pytest.param(f"batch?classes={','.join(map(str, range(10_000)))}", "8,000", id="classes"),
        ("batch?shard=0,65537", "65,536 shards"),
        ("batch?partition=iid:0/10001", "10,000 parts"),
    ],
)
def test_error_names_the_exceeded_limit(server, path, limit):
    response = send_get_request(f"{server.url}/v1/datasets/mnist_sample/{path}")
    assert response.status == 400 and limit in parse_problem(response)[1]


@pytest.mark.parametrize("query", ["epoch=1000000000", "step=1000000000000&repeat=true"])
def test_the_last_epoch_and_step_are_served(server, query):
    assert (
        send_get_request(f"{server.url}/v1/datasets/mnist_sample/batch?batch_size=1&{query}").status
        == 200
    )


def test_a_whole_cifar_split_as_float32_is_within_the_limit(client):
    check_batch_bytes(50_000, 32 * 32 * 3 * 4 + 16)
    with pytest.raises(BatchwellError, match="2 GiB in one batch"):
        client.batches("mnist_sample", batch_size=10**6, repeat=True)


@pytest.mark.slow
def test_huge_batch_is_sent_in_bounded_memory(isolated_server):
    [process] = get_workers(isolated_server)
    send_get_request(f"{isolated_server.url}/v1/datasets/mnist_sample/batch")  # Loads the kernel.
    initial_memory = process.memory_info().rss
    path = "/v1/datasets/mnist_sample/batch?repeat=true&batch_size=600000&format=msgpack"
    with open_stream(isolated_server.port, path) as connection:
        assert len(connection.makefile("rb").read(100_000_000)) == 100_000_000
        assert process.memory_info().rss - initial_memory < 50e6


def test_request_body_and_headers_are_limited(server):
    url = f"{server.url}/v1/datasets/iris/stored"
    assert urllib3.request("POST", url, body=bytes(262_144)).status == 200
    assert "262,144 bytes" in parse_problem(urllib3.request("POST", url, body=bytes(262_148)))[1]
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as connection:
        with suppress(ConnectionError):
            connection.sendall(b"GET / HTTP/1.1\r\nCookie: " + b"a" * (512 << 10))
        assert b"limit of 512 KiB" in connection.makefile("rb").read()


@pytest.mark.slow
def test_stream_past_max_streams_gets_503_and_client_retries(caplog):
    with run_temporary_server("--max-streams", 2) as server, ExitStack() as streams:
        for _ in range(2):
            streams.enter_context(open_stream(server.port))
        response = send_get_request(server.url + ENDLESS_STREAM_PATH)
        assert (response.status, response.headers["Retry-After"]) == (503, "1")
        assert "limit of 2 open streams" in parse_problem(response)[1]
        assert send_get_request(f"{server.url}/healthz").status == 200

        caplog.handler.addFilter(lambda _: streams.close() or True)
        assert len(Client(server.url).arrays("iris")[0]) == 90
        assert len(caplog.messages) == 1
        wait_until(lambda: get_metric(server, "open_streams") == 0)


@pytest.mark.slow
def test_paused_streams_hold_at_most_4_mb_each(isolated_server):
    [worker] = get_workers(isolated_server)
    path = "/v1/datasets/mnist_sample/stream?repeat=true&content=stored&block=65536"
    open_stream(isolated_server.port, path).close()
    initial_memory = worker.memory_info().rss
    with ExitStack() as streams:
        for _ in range(30):
            streams.enter_context(open_stream(isolated_server.port, path))
        wait_until(lambda: worker.cpu_percent(0.2) < 10)
        assert worker.memory_info().rss - initial_memory < 30 * 4e6
