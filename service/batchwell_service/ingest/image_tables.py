"""Giving images the columns of the tables that name them, such as a labels.csv."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from batchwell._core.arrays import Array
from batchwell._core.errors import BatchwellError
from batchwell._core.notes import Note, format_list
from batchwell._encoding.cells import MISSING_MARKERS, get_name_key, match_columns
from batchwell_service.ingest.image_names import ImageIndex, ImageRow
from batchwell_service.ingest.inference.ids import find_id_columns
from batchwell_service.ingest.inference.label import FOLDER, find_labels_by_name
from batchwell_service.ingest.inference.profile import count_texts
from batchwell_service.ingest.inference.splits import find_split_column
from batchwell_service.ingest.options import IngestOptions, find_columns
from batchwell_service.readers import column_names, split_names
from batchwell_service.readers.part import Part


def join_image_tables(
    parts: list[Part], options: IngestOptions, known_label: Sequence[str], notes: list[Note]
) -> list[Part]:
    """Return each table's rows with their images, then the images that no table names."""
    image_parts = [part for part in parts if part.row_files is not None]
    tables = [part for part in parts if part.row_files is None and part.x is None]
    if not image_parts or not tables:
        return parts

    joiner = _TableJoiner(image_parts, options, known_label, notes)
    joined_parts: list[Part] = []
    for table in tables:
        if key_column := joiner.index.find_key_column(table):
            joined_parts += joiner.join_table(replace(table, id=key_column), key_column)
        else:
            details = {"file": table.file, "reason": "it names no images."}
            notes.append(Note("skipped_table", details=details))
    if not joined_parts and not joiner.uses_directory_labels:
        raise BatchwellError(
            f"No column of {tables[0].file} names the images beside it, such as "
            f"{joiner.index.images[0].file}. Add one, or pass only the table or only the images.",
            "bad_file",
        )
    other_parts = [part for part in parts if part.row_files is None and part.x is not None]
    return joined_parts + joiner.get_remaining_images() + other_parts


class _TableJoiner:
    def __init__(
        self,
        image_parts: list[Part],
        options: IngestOptions,
        known_label: Sequence[str],
        notes: list[Note],
    ) -> None:
        self.index = ImageIndex(image_parts)
        self._image_parts = image_parts
        self._options = options
        self._known_label = known_label
        self._notes = notes
        directory_names = {name for part in image_parts for name in part.columns.get("label", ())}
        has_classes = len(directory_names) > 1  # A single directory is no class.
        self._class_keys = {get_name_key(str(name)) for name in directory_names if has_classes}
        requested_label = list(options.label or known_label)
        self.uses_directory_labels = has_classes and requested_label == [FOLDER]
        self._keeps_remaining_labels = has_classes

    def join_table(self, table: Part, key_column: str) -> list[Part]:
        """Return the table's rows, as one part for each part of images that they are in."""
        images = self._assign_images(table, key_column)
        readable_rows = [row for row, image in enumerate(images) if image.row is not None]
        if not readable_rows:
            return []
        self._notes.append(Note("joined_table", key_column, {"file": table.file}))
        table = table.take_rows(np.array(readable_rows))
        images = [images[row] for row in readable_rows]

        directory_labels = self._get_directory_labels(images)
        label = self._choose_label(table, directory_labels)
        if directory_labels is not None:
            if label in (FOLDER, None) or FOLDER in self._options.group:
                columns = table.columns | {FOLDER: table.columns.get(FOLDER, directory_labels)}
                table = replace(table, columns=columns)
            if label != FOLDER:
                self._override_directory_labels(table, label)

        part_indexes = np.array([image.part_index for image in images])
        image_rows = np.array([image.row for image in images])
        parts = []
        for part_index in np.unique(part_indexes):
            rows = np.flatnonzero(part_indexes == part_index)
            image_part = self._image_parts[part_index].take_rows(image_rows[rows])
            parts.append(_merge_parts(image_part, table.take_rows(rows), label))
        return parts

    def get_remaining_images(self) -> list[Part]:
        """They keep their directories' names, unless a table has labels of another kind."""
        rows_by_part = defaultdict(list)
        for image in self.index.images:
            if image.row is not None and image not in self.index.table_by_image:
                rows_by_part[image.part_index].append(image.row)
        parts = [
            self._image_parts[part_index].take_rows(np.array(rows))
            for part_index, rows in rows_by_part.items()
        ]
        if self._keeps_remaining_labels:
            return parts
        return [replace(part, columns={}, label=_get_array_label(part)) for part in parts]

    def _assign_images(self, table: Part, key_column: str) -> list[ImageRow]:
        """With `--label folder`, a table that does not match the images is skipped."""
        try:
            return self.index.assign_images(table, key_column)
        except BatchwellError as error:
            if self.uses_directory_labels:
                details = {"file": table.file, "reason": str(error)}
                self._notes.append(Note("skipped_table", details=details))
                return []
            hint = f" To ignore the table, pass --label {FOLDER}." if self._class_keys else ""
            raise BatchwellError(f"{error}{hint}", error.code) from None

    def _get_directory_labels(self, images: list[ImageRow]) -> Array | None:
        if not self._class_keys:
            return None
        labels = np.full(len(images), None, object)
        for index, image in enumerate(images):
            if (column := self._image_parts[image.part_index].columns.get("label")) is not None:
                labels[index] = column[image.row]
        return labels if any(label is not None for label in labels) else None

    def _override_directory_labels(self, table: Part, label: str | None) -> None:
        self._notes.append(Note("directory_labels_unused"))
        label_keys = _get_value_keys(table.columns[label]) if label in table.columns else set()
        shares_classes = not self._class_keys.isdisjoint(label_keys)
        is_correction = 2 * table.row_count < len(self.index.images) and not self._options.label
        self._keeps_remaining_labels &= shares_classes or is_correction

    def _choose_label(self, table: Part, directory_labels: Array | None) -> str | None:
        """Return None to leave the choice to the rules for any table."""
        if self.uses_directory_labels and directory_labels is not None:
            return FOLDER
        if self._options.label or self._options.no_label:
            return _get_only(find_columns(self._options.label, [*table.columns, *table.arrays]))
        candidates = self._list_label_candidates(table)
        if known_label := _get_only(list(match_columns(self._known_label, candidates).values())):
            return known_label
        is_label_file = bool(candidates) and split_names.is_label_name(table.file)
        if directory_labels is not None and not is_label_file:
            return table.label or _choose_beside_directories(table, candidates, directory_labels)
        if label := _get_only(candidates) or _get_only(find_labels_by_name(candidates)):
            return label
        if directory_labels is not None:
            return table.label
        # Such as Tiny ImageNet's val_annotations.txt, which has the classes of train's directories.
        class_columns = [
            name
            for name in candidates
            if set() < _get_value_keys(table.columns[name]) <= self._class_keys
        ]
        return _get_only(class_columns) or table.label

    def _list_label_candidates(self, table: Part) -> list[str]:
        options = self._options
        flagged = [
            *options.drop,
            *options.group,
            *options.field_kinds,
            *filter(None, [options.weight]),
        ]
        excluded = {table.id, find_split_column(table.columns), *find_id_columns(table.columns)}
        excluded.update(find_columns(flagged, list(table.columns)))
        return [name for name in table.columns if name not in excluded]


def _choose_beside_directories(table: Part, candidates: list[str], directory_labels: Array) -> str:
    """Beside class directories, a `category` or a `y` may be a licence or a coordinate."""
    if label := _get_only(list(filter(column_names.is_label_name, candidates))):
        return label
    repeats_directories = any(
        np.array_equal(table.columns[name], directory_labels) for name in candidates
    )
    if not candidates or repeats_directories:
        return FOLDER
    raise BatchwellError(
        f"The images are in class directories, and {table.file} has "
        f"{format_list(list(map(repr, candidates)))}. Pass the label: --label {FOLDER}, or "
        "--label COLUMN.",
        "bad_file",
    )


def _merge_parts(images: Part, table: Part, label: str | None) -> Part:
    return replace(
        images,
        file=table.file,
        columns=table.columns,
        arrays=images.arrays | table.arrays,
        ragged=table.ragged,
        label=label or _get_array_label(images),
        id=table.id,
        class_names=table.class_names,
        split=table.inferred_split or images.split,
    )


def _get_array_label(part: Part) -> str | None:
    return part.label if part.label in part.arrays else None


def _get_only(names: list[str]) -> str | None:
    return names[0] if len(names) == 1 else None


def _get_value_keys(column: Array) -> set[str]:
    return set(map(get_name_key, count_texts(column, MISSING_MARKERS)))
