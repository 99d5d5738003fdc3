"""The pool of worker processes, in which a dead worker is replaced."""

import logging
import os
import socket
import time
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import NoReturn, Self

from batchwell._core.errors import BatchwellError
from batchwell_service.server.child_processes import RunConfig, start_child, stop_children
from batchwell_service.server.process import is_listening
from batchwell_service.server.worker import run_worker

logger = logging.getLogger("batchwell")

STARTUP_POLL_INTERVAL_SECONDS = 0.01
MIN_RESTART_INTERVAL_SECONDS = 1  # Bounds the restart rate of a worker that keeps crashing.
LOOPBACK_BY_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}  # Windows cannot connect to these.


class WorkerPool:
    """Workers that accept on `listener`. While one restarts, connections wait in its backlog."""

    def __init__(self, config: RunConfig, listener: socket.socket) -> None:
        self._config = config
        self._listener = listener
        self._workers: list[BaseProcess] = []
        self._shares_metrics = config.settings.workers > 1
        if self._shares_metrics:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(config.run_directory)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._listener.close()
        stop_children(self._workers)

    def start(self) -> None:
        """Start the workers, and return once one of them accepts connections."""
        for _ in range(self._config.settings.workers):
            self._start_worker()
        host, port = self._listener.getsockname()[:2]
        while not is_listening(port, LOOPBACK_BY_WILDCARD.get(host, host)):
            if self._wait_for_dead_workers(STARTUP_POLL_INTERVAL_SECONDS):
                raise BatchwellError("A worker failed to start. The log has the cause.", "internal")

    def replace_dead_workers(self) -> NoReturn:
        while True:
            for worker in self._wait_for_dead_workers(timeout=None):
                self._replace_worker(worker)
            time.sleep(MIN_RESTART_INTERVAL_SECONDS)

    def _start_worker(self) -> None:
        self._workers.append(start_child(run_worker, self._config, self._listener))

    def _wait_for_dead_workers(self, timeout: float | None) -> list[BaseProcess]:
        ready_sentinels = wait([worker.sentinel for worker in self._workers], timeout)
        return [worker for worker in self._workers if worker.sentinel in ready_sentinels]

    def _replace_worker(self, worker: BaseProcess) -> None:
        worker.join()
        self._workers.remove(worker)
        logger.warning("Worker %s died with exit code %s. Restarting.", worker.pid, worker.exitcode)
        if self._shares_metrics:
            from prometheus_client.multiprocess import mark_process_dead

            mark_process_dead(worker.pid)  # type: ignore[no-untyped-call]
        self._start_worker()
