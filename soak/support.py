"""Temporary servers, and helpers to observe them."""

import logging
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import urllib3
from prometheus_client.parser import text_string_to_metric_families
from xxhash import xxh3_128

from batchwell_service.server.process import ServerProcess

BATCHWELL_COMMAND = [sys.executable, "-m", "batchwell_service"]
ENDLESS_STREAM_PATH = "/v1/datasets/mnist_sample/stream?repeat=true"
TOKEN = "made-up-token-4f7c"
WRITE_TOKEN = "made-up-write-token-91be"


@contextmanager
def run_temporary_server(*arguments, token="", write_token="", log=subprocess.DEVNULL):
    """Run an offline server on an empty store, whose directory is its `data_dir`."""
    with TemporaryDirectory() as directory:
        env = {
            "BATCHWELL_OFFLINE": "1",
            "BATCHWELL_TOKEN": token,
            "BATCHWELL_WRITE_TOKEN": write_token,
            "BATCHWELL_DATA_DIR": directory,
        }
        with ServerProcess(*arguments, env=env, log=log) as server:
            server.data_dir = Path(directory)
            yield server


def run_add_command(data_dir, name, path, *flags):
    command = [*BATCHWELL_COMMAND, "add", name, path, *flags, "--data-dir", data_dir]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def get_workers(server):
    """Return the `psutil.Process` of each child that holds the server's listening socket."""

    def is_worker(child):
        try:
            return any(each.status == psutil.CONN_LISTEN for each in child.net_connections())
        except psutil.NoSuchProcess:
            return False

    return list(filter(is_worker, psutil.Process(server.process.pid).children()))


def wait_until(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"condition not met within {timeout} seconds"
        time.sleep(0.02)
    return result


def get_metric(server, name, **labels):
    """Sum the samples of `batchwell_NAME` that have `labels`. Any worker may respond."""
    headers = {"Authorization": f"Bearer {TOKEN}", "Connection": "close"}
    text = urllib3.request("GET", f"{server.url}/metrics", headers=headers).data.decode()
    return sum(
        sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == f"batchwell_{name}" and labels.items() <= sample.labels.items()
    )


def open_stream(port, path=ENDLESS_STREAM_PATH):
    """Request `path`, read only the status code, and return the socket."""
    connection = socket.create_connection(("127.0.0.1", port), timeout=30)
    connection.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    assert connection.recv(12, socket.MSG_WAITALL) == b"HTTP/1.1 200"
    return connection


def create_endless_batches(client, cache=False):
    fields = ("x", "y", "index")
    return client.batches("mnist_sample", seed=7, repeat=True, fields=fields, cache=cache)


def hash_batches(batches):
    """Return the number of batches, and a hash of all their bytes in order."""
    checksum = xxh3_128()
    batch_count = 0
    for batch in batches:
        batch_count += 1
        for array in batch:
            checksum.update(array.tobytes())
    return batch_count, checksum.hexdigest()


@contextmanager
def capture_client_log():
    """Yield a list that receives the client's log records."""
    handler = BufferingHandler(capacity=10**6)
    logger = logging.getLogger("batchwell")
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)
