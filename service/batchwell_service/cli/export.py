"""`batchwell export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from batchwell_service.cli.common import (
    DataDir,
    Fingerprint,
    load_store_settings,
    open_dataset,
    print_message,
)


def export(
    name: Annotated[str, Argument(help="The dataset.")],
    out: Annotated[Path, Argument(help="Ends with .npz, .csv, .parquet or .tfrecord.")],
    split: Annotated[str | None, Option(help="Write only this split.")] = None,
    fingerprint: Fingerprint = None,
    replace: Annotated[bool, Option("--replace", help="Overwrite OUT.")] = False,
    data_dir: DataDir = None,
) -> None:
    """Write a dataset's stored fields and splits to one file."""
    from batchwell_service.ingest.export import export_dataset  # DuckDB is slow to import.

    dataset = open_dataset(name, load_store_settings(data_dir), fingerprint)
    description_path = export_dataset(dataset, out, split=split, replace=replace)
    print_message(
        f"Wrote {out}. With {description_path.name} beside it, `add` restores the same rows, "
        "splits, ids and groups."
    )
