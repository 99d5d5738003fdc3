"""The roles and kinds that the names of a file's arrays determine: x, masks and the label."""

from dataclasses import replace

import numpy as np

from batchwell._core.schema import FieldKind
from batchwell_service.readers import column_names
from batchwell_service.readers.array_conversion import decode_one_hot, to_mask_rows
from batchwell_service.readers.encoded_images import EncodedImages
from batchwell_service.readers.options import ReadOptions
from batchwell_service.readers.part import Part, PartArray
from batchwell_service.readers.split_names import (
    is_feature_name,
    is_label_name,
    is_mask_name,
    split_words,
)

TOKEN_WORDS = frozenset({"ids", "token", "tokens"})


def assign_roles(part: Part, options: ReadOptions) -> Part:
    """Given a part with only `arrays` and `columns`, move the evident x out of `arrays`.

    Masks and other image files get their kinds. A one-hot label becomes a column.
    """
    dropped = [name for name in part.arrays if name in options.dropped_names]
    arrays = {name: array for name, array in part.arrays.items() if name not in dropped}
    x_key = find_x_key(arrays, options)
    x = arrays.pop(x_key) if x_key else None

    kinds: dict[str, FieldKind] = {}
    for name, array in arrays.items():
        if x is not None and _is_mask_of(x, name, array, options):
            kinds[name] = "mask"
            if not isinstance(array, EncodedImages):
                arrays[name] = to_mask_rows(array, f"The array {name!r} of {part.file}")
        elif isinstance(array, EncodedImages):
            kinds[name] = "image"
    has_masks = "mask" in kinds.values()
    if has_masks and isinstance(x, np.ndarray) and x.ndim == 3:
        x = x[..., None]

    part = replace(part, x=x, arrays=arrays, kinds=kinds, dropped=[*part.dropped, *dropped])
    part = _assign_label(part, options)
    has_other_inputs = bool(part.arrays.keys() - {part.label})
    x_name = x_key if x_key and (has_masks or has_other_inputs or options.x_name) else "x"
    if has_masks or isinstance(x, EncodedImages):
        kinds = kinds | {x_name: "image"}
    return replace(part, x_name=x_name, kinds=kinds)


def find_x_key(arrays: dict[str, PartArray], options: ReadOptions) -> str | None:
    """Return the only array that can be the features, or the only one that is named so."""
    for name in (options.x_name, "x"):
        if name in arrays:
            return name
    candidates = [
        name
        for name, array in arrays.items()
        if not _has_mask_name(name, options) and not is_token_array(name, array)
    ]
    image_files = [name for name in candidates if isinstance(arrays[name], EncodedImages)]
    if not image_files:
        candidates = [name for name in candidates if name not in options.field_names]
    feature_names = [name for name in image_files or candidates if is_feature_name(name)]
    if not image_files and not feature_names and _has_tokens(arrays):
        return None
    candidates = feature_names or image_files or candidates
    return candidates[0] if len(candidates) == 1 else None


def is_token_array(name: str, array: PartArray) -> bool:
    """Token ids are never x, which would standardize them."""
    return array.dtype.kind in "iu" and not TOKEN_WORDS.isdisjoint(split_words(name))


def expand_single_list(part: Part, options: ReadOptions) -> Part:
    """Turn the only list column of a table that has other features into a column per value."""
    if len(part.arrays) != 1 or not _has_feature_columns(part):
        return part
    [(name, array)] = part.arrays.items()
    if isinstance(array, EncodedImages) or is_token_array(name, array) or is_label_name(name):
        return part
    if name in (options.x_name, *options.field_names, *options.dropped_names):
        return part
    value_columns = array.reshape(len(array), -1).T
    columns = {f"{name}[{index}]": values for index, values in enumerate(value_columns)}
    return replace(part, columns=part.columns | columns, arrays={})


def _has_feature_columns(part: Part) -> bool:
    """Whether the columns hold more than a label, ids and splits."""
    label_names = list(filter(is_label_name, part.columns))
    other_names = [
        name
        for name in part.columns
        if name not in label_names
        and name.lower() not in column_names.SPLIT_COLUMN_NAMES | {"sample_weight"}
        and not column_names.is_id_name(name)
        and not column_names.is_row_number_name(name)
    ]
    return len(other_names) > (0 if label_names else 1)


def _has_tokens(arrays: dict[str, PartArray]) -> bool:
    return any(is_token_array(name, array) for name, array in arrays.items())


def _has_mask_name(name: str, options: ReadOptions) -> bool:
    """Beside an image, a label or an annotation with a value per pixel is a mask too."""
    is_annotation = name.lower() in ("annotation", "annotations")
    return name in options.mask_names or is_mask_name(name) or is_label_name(name) or is_annotation


def _is_mask_of(x: PartArray, name: str, array: PartArray, options: ReadOptions) -> bool:
    if name in options.field_names:
        return name in options.mask_names
    if not _has_mask_name(name, options) or len(array.shape) < 3:
        return False
    if isinstance(array, EncodedImages):
        return len(x.shape) >= 3
    if is_mask_name(name) and len(x.shape) == 4:
        return True
    # A label of another size, or of floats, may be boxes or a regression target.
    has_image_size = x.shape[1:3] in (array.shape[1:3], array.shape[2:4])
    return len(x.shape) == 4 and has_image_size and array.dtype.kind != "f"


def _get_masks(part: Part) -> set[str]:
    return {name for name, kind in part.kinds.items() if kind == "mask"}


def _assign_label(part: Part, options: ReadOptions) -> Part:
    """Without a label column, the label is the only array that is named so, or the only mask."""
    if part.label or any(map(is_label_name, part.columns)):
        return part
    candidates = list(filter(is_label_name, part.arrays)) or list(_get_masks(part))
    if "y" in candidates:
        candidates = ["y"]
    if len(candidates) != 1:
        return part
    [name] = candidates
    array = part.arrays[name]
    if isinstance(array, EncodedImages) or name in options.field_names:
        return replace(part, label=name)
    if (class_numbers := decode_one_hot(array)) is None:
        return replace(part, label=name)
    arrays = {key: other for key, other in part.arrays.items() if key != name}
    return replace(part, arrays=arrays, columns=part.columns | {name: class_numbers}, label=name)
