"""A cursor in shared memory, for loaders whose worker processes each hold a copy of a stream."""

import ctypes
import multiprocessing
import pickle
from collections.abc import Hashable
from dataclasses import astuple, dataclass, fields
from multiprocessing.context import get_spawning_popen
from typing import Any

from batchwell._streaming.cursor import Cursor

# A killed worker never joins its pass, so the list of pending passes is bounded.
MAX_PENDING_PASSES = 8

_CTYPES: dict[str, Any] = {"fingerprint": ctypes.c_wchar * 65, "seed": ctypes.c_uint64}


class _SharedMemory(ctypes.Structure):
    _fields_ = (
        *((field.name, _CTYPES.get(field.name, ctypes.c_int64)) for field in fields(Cursor)),
        ("pending_passes", ctypes.c_char * 65_536),
    )


class _SharedAttribute:
    """A descriptor for one field of `_SharedMemory`, in which -1 encodes None."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, cursor: "SharedCursor", owner: type) -> Any:
        value = getattr(cursor.memory, self._name)
        return None if value == -1 else value

    def __set__(self, cursor: "SharedCursor", value: Any) -> None:
        setattr(cursor.memory, self._name, -1 if value is None else value)


@dataclass
class _PendingPass:
    key: Hashable
    start_position: int
    missing_worker_ids: set[int]


class SharedCursor(Cursor):
    fingerprint = _SharedAttribute()
    row_count = _SharedAttribute()
    min_step_rows = _SharedAttribute()
    seed = _SharedAttribute()
    origin = _SharedAttribute()
    seek_count = _SharedAttribute()
    pass_start = _SharedAttribute()
    last_epoch = _SharedAttribute()
    position = _SharedAttribute()

    def __init__(self, *values: Any) -> None:
        context = multiprocessing.get_context("spawn")  # Its locks work with every start method.
        self.memory, self.lock = context.RawValue(_SharedMemory), context.Lock()
        self._store_pending_passes([])
        super().__init__(*values)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Share the memory with a process that is being spawned. Other copies are independent."""
        if get_spawning_popen() is None:
            return SharedCursor, astuple(self)
        return super().__reduce_ex__(protocol)

    def join_pass(self, key: Hashable, worker_id: int, worker_count: int) -> int:
        """Return the start of the pass of the workers that share `key`. The first begins it."""
        with self.lock:
            passes: list[_PendingPass] = pickle.loads(bytes(self.memory.pending_passes))
            matches = (p for p in passes if p.key == key and worker_id in p.missing_worker_ids)
            joined = next(matches, None)
            if joined is None:
                start_position = self.begin_pass(is_prefetched=True)
                joined = _PendingPass(key, start_position, set(range(worker_count)))
                passes.append(joined)
            joined.missing_worker_ids.remove(worker_id)
            self._store_pending_passes([p for p in passes if p.missing_worker_ids])
        return joined.start_position

    def _store_pending_passes(self, passes: list[_PendingPass]) -> None:
        # Protocol 0 is text, so it has no NUL byte that would end the C string.
        self.memory.pending_passes = pickle.dumps(passes[-MAX_PENDING_PASSES:], protocol=0)
