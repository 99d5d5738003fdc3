"""Images or masks from a caller, as the rows that `add` would store for a given field."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from batchwell._core.arrays import Array, EncodedRows, FieldRows
from batchwell._core.errors import BatchwellError
from batchwell._core.schema import FieldInfo
from batchwell._encoding import pixels, storable
from batchwell._encoding.images import decode_images
from batchwell._encoding.pixels import Source


def read_image_field(
    images: Sequence[Any], names: Sequence[str], field: FieldInfo, short_side: int | None
) -> FieldRows:
    """Return `images` (paths, bytes, PIL images or arrays) as rows of `field`.

    `names` are for error messages. `short_side` is the dataset's `--short-side`.
    """
    sources = list(map(_convert_to_source, images, names))
    pairs = zip(sources, names, strict=True)
    if field.kind == "mask" and field.encoded:
        return EncodedRows.from_files([_read_mask_file(*pair, short_side) for pair in pairs])
    if field.kind == "mask":
        masks = [_decode_mask(*pair, field.shape[:2]) for pair in pairs]
        return np.stack(masks).reshape(-1, *field.shape)
    if field.encoded:
        channels = field.shape[-1]
        files = [storable.to_storable_image(*pair, short_side, channels) for pair in pairs]
        return EncodedRows.from_files(files)
    return decode_images(sources, names, field.shape)


def _convert_to_source(image: Any, name: str) -> Any:
    if not isinstance(image, np.ndarray):
        return image
    array = image[..., 0] if image.shape[2:] == (1,) else image
    if array.dtype != np.uint8 or array.shape[2:] not in ((), (3,)) or array.ndim < 2:
        raise BatchwellError(
            f"{name} is a {image.dtype} array of shape {image.shape}. Give a list of image files, "
            "or of uint8 arrays of (height, width) or (height, width, channels)."
        )
    return Image.fromarray(array)


def _read_mask_file(source: Source, name: str, short_side: int | None) -> bytes:
    if converted := storable.verify_mask(source, name, short_side).converted:
        return converted
    assert not isinstance(source, Image.Image)  # An open image is always converted.
    with pixels.open_source(source) as file:
        return file.read()


def _decode_mask(source: Source, name: str, size: tuple[int, ...]) -> Array:
    with pixels.open_image(source, name) as image:
        return np.asarray(pixels.resize_mask(pixels.load_mask(image), size))
