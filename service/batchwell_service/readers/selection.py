"""Choosing which of the discovered files hold the data, where a directory has several kinds."""

import filecmp
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

from batchwell_service.readers import registry
from batchwell_service.readers.directory_layout import has_class_directories, locate_samples
from batchwell_service.readers.discovery import DataFile, FileFinder, SampleFile
from batchwell_service.readers.encoded_images import read_source
from batchwell_service.readers.errors import translate_read_errors
from batchwell_service.readers.file_names import get_base_name, get_directory, get_stem
from batchwell_service.readers.mask_layout import separate_masks
from batchwell_service.readers.split_names import infer_split, is_label_name

File = TypeVar("File", DataFile, SampleFile)

MAX_FIGURE_COUNT = 20  # More images than this beside a table are data, not its figures.
SEARCHED_BYTES = 1 << 20
_NAME_SEPARATOR = re.compile(r"""[\s,;|"'/\\\ufeff]""")
_SHARD_STEM = re.compile(r"(.*[-_])?(part|shard|batch|chunk)[-_]?\d+|.*\d+-of-\d+", re.IGNORECASE)


class Selection(NamedTuple):
    data_files: list[DataFile]
    samples: list[SampleFile]


def select_files(data_files: list[DataFile], images: list[SampleFile], encoding: str) -> Selection:
    """Return the files to read. `encoding` is that of text tables."""
    without_submissions = [file for file in data_files if not is_submission(file.name)]
    if without_submissions or images:
        data_files = without_submissions

    arrays = _list_array_samples(data_files)
    other_files = [file for file in data_files if file.format is not registry.NPY]
    if arrays and images and _are_images_and_masks(images, arrays):
        return _select_with_samples(other_files, images + arrays, encoding)
    if len(arrays) > len(images) and _have_labels(arrays, other_files, encoding):
        return _select_with_samples(other_files, arrays, encoding)
    return _select_with_samples(data_files, images, encoding)


def is_submission(name: str) -> bool:
    return "submission" in get_base_name(name).lower()


def _select_with_samples(
    data_files: list[DataFile], samples: list[SampleFile], encoding: str
) -> Selection:
    index = _SampleIndex(samples, encoding)
    naming_tables = [file for file in data_files if index.is_named_in(file)]
    naming_names = {file.name for file in naming_tables}
    data_files = _drop_secondary_files(data_files, naming_names)
    definite_files = [file for file in data_files if not _may_be_prose(file)]

    if not data_files or (len(samples) > len(definite_files) and index.has_labels):
        label_names = {table.name for table in naming_tables if index.is_labelled_by(table)}
        tables = [file for file in data_files if file.is_given or file.name in label_names]
        return Selection(tables, samples)
    if any(not file.format.is_text and file.name not in naming_names for file in definite_files):
        return Selection(definite_files, [])
    if naming_tables or len(samples) > MAX_FIGURE_COUNT:
        return Selection(definite_files or naming_tables, samples)
    if not definite_files:
        return Selection(data_files, [])
    return Selection([file for file in data_files if _is_table_data(file)], [])


def _drop_secondary_files(files: list[DataFile], naming_names: set[str]) -> list[DataFile]:
    """Drop secondary formats, unless they are given, name the images or are the only data."""
    kept = [
        file
        for file in files
        if not file.format.is_secondary or file.is_given or file.name in naming_names
    ]
    return files if all(map(_may_be_prose, kept)) and not naming_names else kept


def _may_be_prose(file: DataFile) -> bool:
    has_data_name = infer_split(get_base_name(file.name)) and is_label_name(file.name)
    return file.name.lower().endswith(".txt") and not file.is_given and not has_data_name


def _is_table_data(file: DataFile) -> bool:
    """Beside other tables, a .txt file is data only if it is named as a split or as labels."""
    return not _may_be_prose(file) or bool(infer_split(file.name)) or is_label_name(file.name)


def _list_array_samples(data_files: list[DataFile]) -> list[SampleFile]:
    """Return the .npy files if each may be one row, and none if they are shards or features."""
    arrays = [file for file in data_files if file.format is registry.NPY]
    for file in arrays:
        if file.is_given or is_label_name(file.name) or _SHARD_STEM.fullmatch(get_stem(file.name)):
            return []
    if len({get_directory(file.name) for file in arrays}) == len(arrays):
        return []
    return [
        SampleFile(str(file.path), file.name, file.root_depth, file.layer_count) for file in arrays
    ]


def _are_images_and_masks(first: list[SampleFile], second: list[SampleFile]) -> bool:
    """Whether one list holds the masks of the other."""
    _, masks = separate_masks(first + second)
    return masks in (first, second)


def _have_labels(samples: list[SampleFile], data_files: list[DataFile], encoding: str) -> bool:
    index = _SampleIndex(samples, encoding)
    tables = [file for file in data_files if file.format.is_text]
    return index.has_labels or any(map(index.is_named_in, tables))


class _SampleIndex:
    """Answers how tables relate to a list of sample files."""

    def __init__(self, samples: list[SampleFile], encoding: str) -> None:
        self._samples = samples
        self._encoding = encoding

    @cached_property
    def has_labels(self) -> bool:
        """Whether the layout gives classes or masks."""
        images, masks = separate_masks(self._samples)
        return bool(masks) or has_class_directories(images)

    def is_named_in(self, table: DataFile) -> bool:
        """Whether `table` has a sample's file name, or a stem that is no word or number."""
        if not self._samples:
            return False
        if table.format in (registry.PARQUET, registry.XLSX):
            return _has_label_table_name(table.name)
        if not table.format.is_text:
            return False
        with translate_read_errors(table.name), table.path.open("rb") as stream:
            text = stream.read(SEARCHED_BYTES).decode(self._encoding, "replace")
        tokens = set(_NAME_SEPARATOR.split(text))
        if not tokens.isdisjoint(self._base_names):
            return True
        return any(re.search(r"\d\D|\D\d", stem) for stem in tokens & self._stems)

    def is_labelled_by(self, table: DataFile) -> bool:
        """Whether `table` labels the samples that it names, unlike a list of boxes or errors."""
        if _has_label_table_name(table.name):
            return True
        with translate_read_errors(table.name), table.path.open("rb") as lines:
            line_count = sum(1 for _ in lines)
        if not _may_be_prose(table) and _is_close(line_count, len(self._samples)):
            return True
        unlabelled_count = self._unlabelled_counts[infer_split(table.name)]
        return unlabelled_count > 0 and _is_close(line_count, unlabelled_count)

    @cached_property
    def _base_names(self) -> set[str]:
        return {_NAME_SEPARATOR.split(sample.name)[-1] for sample in self._samples}

    @cached_property
    def _stems(self) -> set[str]:
        return set(map(get_stem, self._base_names))

    @cached_property
    def _unlabelled_counts(self) -> Counter[str | None]:
        """The number of samples outside class directories, in each split."""
        images, masks = separate_masks(self._samples)
        locations = [] if masks else locate_samples(images).values()
        counts: Counter[str | None] = Counter()
        for location, directory_samples in locations:
            if location.split and location.label is None:
                counts[location.split] += len(directory_samples)
        return counts


def _has_label_table_name(name: str) -> bool:
    return is_label_name(name) or get_stem(name) == "metadata"  # As in Hugging Face's ImageFolder.


def _is_close(line_count: int, sample_count: int) -> bool:
    """Allows for a header line, and for 5% of samples more or fewer."""
    return abs(line_count - sample_count) <= 1 + sample_count // 20


def drop_extracted_duplicates(finder: FileFinder) -> None:
    """Drop the members of an archive that have also been extracted beside it."""
    finder.data_files = _filter_duplicates(finder.data_files, _have_equal_files)
    finder.images = _filter_duplicates(finder.images, _have_equal_sources)


def _filter_duplicates(
    files: Sequence[File], have_equal_content: Callable[[File, File], bool]
) -> list[File]:
    if not any(file.layer_count and file.root_depth for file in files):
        return list(files)
    files_by_name = {file.name: file for file in files}

    def has_extracted_copy(file: File) -> bool:
        if not file.layer_count or not file.root_depth:
            return False
        for copy_name in _list_extracted_names(file.name, file.root_depth):
            copy = files_by_name.get(copy_name, file)
            if copy is not file and have_equal_content(copy, file):
                return True
        return False

    return [file for file in files if not has_extracted_copy(file)]


def _list_extracted_names(name: str, root_depth: int) -> list[str]:
    """Return a member's names if extracted beside its archive, or to a directory named like it."""
    components = name.split("/")
    *parents, archive_name = components[:root_depth]
    member = components[root_depth:]
    archive_stem = re.sub(r"(?i)(\.tar)?\.\w+$", "", archive_name)
    return ["/".join([*parents, *member]), "/".join([*parents, archive_stem, *member])]


def _have_equal_files(first: DataFile, second: DataFile) -> bool:
    with translate_read_errors(first.name):
        return filecmp.cmp(first.path, second.path, shallow=False)


def _have_equal_sources(first: SampleFile, second: SampleFile) -> bool:
    with translate_read_errors(first.name):
        return bytes(read_source(first.source)) == bytes(read_source(second.source))
