"""Retries and fail-over. Repeating a read is always safe: a batch depends only on its URL."""

import logging
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from threading import Event
from typing import Any, TypeVar

from batchwell._core.errors import BatchwellError
from batchwell._core.wire import CorruptResponseError
from batchwell._transport.replica import Replica, TransientError

T = TypeVar("T")
logger = logging.getLogger("batchwell")

MAX_BACKOFF_SECONDS = 4.0
# Corruption that outlasts this many attempts without progress is systematic, not random.
MAX_CORRUPT_RESPONSES = 10
# Errors of one replica, which another replica may not have.
REPLICA_ERROR_CODES = ("dataset_unavailable", "fingerprint_mismatch", "internal", "unknown_dataset")
_WRONG_ADDRESS_HINT = (
    " Is `batchwell serve` running there, and are the scheme and the port (by default http and "
    ":8000) right? For other machines it needs --host 0.0.0.0."
)

# In a background thread: the event with which its consumer cancels further retries.
cancellation_event: ContextVar[Event | None] = ContextVar("cancellation_event", default=None)
_random = random.SystemRandom()  # Does not advance the user's seeded generator.


class ReplicaSet:
    """The servers of one client."""

    def __init__(self, replicas: Sequence[Replica], retry_for: float) -> None:
        self.replicas = replicas
        self._retry_for = retry_for
        self._current_index = _random.randrange(len(replicas))  # Balances clients over replicas.
        self._has_connected = False

    @property
    def current(self) -> Replica:
        return self.replicas[self._current_index]

    def fetch_json(self, path: str, query: Mapping[str, str] | None = None) -> Any:
        return self.call_with_retry(lambda replica: replica.fetch_json(path, query or {}))

    def call_with_retry(self, attempt: Callable[[Replica], T]) -> T:
        [result] = self.iterate_with_retry(lambda replica: iter([attempt(replica)]))
        return result

    def iterate_with_retry(
        self, attempt: Callable[[Replica], Iterator[T]], first_replica: Replica | None = None
    ) -> Iterator[T]:
        """Yield the items of `attempt`, which is called again after a failure and must resume."""
        if not self._has_connected:
            self.find_reachable_replica()
        # A local index, so that two streams that fail together do not skip a replica.
        index = self.replicas.index(first_replica or self.current)
        retry_state = None
        while True:
            replica = self.replicas[index]
            try:
                for item in attempt(replica):
                    retry_state = None
                    yield item
                return
            except BatchwellError as error:
                if not _is_retryable(error):
                    raise
                retry_state = retry_state or RetryState(len(self.replicas), self._retry_for)
                retry_state.wait_or_raise(replica, error)
                index = self._current_index = (index + 1) % len(self.replicas)

    def find_reachable_replica(self) -> Replica:
        """Return a replica that responds, without retrying: a wrong address should fail fast."""
        reasons = []
        for _ in self.replicas:
            replica = self.current
            reason = _find_connection_failure(replica)
            if reason is None:
                self._has_connected = True
                return replica
            reasons.append(reason)
            self._current_index = (self._current_index + 1) % len(self.replicas)
        is_cause_known = all("certificate" in reason or "PROXY" in reason for reason in reasons)
        hint = "" if is_cause_known else _WRONG_ADDRESS_HINT
        raise BatchwellError(f"{'; '.join(reasons)}.{hint}", "unreachable")


class RetryState:
    """The failures since the last progress."""

    def __init__(self, replica_count: int, retry_for: float) -> None:
        self._replica_count = replica_count
        self._retry_for = retry_for
        self._deadline = time.monotonic() + retry_for
        self._earliest_retry_time = 0.0
        self._failure_count = 0
        self._corrupt_response_count = 0
        self._failed_urls: set[str] = set()  # Of replicas whose last error was not transient.

    def wait_or_raise(self, replica: Replica, error: BatchwellError) -> None:
        """Sleep until the next attempt is due, or raise if there should be none."""
        now = time.monotonic()
        self._record_failure(replica, error, now)
        if len(self._failed_urls) == self._replica_count:
            raise error
        if self._corrupt_response_count >= MAX_CORRUPT_RESPONSES * self._replica_count:
            raise BatchwellError(
                f"{error} That was so in {self._corrupt_response_count} attempts. Check that "
                f"{replica.url} runs this release of batchwell and that no proxy rewrites its "
                "responses.",
                error.code,
            ) from error

        round_count, replica_offset = divmod(self._failure_count, self._replica_count)
        has_tried_all_replicas = replica_offset == 0
        if has_tried_all_replicas and max(now, self._earliest_retry_time) >= self._deadline:
            raise BatchwellError(
                f"{str(error).rstrip('.')}. Gave up after retry_for={self._retry_for:g} seconds.",
                error.code,
            ) from error
        if self._failure_count == 1:
            self._log_failure(replica, error)
        if has_tried_all_replicas:
            max_backoff = min(MAX_BACKOFF_SECONDS, 0.05 * 2 ** min(round_count, 10))
            backoff = min(max_backoff * _random.uniform(0.5, 1), self._deadline - now)
            is_cancelled = _sleep_unless_cancelled(
                max(0, self._earliest_retry_time - now) + backoff
            )
            if is_cancelled:
                raise error

    def _record_failure(self, replica: Replica, error: BatchwellError, now: float) -> None:
        self._failure_count += 1
        if isinstance(error, CorruptResponseError):
            self._corrupt_response_count += 1
        elif isinstance(error, TransientError):
            retry_time = now + error.retry_after_seconds
            self._earliest_retry_time = max(self._earliest_retry_time, retry_time)
            self._failed_urls.discard(replica.url)  # It may be restarting with the right data.
        else:
            self._failed_urls.add(replica.url)
        if error.code == "dataset_preparing":
            # A download can take an hour, and the server reports it if the download fails.
            self._deadline = self._earliest_retry_time + max(self._retry_for, MAX_BACKOFF_SECONDS)

    def _log_failure(self, replica: Replica, error: BatchwellError) -> None:
        message = str(error).rstrip(".")
        if error.code == "dataset_preparing":
            logger.warning("batchwell: %s. Waiting for it.", message)
        elif isinstance(error, TransientError | CorruptResponseError):
            logger.warning("batchwell: %s. Retrying for up to %g s.", message, self._retry_for)
        else:
            logger.warning("batchwell: Trying the next replica. %s reports: %s", replica.url, error)


def _is_retryable(error: BatchwellError) -> bool:
    """Return whether the request may succeed later, or on another replica."""
    is_transient = isinstance(error, TransientError | CorruptResponseError)
    return is_transient or error.code in REPLICA_ERROR_CODES


def _find_connection_failure(replica: Replica) -> str | None:
    """Return why `replica` is unreachable, or None if it responded, even with a retryable error."""
    try:
        replica.check_health()
    except BatchwellError as error:
        if not _is_retryable(error):
            raise
        if error.__cause__ is not None:
            return str(error)
    return None


def _sleep_unless_cancelled(seconds: float) -> bool:
    """Sleep, and return whether the current thread's work was cancelled."""
    event = cancellation_event.get()
    if event is not None:
        return event.wait(seconds)
    time.sleep(seconds)
    return False
