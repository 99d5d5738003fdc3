"""From a schema and its rows to a `Dataset`: statistics, class counts and the fingerprint."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from batchwell._core.arrays import Array
from batchwell._core.errors import BatchwellError
from batchwell._core.info import DatasetInfo, Leaks, SplitInfo
from batchwell._core.inputs import Inputs
from batchwell._core.schema import FieldInfo, FieldKind, Schema
from batchwell_service.storage.chunks import iter_contiguous_chunks
from batchwell_service.storage.dataset import Dataset
from batchwell_service.storage.fingerprint import compute_fingerprint
from batchwell_service.storage.leaks import count_classes
from batchwell_service.storage.mapped import ReadableArray, ReadableRows
from batchwell_service.storage.origins import Origins
from batchwell_service.storage.statistics import compute_field_statistics


@dataclass(frozen=True, kw_only=True, eq=False)
class Metadata:
    """What a dataset holds beside its rows and their origins.

    Attributes:
        splits: The row indexes of each split, in serving order.
        groups: Per row: the index of the first row of its group, or of its first duplicate.
        source: Where the data came from, for display.
        features: For a table, a name for each value of a row of `x`.
    """

    splits: Mapping[str, Array]
    groups: Array
    source: str
    leaks: Leaks = field(default_factory=Leaks)
    inputs: Inputs = field(default_factory=Inputs)
    licence: str | None = None
    features: list[str] | None = None


def describe_array(array: Array, kind: FieldKind, classes: list[str] | None = None) -> FieldInfo:
    """Return the description of a field whose rows are `array`."""
    return FieldInfo(kind=kind, dtype=array.dtype.name, shape=array.shape[1:], classes=classes)


def assemble_dataset(
    name: str,
    schema: Schema,
    field_rows: Mapping[str, ReadableRows],
    origins: Origins,
    metadata: Metadata,
) -> Dataset:
    """Return a dataset over `field_rows`, which are not copied.

    A features or image field keeps its `stats` from `schema`. If it has none, they are computed
    from the `train` split, or from all rows if there is no such split.

    Raises:
        BatchwellError: `bad_file` if a field's statistics are not finite.
    """
    splits, groups = metadata.splits, metadata.groups.astype(np.uint32, copy=False)
    if "train" not in splits:
        schema = _add_statistics(schema, field_rows, np.arange(len(groups), dtype=np.uint32))
    explicit_groups = groups if metadata.inputs.group else None
    fingerprint = compute_fingerprint(schema, field_rows, splits, explicit_groups)
    if "train" in splits:
        schema = _add_statistics(schema, field_rows, splits["train"])

    fields = {
        field_name: field.model_copy(update={"has_missing": _has_nan(field_rows[field_name])})
        for field_name, field in schema.fields.items()
    }
    info = DatasetInfo(
        name=name,
        fingerprint=fingerprint,
        fields=fields,
        roles=schema.roles,
        splits={key: _describe_split(schema, field_rows, rows) for key, rows in splits.items()},
        inputs=metadata.inputs,
        features=metadata.features,
        leaks=metadata.leaks,
        source=metadata.source,
        licence=metadata.licence,
    )
    members = np.concatenate(list(splits.values()), dtype=np.uint32, casting="unsafe")
    return Dataset(info, field_rows, members, groups, origins)


def _add_statistics(
    schema: Schema, field_rows: Mapping[str, ReadableRows], indexes: Array
) -> Schema:
    fields = dict(schema.fields)
    for name, field_info in schema.fields.items():
        if field_info.kind not in ("features", "image") or field_info.stats:
            continue
        stats = compute_field_statistics(field_info, field_rows[name], indexes)
        is_finite = np.isfinite([stats.mean, stats.std, stats.min, stats.max]).all(axis=0)
        if not is_finite.all():
            raise BatchwellError(
                f"Field {name!r}, column {is_finite.argmin()}: the values are too large for a "
                "finite mean and standard deviation. Rescale them, or mark them with --missing.",
                "bad_file",
            )
        fields[name] = field_info.model_copy(update={"stats": stats})
    return Schema(fields=fields, roles=schema.roles)


def _has_nan(rows: ReadableRows) -> bool:
    if not isinstance(rows, ReadableArray) or rows.dtype.kind != "f":
        return False
    return any(np.isnan(chunk).any() for chunk in iter_contiguous_chunks(rows))


def _describe_split(
    schema: Schema, field_rows: Mapping[str, ReadableRows], indexes: Array
) -> SplitInfo:
    y = schema.find_field("y")
    if y is None or y.kind != "class":
        return SplitInfo(rows=len(indexes), class_counts=None)
    labels = field_rows[schema.roles.y or "y"]
    assert isinstance(labels, ReadableArray)
    class_counts = count_classes(labels, indexes, len(y.classes or ()))
    return SplitInfo(rows=len(indexes), class_counts=class_counts.tolist())
