"""`to_torch(device="cuda")`, on a machine with a GPU."""

from itertools import islice

import pytest

from tests.support import require_module

torch = require_module("torch")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]


@pytest.mark.parametrize("batch_size", [7, 1024])
def test_batches_are_intact_when_the_gpu_lags(client, batch_size):
    options = {"batch_size": batch_size, "seed": 0, "augment": "crop:2,flip", "repeat": True}
    batches = client.batches("mnist_sample", **options).to_torch(device="cuda")
    matrix, copies = torch.ones(2048, 2048, device="cuda"), []
    for x, y in islice(batches, 300):
        matrix.mm(matrix)  # Queued work, so that the batch is freed before the GPU has read it.
        copies.append((x.clone(), y.clone()))
    expected = client.batches("mnist_sample", **options).to_torch()
    for (x, y), (expected_x, expected_y) in zip(copies, expected, strict=False):
        assert x.is_cuda
        assert torch.equal(x.cpu(), expected_x)
        assert torch.equal(y.cpu(), expected_y)


def test_state_excludes_batches_that_are_being_copied(client):
    dataset = client.batches("iris", batch_size=10, fields={"x": "x"}).to_torch(device="cuda")
    assert [batch["x"].is_cuda for batch in islice(dataset, 3)] == [True] * 3
    assert dataset.state_dict()["start"] == 30
    assert sum(len(batch["x"]) for batch in dataset) == 90
