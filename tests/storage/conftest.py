import numpy as np
import pytest

from batchwell_service.storage import mapped, version
from batchwell_service.storage.store import Store
from tests.support import make_dataset


@pytest.fixture
def store(data_dir):
    """A store with the dataset `d`."""
    store = Store(data_dir)
    store.save(make_dataset("d", np.eye(4, dtype=np.uint8), [0, 1, 0, 1]))
    return store


@pytest.fixture
def small_chunks(monkeypatch):
    """Map every array, with a checksum for every 256 bytes."""
    monkeypatch.setattr(version, "MAX_LOADED_FILE_BYTES", 0)
    monkeypatch.setattr(mapped, "CHECKSUM_CHUNK_BYTES", 256)
