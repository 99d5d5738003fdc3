"""Producing items on a background thread, with errors and cancellation passed across."""

from collections.abc import Callable, Iterator
from queue import Empty, SimpleQueue
from threading import Event, Semaphore, Thread
from typing import TypeVar

from batchwell._core.errors import BatchwellError
from batchwell._transport.retry import cancellation_event

T = TypeVar("T")

POLL_INTERVAL_SECONDS = 0.2


def prefetch(items: Iterator[T], depth: int = 2) -> Iterator[T]:
    """Yield `items`, produced up to `depth` ahead. Closing this generator ends the thread."""
    results: SimpleQueue[T | BaseException] = SimpleQueue()
    free_slots = Semaphore(depth)
    cancelled = Event()

    def produce_items() -> None:
        try:
            while free_slots.acquire() and not cancelled.is_set():
                results.put(next(items))
        except BaseException as error:
            # An unread error would form a reference cycle that keeps `items` open.
            if not cancelled.is_set():
                results.put(error)

    start_thread(produce_items, cancelled)
    try:
        while True:
            try:
                item = wait_for_result(results)
            except StopIteration:
                return
            free_slots.release()
            yield item
    finally:
        cancelled.set()
        free_slots.release()


def start_thread(function: Callable[[], None], cancelled: Event) -> None:
    """Run `function` on a thread whose retries end once `cancelled` is set."""

    def run_function() -> None:
        cancellation_event.set(cancelled)
        function()

    # Not an executor: the interpreter joins those at exit, even in the middle of a retry.
    Thread(target=run_function, name="batchwell", daemon=True).start()


def wait_for_result(results: SimpleQueue[T | BaseException]) -> T:
    """Return the next result or raise the next exception, unless this thread is cancelled."""
    cancelled = cancellation_event.get()
    while True:
        try:
            result = results.get(timeout=POLL_INTERVAL_SECONDS)
        except Empty:
            if cancelled is not None and cancelled.wait(0):
                raise BatchwellError("The read was interrupted.", "unreachable") from None
            continue
        if isinstance(result, BaseException):
            raise result
        return result
