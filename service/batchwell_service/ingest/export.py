"""A dataset as one file for other tools: npz, CSV, Parquet or TFRecord."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from batchwell._core.arrays import Array
from batchwell._core.errors import BatchwellError, format_suggestion
from batchwell._core.info import DatasetInfo
from batchwell_service.ingest.export_description import describe_export, get_description_path
from batchwell_service.ingest.export_formats import FORMATS_BY_SUFFIX, ExportFormat
from batchwell_service.storage.dataset import Dataset
from batchwell_service.storage.permissions import restrict_to_owner


def export_dataset(
    dataset: Dataset, output_path: Path, *, split: str | None = None, replace: bool = False
) -> Path:
    """Write a dataset's stored rows to a file, completely or not at all.

    Args:
        dataset: If it is private, only the owner may read the export.
        output_path: Its suffix selects the format.
        split: The one split to write. By default, all are written.
        replace: Whether `output_path` and its description may exist.

    Returns:
        The path of the description, with which `add` restores the dataset.

    Raises:
        BatchwellError: `bad_option`, `unknown_split`, `too_large` or `store_failed`.
    """
    export_format = _select_format(output_path, dataset.info)
    splits = dataset.splits if split is None else _select_split(dataset, split)
    description_path = get_description_path(output_path)
    for path in (output_path, description_path):
        if not replace and os.path.lexists(path):
            raise BatchwellError(f"{path} exists. Pass --replace to replace it.")

    try:
        with TemporaryDirectory(prefix=".batchwell-", dir=output_path.parent) as directory:
            staged_rows = Path(directory, "rows").absolute()
            staged_description = Path(directory, "description")
            export_format.write(dataset, splits, staged_rows)
            description = describe_export(staged_rows, dataset, splits)
            staged_description.write_text(description.model_dump_json(), encoding="utf-8")
            if dataset.is_private:
                restrict_to_owner(staged_rows)
                restrict_to_owner(staged_description)
            staged_rows.replace(output_path)
            staged_description.replace(description_path)
    except (OSError, duckdb.IOException) as error:
        cause = getattr(error, "strerror", None) or "the disk is full or rejects the file"
        raise BatchwellError(
            f"Could not write {output_path}: {cause}. Fix that, or choose another path.",
            "store_failed",
        ) from error
    return description_path


def _select_format(output_path: Path, info: DatasetInfo) -> ExportFormat:
    export_format = FORMATS_BY_SUFFIX.get(output_path.suffix.lower())
    if export_format is None:
        raise BatchwellError(
            f"The suffix of {output_path.name!r} must be one of {', '.join(FORMATS_BY_SUFFIX)}."
        )
    encoded_names = [name for name, field in info.fields.items() if field.encoded]
    if encoded_names and not export_format.supports_encoded:
        raise BatchwellError(
            f"Field {encoded_names[0]!r} holds image files, which {output_path.suffix} cannot "
            "store. Export it as .parquet or .tfrecord."
        )
    return export_format


def _select_split(dataset: Dataset, split: str) -> dict[str, Array]:
    splits = dataset.splits
    if split in splits:
        return {split: splits[split]}
    is_expression = "+" in split or "[" in split
    hint = "--split takes one whole split." if is_expression else format_suggestion(split, splits)
    raise BatchwellError(f"{dataset.info.name!r} has no split {split!r}. {hint}", "unknown_split")
