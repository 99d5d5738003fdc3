import pytest

from batchwell_service.storage.store import Store
from tests.support import make_dataset


@pytest.fixture(scope="module")
def save_dataset(isolated_server):
    """A function that stores `make_dataset(...)` on `isolated_server`."""

    def save_dataset(name, *arguments, **options):
        dataset = make_dataset(name, *arguments, **options)
        Store(isolated_server.data_dir).save(dataset, replace=True)

    return save_dataset
