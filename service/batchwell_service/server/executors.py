"""Where a worker runs each kind of work, so that slow requests of one kind delay no others."""

import asyncio
from collections.abc import AsyncIterator, Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, TypeVar
from weakref import WeakValueDictionary

from batchwell._core.threads import count_usable_cores

T = TypeVar("T")

CHUNK_THREADS = 4
UPLOAD_THREADS = 16
SAMPLING_THREADS = 16
SAMPLING_THREADS_PER_KEY = 2


class Executor(Protocol):
    async def run(self, function: Callable[[], T]) -> T: ...


class LoopExecutor:
    """Runs one short function per iteration of the event loop, so that probes are not starved."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()

    async def run(self, function: Callable[[], T]) -> T:
        async with self._lock:
            await asyncio.sleep(0)
            return function()


class ThreadExecutor:
    def __init__(self, thread_count: int) -> None:
        self._pool = ThreadPoolExecutor(thread_count)

    async def run(self, function: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._pool.submit(function))


class LimitedExecutor:
    """Submits at most `max_concurrency` functions at a time to another executor."""

    def __init__(self, executor: Executor, max_concurrency: int) -> None:
        self._executor = executor
        self.semaphore = asyncio.Semaphore(max_concurrency)

    async def run(self, function: Callable[[], T]) -> T:
        async with self.semaphore:
            # A disconnect cannot stop the thread, so it must not release the semaphore early.
            task = asyncio.ensure_future(self._executor.run(function))
            try:
                return await asyncio.shield(task)
            except asyncio.CancelledError:
                await asyncio.gather(task, return_exceptions=True)
                raise


class Executors:
    """The executors of one worker process.

    Attributes:
        loop: For chunks that take less time than a switch to a thread.
        chunks: For chunks that are compressed, transformed or read from disk.
        decoding: For chunks of encoded images.
        sheets: For contact sheets. Drawing holds the GIL, so more threads would only slow others.
        uploads: For receiving and ingesting an upload, which takes one thread throughout.
    """

    def __init__(self) -> None:
        self.loop = LoopExecutor()
        self.chunks = ThreadExecutor(CHUNK_THREADS)
        self.decoding = ThreadExecutor(count_usable_cores())
        self.sheets = ThreadExecutor(1)
        self.uploads = ThreadExecutor(UPLOAD_THREADS)
        self._sampling = ThreadExecutor(SAMPLING_THREADS)
        self._limited: WeakValueDictionary[Hashable, LimitedExecutor] = WeakValueDictionary()

    def get_sampling_executor(self, *key: Hashable) -> LimitedExecutor:
        """Return the executor for selections or orders. Each `key` has its own queue."""
        executor = LimitedExecutor(self._sampling, SAMPLING_THREADS_PER_KEY)
        return self._limited.setdefault(key, executor)

    def get_serial_executor(self, executor: Executor, *key: Hashable) -> LimitedExecutor:
        """Return an executor in which requests with the same `key` wait without using a thread."""
        return self._limited.setdefault(key, LimitedExecutor(executor, 1))


async def iterate_in(executor: Executor, items: Iterator[T]) -> AsyncIterator[T]:
    """Yield `items`, producing each in `executor`."""
    while (item := await executor.run(lambda: next(items, None))) is not None:
        yield item
        del item  # Do not hold it while the next one is produced.
