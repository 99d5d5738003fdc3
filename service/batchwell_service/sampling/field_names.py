"""The names that a request's `fields` option stands for."""

from collections.abc import Sequence

from batchwell._core.errors import BatchwellError
from batchwell._core.info import SelectionInfo
from batchwell._core.options import Options
from batchwell._core.schema import Schema
from batchwell._transforms.builder import get_default_fields


def resolve_batch_names(
    info: SelectionInfo, options: Options, requested: Sequence[str] | None
) -> Sequence[str]:
    """Return `requested`, or else the default fields with `index`, and `weight` for padding."""
    if requested is not None:
        if not info.labelled and includes_label(info, requested):
            raise BatchwellError(
                f"split={options.split} has rows with no label. Remove y from `fields`.",
                "no_labels",
            )
        return requested
    names = [*get_default_fields(info), "index"]
    if options.remainder == "pad" and "weight" not in names:
        names.append("weight")
    return [name for name in names if info.labelled or not includes_label(info, [name])]


def add_mask_names(schema: Schema, names: Sequence[str]) -> Sequence[str]:
    """Append the masks other than `y`, which is among the default fields where it is available."""
    masks = [name for name, field in schema.fields.items() if field.kind == "mask"]
    return [*names, *(name for name in masks if name not in (*names, schema.roles.y))]


def get_default_block_names(schema: Schema, *, only_labels: bool) -> Sequence[str]:
    if not only_labels:
        return tuple(get_default_fields(schema))
    y = schema.find_field("y")
    return ("y",) if y is not None and y.shape == () else ("index",)


def includes_label(schema: Schema, names: Sequence[str]) -> bool:
    """Return whether `names` has `y`, as a role or by the name of its field."""
    return "y" in names or schema.roles.y in names
