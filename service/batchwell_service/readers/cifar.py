"""CIFAR-10 and CIFAR-100, in their binary and python versions."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from batchwell._core.arrays import Array
from batchwell_service.readers import pickles
from batchwell_service.readers.errors import make_damage_error, make_file_error
from batchwell_service.readers.options import ReadOptions
from batchwell_service.readers.part import Part
from batchwell_service.readers.spool import map_file

IMAGE_BYTES = 3 * 32 * 32


class LabelSpec(NamedTuple):
    column: str
    class_count: int
    names_file: str  # Beside the binary batches.
    meta_file: str  # Beside the pickled batches.


# In the order of a binary record. The last is the default label.
CIFAR_10_LABELS = (LabelSpec("label", 10, "batches.meta.txt", "batches.meta"),)
CIFAR_100_LABELS = (
    LabelSpec("coarse_label", 20, "coarse_label_names.txt", "meta"),
    LabelSpec("fine_label", 100, "fine_label_names.txt", "meta"),
)


def read_file(path: Path, name: str, options: ReadOptions) -> list[Part]:
    is_binary = path.suffix.lower() == ".bin"
    pixels, labels = _read_binary(path, name) if is_binary else _read_pickle(path, name)
    read_class_names = _read_text_class_names if is_binary else _read_pickled_class_names
    class_names: dict[str, Sequence[str]] = {}
    for spec, values in labels.items():
        if names := read_class_names(path.parent, spec):
            class_names[spec.column] = names
        _check_label_range(values, len(names) or spec.class_count, name)
    columns = {spec.column: values for spec, values in labels.items()}
    part = Part(
        name,
        x=pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1),
        columns=columns,
        label=list(columns)[-1],
        class_names=class_names,
        split="train" if path.name.startswith("data_batch") else None,
    )
    return [part]


def _check_label_range(values: Array, class_count: int, name: str) -> None:
    is_invalid = (values < 0) | (values >= class_count)
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise make_damage_error(
            name, f"record {row + 1} has label {values[row]}, of {class_count} classes"
        )


def _read_binary(path: Path, name: str) -> tuple[Array, dict[LabelSpec, Array]]:
    with path.open("rb") as file:
        content = np.frombuffer(map_file(file), np.uint8)
    layouts = [CIFAR_10_LABELS, CIFAR_100_LABELS]
    for specs in layouts if "batch" in path.name else reversed(layouts):
        record_bytes = len(specs) + IMAGE_BYTES
        if len(content) % record_bytes == 0:
            records = content.reshape(-1, record_bytes)
            labels = {spec: records[:, index].copy() for index, spec in enumerate(specs)}
            return records[:, len(specs) :], labels
    raise make_damage_error(
        name, f"its {len(content):,} bytes are not a multiple of CIFAR's 3,073 or 3,074"
    )


def _read_pickle(path: Path, name: str) -> tuple[Array, dict[LabelSpec, Array]]:
    batch = _load_dict(path, name)
    pixels = _to_integer_array(batch.get("data"))
    specs = CIFAR_100_LABELS if "fine_labels" in batch else CIFAR_10_LABELS
    labels = {spec: _to_integer_array(batch.get(f"{spec.column}s")) for spec in specs}
    has_images = pixels.dtype == np.uint8 and pixels.shape[1:] == (IMAGE_BYTES,) and len(pixels)
    if not has_images or any(values.ndim != 1 for values in labels.values()):
        raise make_file_error(
            name,
            "is a pickle, but not a CIFAR batch with `data` and `labels`. "
            "Save the arrays with `numpy.savez`.",
        )
    for values in labels.values():
        if len(values) != len(pixels):
            raise make_damage_error(name, f"it has {len(pixels):,} rows but {len(values):,} labels")
    return pixels, labels


def _load_dict(path: Path, name: str) -> dict[str, Any]:
    content = pickles.load_data(path.read_bytes(), name)
    return content if isinstance(content, dict) else {}


def _to_integer_array(value: Any) -> Array:
    """Return an array or a list of integers as an array, and anything else as a scalar array."""
    if isinstance(value, list) and all(type(item) is int and abs(item) < 1 << 31 for item in value):
        return np.array(value, np.int32)
    array = value.value if isinstance(value, pickles.Placeholder) else None
    if isinstance(array, np.ndarray) and array.dtype.kind in "iu":
        return array.astype(array.dtype.newbyteorder("="), copy=False)
    return np.array(0)


def _read_text_class_names(directory: Path, spec: LabelSpec) -> list[str]:
    path = directory / spec.names_file
    lines = path.read_text("utf-8-sig", "replace").splitlines() if path.is_file() else []
    return [line.strip() for line in lines if line.strip()]


def _read_pickled_class_names(directory: Path, spec: LabelSpec) -> list[str]:
    path = directory / spec.meta_file
    meta = _load_dict(path, spec.meta_file) if path.is_file() else {}
    names = meta.get(f"{spec.column}_names", [])
    if not isinstance(names, list) or not all(isinstance(name, str | bytes) for name in names):
        raise make_damage_error(spec.meta_file, "its class names are not a list of strings")
    return [pickles.decode_text(name) for name in names]
