"""TFRecord files of `tf.train.Example`, read without TensorFlow."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from batchwell._core.arrays import DTYPES, Array
from batchwell_service.readers import raw_tensors
from batchwell_service.readers.array_conversion import check_axis_count, to_feature_rows
from batchwell_service.readers.encoded_images import IMAGE_MAGIC, EncodedImages
from batchwell_service.readers.errors import make_file_error, make_missing_image_error
from batchwell_service.readers.examples import BYTES, INTEGERS, Feature, parse_examples
from batchwell_service.readers.named_arrays import make_skipped_array_note
from batchwell_service.readers.options import ReadOptions
from batchwell_service.readers.part import Part, PartArray
from batchwell_service.readers.records import iter_payload_ranges
from batchwell_service.readers.registry import IMAGE_NAME
from batchwell_service.readers.roles import assign_roles, find_x_key
from batchwell_service.readers.split_names import is_label_name, is_mask_name
from batchwell_service.readers.spool import map_file

CLASSES_SUFFIX = "/classes"  # In the first record, KEY/classes names the class numbers of KEY.
SIZE_KEY_PATTERNS = ("height|rows", "width|cols", "depth|channels|num_channels")
CONTROL_CHARACTER = re.compile(rb"[\0-\x08\x0b\x0c\x0e-\x1f]")
MAX_TEXT_BYTES = 256  # Longer strings, if all have one length, are raw numbers.
VARYING_SHAPE = (-1,)


def read_file(path: Path, name: str, options: ReadOptions) -> list[Part]:
    with path.open("rb") as file:
        content = map_file(file)
    try:
        record_count, features = parse_examples(content, iter_payload_ranges(content, name))
    except ValueError as error:
        raise make_file_error(
            name, f"cannot be read as tf.train.Example records: {error}. Write it again."
        ) from error
    if not features:
        raise make_file_error(name, "holds no features. Write it again.")
    return [_FeatureReader(name, content, record_count, features, options).read_part()]


@dataclass
class _FeatureReader:
    name: str
    content: memoryview
    record_count: int
    features: dict[str, Feature]  # A feature that describes another is removed once it is used.
    options: ReadOptions

    def read_part(self) -> Part:
        part = Part(self.name, class_names=self._pop_class_names())
        array_keys = [key for key in self.features if self._is_array(key)]
        dtypes = {key: self._pop_dtype(key) for key in array_keys}
        own_shapes = {key: self._pop_sizes(f"{re.escape(key)}[/_]shape") for key in array_keys}
        image_shape = self._pop_image_shape() if array_keys else None

        notes = []
        exact_keys = set()  # Those whose dtype and shape are stated, as in an export.
        for key, feature in self.features.items():
            field_name = _get_field_name(key, array_keys)
            if key not in array_keys and feature.counts.max(initial=1) > 1:
                notes.append(make_skipped_array_note(self.name, key, "is the shape of no array"))
            elif key not in array_keys:
                part.columns[key] = self._read_column(feature)
            elif field_name in self.options.dropped_names:
                part = replace(part, dropped=[*part.dropped, field_name])
            elif feature.kind == BYTES and feature.counts.max() > 1:
                notes.append(make_skipped_array_note(self.name, key, "is a list of strings"))
            elif not dtypes[key] and self._holds_images(feature):
                part.arrays[field_name] = self._read_images(field_name, feature)
            elif (row := self._find_ragged_row(feature)) is not None:
                part.ragged[field_name] = row
            else:
                rows = self._read_numbers(key, dtypes[key], own_shapes[key], image_shape)
                (part.columns if rows.ndim == 1 else part.arrays)[field_name] = rows
                if dtypes[key] and own_shapes[key]:
                    exact_keys.add(field_name)

        x_key = find_x_key(part.arrays, self.options)
        if x_key and x_key not in exact_keys and isinstance(x := part.arrays[x_key], np.ndarray):
            part.arrays[x_key] = to_feature_rows(x, self.name)
        if not part.arrays:
            self._check_no_image_paths(part.columns)
        label = next((key for key in part.class_names if key in part.columns), None)
        return assign_roles(replace(part, label=label, notes=notes), self.options)

    def _pop_class_names(self) -> dict[str, Sequence[str]]:
        class_names: dict[str, Sequence[str]] = {}
        for key, feature in list(self.features.items()):
            is_in_first_record = feature.records.tolist() == [0]
            if key.endswith(CLASSES_SUFFIX) and feature.kind == BYTES and is_in_first_record:
                class_names[key.removesuffix(CLASSES_SUFFIX)] = self._get_texts(feature)
                del self.features[key]
        return class_names

    def _pop_dtype(self, key: str) -> str | None:
        feature = self.features.pop(f"{key}/dtype", None)
        names = set(self._get_texts(feature)) if feature and feature.kind == BYTES else set()
        return names.pop() if len(names) == 1 and names <= DTYPES else None

    def _pop_image_shape(self) -> tuple[int, ...]:
        """Return the shape that a feature `shape`, or `height`, `width` and `depth`, states."""
        height, width, depth = (self._pop_sizes(f"(.*[/_])?({key})") for key in SIZE_KEY_PATTERNS)
        listed_shape = self._pop_sizes("(.*[/_])?shape")
        return listed_shape or (height + width + depth if height and width else ())

    def _pop_sizes(self, key_pattern: str) -> tuple[int, ...]:
        for key, feature in self.features.items():
            if feature.kind == INTEGERS and re.fullmatch(key_pattern, key, re.IGNORECASE):
                del self.features[key]
                if self._find_ragged_row(feature) is not None:
                    return VARYING_SHAPE
                sizes = feature.values.reshape(self.record_count, -1)
                if (sizes != sizes[0]).any():
                    return VARYING_SHAPE
                return tuple(sizes[0].tolist()) if sizes.min() > 0 else ()
        return ()

    def _is_array(self, key: str) -> bool:
        """Whether the feature has several values in a record, or bytes that are not text."""
        feature = self.features[key]
        if feature.kind == INTEGERS and key.endswith("shape"):
            return False
        if feature.counts.max(initial=1) > 1 or f"{key}/dtype" in self.features:
            return True
        if feature.kind != BYTES:
            return False
        if any(CONTROL_CHARACTER.search(self.content, *offsets) for offsets in feature.values):
            return True
        lengths = feature.values[:, 1] - feature.values[:, 0]
        if (lengths != lengths[0]).any():
            return False
        return bool(lengths[0] > MAX_TEXT_BYTES) or "\ufffd" in "".join(self._get_texts(feature))

    def _holds_images(self, feature: Feature) -> bool:
        return feature.kind == BYTES and bool(IMAGE_MAGIC.match(self.content, *feature.values[0]))

    def _find_ragged_row(self, feature: Feature) -> int | None:
        """Return the first record whose length is 0 or differs from that of the first."""
        lengths = np.zeros(self.record_count, np.int64)
        is_bytes = feature.kind == BYTES
        lengths[feature.records] = np.diff(feature.values).ravel() if is_bytes else feature.counts
        differs = (lengths != lengths[0]) | (lengths == 0)
        return int(differs.argmax()) if differs.any() else None

    def _read_column(self, feature: Feature) -> Array:
        is_text = feature.kind == BYTES
        values = np.array(self._get_texts(feature), object) if is_text else feature.values
        if len(feature.records) == self.record_count:
            return values
        column = np.full(self.record_count, None if is_text else np.nan)
        column[feature.records] = values
        return column

    def _read_images(self, field_name: str, feature: Feature) -> PartArray:
        missing_rows = np.setdiff1d(np.arange(self.record_count), feature.records)
        if len(missing_rows):
            raise make_missing_image_error(self.name, int(missing_rows[0]), field_name)
        return EncodedImages.from_sources(self._get_strings(feature))

    def _read_numbers(
        self,
        key: str,
        dtype: str | None,
        own_shape: tuple[int, ...],
        image_shape: tuple[int, ...] | None,
    ) -> Array:
        """Return an array, or a column for a label that is one number in raw bytes."""
        feature = self.features[key]
        if is_mask_name(key):
            image_shape = image_shape and (*image_shape[:2], 1)
        may_be_image = not is_label_name(key)
        shape = own_shape or (image_shape if may_be_image else None)
        try:
            if feature.kind != BYTES:
                values = feature.values.astype(dtype) if dtype else feature.values
                rows = values.reshape(self.record_count, -1)
            else:
                rows = self._decode_strings(key, dtype, shape)
            if rows.ndim == 2 and shape and (own_shape or self._is_image_sized(key, rows, shape)):
                rows = _reshape_rows(rows, shape, is_exact=bool(own_shape and dtype))
        except ValueError as error:
            raise make_file_error(
                self.name, f"has a feature {key!r} that cannot be read: {error}."
            ) from error
        check_axis_count(rows.shape, f"The feature {key!r} of {self.name}")
        return rows

    def _is_image_sized(self, key: str, rows: Array, shape: tuple[int, ...]) -> bool:
        """Beside an image, a shorter list such as a box does not have the image's shape."""
        has_other_arrays = any(self._is_array(other) for other in self.features if other != key)
        return not has_other_arrays or rows.shape[1] >= abs(math.prod(shape[:2])) > 1

    def _decode_strings(self, key: str, dtype: str | None, shape: tuple[int, ...] | None) -> Array:
        strings = self._get_strings(self.features[key])
        if not dtype and (tensors := raw_tensors.decode_serialized_tensors(strings)) is not None:
            return tensors
        if not dtype and not shape and is_label_name(key):
            return raw_tensors.decode_raw_labels(strings)
        if shape and min(shape) < 1:
            raise ValueError("the shape that the records state varies")
        if not is_mask_name(key) or not shape:
            dtype = dtype or self.options.dtype
        return raw_tensors.decode_raw_bytes(strings, dtype, shape or self.options.shape)

    def _get_strings(self, feature: Feature) -> list[memoryview]:
        return [self.content[start:end] for start, end in feature.values.tolist()]

    def _get_texts(self, feature: Feature) -> list[str]:
        offsets = feature.values.tolist()
        return [str(self.content[start:end], errors="replace") for start, end in offsets]

    def _check_no_image_paths(self, columns: dict[str, Array]) -> None:
        for key, column in columns.items():
            if column.dtype == object and all(IMAGE_NAME.search(text or "") for text in column):
                raise make_file_error(
                    self.name,
                    f"holds file paths in {key!r}, such as {column[0]!r}, not pixels. "
                    "Add the directory of images instead.",
                )


def _get_field_name(key: str, array_keys: list[str]) -> str:
    """Return image for image/encoded, and image_object_bbox for image/object/bbox."""
    field_name = key.removesuffix("/encoded").replace("/", "_")
    return key if field_name in array_keys else field_name


def _reshape_rows(rows: Array, shape: tuple[int, ...], is_exact: bool) -> Array:
    """Unless `is_exact`, a `shape` of two axes is an image's height and width."""
    has_channels = len(shape) == 2 and not is_exact
    channels, remainder = divmod(rows.shape[1], math.prod(shape))
    if remainder or min(shape) < 1 or (channels > 1 and not has_channels):
        raise ValueError(f"its {rows.shape[1]:,} values do not fit the stated shape {shape}")
    return rows.reshape(len(rows), *shape, *([channels] if has_channels else []))
