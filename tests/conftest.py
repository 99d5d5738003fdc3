import gc
import itertools
import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, is_hypothesis_test, settings

from batchwell import Client
from batchwell_service.storage.store import Store
from tests.support import make_dataset, run_server

pytest_plugins = ["tests.server_fixtures"]

for variable in [name for name in os.environ if name.startswith("BATCHWELL_")]:
    del os.environ[variable]
os.environ |= {"BATCHWELL_OFFLINE": "1", "TF_CPP_MIN_LOG_LEVEL": "2"}
# A background job ignores Ctrl-C, and would pass that on to the programs that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Spare the garbage collector the million objects that importing the frameworks makes."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Property tests, and tests that need a server process, are slow without being marked."""
    for item in items:
        if "server" in item.fixturenames or is_hypothesis_test(item.function):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def session_cache_dir(tmp_path_factory):
    """Keep fixtures of a wider scope than one test away from the user's own cache."""
    os.environ["BATCHWELL_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def data_dir(tmp_path, monkeypatch):
    """An empty store and cache for each test, so that none touches the user's own."""
    monkeypatch.setenv("BATCHWELL_DATA_DIR", str(tmp_path / "store"))
    monkeypatch.setenv("BATCHWELL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "store"


@pytest.fixture(scope="session")
def shared():
    """The directory of real, public data beside the checkout."""
    directory = Path(__file__).parents[2] / "shared"
    if not (directory / "data").is_dir():
        pytest.skip("needs the public data files, kept beside the repository in ../shared")
    return directory


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One real server for the whole run. Datasets saved to `server.store` appear at once."""
    store = Store(tmp_path_factory.mktemp("served"))
    with run_server(store.root) as server:
        server.store = store
        yield server


@pytest.fixture
def client(server):
    with Client(server.url, retry_for=5) as client:
        yield client


@pytest.fixture(scope="session")
def serve(server):
    """A function that stores `make_dataset(...)` on the server and returns its name."""
    names = (f"generated_{number}" for number in itertools.count())

    def serve(x=None, y=None, **options):
        dataset = make_dataset(next(names), x, y, **options)
        server.store.save(dataset)
        return dataset.info.name

    return serve
