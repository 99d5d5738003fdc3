"""Many open streams, half of them never read, starve no reader and use little memory."""

import selectors
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import urllib3

from soak.support import get_metric, get_workers, open_stream, run_temporary_server, wait_until
from soak.workload import parse_workload

MAX_BYTES_PER_STREAM = 4e6
MAX_PROBE_LATENCY_MS = 100


def check_concurrent_streams(workload, server, stream_count, seconds, content):
    path = f"/v1/datasets/{workload.dataset_name}/stream?repeat=true&content={content}"
    if workload.photos:
        path += "&image_size=64"
    [worker] = get_workers(server)
    with open_stream(server.port, path) as connection:  # Exclude one-time costs, such as imports.
        _count_received_bytes([connection], seconds / 4)
    wait_until(lambda: get_metric(server, "open_streams") == 0)
    initial_rss = peak_rss = worker.memory_info().rss

    latencies = []
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        connections = [
            stack.enter_context(open_stream(server.port, f"{path}&seed={seed}"))
            for seed in range(stream_count)
        ]
        active_connections = connections[::2]
        _count_received_bytes(active_connections, seconds / 4)  # Drain the socket buffers.
        reading = pool.submit(_count_received_bytes, active_connections, seconds)
        while not reading.done():
            latencies.append(_measure_probe_latency(server))
            peak_rss = max(peak_rss, worker.memory_info().rss)
            time.sleep(0.01)
        assert get_metric(server, "open_streams") == stream_count
    wait_until(lambda: get_metric(server, "open_streams") == 0)

    byte_counts = reading.result()
    bytes_per_stream = (peak_rss - initial_rss) / stream_count
    assert min(byte_counts) > 0
    assert bytes_per_stream < MAX_BYTES_PER_STREAM
    return {
        "MB per stream": round(bytes_per_stream / 1e6, 2),
        "/healthz p99, ms": round(float(np.percentile(latencies, 99)) * 1000, 1),
        "MB to the slowest reader": round(min(byte_counts) / 1e6),
        "MB to the fastest reader": round(max(byte_counts) / 1e6),
    }


def _count_received_bytes(connections, seconds):
    byte_counts = dict.fromkeys(connections, 0)
    buffer = bytearray(1 << 20)
    with selectors.DefaultSelector() as selector:
        for connection in connections:
            selector.register(connection, selectors.EVENT_READ)
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            for key, _ in selector.select(0.1):
                byte_counts[key.fileobj] += key.fileobj.recv_into(buffer)
    return list(byte_counts.values())


def _measure_probe_latency(server):
    start_time = time.perf_counter()
    response = urllib3.request("GET", f"{server.url}/healthz", headers={"Connection": "close"})
    assert response.status == 200
    return time.perf_counter() - start_time


def main():
    workload = parse_workload(__doc__)
    # A client whose cache is full requests only indexes.
    for content in ["index"] if workload.cache else ["stored", "batches"]:
        with run_temporary_server() as server:
            workload.add_dataset(server)
            results = check_concurrent_streams(workload, server, 256, 10, content)
        print(f"256 streams with content={content}:", results)
        assert results["/healthz p99, ms"] < MAX_PROBE_LATENCY_MS


if __name__ == "__main__":
    main()
