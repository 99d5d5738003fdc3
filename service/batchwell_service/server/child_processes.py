"""The supervisor's child processes: how they start, handle signals and exit with it."""

import multiprocessing
import os
import shutil
import signal
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from pathlib import Path
from threading import Thread

from batchwell_service.server.logs import configure_logging
from batchwell_service.settings import Settings

TERMINATION_SIGNALS = [signal.SIGTERM] + ([] if sys.platform == "win32" else [signal.SIGHUP])
STOP_TIMEOUT_SECONDS = 8


@dataclass(frozen=True)
class RunConfig:
    """What every process of one server run needs."""

    settings: Settings
    run_directory: Path
    dataset_names: tuple[str, ...] = ()  # Empty means all.
    verbose: bool = True
    can_fork: bool = True  # False once this process has used a library that keeps threads.


def exit_on_termination_signals() -> None:
    """Turn SIGTERM and SIGHUP into SystemExit, so that context managers clean up."""

    def handle_signal(*_: object) -> None:
        for number in TERMINATION_SIGNALS:  # A second signal must not interrupt the cleanup.
            signal.signal(number, signal.SIG_IGN)
        sys.exit()

    for number in TERMINATION_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores SIGHUP.
            signal.signal(number, handle_signal)


def start_child(target: Callable[..., None], config: RunConfig, *arguments: object) -> BaseProcess:
    """Run `target(config, *arguments)` in a process that cannot outlive this one."""
    # A forked child shares the supervisor's imported modules, which saves time and memory.
    if sys.platform == "linux" and config.can_fork:
        process_class: type[BaseProcess] = multiprocessing.get_context("fork").Process
    else:
        process_class = multiprocessing.get_context("spawn").Process
    process = process_class(target=_run_child, args=(target, config, *arguments))
    process.start()
    return process


def stop_children(processes: Iterable[BaseProcess]) -> None:
    processes = list(processes)
    for process in processes:
        process.terminate()
    for process in processes:
        process.join(STOP_TIMEOUT_SECONDS)
        process.kill()


def _run_child(target: Callable[..., None], config: RunConfig, *arguments: object) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The supervisor handles Ctrl-C.
    exit_on_termination_signals()
    configure_logging(config.settings, verbose=config.verbose)
    Thread(target=_exit_with_parent, args=(config.run_directory,), daemon=True).start()
    target(config, *arguments)


def _exit_with_parent(run_directory: Path) -> None:
    """If the supervisor is killed, delete its files and release the port immediately."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    shutil.rmtree(run_directory, ignore_errors=True)
    os._exit(1)
