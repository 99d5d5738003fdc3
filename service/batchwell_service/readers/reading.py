"""From the user's paths to parts: discovery, selection, and the reader of each selected file."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

import numpy as np

from batchwell._core.errors import BatchwellError
from batchwell._core.notes import Note, format_list
from batchwell_service.readers import archives, idx, registry
from batchwell_service.readers.discovery import DataFile, FileFinder
from batchwell_service.readers.encoded_images import EncodedImages
from batchwell_service.readers.errors import make_file_error, translate_read_errors
from batchwell_service.readers.file_names import get_directory, get_stem
from batchwell_service.readers.image_loading import load_images
from batchwell_service.readers.options import ReadOptions
from batchwell_service.readers.part import Part, PartArray
from batchwell_service.readers.sample_files import read_samples
from batchwell_service.readers.selection import (
    Selection,
    drop_extracted_duplicates,
    is_submission,
    select_files,
)

DEFAULT_OPTIONS = ReadOptions()


@contextmanager
def read_parts(
    paths: Sequence[Path], options: ReadOptions = DEFAULT_OPTIONS
) -> Iterator[list[Part]]:
    """Yield the rows in files, directories and archives. They are valid until the block ends.

    Raises:
        BatchwellError: There is no data, or a file is damaged, ambiguous or over a limit.
    """
    with translate_read_errors("The temporary directory"):
        # Windows cannot delete a file that is still mapped.
        scratch = TemporaryDirectory(prefix="batchwell-", ignore_cleanup_errors=True)
    with scratch:
        yield load_images(_find_and_read(paths, Path(scratch.name), options), options)


def _find_and_read(paths: Sequence[Path], scratch: Path, options: ReadOptions) -> list[Part]:
    finder = FileFinder(scratch)
    finder.search_paths(paths)
    drop_extracted_duplicates(finder)
    selection = select_files(finder.data_files, finder.images, options.encoding)
    parts = []
    if selection.samples:
        _check_no_class_files(finder.unknown_files)
        parts = read_samples(selection.samples, options)
    parts += _read_data_files(selection.data_files, options)
    if not parts:
        raise _make_no_data_error(paths, finder.unknown_files)
    notes = [
        Note("skipped_files", details={"files": names, "reason": reason})
        for reason, names in _group_skipped_files(finder, selection).items()
        if names
    ]
    return [replace(parts[0], notes=[*parts[0].notes, *notes]), *parts[1:]]


def _check_no_class_files(unknown_files: list[str]) -> None:
    """An extracted WebDataset would get its directories as classes."""
    for name in unknown_files:
        if name.endswith(".cls"):
            raise make_file_error(
                name, "is a WebDataset label, which is read only from a tar. Add the .tar shards."
            )


def _read_data_files(files: list[DataFile], options: ReadOptions) -> list[Part]:
    """Read each file, once if it is there both compressed and decompressed."""
    idx.check_single_emnist_set([file.name for file in files])
    parts = []
    parts_by_base_name: dict[str, list[list[Part]]] = defaultdict(list)
    for file in files:
        if file.format.is_zip and file.budget:
            archives.check_zip_size(file.path, file.name, file.budget)
        file_parts = file.format.read_file(file.path, file.name, options)
        earlier_versions = parts_by_base_name[_strip_packaging(file.name)]
        if not any(_have_equal_rows(file_parts, version) for version in earlier_versions):
            earlier_versions.append(file_parts)
            parts += file_parts
    return parts


def _strip_packaging(name: str) -> str:
    """Return one name for a file, its .gz, its IDX spellings, and a directory named like it."""
    components = (re.sub(r"([-.]idx\d-\w+)?(\.gz)?$", "", part) for part in name.split("/"))
    return "/".join(component for component, _ in groupby(components))


def _have_equal_rows(first: list[Part], second: list[Part]) -> bool:
    first_arrays, second_arrays = _list_arrays(first), _list_arrays(second)
    if len(first_arrays) != len(second_arrays):
        return False
    return all(map(_are_equal_arrays, first_arrays, second_arrays))


def _list_arrays(parts: list[Part]) -> list[PartArray]:
    return [
        array
        for part in parts
        for array in (part.x, *part.arrays.values(), *part.columns.values())
        if array is not None
    ]


def _are_equal_arrays(first: PartArray, second: PartArray) -> bool:
    if isinstance(first, EncodedImages):
        return isinstance(second, EncodedImages) and list(first.sources) == list(second.sources)
    if isinstance(second, EncodedImages):
        return False
    return np.array_equal(first, second, equal_nan=first.dtype.kind == second.dtype.kind == "f")


def _group_skipped_files(finder: FileFinder, selection: Selection) -> dict[str, list[str]]:
    """Return the names of the files and directories that gave no rows, by reason."""
    skipped: dict[str, list[str]] = defaultdict(list)
    skipped["the format is not one that batchwell reads"] = finder.unknown_files
    skipped["nothing in the directory can be read"] = _find_unreadable_directories(finder)
    skipped["the directory is empty"] = finder.empty_directories
    if not any(registry.IMAGE_NAME.search(sample.name) for sample in selection.samples):
        reason = "the other files hold the rows. To add images, pass only their directory"
        skipped[reason] = [image.name for image in finder.images]

    selected_names = {file.name for file in selection.data_files}
    skipped_names = [file.name for file in finder.data_files if file.name not in selected_names]
    if not skipped_names:
        return skipped
    sample_names = {sample.name for sample in selection.samples}
    sample_stems = set(map(get_stem, sample_names))
    for name in skipped_names:
        if name in sample_names:
            continue
        if is_submission(name):
            reason = "a sample submission's labels are placeholders"
        elif get_stem(name) in sample_stems:
            reason = "a file for each image is not read. List their labels in one labels.csv"
        else:
            reason = "it does not seem to be data. To read it, pass its path too"
        skipped[reason].append(name)
    return skipped


def _find_unreadable_directories(finder: FileFinder) -> list[str]:
    """Return the directories that hold only files of unknown formats."""
    if not finder.unknown_files:
        return []
    used = {get_directory(file.name) for file in finder.images}
    used |= {get_directory(file.name) for file in finder.data_files}
    used |= {str(parent) for directory in used for parent in PurePosixPath(directory).parents}
    directories = dict.fromkeys(map(get_directory, finder.unknown_files))
    return [f"{directory}/" for directory in directories if directory and directory not in used]


def _make_no_data_error(paths: Sequence[Path], unknown_files: list[str]) -> BatchwellError:
    names = format_list([path.absolute().name for path in paths])
    unknown = f" The format of {format_list(unknown_files)} is not known." if unknown_files else ""
    return BatchwellError(
        f"Found no data in {names}.{unknown} Pass a directory of images per class, or files in one "
        f"of these formats: {registry.FORMAT_TITLES}.",
        "bad_file",
    )
