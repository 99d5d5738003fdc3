"""The rank and world size of this process, from whichever framework the program has imported."""

import os
import sys
from dataclasses import dataclass
from typing import Any


def get_process_shard() -> tuple[int, int] | None:
    """Resolve `shard="auto"` to `(rank, world_size)`, or None without a process group."""
    if group := get_torch_group():
        return group.rank, group.world_size
    jax = sys.modules.get("jax")
    if jax and jax.distributed.is_initialized():
        return jax.process_index(), jax.process_count()
    return None


@dataclass(frozen=True)
class TorchGroup:
    """The default group of torch.distributed, in a form that a loader worker can receive."""

    rank: int
    world_size: int
    store_address: tuple[str, int] | str | None  # A TCPStore's, a FileStore's path, or neither.

    def connect_store(self) -> Any:
        """Open a new connection: a forked worker must not write to its parent's socket."""
        distributed = sys.modules["torch.distributed"]
        assert self.store_address is not None
        if isinstance(self.store_address, str):
            store = distributed.FileStore(self.store_address)
        else:
            store = distributed.TCPStore(*self.store_address)
        # torchrun keeps the store when it restarts the ranks.
        restart_count = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        return distributed.PrefixStore(f"batchwell/{restart_count}", store)


def get_torch_group() -> TorchGroup | None:
    """Return the default process group, if it has several ranks."""
    distributed = sys.modules.get("torch.distributed")
    if not (distributed and distributed.is_available() and distributed.is_initialized()):
        return None
    if distributed.get_world_size() == 1:
        return None
    store = distributed.distributed_c10d._get_default_store()
    while isinstance(store, distributed.PrefixStore):
        store = store.underlying_store
    address = None
    if isinstance(store, distributed.TCPStore):
        address = store.host, store.port
    elif isinstance(store, distributed.FileStore):
        address = store.path
    return TorchGroup(distributed.get_rank(), distributed.get_world_size(), address)
