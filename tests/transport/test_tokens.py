import copy
import multiprocessing
import pickle

import pytest

from batchwell import BatchwellError, Client
from soak.support import TOKEN, WRITE_TOKEN

pytestmark = pytest.mark.slow


@pytest.fixture
def train(token_server):
    return Client(token_server.url, token=TOKEN, write_token=WRITE_TOKEN).batches("iris")


def test_pickle_contains_no_token(token_server, train, monkeypatch):
    monkeypatch.setenv("BATCHWELL_TOKEN", TOKEN)
    client = Client(token_server.url, write_token=WRITE_TOKEN)
    reader = train.reader()
    reader.next_batch(1)
    for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
        pickled = pickle.dumps([client, train, reader], protocol)
        assert TOKEN.encode() not in pickled
        assert WRITE_TOKEN.encode() not in pickled


def test_unpickled_stream_takes_the_token_from_the_environment(train, monkeypatch):
    pickled = pickle.dumps(train)
    with pytest.raises(BatchwellError, match=r"unpickled.*set BATCHWELL_TOKEN") as error:
        list(pickle.loads(pickled))
    assert error.value.code == "unauthorized"
    monkeypatch.setenv("BATCHWELL_TOKEN", TOKEN)
    assert len(list(pickle.loads(pickled))) == 3


def test_deepcopy_keeps_the_token(train):
    assert len(list(copy.deepcopy(train))) == 3


def test_spawned_worker_receives_the_token(token_server):
    client = Client(token_server.url, token=TOKEN)
    worker = multiprocessing.get_context("spawn").Process(target=client.datasets)
    worker.start()
    worker.join(60)
    assert worker.exitcode == 0


def test_error_keeps_its_code_when_pickled():
    error = pickle.loads(pickle.dumps(BatchwellError("Gone.", "unreachable")))
    assert (str(error), error.code) == ("Gone.", "unreachable")
