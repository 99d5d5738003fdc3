"""The progress bar of `add`."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress


@contextmanager
def show_progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a progress bar on a terminal. Yields a function that sets the completed count."""
    # A server ingests uploads on worker threads, and must not draw over its log.
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not (is_main_thread and sys.stderr.isatty()):
        yield lambda completed: None
        return
    columns = [*Progress.get_default_columns(), MofNCompleteColumn()]
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task(description, total=total)
        yield lambda completed: progress.update(task, completed=completed)
