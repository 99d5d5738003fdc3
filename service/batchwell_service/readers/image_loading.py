"""Turning the parts' image files into rows: decoded at one size, or verified and kept encoded.

Each field is loaded for all parts together, so that every split gets the same size and channels.
"""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from batchwell._core.arrays import Array
from batchwell._core.errors import BatchwellError
from batchwell._core.notes import Note
from batchwell._encoding import pixels
from batchwell_service.readers.encoded_images import EncodedImages
from batchwell_service.readers.errors import make_file_error
from batchwell_service.readers.field_loader import FieldLoader
from batchwell_service.readers.options import ReadOptions
from batchwell_service.readers.part import Part, PartArray

MAX_12_BIT_VALUE = 0x0FFF >> 8  # After scaling from 16 bits to 8.


def load_images(parts: list[Part], options: ReadOptions) -> list[Part]:
    """Return `parts` with every `EncodedImages` verified, and decoded unless it stays encoded.

    Raises:
        BatchwellError: A file is unreadable, or a mask differs in size from its image.
    """
    # `x` comes first, because masks need the sizes of its images.
    field_names = dict.fromkeys(name for part in parts for name in part.get_image_file_fields())
    if field_names:
        _check_image_options(options)
    else:
        _refuse_image_options(options)
    sizes = [_get_array_sizes(part) for part in parts]
    parts = list(parts)
    with warnings.catch_warnings(action="ignore"):  # Pillow warns about damaged metadata.
        for field_name in field_names:
            _load_field(parts, sizes, field_name, options)
    for part in parts:
        check_stored_masks(part)
    return parts


def _refuse_image_options(options: ReadOptions) -> None:
    flags = {
        "--keep-encoded": options.keep_encoded,
        "--short-side": options.short_side is not None,
        "--skip-unreadable": options.skip_unreadable,
    }
    for flag, is_set in flags.items():
        if is_set:
            raise BatchwellError(f"{flag} has no effect where there are no image files.")


def _check_image_options(options: ReadOptions) -> None:
    if (shape := options.shape) is None:
        return
    if options.keep_encoded or options.short_side:
        raise BatchwellError(
            "--shape stores decoded pixels, and --keep-encoded and --short-side store image "
            "files. Pass only one kind."
        )
    if len(shape) < 2 or shape[2:] not in ((), (1,), (3,)) or min(shape) < 1:
        raise BatchwellError(
            f"Images cannot have the shape {shape}. Pass --shape HEIGHT,WIDTH or "
            "HEIGHT,WIDTH,CHANNELS with 1 or 3 channels."
        )
    if shape[0] * shape[1] > pixels.MAX_PIXELS:
        raise BatchwellError(
            f"--shape {shape} is over the limit of {pixels.MAX_PIXELS:,} pixels.", "too_large"
        )


def _get_array_sizes(part: Part) -> Array:
    """Return each row's (height, width) if `x` is an array of images, and otherwise zeros."""
    size = part.x.shape[1:3] if part.x is not None and len(part.x.shape) > 2 else (0, 0)
    return np.broadcast_to(np.array(size, np.int32), (part.row_count, 2))


def _load_field(
    parts: list[Part], sizes: list[Array], field_name: str, options: ReadOptions
) -> None:
    """Replace the entries of `parts` and `sizes` whose part has image files in `field_name`."""
    files_by_index = {
        index: files
        for index, part in enumerate(parts)
        if (files := part.get_image_file_fields().get(field_name)) is not None
    }
    first_part = parts[next(iter(files_by_index))]
    sources = EncodedImages.concatenate(list(files_by_index.values())).sources
    names = [name for index in files_by_index for name in _get_row_names(parts[index], field_name)]
    loader = FieldLoader(sources, names, options)
    if first_part.kinds.get(field_name) == "mask":
        loaded = loader.load_masks(first_part.x)
        image_sizes = np.concatenate([sizes[index] for index in files_by_index])
        differs = loaded.is_readable & (loaded.original_sizes != image_sizes).any(axis=1)
        if differs.any():
            row = int(differs.argmax())
            mask_size = loaded.original_sizes[row]
            raise _make_mask_size_error(names[row], field_name, mask_size, image_sizes[row])
    else:
        loaded = loader.load_images()
        _check_pixel_range(sources[loaded.is_readable], names[int(loaded.is_readable.argmax())])

    source_start = loaded_start = 0
    for index, files in files_by_index.items():
        source_slice = slice(source_start, source_start + len(files))
        is_readable = loaded.is_readable[source_slice]
        loaded_slice = slice(loaded_start, loaded_start + int(is_readable.sum()))
        part = _drop_unreadable_rows(parts[index], is_readable, names[source_slice])
        parts[index] = _replace_array(part, field_name, loaded.rows[loaded_slice])
        is_x = field_name == part.x_name
        sizes[index] = (loaded.original_sizes[source_slice] if is_x else sizes[index])[is_readable]
        source_start, loaded_start = source_slice.stop, loaded_slice.stop


def _get_row_names(part: Part, field_name: str) -> Sequence[str]:
    if part.row_files is not None and field_name == part.x_name:
        return part.row_files
    return [f"{part.locate_row(row)}, field {field_name!r}" for row in range(part.row_count)]


def _replace_array(part: Part, field_name: str, rows: PartArray) -> Part:
    if field_name == part.x_name:
        return replace(part, x=rows)
    return replace(part, arrays=part.arrays | {field_name: rows})


def _drop_unreadable_rows(part: Part, is_readable: Array, names: Sequence[str]) -> Part:
    if is_readable.all():
        return part
    rows = np.flatnonzero(~is_readable).tolist()
    note = Note("skipped_images", details={"files": [names[row] for row in rows]})
    if part.row_files is not None:
        part = replace(part, unreadable={*part.unreadable, *(part.row_files[row] for row in rows)})
    elif part.lines is None:
        part = replace(part, lines=np.arange(1, part.row_count + 1))
    return replace(part.take_rows(np.flatnonzero(is_readable)), notes=[*part.notes, note])


def check_stored_masks(part: Part) -> None:
    """A mask that the file holds as an array is never resized, so it must fit as it is."""
    for field_name, masks in part.arrays.items():
        if part.kinds.get(field_name) != "mask" or part.x is None:
            continue
        location = f"{part.file}, row 1, field {field_name!r}"
        if isinstance(part.x, EncodedImages) and not isinstance(masks, EncodedImages):
            raise BatchwellError(
                f"{location}: the mask is an array, and its image stays an encoded file. Save the "
                f"masks as PNG files, or pass --drop {field_name}.",
                "bad_file",
            )
        if masks.shape[1:3] != part.x.shape[1:3]:
            raise _make_mask_size_error(location, field_name, masks.shape[1:3], part.x.shape[1:3])


def _make_mask_size_error(
    location: str, field_name: str, mask_size: Iterable[int], image_size: Iterable[int]
) -> BatchwellError:
    return BatchwellError(
        f"{location}: the mask is {' x '.join(map(str, mask_size))} and its image is "
        f"{' x '.join(map(str, image_size))}. Save both at one size, or pass --drop {field_name}.",
        "bad_file",
    )


def _check_pixel_range(sources: Array, first_name: str) -> None:
    """Refuse a set that converts to all black or all white. One such image is legitimate."""
    with pixels.open_image(sources[0], first_name) as image:
        is_16_bit = pixels.has_16_bit_samples(image)
    if is_16_bit and all(rows.max() <= MAX_12_BIT_VALUE for rows in _iter_pixels(sources)):
        raise make_file_error(
            first_name,
            "and the other images use at most 12 of their 16 bits, so they would turn black as "
            "8-bit images. Save them as .npy, which keeps every value.",
        )
    if len(sources) > 1 and all(rows.min() == 255 for rows in _iter_pixels(sources)):
        raise make_file_error(
            first_name,
            "and the other images are all white once transparency is replaced with white. Save "
            "them on a background of another colour.",
        )


def _iter_pixels(sources: Iterable[pixels.Source]) -> Iterator[Array]:
    for source in sources:
        with pixels.open_image(source, "that was just read") as image:
            yield np.asarray(pixels.load_image(image))
