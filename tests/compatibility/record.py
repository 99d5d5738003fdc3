"""Records the fixtures from generated data. Run it with release 0.1.0 (045e7e4) installed:

python -m tests.compatibility.record
"""

import json
import shutil
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import batchwell
from tests.compatibility import cases

STORE_DIRECTORY = cases.FIXTURE_DIRECTORY / "store"
COMMAND = [sys.executable, "-m", "batchwell_service"]
PORT = "18710"


def run_command(*arguments):
    subprocess.run([*COMMAND, *map(str, arguments), "--data-dir", STORE_DIRECTORY], check=True)


def add_datasets(source_directory):
    rng = np.random.default_rng(0)
    lines = ["id;patient;height;width;colour;kind"]
    for index in range(90):
        height = "" if index % 11 == 3 else f"{rng.normal(2, 0.5):.2f}".replace(".", ",")
        colour = "" if index % 13 == 5 else rng.choice(["red", "green", "blue"])
        kind = rng.choice(["ash", "elm", "oak"])
        lines.append(f"r{index};p{index // 3};{height};{rng.integers(50)};{colour};{kind}")
    table = source_directory / "table.csv"
    table.write_text("\n".join(lines) + "\n")
    run_command("add", "table", table, "--label", "kind", "--drop", "patient")
    run_command("add", "grouped", table, "--label", "kind", "--group", "patient")
    run_command("add", "regression", table, "--label", "width", "--regression", "--drop", "patient")
    run_command("add", "unlabelled", table, "--no-label", "--drop", "patient")

    pixels, labels = rng.integers(0, 256, (40, 8, 10, 3), np.uint8), np.arange(40) % 3
    for name, x in {"images": pixels, "float_images": pixels[..., :1] / np.float32(77)}.items():
        np.savez(source_directory / f"{name}.npz", x=x, y=labels)
        run_command("add", name, source_directory / f"{name}.npz")

    for name in ("table", "images"):
        for suffix in cases.EXPORT_SUFFIXES:
            run_command("export", name, cases.FIXTURE_DIRECTORY / "exports" / f"{name}.{suffix}")
    shutil.rmtree(STORE_DIRECTORY / ".locks")


def record_results(client, url, scratch_directory):
    expected = {"info": {}, "rows": {}, "streams": {}, "http": {}, "resume": {}}
    for name in cases.OPTIONS_BY_DATASET:
        expected["info"][name] = client.info(name)
    for name in ("table", "images"):
        expected["rows"][name] = {k: v.tolist() for k, v in client.rows(name, "test").items()}
    for case, (name, options) in cases.BATCH_CASES.items():
        stream = cases.open_stream(client, name, **options)
        expected["streams"][case] = cases.compute_stream_digest(stream)
        expected["http"][case] = cases.compute_http_digest(url, name, options)
    for name, options in cases.RESUME_CASES.items():
        stream = cases.open_stream(client, name, **options)
        iterator = iter(stream)
        list(islice(iterator, 3))
        state = stream.state_dict()
        expected["resume"][name] = {"state": state, "rest": cases.compute_stream_digest(iterator)}

    preprocessor = client.batches("table").preprocessor()
    preprocessor.save(cases.FIXTURE_DIRECTORY / "preprocessor.json")
    expected["preprocessor"] = preprocessor(cases.RAW_ROWS).tolist()

    cases.fit_keras_model(client, cases.FIXTURE_DIRECTORY / "checkpoint.npz", epochs=2)
    weights = cases.fit_keras_model(client, scratch_directory / "whole.npz", epochs=4)
    expected["keras_weights"] = weights.tolist()
    (cases.FIXTURE_DIRECTORY / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


def record_fixtures():
    assert batchwell.__version__ == "0.1.0"
    (cases.FIXTURE_DIRECTORY / "exports").mkdir(parents=True)
    with TemporaryDirectory() as scratch:
        add_datasets(Path(scratch))
        arguments = ["serve", *cases.OPTIONS_BY_DATASET, "--port", PORT]
        with subprocess.Popen([*COMMAND, *arguments, "--data-dir", STORE_DIRECTORY]) as server:
            try:
                time.sleep(5)
                url = f"http://127.0.0.1:{PORT}"
                record_results(batchwell.Client(url), url, Path(scratch))
            finally:
                server.terminate()


if __name__ == "__main__":
    record_fixtures()
