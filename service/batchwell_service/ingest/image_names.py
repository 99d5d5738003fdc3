"""Finding the image that a cell of a table names."""

import re
from collections import defaultdict
from typing import NamedTuple

from batchwell._core.errors import BatchwellError
from batchwell._encoding.cells import format_cell
from batchwell_service.ingest.inference.ids import find_id_columns
from batchwell_service.readers.column_names import is_row_number_name
from batchwell_service.readers.part import Part
from batchwell_service.readers.registry import IMAGE_NAME

SAMPLE_ROWS = 200
_FILE_EXTENSION = re.compile(rf"{IMAGE_NAME.pattern}|\.npy$", re.IGNORECASE)


class ImageRow(NamedTuple):
    file: str
    part_index: int
    row: int | None  # None if the file was left out as unreadable.


class ImageIndex:
    """Finds an image by a suffix of its path, with or without the extension."""

    def __init__(self, parts: list[Part]) -> None:
        self.images: list[ImageRow] = []
        for part_index, part in enumerate(parts):
            files = enumerate(part.row_files or ())
            self.images += [ImageRow(file, part_index, row) for row, file in files]
            self.images += [ImageRow(file, part_index, None) for file in sorted(part.unreadable)]
        self.table_by_image: dict[ImageRow, Part] = {}
        self._splits = [part.split for part in parts]
        self._images_by_suffix = defaultdict(list)
        for image in self.images:
            without_extension = _FILE_EXTENSION.sub("", image.file)
            for suffix in {*_list_suffixes(image.file), *_list_suffixes(without_extension)}:
                self._images_by_suffix[suffix].append(image)

    def find_key_column(self, table: Part) -> str | None:
        """Return the column that names images. Numbers can match 1.png by chance, so rank last."""
        id_columns = find_id_columns(table.columns)
        split = table.inferred_split
        ranks = {}
        for index, (name, column) in enumerate(table.columns.items()):
            is_text = column.dtype == object
            if not (is_text or name in id_columns or index == 0):
                continue
            sample = column[:SAMPLE_ROWS].tolist()
            matches = [self._find_images(cell, table.file, split) for cell in sample]
            match_count = len({images[0] for images in matches if images})
            if match_count > (0 if is_text else len(sample) / 2):
                ranks[name] = (not is_row_number_name(name), match_count, is_text)
        return max(ranks, key=ranks.__getitem__, default=None)

    def assign_images(self, table: Part, column: str) -> list[ImageRow]:
        """Return the image of each row of `table`, and record it in `table_by_image`.

        Raises:
            BatchwellError: A row names no image or several, or the same one as another row.
        """
        split = table.inferred_split
        assigned: dict[ImageRow, Part] = {}
        for row, cell in enumerate(table.columns[column].tolist()):
            matches = self._find_images(cell, table.file, split)
            if not matches:
                problem = "is none of the images. Add the image, or remove the row"
            elif len(matches) > 1:
                problem = f"may be {matches[0].file} or {matches[1].file}. Write its whole path"
            elif earlier_table := assigned.get(matches[0]) or self.table_by_image.get(matches[0]):
                problem = f"has a row in {earlier_table.file} already. Keep one of them"
            else:
                assigned[matches[0]] = table
                continue
            location = f"{table.locate_row(row)}, column {column!r}"
            raise BatchwellError(f"{location}: {format_cell(cell)[:100]!r} {problem}.", "bad_file")
        self.table_by_image |= assigned
        return list(assigned)

    def _find_images(self, cell: object, table_file: str, split: str | None) -> list[ImageRow]:
        """Return the best matches: by path from the table, then by split, then by directory."""
        path = format_cell(cell)
        suffix_matches = map(self._images_by_suffix.get, _list_suffixes(path))
        matches: list[ImageRow] = next(filter(None, suffix_matches), [])
        if split == "train":
            matches = [image for image in matches if self._splits[image.part_index] != "test"]
        if len(matches) <= 1:
            return matches
        directory = table_file[: table_file.rfind("/") + 1]

        def rank_image(image: ImageRow) -> tuple[bool, ...]:
            has_same_split = self._splits[image.part_index] == split
            return image.file == directory + path, has_same_split, image.file.startswith(directory)

        best_rank = max(map(rank_image, matches))
        return [image for image in matches if rank_image(image) == best_rank]


def _list_suffixes(path: str) -> list[str]:
    """For a/b/007: itself, b/007, 007, and 7 as a spreadsheet would write it."""
    components = format_cell(path).replace("\\", "/").split("/")
    suffixes = ["/".join(components[start:]) for start in range(len(components))]
    if components[-1].isdecimal():
        suffixes.append(components[-1].lstrip("0") or "0")
    return suffixes
