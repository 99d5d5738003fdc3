import re
import time
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import urllib3

from batchwell import Client
from soak.nginx import run_deployed_nginx, run_nginx
from soak.support import (
    TOKEN,
    WRITE_TOKEN,
    create_endless_batches,
    get_metric,
    hash_batches,
    open_stream,
    run_temporary_server,
    wait_until,
)
from tests.support import parse_problem, require_program, send_get_request

pytestmark = pytest.mark.slow

DOCS_PATH = Path(__file__).parents[2] / "docs/deploying.md"


@pytest.fixture(autouse=True)
def require_nginx():
    require_program("nginx")


@pytest.fixture(scope="module")
def private_name(serve):
    return serve(np.eye(4, dtype=np.float32), [0, 1, 0, 1])


def run_documented_nginx(server):
    [location_block] = re.findall(r"^    location .*?^    }", DOCS_PATH.read_text(), re.M | re.S)
    return run_nginx(location_block.replace("http://127.0.0.1:8000", server.url))


def test_documented_snippet_serves_no_private_dataset_without_token(server, private_name):
    with run_documented_nginx(server) as nginx:
        datasets_url = f"{nginx.url}/data/v1/datasets"
        assert send_get_request(f"{datasets_url}/iris/batch").status == 200
        assert (
            parse_problem(send_get_request(f"{datasets_url}/{private_name}/batch"))[0]
            == "unknown_dataset"
        )
        assert private_name.encode() not in send_get_request(datasets_url).data


def test_deployed_config_serves_no_private_dataset_without_token(server, private_name):
    with run_deployed_nginx(server, server) as nginx:
        pool = urllib3.PoolManager(ca_certs=str(nginx.ca))
        datasets_url = f"{nginx.url}/v1/datasets"
        assert pool.request("GET", f"{datasets_url}/iris/batch").status == 200
        for route in ("", "/batch"):
            response = pool.request("GET", f"{datasets_url}/{private_name}{route}")
            assert parse_problem(response)[0] == "unknown_dataset"


def test_default_config_does_not_buffer_stream(isolated_server):
    def is_stream_blocked():
        row_count = get_metric(isolated_server, "rows_total")
        time.sleep(0.2)
        return get_metric(isolated_server, "rows_total") == row_count

    initial_bytes = get_metric(isolated_server, "bytes_total")
    with (
        run_nginx(f"location / {{ proxy_pass {isolated_server.url}; }}") as nginx,
        open_stream(nginx.port),
    ):
        wait_until(is_stream_blocked)
        assert get_metric(isolated_server, "bytes_total") - initial_bytes < 50e6
        assert "temporary file" not in nginx.log_path.read_text()


def test_client_works_under_path_prefix(client):
    expected = hash_batches(islice(create_endless_batches(client), 200))
    with (
        run_temporary_server("--root-path", "data/", token=TOKEN) as server,
        run_documented_nginx(server) as nginx,
    ):
        for cache in (False, True):
            proxied_client = Client(f"{nginx.url}/data/", token=TOKEN, compress=cache)
            batches = create_endless_batches(proxied_client, cache)
            assert hash_batches(islice(batches, 200)) == expected
        assert send_get_request(batches.url(0), Authorization=f"Bearer {TOKEN}").status == 200
        assert send_get_request(batches.url(0)).status == 401
        assert b"/data/v1/datasets" in send_get_request(f"{nginx.url}/data/").data


def test_upload_passes_through_both_configs(token_server):
    x = np.random.default_rng(0).random((3000, 200), np.float32)  # Above nginx's default of 1 MB.
    tokens = {"token": TOKEN, "write_token": WRITE_TOKEN}
    with (
        run_deployed_nginx(token_server, token_server) as deployed,
        run_documented_nginx(token_server) as documented,
    ):
        for url in (deployed.url, f"{documented.url}/data"):
            with Client(url, ca=deployed.ca, **tokens) as client:
                client.add_dataset("uploaded", (x, np.arange(3000) % 2))
                stored, index = client.arrays("uploaded", fields=("x", "index"), normalize="none")
                np.testing.assert_array_equal(stored, x[index])
                client.remove_dataset("uploaded")
