"""Downloading a built-in: each file from the first mirror whose copy passes its checksum."""

import shutil
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from rich.console import Console
from rich.progress import DownloadColumn, Progress, TaskID, TransferSpeedColumn

from batchwell._core.errors import BatchwellError
from batchwell_service.builtin.file_download import DownloadError, ProgressCallback, download_file
from batchwell_service.builtin.sources import Component, PublishedFile
from batchwell_service.builtin.verifying import ComponentCollector, compute_file_sha256
from batchwell_service.settings import Settings
from batchwell_service.storage.dataset import Dataset
from batchwell_service.storage.store import Store

PARTIAL_DOWNLOADS_DIRECTORY = ".downloads"  # In the data directory, so that it survives restarts.


def download_builtin(name: str, settings: Settings, *, progress: bool) -> Dataset:
    """Download and verify the built-in `name`, resuming an earlier attempt. It is not saved."""
    if settings.offline:
        raise BatchwellError(
            f"{name!r} is not stored, and BATCHWELL_OFFLINE forbids downloading it. "
            f"Unset that, or add a copy with `batchwell add {name} PATH`.",
            "download_failed",
        )
    collector = ComponentCollector(name)
    directory = settings.data_dir / PARTIAL_DOWNLOADS_DIRECTORY / name
    columns = (*Progress.get_default_columns(), DownloadColumn(), TransferSpeedColumn())
    progress_bars = Progress(*columns, console=Console(stderr=True), disable=not progress)
    try:
        with Store(settings.data_dir).create_lock(f"{name}.partial"), progress_bars:
            directory.mkdir(parents=True, exist_ok=True)
            while collector.missing_components:
                _download_next_component(collector, directory, settings.mirror, progress_bars)
            shutil.rmtree(directory)
    except OSError as error:
        raise BatchwellError(
            f"Cannot write the download of {name!r} to the data directory: {error.strerror}. "
            "Fix that, or set BATCHWELL_DATA_DIR to another directory.",
            "download_failed",
        ) from error
    return collector.build_dataset()


def _download_next_component(
    collector: ComponentCollector,
    directory: Path,
    custom_mirror: str | None,
    progress_bars: Progress,
) -> None:
    name = collector.name
    component = collector.missing_components[0]
    failures = []
    for published, host, url in _list_candidates(name, component, custom_mirror):
        task = progress_bars.add_task(published.file, total=None)
        on_progress = partial(_update_progress_bar, progress_bars, task)
        try:
            _download_and_verify(collector, published, url, directory, on_progress)
            return
        except DownloadError as error:
            progress_bars.remove_task(task)
            failures.append(f"{published.file}: {host} {error}.")

    if custom_mirror:
        hint = f"Check that BATCHWELL_MIRROR serves {name}/{component[0].file}"
    else:
        hint = "Try again, set BATCHWELL_MIRROR to your own mirror"
    raise BatchwellError(
        f"Could not download {name!r}. {' '.join(failures)} "
        f"{hint}, or add a copy with `batchwell add {name} PATH`.",
        "download_failed",
    )


def _list_candidates(
    name: str, component: Component, custom_mirror: str | None
) -> list[tuple[PublishedFile, str | None, str]]:
    """Return each file to try, with the host's name for messages and the file's URL."""
    if custom_mirror:
        base_url = f"{custom_mirror.strip().rstrip('/')}/{name}/"
        return [(published, "the mirror", base_url + published.file) for published in component]
    return [
        (published, urlsplit(base_url).hostname, base_url + published.file)
        for published in component
        for base_url in published.mirrors
    ]


def _download_and_verify(
    collector: ComponentCollector,
    published: PublishedFile,
    url: str,
    directory: Path,
    on_progress: ProgressCallback,
) -> None:
    path = directory / published.file
    is_resumed = path.exists() and path.stat().st_size > 0
    download_file(url, path, on_progress)
    try:
        _verify_file(collector, published, path)
    except DownloadError:
        path.unlink()
        if not is_resumed:
            raise
        # The earlier bytes may be damaged, or from a mirror that compresses differently.
        _download_and_verify(collector, published, url, directory, on_progress)


def _verify_file(collector: ComponentCollector, published: PublishedFile, path: Path) -> None:
    component = collector.missing_components[0]
    try:
        collector.add_file(path)
    except BatchwellError as error:
        first_sentence = str(error).partition(". ")[0]
        raise DownloadError(f"sent an unreadable file ({first_sentence})") from None
    if component in collector.missing_components:
        raise DownloadError(
            f"sent a file with the wrong checksum (SHA-256 {compute_file_sha256(path)[:16]}..., "
            f"expected {published.sha256[:16]}...)"
        )


def _update_progress_bar(
    progress_bars: Progress, task: TaskID, completed_bytes: int, total_bytes: int | None
) -> None:
    progress_bars.update(task, completed=completed_bytes, total=total_bytes)
