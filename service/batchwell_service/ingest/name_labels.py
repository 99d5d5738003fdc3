"""Labels that begin the names of image files, as in cat.12.jpg or great_dane_7.jpg."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from batchwell._core.errors import BatchwellError
from batchwell._encoding.cells import match_names
from batchwell_service.ingest.options import IngestOptions
from batchwell_service.readers.file_names import get_stem
from batchwell_service.readers.part import Part

PREFIX = "prefix"  # The name by which `--label` refers to them.
_TEXT_BEFORE_LAST_NUMBER = re.compile(r"(.*\D|)\d+\)?")


def add_prefix_labels(
    parts: list[Part],
    options: IngestOptions,
    known_label: Sequence[str],
    known_classes: Sequence[str],
) -> list[Part]:
    """Label by prefix if `options` or `known_label` asks. IMG_7.jpg shows why it is no default."""
    if options.no_label or any(part.row_files is None for part in parts):
        return parts
    if list(options.label) == [PREFIX]:
        return [_label_by_prefix(part) for part in parts]
    if options.label or list(known_label) != [PREFIX]:
        return parts
    return [
        _label_by_prefix(part) if _has_known_prefixes(part, known_classes) else part
        for part in parts
    ]


def _has_known_prefixes(part: Part, classes: Sequence[str]) -> bool:
    """Directories that are named after `classes` take precedence over the files' names."""
    if _contains_class(part.columns.get("label", ()), classes):
        return False
    return _contains_class(map(_parse_prefix, part.row_files or ()), classes)


def _contains_class(names: Iterable[str | None], classes: Sequence[str]) -> bool:
    class_numbers = match_names(filter(None, set(names)), classes)
    return any(number >= 0 for number in class_numbers)


def _label_by_prefix(part: Part) -> Part:
    labels = []
    for file in part.row_files or ():
        if (prefix := _parse_prefix(file)) is None:
            raise BatchwellError(
                f"{file}: --label {PREFIX} needs names such as cat.12.jpg, a class and then a "
                "number. Rename it, or list the labels in a labels.csv.",
                "bad_file",
            )
        labels.append(prefix or None)
    return replace(part, columns={PREFIX: np.array(labels, object)}, label=PREFIX)


def _parse_prefix(file: str) -> str | None:
    match = _TEXT_BEFORE_LAST_NUMBER.fullmatch(get_stem(file))
    return match[1].rstrip(" ._-(") if match else None
