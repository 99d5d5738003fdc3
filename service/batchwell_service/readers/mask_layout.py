"""Finding the masks among sample files, and pairing each image with its mask.

A mask is in a directory such as masks/ beside one such as images/, or is named like its image with
a suffix, as a_mask.png is beside a.png.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache

from batchwell._core.errors import BatchwellError
from batchwell_service.readers.discovery import SampleFile
from batchwell_service.readers.file_names import get_directory, get_stem
from batchwell_service.readers.split_names import (
    MASK_WORDS,
    SPLIT_BY_WORD,
    infer_split,
    split_words,
)

MASK_FIELD = "mask"
IMAGE_WORDS = frozenset(
    {"image", "images", "img", "imgs", "photos", "pictures", "frames", "input", "inputs", "rgb"}
    | {"original", "originals", "data"}
)
MASK_DIRECTORY_WORDS = MASK_WORDS | {"label", "labels", "annotations", "ann", "gt", "truth"}
_MASK_SUFFIX = re.compile(r"[-_. ](mask|seg|segmentation|label|gt)$", re.IGNORECASE)


def separate_masks(files: Sequence[SampleFile]) -> tuple[list[SampleFile], list[SampleFile]]:
    """Return the images and the masks."""
    mask_directories = _find_mask_directories({get_directory(file.name) for file in files})
    suffixed_files = [file for file in files if _MASK_SUFFIX.search(get_stem(file.name))]
    suffixed_mask_names = set()
    if suffixed_files:
        stems = {(get_directory(file.name), get_stem(file.name)) for file in files}
        suffixed_mask_names = {
            file.name
            for file in suffixed_files
            if (get_directory(file.name), _get_image_stem(file.name)) in stems
        }

    images, masks = list[SampleFile](), list[SampleFile]()
    for file in files:
        is_mask = get_directory(file.name) in mask_directories or file.name in suffixed_mask_names
        (masks if is_mask else images).append(file)
    return images, masks


def pair_masks(images: Sequence[SampleFile], masks: Sequence[SampleFile]) -> dict[str, SampleFile]:
    """Return the mask of each image, by the image's name.

    Raises:
        BatchwellError: An image has no mask or several, or two images have the same mask.
    """
    get_directory_key = cache(_get_directory_key)
    masks_by_key = defaultdict(list)
    for mask in masks:
        directory_key = get_directory_key(get_directory(mask.name))
        masks_by_key[directory_key, _get_image_stem(mask.name)].append(mask)

    mask_by_image: dict[str, SampleFile] = {}
    image_by_mask: dict[str, str] = {}
    for image in images:
        directory_key = get_directory_key(get_directory(image.name))
        matches = masks_by_key.get((directory_key, _get_image_stem(image.name)), [])
        if not matches:
            problem = f"the image has no mask, although there are masks such as {masks[0].name}"
        elif len(matches) > 1:
            problem = f"the image has the masks {matches[0].name} and {matches[1].name}"
        elif matches[0].name in image_by_mask:
            problem = f"{matches[0].name} is also the mask of {image_by_mask[matches[0].name]}"
        else:
            mask_by_image[image.name] = matches[0]
            image_by_mask[matches[0].name] = image.name
            continue
        raise BatchwellError(
            f"{image.name}, field {MASK_FIELD!r}: {problem}. Give each image one mask with the "
            f"same name, pass only the directories that have masks, or pass --drop {MASK_FIELD}.",
            "bad_file",
        )
    return mask_by_image


def check_no_mask_class(samples_by_label: dict[str, list[SampleFile]]) -> None:
    """Refuse two classes such as scans/ and masks/ whose files have the same names."""
    mask_labels = list(filter(_is_mask_directory, samples_by_label))
    other_labels = [
        label for label in samples_by_label if MASK_DIRECTORY_WORDS.isdisjoint(split_words(label))
    ]
    if len(samples_by_label) != 2 or not mask_labels or not other_labels:
        return
    first_stems, second_stems = (
        {_get_image_stem(sample.name) for sample in samples}
        for samples in samples_by_label.values()
    )
    if first_stems <= second_stems or second_stems <= first_stems:
        raise BatchwellError(
            f"The files of {mask_labels[0]}/ are named like those of {other_labels[0]}/. If they "
            f"are masks, rename {other_labels[0]}/ to images/. If they are a class, rename "
            f"{mask_labels[0]}/.",
            "bad_file",
        )


def _find_mask_directories(directories: Iterable[str]) -> set[str]:
    """Return those that are, or lie inside, a mask directory with a sibling for the images."""
    paths = {directory: tuple(directory.split("/")) for directory in directories}
    child_names = defaultdict(set)
    for components in paths.values():
        for depth, name in enumerate(components):
            child_names[components[:depth]].add(name)

    mask_roots = set()
    for parent, names in child_names.items():
        for name in filter(_is_mask_directory, names):
            if any(_holds_images_of(sibling, name) for sibling in names):
                mask_roots.add((*parent, name))
    return {
        directory
        for directory, components in paths.items()
        if any(components[: depth + 1] in mask_roots for depth in range(len(components)))
    }


def _is_mask_directory(name: str) -> bool:
    words = split_words(name)
    if MASK_DIRECTORY_WORDS.isdisjoint(words):
        return False
    # image_masks holds masks, but mask_images is a class of photographs.
    return words[-1] not in IMAGE_WORDS


def is_image_directory(name: str) -> bool:
    return not IMAGE_WORDS.isdisjoint(split_words(name)) and not _is_mask_directory(name)


def _is_split_directory(name: str) -> bool:
    words = split_words(name)
    return len(words) == 1 and words[0] in SPLIT_BY_WORD


def _holds_images_of(name: str, mask_directory: str) -> bool:
    if _is_split_directory(name):  # train/ beside train_masks/
        return infer_split(name) == infer_split(mask_directory)
    return is_image_directory(name)


def _get_directory_key(directory: str) -> tuple[str, ...]:
    """Return a key that is equal for images/train and masks/train, or train and train_masks."""
    key = []
    for name in directory.split("/"):
        if _is_mask_directory(name) or is_image_directory(name) or _is_split_directory(name):
            key.append(infer_split(name))
        else:
            key.append(name)
    return tuple(filter(None, key))


def _get_image_stem(name: str) -> str:
    return _MASK_SUFFIX.sub("", get_stem(name))
