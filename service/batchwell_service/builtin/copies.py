"""A built-in from local copies of its files, such as those that Keras or torchvision downloaded."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from batchwell._core.errors import BatchwellError
from batchwell_service.builtin.sources import BUILTINS
from batchwell_service.builtin.verifying import ComponentCollector
from batchwell_service.readers.errors import make_file_error, translate_read_errors
from batchwell_service.storage.dataset import Dataset

IDX_NAME_PATTERN = re.compile(
    r"(train|t10k|test)[-_](images|labels).*|.*mnist.*\.(npz|zip|tar|tgz|gz)", re.I
)
# Keras saves cifar-10-batches-py-target_archive; older releases, cifar-10-batches-py.tar.gz.
CIFAR_NAME_PATTERN = re.compile(r"cifar.*(\.gz|\.tgz|_archive)", re.I)
# Deep enough for torchvision's ROOT/MNIST/raw/FILE and ~/.keras/datasets/fashion-mnist/FILE.
SEARCH_GLOBS = ("*", "*/*", "*/*/*")
MAX_REPORTED_PROBLEMS = 2


def load_from_copies(name: str, paths: Sequence[Path]) -> Dataset:
    """Return the built-in `name` from verified files at or below `paths`.

    Raises:
        BatchwellError: `bad_file` if a component has no verified copy.
    """
    collector, problems = ComponentCollector(name), []
    for path in _iter_candidate_files(name, paths):
        try:
            if not collector.add_file(path):
                problems.append(f"{path.name} has another checksum.")
        except BatchwellError as error:  # The directory may also hold an intact copy.
            problems.append(str(error))
        if not collector.missing_components:
            return collector.build_dataset()

    missing_files = ", ".join(
        " or ".join(published.file for published in component)
        for component in collector.missing_components
    )
    sentences = [
        f"{name!r} names the published data, and no verified copy of {missing_files} was found.",
        *list(dict.fromkeys(problems))[:MAX_REPORTED_PROBLEMS],
        f"Use another name to add these files as they are, such as my_{name}.",
    ]
    raise BatchwellError(" ".join(sentences), "bad_file")


def _iter_candidate_files(name: str, paths: Sequence[Path]) -> Iterator[Path]:
    is_single_archive = len(BUILTINS[name].components) == 1
    for path in paths:
        with translate_read_errors(path.name):
            if path.is_file():
                yield path
            elif path.is_dir():
                yield from _search_directory(path, is_single_archive)
            else:
                raise make_file_error(path.name, "does not exist. Check the path.")


def _search_directory(directory: Path, is_single_archive: bool) -> Iterator[Path]:
    name_pattern = CIFAR_NAME_PATTERN if is_single_archive else IDX_NAME_PATTERN
    listings = [directory.glob(pattern) for pattern in SEARCH_GLOBS]
    if is_single_archive:  # Both libraries keep the archive beside the extracted directory.
        listings += [parent.glob("*") for parent in directory.resolve().parents[:2]]
    for listing in listings:
        yield from sorted(
            path for path in listing if name_pattern.fullmatch(path.name) and path.is_file()
        )
