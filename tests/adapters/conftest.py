import gc
import sys

import numpy as np
import pytest

from tests.adapters.support import ROW_COUNT
from tests.support import require_module


def pytest_collection_finish():
    """Split the CPU into two logical devices, which must precede TensorFlow's first operation."""
    if tf := sys.modules.get("tensorflow"):
        [cpu] = tf.config.list_physical_devices("CPU")
        configurations = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(cpu, configurations)


@pytest.fixture(scope="session")
def row_number_dataset(serve):
    """A dataset whose `x` is the row number, so that `x` identifies the rows of a batch."""
    rows = np.arange(ROW_COUNT)
    return serve(rows.astype("float32").reshape(-1, 1), rows % 3)


@pytest.fixture
def open_stream(client, row_number_dataset):
    """A function that opens `row_number_dataset`, by default as 5 batches of 10 rows and 1 of 3."""
    defaults = {"batch_size": 10, "seed": 1, "normalize": "none"}
    return lambda **options: client.batches(row_number_dataset, **defaults | options)


@pytest.fixture(scope="session")
def two_replicas():
    return require_module("tensorflow").distribute.MirroredStrategy(["CPU:0", "CPU:1"])


@pytest.fixture
def mirrored(two_replicas):
    """A strategy with two replicas."""
    yield two_replicas
    # Stopping an iterator's autotune thread takes longer the older it is, so free them now.
    gc.collect()
