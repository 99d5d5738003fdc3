"""`Cursor`: the position of a stream, and the position at which its next pass starts."""

from dataclasses import dataclass
from threading import Lock

_begin_lock = Lock()  # Concurrent passes, as under tf.data's `interleave`, get one epoch each.


@dataclass
class Cursor:
    """Positions count rows from the start of epoch 0, as in `schedule`.

    Attributes:
        fingerprint: The dataset version that the positions refer to.
        row_count: The rows in one epoch.
        min_step_rows: The fewest rows that make a step; above 1 with `remainder="drop"`.
        seed: The seed of the order that the positions refer to.
        origin: The position of the latest seek, or else the one that the options give.
        seek_count: Lets a `Reader` detect a seek.
        pass_start: The first position of the latest pass since the seek.
        last_epoch: The latest epoch that was read since the seek.
        position: The end of the latest consumed batch; None if a framework prefetches.
    """

    fingerprint: str
    row_count: int
    min_step_rows: int
    seed: int
    origin: int
    seek_count: int = 0
    pass_start: int | None = None
    last_epoch: int | None = None
    position: int | None = None

    @property
    def next_pass_position(self) -> int:
        """A new pass starts a new epoch, even if the previous pass was abandoned."""
        if self.last_epoch is None:
            return self.origin
        after_last_epoch = (self.last_epoch + 1) * self.row_count
        return max(after_last_epoch, self.round_up_to_epoch(self.position or 0))

    def round_up_to_epoch(self, position: int) -> int:
        return position + -position % self.row_count

    def skip_dropped_remainder(self, position: int) -> int:
        """Return `position`, or the start of the next epoch if no step fits before it.

        An empty pass would end tf.data's `repeat`, and Keras would count it as an epoch.
        """
        next_epoch_start = self.round_up_to_epoch(position)
        return next_epoch_start if next_epoch_start - position < self.min_step_rows else position

    def seek(self, position: int) -> None:
        """Make the next pass start at `position`."""
        self.origin = position
        self.pass_start = self.last_epoch = self.position = None
        self.seek_count += 1

    def skip_to_epoch(self, epoch: int) -> None:
        """Seek to the start of `epoch`, unless that would move the next pass backward."""
        if epoch * self.row_count > self.next_pass_position:
            self.seek(epoch * self.row_count)

    def begin_pass(self, *, is_prefetched: bool) -> int:
        """Return the start of a new pass. Unless `is_prefetched`, the caller updates `position`."""
        with _begin_lock:
            start = self.skip_dropped_remainder(self.next_pass_position)
            self.pass_start, self.last_epoch = start, start // self.row_count
            self.position = None if is_prefetched else start
        return start

    def record_position(self, position: int) -> None:
        """Record the progress of a consumer that began no pass, such as a `Reader`."""
        if self.last_epoch is None:
            self.last_epoch = (position - 1) // self.row_count
        self.position = position

    def record_prefetch(self, pass_start: int, end_position: int) -> None:
        """Record that a prefetched pass has read up to `end_position`, so no pass repeats it."""
        last_epoch = self.last_epoch
        if self.pass_start == pass_start and last_epoch is not None:
            self.last_epoch = max(last_epoch, (end_position - 1) // self.row_count)
