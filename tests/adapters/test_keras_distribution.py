import numpy as np
import pytest

from batchwell_service.server.process import find_free_port
from tests.adapters.support import fit_softmax_regression, run_ranks
from tests.support import require_module

pytestmark = pytest.mark.slow
require_module("tensorflow")
require_module("jax")


def test_auto_sharding_is_rejected_and_two_processes_train_like_one(server, client):
    train = client.batches("iris", batch_size=18, seed=0, epoch=1)  # Keras peeks at epoch 0.
    expected = fit_softmax_regression(train, 2, rate=0.02)
    for worker in run_ranks("keras_jax_worker.py", 2, server.url, find_free_port()):
        assert "auto_shard_dataset=False" in worker["error_message"]
        np.testing.assert_allclose(worker["weights"], expected, atol=1e-5)
