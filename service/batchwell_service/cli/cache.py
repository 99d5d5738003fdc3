"""`batchwell cache`."""

from datetime import datetime
from typing import Annotated

from pydantic import ByteSize
from typer import Option

from batchwell._core.errors import BatchwellError
from batchwell._streaming.cache.directory import CachedDataset, CacheDirectory
from batchwell_service.cli.common import print_message


def manage_cache(
    clear: Annotated[bool, Option("--clear", help="Delete all cached rows.")] = False,
) -> None:
    """List the rows that clients have cached on this machine (see BATCHWELL_CACHE_DIR)."""
    directory = CacheDirectory()
    try:
        datasets = directory.list_datasets()
        if clear and datasets:
            directory.clear()
    except OSError as error:
        raise BatchwellError(f"Cannot access the cache: {error}.", "store_failed") from None

    total_size = _format_size(sum(dataset.byte_count for dataset in datasets))
    if clear:
        print_message(f"Deleted {total_size} from {directory.path}")
        return
    for dataset in reversed(datasets):
        print_message(_format_dataset(dataset))
    print_message(f"{total_size} of {_format_size(directory.max_bytes)} used in {directory.path}")


def _format_dataset(dataset: CachedDataset) -> str:
    description = dataset.read_description()
    name, fingerprint, url = (description.get(key, "?") for key in ("name", "fingerprint", "url"))
    last_use = datetime.fromtimestamp(dataset.last_use_ns / 1e9)
    size = _format_size(dataset.byte_count)
    return f"{name:20}  {size:>10}  {last_use:%Y-%m-%d %H:%M}  {fingerprint}  {url}"


def _format_size(byte_count: int) -> str:
    return ByteSize(byte_count).human_readable(separator=" ")
