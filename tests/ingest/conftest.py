from itertools import count

import pytest

from batchwell import BatchwellError
from batchwell_service.ingest.options import IngestOptions
from batchwell_service.ingest.pipeline import ingest_files
from batchwell_service.storage.store import Store


class Ingester:
    """Adds data to a temporary store as "mine", and keeps the notes of the last call."""

    def __init__(self, directory):
        self.notes = []
        self._directory = directory
        self._counter = count()

    def __call__(self, source, like=None, plan=None, **options):
        """Return the stored dataset. `source` is as for `write_source`, or a list of paths."""
        paths = source if isinstance(source, list) else [self.write_source(source)]
        self.store = Store(self._create_directory())
        result = ingest_files(
            "mine", paths, IngestOptions(**options), self.store, like=like, plan=plan
        )
        self.notes = result.notes
        return self.store.open("mine")

    def write_source(self, source):
        """Return a path for a path, the text of one CSV file, or a dict of file contents."""
        if isinstance(source, str):
            source = {"data.csv": source}
        if not isinstance(source, dict):
            return source
        directory = self._create_directory() / "files"
        for name, content in source.items():
            path = directory / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return directory

    @property
    def codes(self):
        return [note.code for note in self.notes]

    def get_note(self, code):
        [note] = [note for note in self.notes if note.code == code]
        return note

    def get_columns(self, code):
        return [note.column for note in self.notes if note.code == code]

    def _create_directory(self):
        directory = self._directory / str(next(self._counter))
        directory.mkdir()
        return directory


@pytest.fixture
def add(tmp_path_factory):
    return Ingester(tmp_path_factory.mktemp("ingest"))


@pytest.fixture
def expect_error(add):
    """Call `add`, check that it raises `code` and stores nothing, and return the message."""

    def expect_error(source, like=None, code="bad_file", **options):
        with pytest.raises(BatchwellError) as caught:
            add(source, like, **options)
        assert caught.value.code == code, str(caught.value)
        assert add.store.list_names() == []
        return str(caught.value)

    return expect_error
