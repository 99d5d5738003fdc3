"""Several workers share one store, one set of metrics and one log."""

import json
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

from batchwell import Client
from batchwell_service.storage.store import Store
from soak.support import get_metric, get_workers, open_stream, run_temporary_server, wait_until
from tests.support import make_dataset, parse_problem, send_get_request

pytestmark = pytest.mark.slow

LABELS = np.arange(5000) % 2


def make_constant_dataset(name, value):
    return make_dataset(name, np.full((5000, 1000), value, np.uint8), LABELS)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    log_path = tmp_path_factory.mktemp("two_workers") / "log"
    with (
        log_path.open("w") as log,
        run_temporary_server("--workers", 2, "--log-json", log=log) as server,
    ):
        server.store = Store(server.data_dir)
        server.log_path = log_path
        wait_until(lambda: len(get_workers(server)) == 2)
        yield server


def iter_isolated_workers(server):
    """Yield each worker while the other is suspended, so that it handles every request."""
    first, second = get_workers(server)
    for active, suspended in [(first, second), (second, first)]:
        suspended.suspend()
        try:
            yield active
        finally:
            suspended.resume()


def get_from_each_worker(server, path):
    url = f"{server.url}/v1/datasets/{path}"
    return [send_get_request(url, Connection="close") for _ in iter_isolated_workers(server)]


def get_statuses(server, path):
    return [response.status for response in get_from_each_worker(server, path)]


def test_every_worker_sees_add_replace_and_remove(server):
    assert get_statuses(server, "changing") == [404, 404]
    for value in (1, 2):
        server.store.save(make_constant_dataset("changing", value), replace=True)
        responses = get_from_each_worker(server, "changing/batch?normalize=none&batch_size=1")
        assert [response.json()["x"][0][0] for response in responses] == [value, value]
    server.store.remove("changing")
    assert get_statuses(server, "changing/batch") == [404, 404]


def test_workers_map_same_file(server):
    server.store.save(make_constant_dataset("mapped", 1))
    get_from_each_worker(server, "mapped/batch")
    [path] = server.data_dir.glob("mapped/*/x.npy")
    for worker in get_workers(server):
        assert str(path) in {mapping.path for mapping in worker.memory_maps()}


def test_open_stream_keeps_its_rows_after_replace_and_remove(server):
    server.store.save(make_constant_dataset("moving", 1))
    with Client(server.url) as client:
        options = {"batch_size": 500, "normalize": "none", "repeat": True, "cache": False}
        stream = iter(client.batches("moving", **options))
        next(stream)
        server.store.save(make_constant_dataset("moving", 2), replace=True)
        assert get_from_each_worker(server, "moving/batch?normalize=none")[0].json()["x"][0][0] == 2
        assert all((x == 1).all() for x, _ in islice(stream, 100))
        server.store.remove("moving")
        assert all((x == 1).all() for x, _ in islice(stream, 100))
        stream.close()


@pytest.mark.parametrize("pattern", ["*/x.npy", "*/y.npy", "*/info.json", "manifest.json"])
@pytest.mark.parametrize("damage", ["flipped", "truncated"])
def test_damaged_dataset_is_unavailable_until_added_again(server, pattern, damage):
    name = f"{damage}_{Path(pattern).stem}"
    dataset = make_dataset(name, np.eye(50, dtype=np.float32), LABELS[:50])
    server.store.save(dataset)
    if pattern.endswith(".npy"):  # Damage to these is also detected while they are open.
        assert get_statuses(server, f"{name}/batch") == [200, 200]
    [path] = server.data_dir.glob(f"{name}/{pattern}")
    path.write_bytes(path.read_bytes()[:-1] + (b"\x7f" if damage == "flipped" else b""))

    for response in get_from_each_worker(server, f"{name}/batch"):
        code, detail = parse_problem(response)
        assert (response.status, code) == (409, "dataset_unavailable")
        assert server.data_dir.name not in detail
    statuses = {entry["name"]: entry["status"] for entry in Client(server.url).datasets()}
    assert (statuses[name], statuses["iris"]) == ("unavailable", "ready")

    server.store.save(dataset, replace=True)
    assert get_statuses(server, f"{name}/batch") == [200, 200]


def test_metrics_sum_over_workers_and_survive_worker_death(server):
    def get_metrics():
        return (
            get_metric(server, "rows_total", dataset="iris"),
            get_metric(server, "errors_total", code="unknown_split"),
            get_metric(server, "latency_seconds_count", route="rows"),
            get_metric(server, "open_streams"),
        )

    wait_until(lambda: get_metrics() == (0, 0, 0, 0))
    expected_bytes = get_metric(server, "bytes_total")
    for response in get_from_each_worker(server, "iris/stream?batch_size=1"):
        expected_bytes += len(response.data)
    # The difference is the body of the first /metrics response.
    assert 0 < get_metric(server, "bytes_total") - expected_bytes < 10_000
    get_from_each_worker(server, "iris/rows?split=nowhere")
    with ExitStack() as streams:
        for _ in iter_isolated_workers(server):
            streams.enter_context(open_stream(server.port))
        assert [get_metrics() for _ in iter_isolated_workers(server)] == [(180, 2, 2, 2)] * 2

        killed_worker = get_workers(server)[0]
        killed_worker.kill()
        killed_worker.wait(30)
        wait_until(lambda: get_metrics() == (180, 2, 2, 1))
    wait_until(lambda: f"Worker {killed_worker.pid} died" in server.log_path.read_text())
    wait_until(lambda: len(get_workers(server)) == 2)


def test_log_is_json_and_has_no_line_per_request(server):
    get_from_each_worker(server, "iris")  # Wait until both workers have started.
    initial_log = server.log_path.read_text()
    get_from_each_worker(server, "iris/batch")
    get_from_each_worker(server, "iris/batch?batch_size=0")
    open_stream(server.port).close()
    wait_until(lambda: get_metric(server, "open_streams") == 0)
    assert server.log_path.read_text() == initial_log
    entries = [json.loads(line) for line in initial_log.splitlines()]
    assert all(entry.keys() == {"time", "level", "message"} for entry in entries)
    assert f"Serving on {server.url}" in [entry["message"] for entry in entries]
