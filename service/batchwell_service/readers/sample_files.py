"""Directories in which each image or .npy file is one row."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from batchwell._core.notes import Note
from batchwell_service.readers.array_conversion import to_feature_rows, to_mask_rows
from batchwell_service.readers.directory_layout import Location, locate_samples
from batchwell_service.readers.discovery import SampleFile
from batchwell_service.readers.encoded_images import EncodedImages
from batchwell_service.readers.errors import translate_read_errors
from batchwell_service.readers.file_names import get_directory
from batchwell_service.readers.mask_layout import (
    MASK_FIELD,
    check_no_mask_class,
    is_image_directory,
    pair_masks,
    separate_masks,
)
from batchwell_service.readers.numpy_files import stack_npy_files
from batchwell_service.readers.options import ReadOptions
from batchwell_service.readers.part import Part, PartArray
from batchwell_service.readers.registry import IMAGE_NAME


def read_samples(files: Sequence[SampleFile], options: ReadOptions) -> list[Part]:
    """Return a part for the labelled rows of each split, and one for its unlabelled rows."""
    images, masks = separate_masks(files)
    located = locate_samples(images, options.classes)
    samples_by_label: dict[str, list[SampleFile]] = defaultdict(list)
    for location, samples in located.values():
        if location.label is not None:
            samples_by_label[location.label] += samples
    check_no_mask_class(samples_by_label)

    locations = {directory: location for directory, (location, _) in located.items()}
    groups: dict[Location, list[SampleFile]] = defaultdict(list)
    outside_names = []
    group_keys = {directory: _get_group_key(location) for directory, location in locations.items()}
    for image in images:
        if (key := group_keys.get(get_directory(image.name))) is not None:
            groups[key].append(image)
        else:
            outside_names.append(image.name)
    parts = [_make_part(key, samples, locations) for key, samples in groups.items()]

    notes = []
    if outside_names:
        notes.append(_make_skip_note(outside_names, "they are outside the class directories"))
    if nested := [samples[0] for location, samples in located.values() if location.is_nested]:
        notes.append(Note("nested_class_directory", details={"file": nested[0].name}))
    if masks and MASK_FIELD in options.dropped_names:
        parts = [replace(part, dropped=[MASK_FIELD]) for part in parts]
    elif masks:
        mask_by_image = pair_masks([image for group in groups.values() for image in group], masks)
        parts = [_add_masks(part, mask_by_image) for part in parts]
        root_names = {name for key in groups for name in key.root}
        if len(samples_by_label) == 1 or any(map(is_image_directory, root_names)):
            parts = list(map(_label_by_mask, parts))
        notes += _describe_masks(masks, mask_by_image)
    return [replace(parts[0], notes=notes), *parts[1:]]


def _get_group_key(location: Location) -> Location:
    """The labelled rows under one root share a part, whatever their class."""
    return Location(location.root, location.split, None if location.label is None else "labelled")


def _make_part(key: Location, samples: list[SampleFile], locations: dict[str, Location]) -> Part:
    x = _read_rows(samples, "x")
    part = Part(
        file="/".join(key.root) if key.split else "images",
        x=x if isinstance(x, EncodedImages) else to_feature_rows(x, samples[0].name),
        split=key.split,
        row_files=[sample.name for sample in samples],
        kinds={"x": "image"} if isinstance(x, EncodedImages) else {},
    )
    if key.label is None:
        return part
    labels = [locations[get_directory(sample.name)].label for sample in samples]
    return replace(part, columns={"label": np.array(labels, object)}, label="label")


def _add_masks(part: Part, mask_by_image: dict[str, SampleFile]) -> Part:
    mask_files = [mask_by_image[name] for name in part.row_files or ()]
    masks = _read_rows(mask_files, MASK_FIELD)
    if not isinstance(masks, EncodedImages):
        masks = to_mask_rows(masks, mask_files[0].name)
    return replace(
        part,
        x=part.x[..., None] if isinstance(part.x, np.ndarray) and part.x.ndim == 3 else part.x,
        x_name="image",
        arrays={MASK_FIELD: masks},
        kinds={"image": "image", MASK_FIELD: "mask"},
        label=part.label or MASK_FIELD,
    )


def _label_by_mask(part: Part) -> Part:
    """Subdirectories of images/ and masks/ are scenes or patients more often than classes."""
    columns = {"directory": part.columns["label"]} if part.columns else {}
    return replace(part, columns=columns, label=MASK_FIELD)


def _read_rows(samples: Sequence[SampleFile], field_name: str) -> PartArray:
    if IMAGE_NAME.search(samples[0].name):
        return EncodedImages.from_sources(sample.source for sample in samples)
    return stack_npy_files(_iter_contents(samples), field_name)


def _iter_contents(samples: Sequence[SampleFile]) -> Iterator[tuple[str, bytes]]:
    for sample in samples:
        with translate_read_errors(sample.name):
            content = Path(str(sample.source)).read_bytes()
        yield sample.name, content


def _describe_masks(masks: list[SampleFile], mask_by_image: dict[str, SampleFile]) -> list[Note]:
    image_name, mask = next(iter(mask_by_image.items()))
    notes = [Note("paired_masks", MASK_FIELD, {"image": image_name, "mask": mask.name})]
    paired_names = {mask.name for mask in mask_by_image.values()}
    if unpaired_names := [mask.name for mask in masks if mask.name not in paired_names]:
        notes.append(_make_skip_note(unpaired_names, "they are masks with no image"))
    return notes


def _make_skip_note(names: list[str], reason: str) -> Note:
    return Note("skipped_files", details={"files": names, "reason": reason})
