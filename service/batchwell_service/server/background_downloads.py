"""Downloads during a server run: one process downloads, and the workers read its status files."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from threading import Thread

from batchwell._core.errors import BatchwellError
from batchwell._core.info import Status
from batchwell_service.builtin import BUILTINS, EMBEDDED, obtain_builtin
from batchwell_service.server.child_processes import RunConfig, start_child, stop_children
from batchwell_service.storage.store import Store

logger = logging.getLogger("batchwell")

DEFAULT_DOWNLOADS = ("mnist", "cifar10")


def read_download_status(run_directory: Path, name: str) -> Status | None:
    """Return the status of a pending or failed download, or None if there is none."""
    try:
        return Status.model_validate_json(_get_status_path(run_directory, name).read_bytes())
    except FileNotFoundError:
        return None


@contextmanager
def download_in_background(config: RunConfig) -> Iterator[None]:
    """Download the missing built-ins in a child process, to keep the workers responsive."""
    names = _find_missing_builtins(config)
    for name in names:
        status = Status(name=name, status="preparing", detail=f"Downloading {name!r}.")
        _write_status(config.run_directory, status)
    if config.settings.offline or not names:
        _download_builtins(config, names)  # Offline, each fails immediately with its reason.
        yield
        return

    process = start_child(_download_builtins, config, names)
    monitor_thread = Thread(
        target=_report_interrupted_downloads, args=(process, config.run_directory, names)
    )
    monitor_thread.start()
    try:
        yield
    finally:
        stop_children([process])
        monitor_thread.join()


def _find_missing_builtins(config: RunConfig) -> list[str]:
    store = Store(config.settings.data_dir)
    names = config.dataset_names or DEFAULT_DOWNLOADS
    downloadable_names = [name for name in names if name in BUILTINS and name not in EMBEDDED]
    return [name for name in downloadable_names if name not in store]


def _download_builtins(config: RunConfig, names: Sequence[str]) -> None:
    for name in names:
        try:
            _download_builtin(config, name)
        except BatchwellError as error:
            logger.log(logging.INFO if config.settings.offline else logging.WARNING, "%s", error)
            status = Status(name=name, status="unavailable", detail=str(error))
            _write_status(config.run_directory, status)
        else:
            logger.info("%s is ready.", name)
            _get_status_path(config.run_directory, name).unlink()


def _download_builtin(config: RunConfig, name: str) -> None:
    settings = config.settings
    store = Store(settings.data_dir)
    show_progress = config.verbose and sys.stderr.isatty() and not settings.log_json
    with ExitStack() as stack:
        if not settings.offline:
            with suppress(OSError):  # The download reports an unwritable data directory.
                stack.enter_context(store.create_lock(f"{name}.download"))
        if name not in store:  # A replica on the same volume may have held the lock first.
            store.save(obtain_builtin(name, [], settings, progress=show_progress), replace=True)


def _report_interrupted_downloads(
    process: BaseProcess, run_directory: Path, names: Sequence[str]
) -> None:
    """Once `process` exits, fail its pending downloads, so that clients stop waiting."""
    wait([process.sentinel])
    for name in names:
        status = read_download_status(run_directory, name)
        if status is not None and status.status == "preparing":
            detail = f"The download was interrupted. Run `batchwell add {name}` on the server."
            _write_status(run_directory, Status(name=name, status="unavailable", detail=detail))


def _get_status_path(run_directory: Path, name: str) -> Path:
    return run_directory / f"{name}.json"


def _write_status(run_directory: Path, status: Status) -> None:
    path = _get_status_path(run_directory, status.name)
    temporary_path = path.with_suffix(".tmp")
    temporary_path.write_bytes(status.model_dump_json().encode())
    temporary_path.replace(path)
