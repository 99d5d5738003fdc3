"""A client in another network namespace publishes over a 1 Gb/s link, in bounded server memory.

    python -m soak.publishing [GIGABYTES]

It needs root and iproute2, and free disk space of three times the size.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from batchwell import Client
from batchwell_service.server.process import is_listening
from benchmarks.link import LINK_BYTES_PER_SECOND, SERVER_HOST, create_link
from soak.support import BATCHWELL_COMMAND, TOKEN, WRITE_TOKEN, wait_until

ROW_SHAPE = (64, 64, 3)
MAX_ANONYMOUS_BYTES = 500e6
SAMPLING_INTERVAL_SECONDS = 0.05


def write_random_images(path, byte_count):
    row_count = int(byte_count // np.prod(ROW_SHAPE))
    images = np.lib.format.open_memmap(path, "w+", np.uint8, (row_count, *ROW_SHAPE))
    rng = np.random.default_rng(0)
    for start in range(0, row_count, 1000):
        chunk = images[start : start + 1000]
        chunk[...] = np.frombuffer(rng.bytes(chunk.nbytes), np.uint8).reshape(chunk.shape)
    images.flush()
    return images.nbytes


def publish_images(path):
    """Run in the client's namespace. Print the time of the call, and verify the last rows."""
    images = np.load(path, mmap_mode="r")
    wait_until(lambda: is_listening(8000, SERVER_HOST))
    client = Client(f"http://{SERVER_HOST}:8000", token=TOKEN, write_token=WRITE_TOKEN)
    start_time = time.time()
    client.add_dataset("images", (images, np.arange(len(images)) % 10))
    print(json.dumps([start_time, time.time()]))
    options = {"fields": ("x", "index"), "normalize": "none", "cache": False}
    x, index = client.arrays("images", "test[:50]", **options)
    np.testing.assert_array_equal(x, images[index])


def monitor_server(server, client, byte_count):
    """Return the peak anonymous memory of the server's processes, and when the data arrived."""
    supervisor = psutil.Process(server.pid)
    peak_bytes, arrival_time = 0, None
    while client.poll() is None:
        processes = [supervisor, *supervisor.children()]
        memory = [process.memory_info() for process in processes]
        peak_bytes = max(peak_bytes, sum(usage.rss - usage.shared for usage in memory))
        written_bytes = sum(process.io_counters().write_chars for process in processes)
        if arrival_time is None and written_bytes >= byte_count:
            arrival_time = time.time()
        time.sleep(SAMPLING_INTERVAL_SECONDS)
    return peak_bytes, arrival_time


def run_soak(gigabytes):
    with TemporaryDirectory() as directory, create_link() as (at_server, at_client):
        path = Path(directory, "images.npy")
        byte_count = write_random_images(path, gigabytes * 1e9)
        env = ["env", "BATCHWELL_OFFLINE=1", f"no_proxy={SERVER_HOST}"]
        env += [f"BATCHWELL_TOKEN={TOKEN}", f"BATCHWELL_WRITE_TOKEN={WRITE_TOKEN}"]
        serve = [*BATCHWELL_COMMAND, "serve", "--host", SERVER_HOST, "--data-dir", directory]
        publish = [sys.executable, "-m", "soak.publishing", "--client", path]
        with (
            subprocess.Popen([*at_server, *env, *serve]) as server,
            subprocess.Popen([*at_client, *env, *publish], stdout=subprocess.PIPE) as client,
        ):
            try:
                peak_bytes, arrival_time = monitor_server(server, client, byte_count)
            finally:
                client.terminate()
                server.terminate()
            assert client.returncode == 0
            start_time, end_time = json.load(client.stdout)

    link_seconds = byte_count / LINK_BYTES_PER_SECOND
    print(f"Published {byte_count / 1e9:.2f} GB.")
    for phase, time_reached in {"Transfer": arrival_time, "With the build": end_time}.items():
        seconds = time_reached - start_time
        print(f"{phase}: {seconds:.1f} s, {link_seconds / seconds:.0%} of the link's rate.")
    print(f"Peak anonymous memory of the server: {peak_bytes / 1e6:.0f} MB.")
    assert peak_bytes < MAX_ANONYMOUS_BYTES


if __name__ == "__main__":
    if sys.argv[1:2] == ["--client"]:
        publish_images(sys.argv[2])
    else:
        run_soak(float(sys.argv[1]) if sys.argv[1:] else 2)
