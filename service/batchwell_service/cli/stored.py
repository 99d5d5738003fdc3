"""`batchwell ls`, `versions`, `prune` and `rm`."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import ByteSize
from typer import Argument

from batchwell._core.errors import BatchwellError
from batchwell._core.info import DatasetInfo, Status, VersionInfo
from batchwell_service.builtin import BUILTINS, EMBEDDED, load_embedded
from batchwell_service.cli.common import (
    DataDir,
    describe_label,
    format_count,
    format_row_type,
    load_store_settings,
    print_message,
)
from batchwell_service.cli.remote import ServerUrl, create_client, parse_status
from batchwell_service.storage.store import Store

DatasetNames = Annotated[list[str], Argument(help="The stored datasets.", metavar="NAME")]


def list_datasets(url: ServerUrl = None, data_dir: DataDir = None) -> None:
    """List the embedded and stored datasets, or those of a server."""
    if url:
        with create_client(url, data_dir) as client:
            statuses = map(parse_status, client.datasets())
        _print_summaries({status.name: _summarize_status(status) for status in statuses})
        return

    store = Store(load_store_settings(data_dir).data_dir)
    store.remove_abandoned_files()
    summaries = {name: _summarize_status(load_embedded(name).info) for name in EMBEDDED}
    summaries |= {name: _summarize_stored(name, store) for name in store.list_names()}
    for name in store.list_incomplete_names():
        summaries[name] = f"incomplete: it has no manifest. `batchwell rm {name}` deletes its rows."
    _print_summaries(summaries)
    if absent_names := [name for name in BUILTINS if name not in summaries]:
        print_message(f"\n`batchwell add NAME` downloads: {', '.join(absent_names)}")


def list_versions(
    name: Annotated[str, Argument(help="The stored dataset.")],
    url: ServerUrl = None,
    data_dir: DataDir = None,
) -> None:
    """List a dataset's versions, newest first."""
    if url:
        with create_client(url, data_dir) as client:
            versions = list(map(VersionInfo.model_validate, client.list_versions(name)))
    else:
        _check_not_embedded(name, "has only one version")
        versions = Store(load_store_settings(data_dir).data_dir).list_versions(name)
    for version in versions:
        created = version.created.astimezone().isoformat(" ", "seconds")
        row_count, size = format_count(version.rows, "row"), _format_size(version.bytes)
        print_message(f"{version.fingerprint}  {created}  {row_count:>16}  {size:>9}")


def prune_versions(names: DatasetNames, data_dir: DataDir = None) -> None:
    """Delete all versions of each dataset but the newest."""
    store = Store(load_store_settings(data_dir).data_dir)
    for name in names:  # Check all first, so that a mistyped command deletes nothing.
        _check_not_embedded(name, "has only one version")
        store.check_present(name)
    for name in dict.fromkeys(names):
        print_message(f"Deleted {format_count(store.prune(name), 'old version')} of {name}.")


def remove_datasets(names: DatasetNames, data_dir: DataDir = None) -> None:
    """Remove datasets, with all their versions. Their source files are not affected."""
    store = Store(load_store_settings(data_dir).data_dir)
    store.remove_abandoned_files()
    for name in names:  # Check all first, so that a mistyped command deletes nothing.
        _check_not_embedded(name, "cannot be removed")
        try:
            store.check_removable(name)
        except BatchwellError as error:
            raise BatchwellError(f"{error} Nothing was removed.", error.code) from None
    for name in dict.fromkeys(names):
        store.remove(name)
        print_message(f"Removed {name}.")


def _check_not_embedded(name: str, consequence: str) -> None:
    if name in EMBEDDED:
        raise BatchwellError(f"{name!r} is embedded in batchwell and {consequence}.")


def _print_summaries(summaries: Mapping[str, str]) -> None:
    width = max(map(len, summaries), default=0)
    print_message("\n".join(f"{name:{width}}  {summary}" for name, summary in summaries.items()))


def _summarize_stored(name: str, store: Store) -> str:
    try:
        summary = _summarize_status(store.read_info(name))
        old_bytes = store.count_old_version_bytes(name)
    except BatchwellError as error:
        return f"unavailable: {error}"
    return f"{summary}  (old versions: {_format_size(old_bytes)})" if old_bytes else summary


def _summarize_status(status: Status) -> str:
    if not isinstance(status, DatasetInfo):
        return f"{status.status}: {status.detail}"
    x = status.find_field("x")
    row_type = format_row_type(x, "x") if x else format_count(len(status.fields), "field")
    splits = ", ".join(f"{name} {split.rows:,}" for name, split in status.splits.items())
    return f"{row_type:16}  {describe_label(status):12}  {splits}"


def _format_size(byte_count: int) -> str:
    return ByteSize(byte_count).human_readable(decimal=True, separator=" ")
