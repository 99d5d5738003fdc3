"""Short runs of the checks in soak/, which contain their own assertions."""

import pytest

from soak import leaks, restarts, streams
from soak.workload import Workload
from tests.support import require_module, require_program

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("worker_count", [1, 2])
def test_run_survives_server_kill(worker_count):
    assert restarts.check_server_kills(Workload(), 1, "--workers", worker_count)["rows"]


def test_run_survives_kill_of_only_worker():
    assert restarts.check_worker_kills(Workload(), 1)["rows"]


def test_run_survives_rolling_restart_behind_nginx():
    require_program("nginx")
    assert restarts.check_rolling_restarts(Workload(), 1)["rows"]


def test_run_survives_frozen_replica_behind_nginx():
    require_program("nginx")
    assert restarts.check_frozen_replica(Workload(), time_scale=0.05)["outages"]


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("cache", [False, True])
def test_run_survives_faulty_connections(isolated_server, cache, compress):
    workload = Workload(cache=cache)
    results = restarts.check_faulty_connections(workload, isolated_server, 1, compress=compress)
    assert results["outages"]


def test_stalled_streams_starve_no_reader(isolated_server):
    results = streams.check_concurrent_streams(Workload(), isolated_server, 32, 0.6, "stored")
    assert results["MB per stream"] < 4


@pytest.mark.parametrize(
    "create_action", [leaks.create_short_epoch_action, leaks.create_abandoned_iterator_action]
)
def test_no_resource_leaks(isolated_server, create_action):
    require_module("tensorflow")
    assert leaks.check_resource_growth(Workload(), isolated_server, create_action, 30)


def test_leak_check_detects_retained_batches(isolated_server):
    def create_leaking_action(workload, client):
        batches = workload.create_batches(client, batch_size=1024)
        retained_batches = []
        return lambda: retained_batches.append(next(iter(batches)))

    with pytest.raises(AssertionError, match="MB"):
        leaks.check_resource_growth(Workload(), isolated_server, create_leaking_action, 30)


def test_run_on_cached_photos_survives_kill_of_only_worker(monkeypatch):
    monkeypatch.setattr("soak.workload.PHOTO_COUNT", 80)
    assert restarts.check_worker_kills(Workload(cache=True, photos=True), 1)["rows"]
