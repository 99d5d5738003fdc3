"""Identifying a built-in's published files by their checksums, and joining their rows."""

import hashlib
import shutil
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from batchwell._core.arrays import Array
from batchwell_service.builtin.assembly import assemble_builtin, create_published_splits
from batchwell_service.builtin.sources import BUILTINS, Component
from batchwell_service.readers import read_parts
from batchwell_service.readers.errors import translate_read_errors
from batchwell_service.readers.part import Part
from batchwell_service.readers.split_names import infer_split
from batchwell_service.storage.dataset import Dataset

IDX_UNSIGNED_BYTE = 8


@dataclass
class ComponentCollector:
    """The components of one built-in that have been found and verified so far."""

    name: str
    _parts: dict[Component, list[Part]] = field(default_factory=dict, init=False)

    @property
    def missing_components(self) -> list[Component]:
        return [item for item in BUILTINS[self.name].components if item not in self._parts]

    def add_file(self, path: Path) -> bool:
        """Collect the components that the file holds. Returns whether it holds any."""
        sha256 = compute_file_sha256(path)
        for component in BUILTINS[self.name].components:
            for published in component:
                if published.sha256 == sha256:
                    self._parts[component] = _read_under_name(path, published.file)
                    return True
        return self._add_by_content(path)

    def build_dataset(self) -> Dataset:
        """Join the components, which must all have been found."""
        components = BUILTINS[self.name].components
        parts = [part for component in components for part in self._parts[component]]
        parts.sort(key=_is_test_part)
        image_parts = [part for part in parts if part.x is not None]
        x = np.concatenate([np.asarray(part.x) for part in image_parts])
        y = np.concatenate([part.columns[part.label] for part in parts if part.label])
        train_count = sum(part.row_count for part in image_parts if not _is_test_part(part))
        return assemble_builtin(
            self.name,
            x,
            y,
            create_published_splits(self.name, train_count, len(x)),
            [(part.file, part.row_count) for part in image_parts],
            classes=parts[0].class_names.get(parts[0].label or "", ()),
        )

    def _add_by_content(self, path: Path) -> bool:
        """Collect arrays that equal a published IDX file, whatever format holds them."""
        components_by_sha256 = {
            component[0].content_sha256: component
            for component in BUILTINS[self.name].components
            if component[0].content_sha256
        }
        if not components_by_sha256:
            return False
        has_match = False
        with read_parts([path]) as parts:
            for part, values in _separate_images_and_labels(parts):
                if component := components_by_sha256.get(_compute_idx_sha256(values)):
                    self._parts[component] = [replace(_load_part(part), file=component[0].file)]
                    has_match = True
        return has_match


def compute_file_sha256(path: Path) -> str:
    with translate_read_errors(path.name), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_test_part(part: Part) -> bool:
    return (part.split or infer_split(part.file)) == "test"


def _read_under_name(path: Path, published_name: str) -> list[Part]:
    """Read a file as if it had its published name, from which readers infer format and split."""
    with (
        translate_read_errors(published_name),
        TemporaryDirectory(ignore_cleanup_errors=True) as directory,
    ):
        if path.name != published_name:
            path = shutil.copyfile(path, Path(directory, published_name))
        with read_parts([path]) as parts:
            return [_load_part(part) for part in parts]


def _load_part(part: Part) -> Part:
    """Copy a part's arrays into memory, so that they outlive the reader's temporary files."""
    x = None if part.x is None else np.array(part.x, order="C")
    columns = {name: np.array(column) for name, column in part.columns.items()}
    return replace(part, x=x, columns=columns)


def _separate_images_and_labels(parts: list[Part]) -> Iterator[tuple[Part, Array]]:
    """Yield a part for each IDX file that `parts` may equal, with that file's values."""
    for part in parts:
        if isinstance(part.x, np.ndarray) and part.x.shape[3:] == (1,):
            yield Part(part.file, part.x), part.x[..., 0]
        if part.label in part.columns:
            labels = part.columns[part.label]
            yield Part(part.file, None, {"label": labels}, "label"), labels


def _compute_idx_sha256(values: Array) -> str:
    """Return the SHA-256 of `values` as an IDX file of bytes, or "" if they are not bytes."""
    if values.dtype.kind not in "iu" or values.min() < 0 or values.max() > 255:
        return ""
    header = struct.pack(f">HBB{values.ndim}I", 0, IDX_UNSIGNED_BYTE, values.ndim, *values.shape)
    digest = hashlib.sha256(header)
    digest.update(np.ascontiguousarray(values, np.uint8).data)
    return digest.hexdigest()
