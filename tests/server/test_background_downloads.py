"""Downloads beside a running server, from a mirror on loopback."""

from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from batchwell import BatchwellError, Client
from soak.support import wait_until
from tests.support import run_server, send_get_request

pytestmark = pytest.mark.slow


def test_workers_and_replicas_share_one_download(shared, blocking_mirror, data_dir, caplog):
    blocking_mirror.directory = shared / "data"
    with (
        run_server(data_dir, "mnist", "--workers", 2, env=blocking_mirror.env) as first,
        run_server(data_dir, "mnist", env=blocking_mirror.env) as second,
        ThreadPoolExecutor() as pool,
    ):
        clients = [Client(server.url, retry_for=0) for server in (first, second)]
        assert [client.info("mnist")["status"] for client in clients] == ["preparing"] * 2
        assert send_get_request(f"{first.url}/readyz").status == 200
        waiting = [pool.submit(client.batches, "mnist") for client in clients]
        wait_until(lambda: len(caplog.messages) == 2)
        blocking_mirror.unblocked.set()
        assert [batches.result().rows for batches in waiting] == [55_000] * 2
    assert len(blocking_mirror.requested_paths) == 4
    assert caplog.messages == ["batchwell: Downloading 'mnist'. Waiting for it."] * 2


def test_failed_download_reports_cause_and_server_stays_ready(blocking_mirror, data_dir, caplog):
    with run_server(data_dir, env=blocking_mirror.env) as server, ThreadPoolExecutor() as pool:
        client = Client(server.url)
        waiting = pool.submit(client.batches, "cifar10")
        wait_until(lambda: caplog.messages)
        blocking_mirror.unblocked.set()
        with pytest.raises(BatchwellError, match=r"status 404.*batchwell add cifar10 PATH"):
            waiting.result()
        statuses = {entry["name"]: entry["status"] for entry in client.datasets()}
        assert statuses["mnist"] == statuses["cifar10"] == "unavailable"
        assert (
            len(client.arrays("iris")[0]) == 90
            and send_get_request(f"{server.url}/readyz").status == 200
        )


def test_killed_download_fails_waiting_clients(blocking_mirror, data_dir):
    def is_downloading(process):
        remote_addresses = [connection.raddr for connection in process.net_connections()]
        return blocking_mirror.server_address in remote_addresses

    with run_server(data_dir, "mnist", env=blocking_mirror.env) as server:
        wait_until(lambda: blocking_mirror.requested_paths)
        children = psutil.Process(server.process.pid).children()
        [downloader] = [child for child in children if is_downloading(child)]
        downloader.kill()
        with pytest.raises(BatchwellError, match="download was interrupted"):
            Client(server.url).batches("mnist")
