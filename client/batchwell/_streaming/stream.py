"""`Stream`: the source, options and cursor that `Batches`, `Reader` and the adapters share."""

from collections.abc import Iterator, Mapping
from typing import Any

from batchwell._core.errors import BatchwellError, NotASequence
from batchwell._core.options import Options
from batchwell._core.schedule import Schedule
from batchwell._streaming import state
from batchwell._streaming.cursor import Cursor
from batchwell._streaming.source import Source
from batchwell._streaming.structure import Batch


class Stream:
    def __init__(
        self, source: Source, options: Options, *, seed_is_given: bool, fingerprint_is_given: bool
    ) -> None:
        self.seed_is_given, self._fingerprint_is_given = seed_is_given, fingerprint_is_given
        schedule = self._set_source(source, options)
        self.cursor = Cursor(
            source.info.fingerprint,
            self.row_count,
            schedule.min_step_rows,
            options.seed,
            schedule.origin,
        )
        self.configured_start = schedule.origin  # From the options `epoch` and `start`.
        self.run_start = schedule.origin  # Where this process started or resumed the run.
        self._load_seek_count: int | None = None

    @property
    def has_unread_state(self) -> bool:
        """Whether a state was loaded, with no pass or seek since."""
        return self.cursor.seek_count == self._load_seek_count and self.cursor.last_epoch is None

    def get_length(self) -> int:
        if self.options.repeat:
            raise NotASequence("A stream with repeat=True has no length. See its steps_per_epoch.")
        return self.steps_per_epoch

    def get_pass_options(self, start_position: int) -> Options:
        """Return the options of the pass that starts at `start_position`."""
        if self.cursor.fingerprint != self.options.fingerprint:
            # Another process that shares the cursor loaded a state of another dataset version.
            options = self.options.replace(fingerprint=self.cursor.fingerprint)
            self._set_source(self.source.open_version(options), options)
        epoch, start = divmod(start_position, self.row_count)
        return self.options.replace(epoch=epoch, start=start, seed=self.cursor.seed)

    def get_pass_schedule(self, start_position: int) -> Schedule:
        return Schedule(self.get_pass_options(start_position), self.row_count)

    def read_batches(
        self, options: Options, *, step: int = 0, every: int = 1
    ) -> Iterator[tuple[int, Batch]]:
        """Yield `(end_position, batch)` for the steps `step`, `step + every`, ... of a pass."""
        for block in self.source.read_pass(options, step=step, every=every):
            yield from zip(block.end_positions.tolist(), block.batches, strict=True)

    def advance_position(self, position: int, step_count: int) -> int:
        """Return the position that is `step_count` steps after `position`, across passes."""
        while step_count:
            position = self.cursor.skip_dropped_remainder(position)
            schedule = self.get_pass_schedule(position)
            pass_steps = min(step_count, schedule.steps)
            last_step = schedule.get_step_range(pass_steps - 1)
            position = int(schedule.get_end_positions(last_step)[-1])
            step_count -= pass_steps
        return position

    def count_steps(self, start_position: int, end_position: int) -> int:
        """Return the steps that the pass from `start_position` takes to reach `end_position`."""
        step_count = -((start_position - end_position) // self.step_rows)
        return min(step_count, self.get_pass_schedule(start_position).steps)

    def get_step_zero_position(self, epoch: int) -> int:
        """Return the position from which the steps of the pass over `epoch` are numbered.

        It is the same as in an unbroken run, unless the run resumed between two of its steps.
        """
        epoch_start = epoch * self.row_count
        run_start = self.cursor.skip_dropped_remainder(self.run_start)
        first_positions = [self.configured_start]
        if not self.options.repeat:
            first_positions.insert(0, run_start - run_start % self.row_count)
        matches = (first for first in first_positions if self._is_step_boundary(first, run_start))
        step_zero = next(matches, run_start)
        return step_zero if step_zero // self.row_count == epoch else epoch_start

    def create_state(self, position: int) -> dict[str, Any]:
        return state.create_state(self.source.name, self.get_pass_options(position))

    def load_state(self, state_dict: Mapping[str, Any]) -> None:
        """Seek to a saved state. A state that is rejected changes nothing."""
        saved = state.parse_state(state_dict)
        source = self._open_saved_version(saved)
        state.check_options_match(saved, self.options, seed_is_given=self.seed_is_given)
        state.check_selection_is_unchanged(saved, self.options, source.info)
        changes = saved.model_dump(include={"fingerprint", "seed", "epoch", "start"})
        schedule = self._set_source(source, self.options.replace(**changes))

        cursor = self.cursor
        cursor.fingerprint, cursor.seed = saved.fingerprint, saved.seed
        cursor.row_count, cursor.min_step_rows = self.row_count, schedule.min_step_rows
        cursor.seek(schedule.origin)
        self.run_start, self._load_seek_count = schedule.origin, cursor.seek_count

    def _set_source(self, source: Source, options: Options) -> Schedule:
        row_count = source.info.rows
        schedule = Schedule(options, row_count)
        source.check_batch_size(schedule.batch_size)
        self.source, self.options, self.row_count = source, options, row_count
        self.batch_size = schedule.batch_size
        self.step_rows = schedule.batch_size * options.shard[1]
        self.steps_per_epoch = Schedule(options.replace(start=0, repeat=False), row_count).steps
        return schedule

    def _open_saved_version(self, saved: state.State) -> Source:
        fingerprint = self.source.info.fingerprint
        if saved.fingerprint == fingerprint:
            return self.source
        if self._fingerprint_is_given or saved.dataset != self.source.name:
            raise state.create_fingerprint_error(saved, fingerprint)
        try:
            return self.source.open_version(self.options.replace(fingerprint=saved.fingerprint))
        except BatchwellError as error:
            if error.code == "fingerprint_mismatch":
                raise state.create_fingerprint_error(saved, fingerprint) from error
            raise

    def _is_step_boundary(self, pass_start: int, position: int) -> bool:
        if position < pass_start:
            return False
        step_count = self.count_steps(pass_start, position)
        return self.advance_position(pass_start, step_count) == position
