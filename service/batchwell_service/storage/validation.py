"""The checks that a schema and its rows pass before they are stored."""

import numpy as np

from batchwell._core.arrays import DTYPES, Array, EncodedRows, FieldRows
from batchwell._core.errors import BatchwellError
from batchwell._core.schema import ROLE_NAMES, FieldInfo, Schema

MAX_FIELD_COUNT = 256
MAX_FIELD_NAME_LENGTH = 200
MAX_ROW_COUNT = 2**32 - 1


def check_schema(schema: Schema) -> None:
    """Raise `BatchwellError` (`bad_file` or `too_large`) unless `schema` can be served."""
    if not schema.fields:
        raise BatchwellError("A dataset needs at least one field.", "bad_file")
    if len(schema.fields) > MAX_FIELD_COUNT:
        raise BatchwellError(
            f"{len(schema.fields):,} fields exceed the limit of {MAX_FIELD_COUNT}.", "too_large"
        )
    for role in ROLE_NAMES:
        name = schema.resolve_name(role)
        if name is not None and name not in schema.fields:
            raise BatchwellError(f"The role {role} refers to no field: {name!r}.", "bad_file")
    for name, field in schema.fields.items():
        if problem := _find_name_problem(name, schema) or _find_field_problem(field):
            raise BatchwellError(f"Field {name[:MAX_FIELD_NAME_LENGTH]!r} {problem}.", "bad_file")
        if field.kind == "mask":
            _check_mask_size(name, field, schema)
        if name == schema.roles.weight and field.shape != ():
            raise BatchwellError(f"The weight field {name!r} needs one value per row.", "bad_file")


def _find_name_problem(name: str, schema: Schema) -> str | None:
    if name == "index" or schema.resolve_name(name) != name:
        return "has a reserved name. Rename it"
    if "," in name or not name.isprintable() or not 0 < len(name) <= MAX_FIELD_NAME_LENGTH:
        return f"needs a name of 1 to {MAX_FIELD_NAME_LENGTH} printable characters, with no comma"
    return None


def _find_field_problem(field: FieldInfo) -> str | None:
    if field.dtype not in DTYPES:
        return f"has dtype {field.dtype}. Convert it to one of {', '.join(sorted(DTYPES))}"
    if field.encoded:
        return None if field.kind in ("image", "mask") else "is encoded, but is no image or mask"
    if 0 in field.shape:
        return f"has empty rows, of shape {field.shape}"
    is_integer = np.dtype(field.dtype).kind in "iu"
    if field.kind == "features" and not field.shape:
        return "has kind features, which needs rows with at least one axis"
    if field.kind == "image" and len(field.shape) != 3:
        return f"has kind image, which needs rows of (height, width, channels), not {field.shape}"
    if field.kind == "mask" and not (is_integer and len(field.shape) in (2, 3)):
        return f"has kind mask, which needs integer rows of (height, width), not {field.shape}"
    if field.kind == "class" and not (is_integer and field.shape == () and field.classes):
        return "has kind class, which needs one integer per row and the class names"
    return None


def _check_mask_size(name: str, mask: FieldInfo, schema: Schema) -> None:
    image_sizes = [field.shape[:2] for field in schema.fields.values() if field.kind == "image"]
    if image_sizes and mask.shape[:2] not in image_sizes:
        raise BatchwellError(
            f"Field {name!r}, row 0: the mask has size {mask.shape[:2]}, and its image has size "
            f"{image_sizes[0]}. Give each mask the size of its image.",
            "bad_file",
        )


def check_rows(schema: Schema, name: str, rows: FieldRows, first_index: int) -> None:
    """Raise `BatchwellError` (`bad_file`) unless `rows` are valid values of the field `name`."""
    field = schema.get_field(name)
    if first_index + len(rows) > MAX_ROW_COUNT:
        raise BatchwellError(f"A dataset is limited to {MAX_ROW_COUNT:,} rows.", "too_large")
    if field.encoded != isinstance(rows, EncodedRows):
        expected = "image files" if field.encoded else "an array"
        raise BatchwellError(f"Field {name!r}, row {first_index}: expected {expected}.", "bad_file")
    if isinstance(rows, EncodedRows):
        return
    if (rows.dtype.name, rows.shape[1:]) != (field.dtype, field.shape):
        raise BatchwellError(
            f"Field {name!r}, row {first_index}: expected {field.dtype} rows of shape "
            f"{field.shape}, got {rows.dtype.name} rows of shape {rows.shape[1:]}.",
            "bad_file",
        )

    if field.kind == "class":
        is_invalid = (rows < -1) | (rows >= len(field.classes or ()))
        _reject_invalid_value(name, rows, is_invalid, first_index, "a class number")
    elif name == schema.roles.weight:
        is_invalid = ~np.isfinite(rows) | (rows < 0)
        _reject_invalid_value(name, rows, is_invalid, first_index, "a finite weight of 0 or more")
    elif field.kind != "raw" and rows.dtype.kind == "f":
        _reject_invalid_value(name, rows, np.isinf(rows), first_index, "finite")


def _reject_invalid_value(
    name: str, rows: Array, is_invalid: Array, first_index: int, expected: str
) -> None:
    if is_invalid.any():
        position = np.unravel_index(is_invalid.argmax(), is_invalid.shape)
        raise BatchwellError(
            f"Field {name!r}, row {first_index + position[0]}: {rows[position]} is not {expected}.",
            "bad_file",
        )
