"""The class and split that directories give their files: CLASS/a.png or SPLIT/CLASS/a.png."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from batchwell._encoding.cells import match_names
from batchwell_service.readers.discovery import SampleFile
from batchwell_service.readers.file_names import get_directory
from batchwell_service.readers.split_names import (
    SPLIT_BY_WORD,
    infer_split,
    is_unlabelled_name,
    split_words,
)

# A single directory with such a name is no class.
GENERIC_NAME = re.compile(
    r"images?|imgs?|photos|pictures|data|all|files|unknown|unlabell?ed|jpe?g|png", re.IGNORECASE
)
# Numbered pieces of one collection: images_001, skin_images_part_2, part-0.tar, 00001.tar.
SHARD_NAME = re.compile(
    r"(.*[-_ ])?(images|imgs)[-_ ]?(part)?[-_ ]?\d+"
    r"|((.*[-_])?(part|shard|chunk|data)[-_]?\d+|(.*[-_])?\d{4,}(-of-\d+)?)\.(tar|tar\.gz|tgz|zip)",
    re.IGNORECASE,
)


class Location(NamedTuple):
    """What a directory's path says about its files."""

    root: tuple[str, ...] = ()  # The directories above the class directories.
    split: str | None = None
    label: str | None = None
    is_nested: bool = False  # Whether it is a subdirectory of a class directory.

    def enter_directory(self, name: str) -> "Location":
        return Location((*self.root, name), infer_split(name) or self.split)


class LocatedSamples(NamedTuple):
    location: Location
    samples: list[SampleFile]


@dataclass
class _Directory:
    path: str
    is_given_root: bool = False  # Whether it is a given path or an archive, or above one.
    samples: list[SampleFile] = field(default_factory=list)
    children: dict[str, "_Directory"] = field(default_factory=dict)

    def iter_descendants(self) -> Iterator["_Directory"]:
        """Yield this directory, then every directory below it."""
        yield self
        for child in self.children.values():
            yield from child.iter_descendants()


def locate_samples(
    samples: Sequence[SampleFile], known_classes: Sequence[str] = ()
) -> dict[str, LocatedSamples]:
    """Return the samples by their directory, without those that lie beside class directories."""
    located = _locate_directories(_build_tree(samples), Location(), known_classes)
    return {
        directory.path: LocatedSamples(location, directory.samples)
        for directory, location in located
        if directory.samples
    }


def has_class_directories(samples: Sequence[SampleFile]) -> bool:
    labels = {located.location.label for located in locate_samples(samples).values()}
    return len(labels - {None}) > 1


def _build_tree(samples: Sequence[SampleFile]) -> _Directory:
    root = _Directory("")
    directories = {"": root}
    for sample in samples:
        path = get_directory(sample.name)
        if path not in directories:
            directory = root
            components = path.split("/")
            for depth, name in enumerate(components):
                child = _Directory("/".join(components[: depth + 1]), depth < sample.root_depth)
                directory = directory.children.setdefault(name, child)
            directories[path] = directory
        directories[path].samples.append(sample)
    return root


def _locate_directories(
    directory: _Directory, location: Location, known_classes: Sequence[str]
) -> Iterator[tuple[_Directory, Location]]:
    children = directory.children
    if location.split or not children:
        yield directory, location
    has_classes = bool(children) and _are_classes(children, location, known_classes)
    for name, child in children.items():
        if not has_classes or _repeats_siblings(name, children):
            yield from _locate_directories(child, location.enter_directory(name), known_classes)
        elif len(children) > 2 and is_unlabelled_name(name):
            yield from ((descendant, location) for descendant in child.iter_descendants())
        else:
            yield from _locate_class_directory(child, location, name)


def _locate_class_directory(
    directory: _Directory, location: Location, label: str
) -> Iterator[tuple[_Directory, Location]]:
    yield directory, location._replace(label=label)
    for name, child in directory.children.items():
        names_split = not location.split and infer_split(name)  # CLASS/SPLIT/a.png
        child_location = location.enter_directory(name) if names_split else location
        for descendant in child.iter_descendants():
            is_nested = not (names_split and descendant is child)
            yield descendant, child_location._replace(label=label, is_nested=is_nested)


def _repeats_siblings(name: str, siblings: dict[str, _Directory]) -> bool:
    """Whether the directory holds a second copy of the class directories beside it."""
    directory = siblings[name]
    if len(siblings) <= 2 or directory.samples:
        return False
    return directory.children.keys() == siblings.keys() - {name}


def _are_classes(
    siblings: dict[str, _Directory], location: Location, known_classes: Sequence[str]
) -> bool:
    """Whether these directories are classes, as opposed to splits, shards or containers."""
    if all(map(SHARD_NAME.fullmatch, siblings)):
        return False
    if len(siblings) == 1:
        [(name, directory)] = siblings.items()
        return _is_single_class(name, directory, location, known_classes)
    if all(directory.is_given_root and not directory.samples for directory in siblings.values()):
        return False  # Several paths or archives, each with its own class directories.

    # One directory named train among many is the class of vehicles.
    split_names = _find_split_directories(siblings)
    if len(split_names) >= max(2, len(siblings) / 2):
        return False
    has_split_with_classes = any(not siblings[name].samples for name in split_names)
    return bool(location.split) or not has_split_with_classes


def _is_single_class(
    name: str, directory: _Directory, location: Location, known_classes: Sequence[str]
) -> bool:
    if directory.children:
        return False
    split = infer_split(name)
    if split and match_names([name], known_classes) != [-1]:
        return True
    if split and location.split in (None, split):
        return False
    return location.root[-1:] != (name,) and not GENERIC_NAME.fullmatch(name)


def _find_split_directories(siblings: dict[str, _Directory]) -> list[str]:
    """Return the names that contain a split's word, unless it is part of a class name."""
    candidates = [name for name in siblings if infer_split(name)]
    if _are_class_phrases(candidates, siblings):
        return []
    # In train/test beside bus/test, train is a class that is divided into splits.
    divided_layouts = [
        directory.children.keys()
        for name, directory in siblings.items()
        if name not in candidates and not directory.samples
        if all(map(infer_split, directory.children))
    ]
    return [
        name
        for name in candidates
        if siblings[name].samples or siblings[name].children.keys() not in divided_layouts
    ]


def _are_class_phrases(candidates: list[str], siblings: dict[str, _Directory]) -> bool:
    """Detect "positive test" beside "negative test", or "weight training" beside "tennis"."""
    if any(" " not in name or siblings[name].children for name in candidates):
        return False
    subjects = {
        tuple(word for word in split_words(name) if word not in SPLIT_BY_WORD)
        for name in candidates
    }
    has_one_split = len(set(map(infer_split, candidates))) == 1
    return len(subjects) > 1 and (has_one_split or len(candidates) < len(siblings))
