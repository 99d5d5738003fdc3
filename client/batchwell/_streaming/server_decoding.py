"""`decode="server"`: steps are requested from all replicas in parallel and yielded in order."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from queue import SimpleQueue
from threading import Event
from typing import NamedTuple

from batchwell._core.errors import BatchwellError
from batchwell._streaming.blocks import BlockStream, StoredBlock
from batchwell._streaming.prefetch import start_thread, wait_for_result
from batchwell._transport.replica import Replica

MIN_CONNECTION_COUNT = 4
CONNECTIONS_PER_REPLICA = 2  # A replica decodes for one while it sends on the other.
HEALTH_CHECK_INTERVAL_SECONDS = 10


class Task(NamedTuple):
    steps: range
    result: SimpleQueue[list[StoredBlock] | BaseException]


class ParallelBlockStream:
    """Each connection takes the next task when it is free, so a slow replica gets fewer."""

    def __init__(self, stream: BlockStream, connection_count: int | None) -> None:
        self._stream = stream
        self._replicas = stream.dataset.replicas
        default_count = CONNECTIONS_PER_REPLICA * len(self._replicas.replicas)
        self._connection_count = connection_count or max(MIN_CONNECTION_COUNT, default_count)
        self._tasks: SimpleQueue[Task | None] = SimpleQueue()
        self._cancelled = Event()

    def __iter__(self) -> Iterator[StoredBlock]:
        self._start_workers()
        pending_tasks: deque[Task] = deque()
        try:
            for steps in self._iter_task_steps():
                task = Task(steps, SimpleQueue())
                self._tasks.put(task)
                pending_tasks.append(task)
                if len(pending_tasks) >= 2 * self._connection_count:
                    yield from wait_for_result(pending_tasks.popleft().result)
            while pending_tasks:
                yield from wait_for_result(pending_tasks.popleft().result)
        finally:
            self._cancelled.set()
            for _ in range(self._connection_count):
                self._tasks.put(None)

    def _iter_task_steps(self) -> Iterator[range]:
        steps = self._stream.steps
        step_count = max(1, self._stream.block_rows // self._stream.schedule.batch_size)
        for start in range(0, len(steps), step_count):
            yield steps[start : start + step_count]

    def _start_workers(self) -> None:
        start_thread(self._run_unpinned_worker, self._cancelled)
        replicas = list(self._replicas.replicas)
        first_index = replicas.index(self._replicas.current) + 1
        for replica in islice(
            cycle(replicas), first_index, first_index + self._connection_count - 1
        ):
            start_thread(partial(self._run_pinned_worker, replica), self._cancelled)

    def _run_unpinned_worker(self) -> None:
        """Follow the client's fail-over, so that a total outage is retried and then raised."""
        while task := self._get_task():
            self._run_task(task, self._replicas.current)

    def _run_pinned_worker(self, replica: Replica) -> None:
        """Take tasks only while `replica` is healthy, since a stalled task blocks later steps."""
        while True:
            if _is_healthy(replica):
                while task := self._get_task():
                    if self._run_task(task, replica) is not replica:
                        break
            if self._cancelled.wait(HEALTH_CHECK_INTERVAL_SECONDS):
                return

    def _get_task(self) -> Task | None:
        task = self._tasks.get()
        return None if self._cancelled.is_set() else task

    def _run_task(self, task: Task, first_replica: Replica) -> Replica | None:
        """Complete `task`, with fail-over, and return the replica that was used last."""
        stream = replace(self._stream, steps=task.steps, replica=first_replica)
        try:
            task.result.put(list(stream))
        except BaseException as error:
            task.result.put(error)
        return stream.replica


def _is_healthy(replica: Replica) -> bool:
    try:
        replica.check_health()
    except BatchwellError:
        return False
    return True
