"""Whatever release 0.1.0 stored still opens, and the same seed gives the same bytes."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from batchwell import Client, Preprocessor
from tests.compatibility import cases
from tests.support import require_module, run_server

EXPECTED = json.loads((cases.FIXTURE_DIRECTORY / "expected.json").read_text())
DOCUMENTED_INFO_KEYS = "fingerprint shape dtype classes splits stats features source licence"


@pytest.fixture(scope="module")
def store_directory(tmp_path_factory):
    return shutil.copytree(cases.FIXTURE_DIRECTORY / "store", tmp_path_factory.mktemp("old") / "s")


@pytest.fixture(scope="module")
def server(store_directory):
    with run_server(store_directory) as server:
        yield server


@pytest.mark.parametrize("name", cases.OPTIONS_BY_DATASET)
def test_info_keeps_documented_values(client, name):
    actual, expected = client.info(name), EXPECTED["info"][name]
    for key in DOCUMENTED_INFO_KEYS.split():
        assert actual[key] == expected[key], key
    assert expected["leaks"].items() <= actual["leaks"].items()


@pytest.mark.parametrize("name", EXPECTED["rows"])
def test_row_origins_are_kept(client, name):
    actual = {key: values.tolist() for key, values in client.rows(name, "test").items()}
    assert actual == EXPECTED["rows"][name]


@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.parametrize("case", cases.BATCH_CASES)
def test_stream_is_bit_identical(client, case, cache):
    name, options = cases.BATCH_CASES[case]
    stream = cases.open_stream(client, name, cache=cache, **options)
    assert cases.compute_stream_digest(stream) == EXPECTED["streams"][case]


@pytest.mark.parametrize("case", cases.BATCH_CASES)
def test_http_batch_is_bit_identical(server, case):
    actual = cases.compute_http_digest(server.url, *cases.BATCH_CASES[case])
    assert actual == EXPECTED["http"][case]


@pytest.mark.parametrize("name", cases.RESUME_CASES)
def test_saved_state_resumes(client, name):
    stream = cases.open_stream(client, name, **cases.RESUME_CASES[name])
    stream.load_state_dict(EXPECTED["resume"][name]["state"])
    assert cases.compute_stream_digest(stream) == EXPECTED["resume"][name]["rest"]


def test_saved_preprocessor_gives_same_values():
    preprocessor = Preprocessor.load(cases.FIXTURE_DIRECTORY / "preprocessor.json")
    assert preprocessor(cases.RAW_ROWS).tolist() == EXPECTED["preprocessor"]


def test_preprocessor_of_stored_dataset_gives_same_values(client):
    assert (
        client.batches("table").preprocessor()(cases.RAW_ROWS).tolist() == EXPECTED["preprocessor"]
    )


@pytest.mark.slow
def test_keras_checkpoint_continues(client, tmp_path):
    require_module("tensorflow")
    checkpoint = shutil.copy(cases.FIXTURE_DIRECTORY / "checkpoint.npz", tmp_path)
    weights = cases.fit_keras_model(client, checkpoint, epochs=4)
    np.testing.assert_allclose(weights, EXPECTED["keras_weights"], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", cases.EXPORT_SUFFIXES)
@pytest.mark.parametrize("name", ["table", "images"])
def test_export_is_added_with_same_rows(server, store_directory, name, suffix):
    export, added_name = (
        cases.FIXTURE_DIRECTORY / "exports" / f"{name}.{suffix}",
        f"{name}_{suffix}",
    )
    command = [sys.executable, "-m", "batchwell_service", "add", added_name, export]
    subprocess.run([*command, "--data-dir", store_directory], check=True)
    with Client(server.url) as client:
        assert client.info(added_name)["classes"] == EXPECTED["info"][name]["classes"]
        for split in ("train", "val", "test"):
            actual, expected = client.arrays(added_name, split), client.arrays(name, split)
            assert cases.compute_digest(actual) == cases.compute_digest(expected)
