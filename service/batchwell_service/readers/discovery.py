"""Finding the data files among paths, directories and archives."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from tempfile import mkdtemp
from typing import NamedTuple

from batchwell._core.errors import BatchwellError
from batchwell_service.readers import archives, registry
from batchwell_service.readers.encoded_images import ImageSource
from batchwell_service.readers.errors import (
    make_damage_error,
    make_file_error,
    translate_read_errors,
)
from batchwell_service.readers.file_names import (
    HIDDEN_NAME,
    escape_name,
    get_natural_sort_key,
    is_hidden_path,
    make_distinct_names,
)
from batchwell_service.readers.limits import MAX_DIRECTORY_DEPTH, ExtractionBudget
from batchwell_service.readers.records import is_record_header
from batchwell_service.readers.webdataset import is_webdataset

HEAD_BYTES = 512
# Files that describe data and hold no rows. The CIFAR reader opens its own by name.
COMPANION_NAME = re.compile(
    r"(read_?me|licen[cs]e|copying|notice|citation|changelog|credits|authors|requirements"
    r"|(md5|sha\d+)sums?|success|_success|_(common_)?metadata|.*description)(\.(txt|md|rst|html))?"
    r"|read_?me.*\.(txt|md)"
    r"|(batches\.)?meta(\.txt)?|.*_label_names\.txt|emnist-.*-mapping\.txt"
    r"|(state|dataset_info|dataset_dict)\.json|cache-[0-9a-f]{16}.*\.arrow",  # Hugging Face's.
    re.IGNORECASE,
)
# pandas's `to_csv("a.csv.tar.gz")` gives the member the name of its archive.
PANDAS_MEMBER_NAME = re.compile(r"\.[ct]sv\.tar\.gz$", re.IGNORECASE)


class DataFile(NamedTuple):
    """A file with many rows or, during the search, any file or directory."""

    path: Path
    name: str  # Relative to what the user gave, with forward slashes.
    format: registry.Format = registry.TABLE
    is_given: bool = False  # Named by the user, as opposed to found in a directory.
    root_depth: int = 0  # How many components of `name` lead to the given directory or archive.
    layer_count: int = 0  # Of archives and compression around it.
    budget: ExtractionBudget | None = None


class SampleFile(NamedTuple):
    """A file that holds one row: an image or an array. The attributes are as in `DataFile`."""

    source: ImageSource
    name: str
    root_depth: int = 0
    layer_count: int = 0


@dataclass
class FileFinder:
    """Searches paths. Compressed files are extracted to `scratch_directory`."""

    scratch_directory: Path
    data_files: list[DataFile] = field(default_factory=list)
    images: list[SampleFile] = field(default_factory=list)
    unknown_files: list[str] = field(default_factory=list)
    empty_directories: list[str] = field(default_factory=list)
    _given_paths: set[Path] = field(default_factory=set)

    def search_paths(self, paths: Sequence[Path]) -> None:
        for path in paths:
            _check_exists(path)
        # Not `resolve`: a symbolic link keeps its own name.
        paths = list(dict.fromkeys(Path(os.path.abspath(path)) for path in paths))  # noqa: PTH100
        self._given_paths = set(paths)
        paths = [path for path in paths if not self._is_inside_given_directory(path)]
        is_only_path = len(paths) == 1
        for path, name in zip(paths, make_distinct_names(paths), strict=True):
            with translate_read_errors(name):
                if path.is_dir():
                    self._search_directory(_make_root(DataFile(path, name), path, is_only_path))
                elif registry.IMAGE_NAME.search(name):
                    self.images.append(SampleFile(str(path), name))
                else:
                    self._add_file(DataFile(path, name, is_given=True), is_only_path)

    def _is_inside_given_directory(self, path: Path) -> bool:
        for ancestor in [path, *path.parents[:-1]]:
            if HIDDEN_NAME.match(ancestor.name):
                return False
            if ancestor.parent in self._given_paths:
                return True
        return False

    def _search_directory(self, directory: DataFile, ancestors: tuple[Path, ...] = ()) -> None:
        real_path = directory.path.resolve()
        if real_path in ancestors:  # A cycle of symbolic links.
            return
        if len(ancestors) > MAX_DIRECTORY_DEPTH:
            raise make_file_error(
                directory.name, f"is more than {MAX_DIRECTORY_DEPTH} directories deep. Move it up."
            )
        with (
            translate_read_errors(directory.name or directory.path.name),
            os.scandir(directory.path) as listing,
        ):
            entries = [entry for entry in listing if not HIDDEN_NAME.match(entry.name)]
        entries.sort(key=lambda entry: get_natural_sort_key(entry.name))
        prefix = f"{directory.name}/" if directory.name else ""
        if prefix and not entries:
            self.empty_directories.append(prefix)

        for entry in entries:
            name = prefix + escape_name(entry.name)
            if entry.is_file() and registry.IMAGE_NAME.search(name):
                image = SampleFile(entry.path, name, directory.root_depth, directory.layer_count)
                self.images.append(image)
                continue
            child = directory._replace(path=Path(entry.path), name=name)
            if entry.is_dir():
                self._search_directory(child, (*ancestors, real_path))
            elif not entry.is_file():
                if entry.is_symlink() and _has_data_name(name):
                    raise make_file_error(name, "is a link to no file. Fix or remove it.")
            elif child.path in self._given_paths:
                self._add_file(child._replace(is_given=True))
            elif not COMPANION_NAME.fullmatch(entry.name):
                self._add_file(child)

    def _add_file(self, file: DataFile, is_only_path: bool = False) -> None:
        if file.is_given and registry.UNSUPPORTED_NAME.search(file.name):
            raise _make_unknown_format_error(file.name)
        is_expected = file.is_given or _has_data_name(file.name)
        if not is_expected and PurePosixPath(file.name).suffix:
            self.unknown_files.append(file.name)
            return
        with translate_read_errors(file.name), file.path.open("rb") as stream:
            head = stream.read(HEAD_BYTES)
        file_format = registry.detect_format(head, file.name)
        is_empty_text = not head and file.name.endswith(".txt")
        is_optional = is_empty_text or (file_format and file_format.is_secondary)
        if file.is_given or (is_expected and not is_optional):
            registry.check_not_placeholder(head, file.name)
        budget = file.budget or ExtractionBudget(file.name, file.path.stat().st_size)
        is_archive = archives.is_zip(head) or archives.is_tar(head)
        may_be_data = file_format or is_expected or _may_be_tfrecord(file.name)

        if may_be_data and _is_compressed(head, file.name):
            self._add_file(self._decompress_file(file, budget), is_only_path)
        elif file_format and head:
            self.data_files.append(file._replace(format=file_format, budget=budget))
        elif is_expected and is_archive:
            self._search_archive(file, archives.is_zip(head), budget, is_only_path)
        elif file.layer_count and not file.is_given and PANDAS_MEMBER_NAME.search(file.name):
            self.data_files.append(file._replace(format=registry.TABLE))
        elif file.name.lower().endswith((".zip", ".tar", ".tgz", ".tar.gz")):
            raise make_damage_error(file.name, "it does not begin like an archive")
        elif not file.is_given:
            self.unknown_files.append(file.name)
        elif re.search(b"[\0-\x08]", head):
            raise _make_unknown_format_error(file.name)
        else:
            self.data_files.append(file._replace(format=registry.TABLE))

    def _decompress_file(self, file: DataFile, budget: ExtractionBudget) -> DataFile:
        budget.check_nesting(file.layer_count + 1)
        output_path = self._create_directory() / re.sub(r"(?i)(?<=.)\.gz$", "", file.path.name)
        archives.decompress_file(file.path, file.name, output_path, budget)
        return file._replace(path=output_path, layer_count=file.layer_count + 1, budget=budget)

    def _search_archive(
        self, archive: DataFile, is_zip: bool, budget: ExtractionBudget, is_only_path: bool
    ) -> None:
        budget.check_nesting(archive.layer_count + 1)
        root = _make_root(archive, self._create_directory(), is_only_path)
        root = root._replace(is_given=False, layer_count=archive.layer_count + 1, budget=budget)
        if is_zip:
            archives.extract_zip(archive.path, archive.name, root.path, budget)
        else:
            members = archives.map_tar_members(archive.path, archive.name, budget)
            if is_webdataset(archive.name, members):
                self.data_files.append(archive._replace(format=registry.WEBDATASET))
                return
            self._add_tar_members(members, root, archive.name)
        if any(root.path.iterdir()):
            self._search_directory(root)

    def _add_tar_members(
        self, members: dict[str, memoryview], root: DataFile, archive_name: str
    ) -> None:
        """Images are read in place. The other members are extracted to `root`."""
        prefix = f"{root.name}/" if root.name else ""
        for member_name in sorted(members, key=get_natural_sort_key):
            if is_hidden_path(member_name):
                continue
            content = members[member_name]
            if registry.IMAGE_NAME.search(member_name):
                name = prefix + escape_name(member_name)
                self.images.append(SampleFile(content, name, root.root_depth, root.layer_count))
                continue
            with (
                translate_read_errors(archive_name, ValueError),  # For a null byte in the name.
                archives.create_member(root.path, member_name, archive_name) as file,
            ):
                file.write(content)

    def _create_directory(self) -> Path:
        return Path(mkdtemp(dir=self.scratch_directory))


def _check_exists(path: Path) -> None:
    with translate_read_errors(str(path)):
        if path.is_dir() or path.is_file():
            return
    is_url = re.match(r"\w\w+:/", str(path))
    hint = "Download it first" if is_url else "Check the path"
    raise make_file_error(str(path), f"is not a file or directory that exists. {hint}.")


def _make_root(source: DataFile, directory: Path, is_only_path: bool) -> DataFile:
    """A single given path adds no prefix to names, but ./train and ./test must."""
    name = "" if is_only_path else source.name
    return source._replace(path=directory, name=name, root_depth=len(PurePosixPath(name).parts))


def _has_data_name(name: str) -> bool:
    if registry.ARCHIVE_NAME.search(name) or registry.IMAGE_NAME.search(name):
        return True
    return registry.find_format_by_name(name) is not None


def _may_be_tfrecord(name: str) -> bool:
    is_shard = re.search(r"\d+-of-\d+$", name) is not None
    return is_shard or registry.find_format_by_name(name) is registry.TFRECORD


def _is_compressed(head: bytes, name: str) -> bool:
    if is_record_header(head):
        return False
    # Only TFRecord uses bare zlib, whose two magic bytes could begin any file.
    return archives.is_gzip(head) or (archives.is_zlib(head) and _may_be_tfrecord(name))


def _make_unknown_format_error(name: str) -> BatchwellError:
    return make_file_error(
        name,
        f"is in no format that batchwell reads. Save it as one of: {registry.FORMAT_TITLES}. "
        "Archives may be zip, tar or gzip.",
    )
