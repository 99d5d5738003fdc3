"""Detect Ctrl-C from a thread other than the main thread.

Python runs signal handlers only in the main thread, and not while that thread is blocked inside
TensorFlow. The thread that it waits for must therefore detect SIGINT and raise.
"""

import atexit
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Lock
from typing import TypeVar

from batchwell._streaming.prefetch import prefetch
from batchwell._transport.retry import cancellation_event

T = TypeVar("T")

_lock = Lock()
_wakeup_sockets: tuple[socket.socket, socket.socket] | None = None
_interrupt_count = 0


def install_wakeup_socket() -> None:
    """Have signal numbers written to a socket, unless an event loop has set the wakeup fd."""
    global _wakeup_sockets
    with _lock, suppress(ValueError):  # set_wakeup_fd raises it outside the main thread.
        if _wakeup_sockets is None:
            _wakeup_sockets = socket.socketpair()
            for wakeup_socket in _wakeup_sockets:
                wakeup_socket.setblocking(False)
            atexit.register(_remove_wakeup_socket)
        write_fd = _wakeup_sockets[1].fileno()
        previous_fd = signal.set_wakeup_fd(write_fd, warn_on_full_buffer=False)
        if previous_fd not in (-1, write_fd):
            signal.set_wakeup_fd(previous_fd)


@contextmanager
def cancel_on_interrupt() -> Iterator[None]:
    """Make Ctrl-C end this thread's retries and its waits for a prefetch thread."""
    token = cancellation_event.set(_InterruptEvent())
    try:
        yield
    finally:
        cancellation_event.reset(token)


def prefetch_interruptibly(items: Iterator[T]) -> Iterator[T]:
    """Produce `items` on a thread, because only a wait for a thread can always be interrupted."""
    prefetched = prefetch(items)
    while True:
        with cancel_on_interrupt():
            item = next(prefetched, None)
        if item is None:
            return
        yield item


class _InterruptEvent(Event):
    def __init__(self) -> None:
        super().__init__()
        self._initial_count = _get_interrupt_count()

    def wait(self, timeout: float | None = None) -> bool:
        return super().wait(timeout) or _get_interrupt_count() != self._initial_count


def _get_interrupt_count() -> int:
    """Return the number of SIGINT signals since `install_wakeup_socket`."""
    global _interrupt_count
    with _lock, suppress(BlockingIOError):
        while _wakeup_sockets is not None:
            _interrupt_count += _wakeup_sockets[0].recv(4096).count(signal.SIGINT)
    return _interrupt_count


def _remove_wakeup_socket() -> None:
    global _wakeup_sockets
    with _lock:
        signal.set_wakeup_fd(-1)
        for wakeup_socket in _wakeup_sockets or ():
            wakeup_socket.close()
        _wakeup_sockets = None
