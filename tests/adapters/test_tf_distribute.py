from itertools import islice

import numpy as np
import pytest

from batchwell import BatchwellError
from batchwell_service.server.process import find_free_port
from tests.adapters.support import (
    ROW_COUNT,
    fit_softmax_regression,
    flatten,
    get_row_numbers,
    read_passes,
    run_ranks,
)
from tests.support import require_module

pytestmark = pytest.mark.slow
tf = require_module("tensorflow")

from tests.adapters.recorder import Recorder  # noqa: E402

PADDED = {"remainder": "pad", "fields": {"index": "index", "weight": "weight"}}


def read_by_replica(strategy, dataset):
    steps = [get_row_numbers(strategy.experimental_local_results(batch)) for batch in dataset]
    return [list(batches) for batches in zip(*steps, strict=True)]


@pytest.mark.parametrize("options", [{}, {"batch_size": 13}, {"remainder": "drop"}], ids=str)
def test_each_replica_is_a_shard(open_stream, mirrored, options):
    dataset = open_stream(**options).distribute(mirrored)
    shards = [open_stream(shard=(i, 2), **options) for i in range(2)]
    for _ in range(2):
        assert read_by_replica(mirrored, dataset) == [get_row_numbers(shard) for shard in shards]


def test_a_distributed_loop_resumes(open_stream, mirrored):
    train = open_stream(repeat=True)
    positions, _ = list(islice(train.distribute(mirrored, positions=True), 3))[-1]
    resumed = open_stream(repeat=True, seed=None)
    dataset = resumed.distribute(mirrored)
    resumed.load_state_dict(train.state_dict(mirrored.experimental_local_results(positions)[0]))
    expected = [
        get_row_numbers(islice(open_stream(repeat=True, shard=(i, 2)), 3, 7)) for i in range(2)
    ]
    assert read_by_replica(mirrored, islice(dataset, 4)) == expected


def test_padding_gives_static_shapes_and_each_row_once(open_stream, mirrored):
    dataset = open_stream(**PADDED).distribute(mirrored)
    batches = flatten(map(mirrored.experimental_local_results, dataset))
    assert [spec.shape for spec in dataset.element_spec["index"]._value_specs] == [(10,)] * 2
    index, weight = (np.concatenate([b[key] for b in batches]) for key in ("index", "weight"))
    assert sorted(index[weight == 1]) == list(range(ROW_COUNT))
    assert list(index[weight == 0]) == [-1] * 7


def test_keras_takes_a_distributed_stream(open_stream, mirrored):
    with mirrored.scope():
        model = Recorder()
    model.fit(open_stream(start=4, batch_size=2).distribute(mirrored), epochs=3)
    expected = [
        sorted(flatten(epoch)) for epoch in read_passes(open_stream(start=4, batch_size=2), 3)
    ]
    assert [sorted(flatten(epoch)) for epoch in model.epochs] == expected


@pytest.mark.parametrize(
    "options", [{}, {"batch_size": 7}, {"shard": (1, 2)}, {"remainder": "drop"}], ids=str
)
def test_single_worker_distributes_plain_dataset_exactly(open_stream, mirrored, options):
    dataset = mirrored.experimental_distribute_dataset(open_stream(**options).to_tf())
    steps = zip(*read_by_replica(mirrored, dataset), strict=True)
    assert flatten(flatten(steps)) == flatten(get_row_numbers(open_stream(**options)))


@pytest.mark.parametrize("options", [{"fields": {"index": "index"}}, PADDED], ids=["keep", "pad"])
def test_dataset_function_keeps_last_batch_of_odd_count(open_stream, mirrored, options):
    indexes = open_stream(batch_size=11, **options).to_tf().map(lambda batch: batch["index"])
    dataset = mirrored.distribute_datasets_from_function(lambda _: indexes)
    actual = np.concatenate(flatten(map(mirrored.experimental_local_results, dataset)))
    assert sorted(actual[actual >= 0]) == list(range(ROW_COUNT))


def test_a_shard_is_not_distributed_again(open_stream, mirrored):
    with pytest.raises(BatchwellError, match="Remove shard="):
        open_stream(shard=(0, 2)).distribute(mirrored)


@pytest.fixture(scope="module")
def workers(server, row_number_dataset):
    return run_ranks(
        "tf_worker.py", 2, server.url, row_number_dataset, find_free_port(), find_free_port()
    )


def test_the_replicas_of_two_workers_are_four_shards(workers, open_stream):
    for shard in range(4):
        worker, replica = divmod(shard, 2)
        epochs = [[step[replica] for step in epoch] for epoch in workers[worker]["epochs"]]
        assert epochs == read_passes(open_stream(batch_size=4, shard=(shard, 4)), 2)


def test_two_workers_train_and_evaluate_like_one_process(workers, client):
    expected = fit_softmax_regression(client.batches("iris", batch_size=16, seed=0), 2, rate=0.02)
    x, y = client.arrays("iris", "test")
    logits = x @ expected
    total_loss = np.sum(np.logaddexp.reduce(logits, axis=1) - logits[np.arange(len(y)), y])
    for weights, loss in (worker["iris"] for worker in workers):
        np.testing.assert_allclose(weights, expected, atol=1e-5)
        assert loss == pytest.approx(total_loss, rel=1e-5)


def test_plain_dataset_on_several_workers_is_exact_or_rejected(workers):
    for method in ("dataset_function", "own_shard"):
        steps = flatten(worker[method] for worker in workers)
        assert sorted(flatten(flatten(steps))) == list(range(ROW_COUNT))
    for worker in workers:
        assert all("train.distribute(strategy)" in text for text in worker["errors"].values())
        assert "same seed" in worker["no seed"]
