"""torch.distributed, Accelerate and Lightning on two gloo ranks: programs/torch_ranks.py."""

from importlib.util import find_spec
from itertools import islice

import numpy as np
import pytest

from tests.adapters.support import ROW_COUNT, flatten, get_row_numbers, read_passes, run_ranks
from tests.support import make_dataset

MISSING = [name for name in ("accelerate", "lightning", "torchdata") if not find_spec(name)]
pytestmark = [pytest.mark.slow, pytest.mark.skipif(bool(MISSING), reason=f"needs {MISSING}")]


@pytest.fixture(scope="module")
def row_number_dataset(server, serve):
    """As in conftest.py, but with an earlier version."""
    x = np.arange(ROW_COUNT, dtype="float32").reshape(-1, 1)
    name = serve(x, np.arange(ROW_COUNT) % 2)
    server.store.save(make_dataset(name, x, np.arange(ROW_COUNT) % 3), replace=True)
    return name


@pytest.fixture(scope="module")
def reports(server, row_number_dataset, tmp_path_factory):
    directory = tmp_path_factory.mktemp("checkpoints")
    arguments = server.url, row_number_dataset, directory
    return run_ranks("torch_ranks.py", 2, *arguments)


@pytest.mark.parametrize("scenario", ["auto", "auto with workers"])
def test_auto_shard_is_rank_of_process(reports, open_stream, scenario):
    for rank, report in enumerate(reports):
        assert report[scenario] == read_passes(open_stream(batch_size=4, shard=(rank, 2)), 2)


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ("no shard", 'shard="auto"'),
        ("no shard in numpy", 'shard="auto"'),
        ("no shard with workers", 'shard="auto"'),
        ("auto before init", "after the process group is initialized"),
        ("same shard", "read the same batches"),
        ("other seed", "seed is"),
        ("other epoch", "epoch is"),
        ("other fingerprint", "fingerprint is"),
        ("peek", "epoch is"),
        ("accelerate shard", "Remove shard="),
        ("accelerate no dispatch", "dispatch_batches=False"),
        ("accelerate workers inside epoch", "num_workers=0"),
        ("accelerate stateful", "register_for_checkpointing"),
        ("accelerate stateful workers", "register_for_checkpointing"),
        ("lightning no shard", 'shard="auto"'),
    ],
)
def test_inexact_configuration_raises_on_both_ranks(reports, scenario, message):
    for report in reports:
        assert message in report[scenario]["error"]


def test_rank_that_left_an_epoch_early_is_detected(reports):
    assert "which rank 0 left early" in reports[1]["long peek"]["error"]


def test_set_epoch_realigns_ranks_after_peek(reports, open_stream):
    for rank, report in enumerate(reports):
        expected = get_row_numbers(open_stream(batch_size=4, shard=(rank, 2)))
        assert report["peek and set_epoch"] == expected


@pytest.mark.parametrize(
    "scenario",
    ["unshuffled on each", "explicitly whole on each", "no_grad on each", "shuffled on one"],
)
def test_evaluation_reads_whole_split(reports, scenario):
    for report in reports[:1] if scenario == "shuffled on one" else reports:
        assert [sorted(flatten(epoch)) for epoch in report[scenario]] == [[*range(ROW_COUNT)]] * 2


@pytest.mark.parametrize(
    ("method", "step"),
    [("registered", 9), ("registered", 13), ("registered", 14), ("workers", 14)],
)
def test_accelerate_resumes_exactly(reports, open_stream, method, step):
    whole_runs, resumed_runs = zip(
        *(r[f"accelerate {method} {step}"] for r in reports), strict=True
    )
    expected = read_passes(open_stream(split="train[:52]"), 4)
    steps = [first + second for first, second in zip(*whole_runs, strict=True)]
    assert flatten(steps) == flatten(flatten(expected[:3]))

    resumed_rows = flatten(first + second for first, second in zip(*resumed_runs, strict=True))
    resumed_epoch_end = 4 if step == 14 else 3
    trained_rows = flatten(steps[:step])
    assert trained_rows + resumed_rows == flatten(flatten(expected[:resumed_epoch_end]))


@pytest.mark.parametrize("loader", ["dataset", "loader", "stateful"])
@pytest.mark.parametrize("checkpoint", ["epoch", "step", "validation"])
def test_lightning_resumes_exactly(reports, open_stream, loader, checkpoint):
    for rank, report in enumerate(reports):
        expected = flatten(read_passes(open_stream(batch_size=7, shard=(rank, 2)), 3))
        runs = report[f"lightning {loader} {checkpoint}"]
        assert len(runs) >= 3
        assert runs == {step: expected[int(step) :] for step in runs}


def test_lightning_resumes_repeating_stream_despite_prefetch(reports, open_stream):
    for rank, report in enumerate(reports):
        train = open_stream(batch_size=7, shard=(rank, 2), repeat=True)
        expected = get_row_numbers(islice(train, 12))
        assert report["lightning repeat"] == {str(step): expected[step:] for step in (0, 5, 10)}


def test_stream_that_lightning_reloads_follows_its_epoch(reports, open_stream):
    for rank, report in enumerate(reports):
        expected = flatten(read_passes(open_stream(batch_size=7, shard=(rank, 2)), 3))
        assert report["lightning reload"] == expected
