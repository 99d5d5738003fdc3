"""A run receives the same batches whatever happens to its servers or its connections."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain, islice, pairwise, repeat, takewhile

from batchwell import Client
from soak.nginx import run_deployed_nginx
from soak.proxy import Fault, FaultProxy
from soak.support import (
    TOKEN,
    capture_client_log,
    get_metric,
    get_workers,
    hash_batches,
    run_temporary_server,
    wait_until,
)
from soak.workload import parse_workload, use_empty_cache

BATCH_SIZE = 32
TRAINING_STEP_SECONDS = 0.0005


def check_server_kills(workload, kill_count, *server_arguments):
    """SIGKILL the server in mid-stream and restart it, `kill_count` times."""
    rng = random.Random(0)
    with run_temporary_server(*server_arguments) as server:
        workload.add_dataset(server)

        def kill_repeatedly():
            for _ in range(kill_count):
                _wait_for_client(workload, server)
                time.sleep(rng.uniform(0, 0.1))
                server.kill()
                server.start()
            _wait_for_client(workload, server)

        results = _train_during_faults(workload, kill_repeatedly, server.url)
    assert workload.cache or results["outages"] == kill_count
    return results


def check_worker_kills(workload, kill_count):
    """SIGKILL the only worker in mid-stream, `kill_count` times. The supervisor replaces it."""
    with run_temporary_server() as server:
        workload.add_dataset(server)

        def kill_repeatedly():
            for _ in range(kill_count):
                _wait_for_client(workload, server)
                [worker] = get_workers(server)
                worker.kill()
                worker.wait(30)
            _wait_for_client(workload, server)

        return _train_during_faults(workload, kill_repeatedly, server.url)


def check_rolling_restarts(workload, round_count):
    """Restart each of two replicas in turn, behind deploy/nginx.conf."""
    with _run_replicas(workload) as replicas, run_deployed_nginx(*replicas) as nginx:

        def restart_in_turn():
            for replica in replicas * round_count:
                _wait_for_client(workload, *replicas)
                replica.stop()
                replica.start()
            _wait_for_client(workload, *replicas)

        results = _train_during_faults(
            workload, restart_in_turn, nginx.url, token=TOKEN, ca=nginx.ca
        )
    assert workload.cache or results["outages"] >= round_count
    return results


def check_frozen_replica(workload, time_scale=1.0):
    """SIGSTOP the replica that serves a run behind deploy/nginx.conf. The other takes over.

    `time_scale` shortens nginx's read timeout and the client's default timeout alike.
    """
    replacements = {"proxy_read_timeout 20s": f"proxy_read_timeout {20_000 * time_scale:.0f}ms"}
    with _run_replicas(workload) as replicas, run_deployed_nginx(*replicas, replacements) as nginx:

        def freeze_active_replica():
            active = _wait_for_client(workload, *replicas)
            [standby] = [replica for replica in replicas if replica is not active]
            [worker] = get_workers(active)
            worker.suspend()
            try:
                standby_rows = get_metric(standby, "rows_total")
                wait_until(lambda: get_metric(standby, "rows_total") > standby_rows, timeout=120)
            finally:
                worker.resume()

        client_options = {"token": TOKEN, "ca": nginx.ca, "timeout": 30 * time_scale}
        return _train_during_faults(workload, freeze_active_replica, nginx.url, **client_options)


def check_faulty_connections(workload, server, run_count, *, compress):
    """Read three epochs per run, each run from an empty cache, with a fault in every connection."""
    rng = random.Random(1)
    with Client(server.url) as client:
        step_count = 3 * len(workload.create_batches(client, cache=False))
        expected = _hash_reference_run(workload, client, step_count)

    def draw_fault():
        # One in six falls in the response's headers or first frame.
        max_offset = rng.choice([300, *[700_000 if compress else 4_000_000] * 5])
        return Fault(rng.choice(["cut", "reset", "stall"]), rng.randrange(max_offset))

    client_options = {"timeout": 0.2, "retry_for": 60, "compress": compress}
    with FaultProxy(server) as proxy, capture_client_log() as outages:
        for _ in range(run_count):
            with use_empty_cache(), Client(proxy.url, **client_options) as client:
                proxy.faults = iter(())
                client.datasets()  # If the first request fails, the client reports a wrong URL.
                client.close()
                proxy.faults = iter(draw_fault, None)
                assert hash_batches(islice(_iter_batches(workload, client), step_count)) == expected
    assert outages
    return {"rows": run_count * step_count * BATCH_SIZE, "outages": len(outages)}


@contextmanager
def _run_replicas(workload):
    with run_temporary_server(token=TOKEN) as first, run_temporary_server(token=TOKEN) as second:
        workload.add_dataset(first)
        workload.add_dataset(second)
        yield [first, second]


def _iter_batches(workload, client, **options):
    """Iterate without end. A cached run requests each epoch, or it would rarely need the server."""
    options |= {"batch_size": BATCH_SIZE, "fields": ("x", "y", "index")}
    batches = workload.create_batches(client, repeat=not workload.cache, **options)
    return chain.from_iterable(repeat(batches))


def _hash_reference_run(workload, client, step_count):
    return hash_batches(islice(_iter_batches(workload, client, cache=False), step_count))


def _wait_for_client(workload, *servers):
    """Return the first of `servers` that the run reads from."""
    metric_name = "rows_total" if workload.cache else "open_streams"
    return wait_until(
        lambda: next((each for each in servers if get_metric(each, metric_name)), None)
    )


def _train_during_faults(workload, inject_faults, url, **client_options):
    """Read batches until `inject_faults` returns, then compare them with an undisturbed run."""
    with (
        use_empty_cache(),
        Client(url, retry_for=120, **client_options) as client,
        capture_client_log() as outages,
        ThreadPoolExecutor() as pool,
    ):
        batches = _iter_batches(workload, client)
        injection = pool.submit(inject_faults)
        step_times = []

        def run_training_step(_):
            time.sleep(TRAINING_STEP_SECONDS)
            step_times.append(time.monotonic())
            return not injection.done()

        step_count, checksum = hash_batches(takewhile(run_training_step, batches))
        injection.result()
        outage_count = len(outages)
        expected = _hash_reference_run(workload, client, step_count)
    assert (step_count, checksum) == expected
    longest_pause = max(later - earlier for earlier, later in pairwise(step_times))
    return {
        "rows": step_count * BATCH_SIZE,
        "outages": outage_count,
        "longest pause, s": round(longest_pause, 1),
    }


def main():
    workload = parse_workload(__doc__)
    print("20 SIGKILLs:", check_server_kills(workload, 20))
    print("3 SIGKILLs with two workers:", check_server_kills(workload, 3, "--workers", 2))
    print("5 SIGKILLs of the only worker:", check_worker_kills(workload, 5))
    print("3 rolling restarts behind nginx:", check_rolling_restarts(workload, 3))
    print("A frozen replica behind nginx:", check_frozen_replica(workload))
    with run_temporary_server() as server:
        workload.add_dataset(server)
        for compress in (False, True):
            results = check_faulty_connections(workload, server, 10, compress=compress)
            print(f"Faulty connections, {compress=}:", results)


if __name__ == "__main__":
    main()
