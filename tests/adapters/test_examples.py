import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import batchwell
from tests.support import require_module

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("script", "framework"),
    [
        ("train_keras.py", "tensorflow"),
        ("train_tensorflow.py", "tensorflow"),
        ("train_torch.py", "torch"),
        ("train_jax.py", "jax"),
    ],
)
def test_example_classifies_digits(script, framework, server, tmp_path, monkeypatch, capsys):
    require_module(framework)
    monkeypatch.setenv("BATCHWELL_URL", server.url)
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLES / script), run_name="__main__")
    assert float(re.search(r"Test accuracy: (\S+)", capsys.readouterr().out)[1]) > 0.8


def test_text_classifier_learns_from_dict_batches(capsys):
    require_module("transformers")
    runpy.run_path(str(EXAMPLES / "train_text_classifier.py"), run_name="__main__")
    assert float(re.search(r"Test accuracy: (\S+)", capsys.readouterr().out)[1]) > 0.95


def test_weighted_loss_equals_loss_from_local_arrays(capsys):
    require_module("tensorflow")
    runpy.run_path(str(EXAMPLES / "train_weighted.py"), run_name="__main__")
    losses = re.findall(r"loss from .*: (\S+)", capsys.readouterr().out)
    from_stream, from_arrays, unweighted = map(float, losses)
    assert from_stream == pytest.approx(from_arrays, rel=1e-5)
    assert from_stream != pytest.approx(unweighted, rel=0.1)


def test_unet_learns_masks_and_resumes_exactly(tmp_path):
    require_module("tensorflow")
    keras = require_module("keras")
    example = SimpleNamespace(**runpy.run_path(str(EXAMPLES / "train_unet.py")))

    class StopInsideSecondEpoch(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            self.model.stop_training = int(self.model.optimizer.iterations) == 27

    with batchwell.start_server() as client:
        example.add_discs(client)
        unbroken = example.train_unet(client, tmp_path / "unbroken.npz")
        assert example.evaluate_unet(client, unbroken) > 0.8
        example.train_unet(client, tmp_path / "resumed.npz", [StopInsideSecondEpoch()])
        resumed = example.train_unet(client, tmp_path / "resumed.npz")
    np.testing.assert_equal(resumed.get_weights(), unbroken.get_weights())
