"""The entry points through which Lightning adds batchwell's callback to each `Trainer`.

Lightning is distributed as two packages, and each accepts only its own `Callback` class.
"""

from functools import cache
from importlib import import_module
from typing import Any

from batchwell._adapters.lightning_callback import ResumeHooks


def create_lightning_callback() -> Any:
    return _create_callback("lightning.pytorch")


def create_pytorch_lightning_callback() -> Any:
    return _create_callback("pytorch_lightning")


def _create_callback(package_name: str) -> Any:
    return _get_callback_class(package_name)()


@cache
def _get_callback_class(package_name: str) -> type:
    class BatchwellResume(ResumeHooks, import_module(package_name).Callback):  # type: ignore[misc]
        def __reduce__(self) -> tuple[Any, ...]:
            """A local class cannot be pickled by name, and `ddp_spawn` pickles the trainer."""
            return _create_callback, (package_name,)

    return BatchwellResume
