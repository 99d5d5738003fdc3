"""The image options through a real server."""

import re
import runpy
import sys

import numpy as np
import pytest

from batchwell import BatchwellError, Preprocessor
from tests.support import encode_image, fetch_batch, require_module
from tests.transforms.support import assert_bit_identical

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def photos(serve):
    """A dataset of red and green JPEG files of many sizes, with masks."""
    rng, labels = np.random.default_rng(0), np.arange(48) % 2
    images = [rng.integers(0, 100, (40 + row, 90 - row, 3), np.uint8) for row in range(48)]
    for image, label in zip(images, labels, strict=True):
        image[..., label] += 150
    return serve(
        [encode_image(image, "JPEG") for image in images],
        labels,
        fields={"mask": [encode_image(image[..., 2] % 4) for image in images]},
        kinds={"mask": "mask"},
        splits={"train": range(40), "val": range(40, 48)},
    )


@pytest.mark.parametrize(
    "options",
    [
        {"augment": "resized_crop:0.3,flip,cutout:4", "image_size": 24, "normalize": "imagenet"},
        {"crop_fraction": 0.875, "image_size": (16, 20), "mean": (0.1, 0.2, 0.3), "std": 1 / 3},
    ],
)
def test_client_server_and_url_give_same_pixels(client, photos, options):
    options |= {"fields": ("x", "mask"), "batch_size": 8, "seed": 3}
    stream = client.batches(photos, **options)
    x, mask = list(stream)[2]
    server_x, server_mask = list(client.batches(photos, decode="server", **options))[2]
    url_batch = fetch_batch(stream.url(2))
    for actual in (server_x, url_batch["x"]):
        assert_bit_identical(actual, x)
    for actual in (server_mask, url_batch["fields"]["mask"]):
        assert_bit_identical(actual, mask)


def test_too_many_classes_is_an_error_that_states_the_limit(client):
    with pytest.raises(BatchwellError, match="past the limit of 8,000"):
        client.batches("iris", classes=range(10_000))


def test_most_classes_allowed_fit_in_url(client, serve):
    labels = np.arange(20_000)
    name = serve(labels[:, None].astype(np.float32), labels)
    _, y = client.arrays(name, classes=range(12_000, 20_000))
    assert y.tolist() == list(range(8_000))


def test_fine_tuning_example_learns(photos, server, request, tmp_path, monkeypatch, capsys):
    require_module("torch")
    transformers = require_module("transformers")
    transformers.set_seed(0)
    config = transformers.ResNetConfig(
        embedding_size=16, hidden_sizes=[32], depths=[1], num_labels=9
    )
    transformers.ResNetForImageClassification(config).save_pretrained(tmp_path / "small_resnet")
    arguments = ["--model", "small_resnet", "--image-size", "32", "--batch-size", "8"]
    monkeypatch.setattr(sys, "argv", ["fine_tune.py", photos, *arguments, "--epochs", "5"])
    monkeypatch.setenv("BATCHWELL_URL", server.url)
    monkeypatch.chdir(tmp_path)

    runpy.run_path(str(request.config.rootpath / "examples/fine_tune.py"), run_name="__main__")

    assert re.findall(r"validation accuracy (\S+)", capsys.readouterr().out)[-1] == "1.000"
    preprocessor = Preprocessor.load("fine_tuned/batchwell_preprocessor.json")
    file = encode_image(np.zeros((50, 60, 3), np.uint8), "JPEG")
    assert preprocessor([file]).shape == (1, 3, 32, 32)
