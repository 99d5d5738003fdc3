"""Detect ranks that would repeat or lose rows, through torch.distributed's key-value store.

No collective is used, so a rank may read a stream alone or run ahead of the others. Each rank
numbers its passes over a stream, publishes a `PassRecord` for each, and compares it with the
record of the same number from the two adjacent ranks.
"""

import sys
import time
from collections.abc import Iterator
from typing import TypeVar

import xxhash
from pydantic import BaseModel

from batchwell._adapters.ranks import TorchGroup
from batchwell._core.errors import BatchwellError
from batchwell._core.options import Options, SelectOptions
from batchwell._core.schedule import Schedule
from batchwell._streaming.stream import Stream

T = TypeVar("T")

# In its first pass a rank waits this long for the others, so that all of them raise the error.
FIRST_PASS_TIMEOUT_SECONDS = 1.0
POLL_INTERVAL_SECONDS = 0.01
# An upper bound on the steps that one loader worker reads beyond those that were consumed.
MAX_WORKER_PREFETCH = 16

_SHARD_HINT = (
    'Pass shard="auto" to client.batches(), after the process group is initialized (in '
    "Lightning, in setup() or train_dataloader()). To read every row on each rank, pass "
    "shuffle=False or shard=(0, 1)."
)
_SYNCHRONIZE_HINT = (
    "Give every rank the same seed and fingerprint, and load the same state on each. Every pass "
    "starts a new epoch, so look at a batch on one rank with show_batch() or a separate stream."
)


class PassRecord(BaseModel):
    """What one rank reads in one pass."""

    settings: dict[str, int | str | None]  # Equal on all shards of one stream.
    shard_index: int
    is_training: bool  # False under `torch.no_grad`, where every rank may read every row.
    max_steps: int = 0  # The rank has consumed fewer steps than this.
    has_ended: bool = False


class RankCheck:
    """The checks of one pass. With loader workers, the first worker runs them."""

    def __init__(
        self, group: TorchGroup, stream: Stream, options: Options, worker_count: int = 0
    ) -> None:
        self._group, self._options, self._worker_count = group, options, worker_count
        self._step_count = Schedule(options, stream.row_count).steps
        self._record = _describe_pass(stream, options)
        self._store = group.connect_store()
        self._stream_key = _compute_stream_key(stream, options)
        self._expects_other_ranks = stream.seed_is_given or options.shard[1] > 1
        self._pass_number: int | None = None

    @classmethod
    def create(
        cls, group: TorchGroup | None, stream: Stream, options: Options, worker_count: int = 0
    ) -> "RankCheck | None":
        """Return None if the ranks may read this stream independently of each other."""
        if group is None or group.store_address is None:
            return None
        is_sharded_by_rank = options.shard[1] == group.world_size
        may_be_duplicated = options.shuffle and "shard" not in options.model_fields_set
        if is_sharded_by_rank or may_be_duplicated:
            return cls(group, stream, options, worker_count)
        return None

    def monitor_steps(self, steps: Iterator[T]) -> Iterator[T]:
        """Yield `steps`, and check at every power of two and at the last one.

        Without workers the first step is not checked, so `next(iter(stream))` is not a pass.
        """
        stride = max(1, self._worker_count)
        last_count = len(range(0, self._step_count, stride))
        next_check = first_check = 1 if self._worker_count else min(2, last_count)
        for count, step in enumerate(steps, 1):
            if count in (next_check, last_count):
                step_count = self._step_count if count == last_count else (count - 1) * stride + 1
                pass_number = self.publish_progress(step_count)
                should_wait = (pass_number, count) == (1, first_check) and self._expects_other_ranks
                timeout = FIRST_PASS_TIMEOUT_SECONDS if should_wait else 0
                self._compare_with_adjacent_ranks(pass_number, step_count, timeout)
                next_check *= 2
            yield step

    def publish_progress(self, step_count: int) -> int:
        """Publish that `step_count` steps were read, and return the number of this pass."""
        if self._pass_number is None:
            self._pass_number = self._register_pass()
        # The next check comes at about twice this count.
        self._record.max_steps = 2 * step_count + MAX_WORKER_PREFETCH * self._worker_count
        self._write_record(self._pass_number, self._record)
        return self._pass_number

    def _compare_with_adjacent_ranks(
        self, pass_number: int, step_count: int, timeout: float
    ) -> None:
        rank, world_size = self._group.rank, self._group.world_size
        deadline = time.monotonic() + timeout
        for other_rank in {(rank - 1) % world_size, (rank + 1) % world_size}:
            if other := self._read_record(pass_number, other_rank, deadline):
                self._check_not_duplicated(other, other_rank)
                self._check_synchronized(other, other_rank, step_count)

    def _register_pass(self) -> int:
        """Return the number of this pass. A pass that is read again keeps its number."""
        counter_key = f"{self._stream_key}/pass_count/{self._group.rank}"
        previous_number: int = self._store.add(counter_key, 0)
        if previous := self._read_record(previous_number, self._group.rank):
            if previous.settings == self._record.settings:
                return previous_number
            previous.has_ended = True
            self._write_record(previous_number, previous)
        return int(self._store.add(counter_key, 1))

    def _check_not_duplicated(self, other: PassRecord, other_rank: int) -> None:
        is_whole_stream = self._options.shard[1] == 1
        if is_whole_stream and not (self._record.is_training and other.is_training):
            return
        if other.shard_index == self._record.shard_index:
            raise BatchwellError(
                f"Ranks {self._group.rank} and {other_rank} read the same batches, with "
                f"seed={self._options.seed} and shard={self._options.shard}. {_SHARD_HINT}"
            )

    def _check_synchronized(self, other: PassRecord, other_rank: int, step_count: int) -> None:
        if self._options.shard[1] == 1:
            return
        differences = [
            f"{name} is {value} on rank {self._group.rank}, but {other.settings[name]} on rank "
            f"{other_rank}"
            for name, value in self._record.settings.items()
            if value != other.settings[name]
        ]
        if self._options.is_random and other.has_ended and step_count >= other.max_steps:
            differences.append(
                f"rank {self._group.rank} is in epoch {self._options.epoch}, which rank "
                f"{other_rank} left early"
            )
        if differences:
            raise BatchwellError(
                f"The ranks disagree, so their shards would repeat and lose rows: "
                f"{'; '.join(differences)}. {_SYNCHRONIZE_HINT}",
                "bad_state",
            )

    def _write_record(self, pass_number: int, record: PassRecord) -> None:
        key = f"{self._stream_key}/{pass_number}/{self._group.rank}"
        self._store.set(key, record.model_dump_json())

    def _read_record(self, pass_number: int, rank: int, deadline: float = 0) -> PassRecord | None:
        key = f"{self._stream_key}/{pass_number}/{rank}"
        while not self._store.check([key]):
            if time.monotonic() >= deadline:
                return None
            time.sleep(POLL_INTERVAL_SECONDS)
        return PassRecord.model_validate_json(self._store.get(key))


def _compute_stream_key(stream: Stream, options: Options) -> str:
    """Return a key that is equal on the ranks that must agree, or must not repeat each other."""
    names = {*SelectOptions.model_fields, "shuffle"} - {"fingerprint"}
    if options.shard[1] == 1:
        names.add("seed")
    identity = f"{stream.source.name} {options.shard[1]} {options.model_dump_json(include=names)}"
    return xxhash.xxh3_64_hexdigest(identity.encode())


def _describe_pass(stream: Stream, options: Options) -> PassRecord:
    settings: dict[str, int | str | None] = {
        "fingerprint": options.fingerprint,
        "batch_size": stream.batch_size,
        "start": options.start,
    }
    if options.is_random:
        settings |= {"seed": options.seed, "epoch": options.epoch}
    is_training = sys.modules["torch"].is_grad_enabled()
    return PassRecord(settings=settings, shard_index=options.shard[0], is_training=is_training)
