"""Slow work stays off the event loop and delays no other stream. The app runs in this process."""

import asyncio
from contextlib import asynccontextmanager
from io import BytesIO
from threading import Event, current_thread, main_thread
from unittest.mock import AsyncMock

import numpy as np
import pytest

from batchwell import BatchwellError
from batchwell._core import wire
from batchwell._core.options import Options
from batchwell_service.sampling import order
from batchwell_service.server.app import create_app
from batchwell_service.server.catalog import Catalog
from batchwell_service.server.rendering import as_png
from batchwell_service.settings import Settings
from batchwell_service.storage.dataset import Dataset
from batchwell_service.storage.store import Store
from tests.support import make_dataset

pytestmark = pytest.mark.slow


@pytest.fixture
def fetch_body(data_dir, tmp_path):
    rows = np.arange(300_000)
    Store(data_dir).save(make_dataset("large", rows.astype("float32")[:, None], rows % 2))
    app = create_app(Settings(), Catalog(Settings(), tmp_path))

    async def fetch_body(target):
        path, _, query = target.partition("?")
        scope = {"type": "http", "http_version": "1.1", "method": "GET", "root_path": ""}
        scope |= {"path": f"/v1/datasets/{path}", "query_string": query.encode(), "headers": []}
        send = AsyncMock()
        await app(scope, asyncio.Event().wait, send)
        start, *messages = (call.args[0] for call in send.call_args_list)
        assert start["status"] == 200 and not messages[-1].get("more_body")
        return b"".join(message["body"] for message in messages)

    return fetch_body


@pytest.fixture
def shuffle_threads(monkeypatch):
    """The thread of each shuffle."""
    threads, compute_permutations = [], order.compute_permutations

    def record_thread(*arguments):
        threads.append(current_thread())
        return compute_permutations(*arguments)

    monkeypatch.setattr(order, "compute_permutations", record_thread)
    return threads


@asynccontextmanager
async def block_requests(monkeypatch, owner, function_name, requests):
    """Start `requests`, and block their calls of a function until the context exits."""
    is_blocked, is_released, function = Event(), Event(), getattr(owner, function_name)

    def wait_and_call(*arguments):
        is_blocked.set()
        is_released.wait()
        return function(*arguments)

    monkeypatch.setattr(owner, function_name, wait_and_call)
    tasks = list(map(asyncio.create_task, requests))
    try:
        assert await asyncio.to_thread(is_blocked.wait, 30)
        async with asyncio.timeout(30):
            yield
    finally:
        is_released.set()
        await asyncio.gather(*tasks)


@pytest.mark.parametrize(
    "target",
    [
        "batch?format=msgpack&seed=1",
        "batch?format=msgpack&repeat=true&start=299999",
        "stream?content=index&repeat=true&batch_size=60000&stop=12",
    ],
)
def test_new_order_is_shuffled_off_the_event_loop(fetch_body, shuffle_threads, target):
    asyncio.run(fetch_body(f"large/{target}"))
    assert shuffle_threads and main_thread() not in shuffle_threads


def test_only_a_complete_pass_prefetches_the_next_epoch(fetch_body, shuffle_threads):
    asyncio.run(fetch_body("large/stream?content=index&stop=0"))
    assert not shuffle_threads
    asyncio.run(fetch_body("large/stream?content=index"))
    assert len(shuffle_threads) == 2


@pytest.mark.parametrize(
    ("owner", "function_name", "slow_target", "other_target"),
    [
        (Dataset, "compute_statistics", "large/selection?fit_on=train[1{}:]", "iris/stream"),
        (Dataset, "compute_statistics", "large/stream?fit_on=train[5:]&stop=0", "large/batch"),
        (order, "compute_permutations", "large/batch?seed={}", "iris/stream?shuffle=false"),
        (as_png, "_draw_sheet", "mnist_sample/batch?format=png&batch_size=1", "iris/batch"),
    ],
    ids=["distinct selections", "one selection", "shuffles", "contact sheets"],
)
def test_blocked_requests_do_not_block_others(
    fetch_body, monkeypatch, owner, function_name, slow_target, other_target
):
    async def run_requests():
        requests = [fetch_body(slow_target.format(number)) for number in range(45)]
        async with block_requests(monkeypatch, owner, function_name, requests):
            return await fetch_body(other_target)

    assert asyncio.run(run_requests())


@pytest.mark.parametrize("content", ["batches", "stored"])
@pytest.mark.parametrize(
    ("error", "code"),
    [
        (BatchwellError("Damaged.", "dataset_unavailable"), "dataset_unavailable"),
        (OSError(), "internal"),
    ],
)
def test_error_in_mid_stream_is_sent_as_error_frame(fetch_body, monkeypatch, content, error, code):
    read_rows = Dataset.read_rows

    def fail_late(dataset, name, indexes):
        if name == "x" and indexes.max() > 1000:
            raise error
        return read_rows(dataset, name, indexes)

    monkeypatch.setattr(Dataset, "read_rows", fail_late)
    body = asyncio.run(fetch_body(f"large/stream?shuffle=false&batch_size=400&content={content}"))
    indexes = []
    with pytest.raises(BatchwellError) as raised:
        for frame in wire.decode_frames(BytesIO(body), 1 << 22):
            indexes.extend(frame.get("index", ()))
    assert raised.value.code == code
    assert indexes == list(range(len(indexes))) and len(indexes) <= 1000


def test_large_dataset_is_read_ahead_of_the_stream(fetch_body, monkeypatch):
    advised = []
    monkeypatch.setattr(Dataset, "read_ahead", lambda _, names, indexes: advised.extend(indexes))
    body = asyncio.run(fetch_body("large/stream?content=stored&stop=100"))
    _, _, *later_blocks, _ = wire.decode_frames(BytesIO(body), 1 << 22)
    assert advised == [index for block in later_blocks for index in block["index"]]


def test_partition_text_is_bounded_since_it_is_parsed_on_the_event_loop():
    with pytest.raises(BatchwellError, match="iid:3/100"):
        Options.parse({"partition": f"dirichlet:0.5{'0' * 1000}:0/2"})
