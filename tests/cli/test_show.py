import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from batchwell import BatchwellError
from batchwell._core.info import Leaks
from batchwell_service.cli import app
from batchwell_service.storage.store import Store
from tests.support import make_dataset


def run_command(*arguments):
    """Return the printed lines, with runs of spaces collapsed."""
    output = CliRunner().invoke(app, arguments, catch_exceptions=False).output
    return [" ".join(line.split()) for line in output.splitlines()]


def run_show(*arguments):
    return run_command("show", *arguments)


def test_local_and_remote_overviews_are_equal(server):
    lines = run_show("iris")
    assert lines == run_show("iris", "--url", server.url)
    assert {"train 90 60%", "x x features 4 float32"} < set(lines)
    assert "Checked: no identical rows across splits, no identical" in " ".join(lines)
    assert f"setosa 30 10 10 {'━' * 24}" in lines
    assert any(line.startswith("petal_width 1.1") for line in lines)


def test_markup_and_escape_sequences_are_not_interpreted(data_dir):
    classes = ["[red]a[/blue]", "\x1b[2Jb", "c\nd :smile:"]
    dataset = make_dataset("odd", np.eye(3), [0, 1, 2], classes=classes)
    leaks = Leaks(shared_rows={"train/test": 2}, missing_classes={"val": classes})
    Store(data_dir).save(replace(dataset, info=dataset.info.model_copy(update={"leaks": leaks})))
    text = "\n".join(run_show("odd"))
    for shown in ("[red]a[/blue]", "\ufffd[2Jb", "c d :smile:"):
        assert text.count(shown) == 2
    assert "Rows of test that are also in train: 2" in text


def test_many_classes_and_columns_are_truncated(data_dir):
    Store(data_dir).save(make_dataset("wide", np.eye(101), [*range(100), 99]))
    lines = run_show("wide")
    assert lines[lines.index("Classes") + 2].startswith("c99 2")
    assert {"and 60 more classes, none of them larger", "and 61 more columns"} < set(lines)


def test_a_regression_has_no_classes(data_dir):
    Store(data_dir).save(make_dataset("prices", np.eye(2), [0.5, 1.5]))
    lines = run_show("prices")
    assert "x1 0.5 0.5 0 1" in lines
    assert not any("classes" in line for line in lines)


def test_unknown_dataset_gets_a_hint(server):
    with pytest.raises(BatchwellError, match="batchwell add kmnist"):
        run_show("kmnist", "--url", server.url)
    with pytest.raises(BatchwellError, match="Did you mean 'iris'"):
        run_show("irs", "--url", server.url)
    with pytest.raises(BatchwellError, match="batchwell add kmnist"):
        run_show("kmnist")
    with pytest.raises(BatchwellError, match="Did you mean 'iris'"):
        run_show("irs")


def test_show_and_ls_describe_the_label(tmp_path):
    table = tmp_path / "table.csv"
    table.write_text("a,target\n" + "".join(f"{n * n},{n}.5\n" for n in range(50)))
    run_command("add", "prices", str(table))
    run_command("add", "bare", str(table), "--no-label")
    assert "Label 'species': 3 classes" in run_show("iris")
    assert "Label 'target': regression" in run_show("prices")
    assert "No label" in run_show("bare")
    assert {
        "prices 1 float32 regression train 40, val 5, test 5",
        "bare 2 float32 no label unlabelled 50",
    } < set(run_command("ls"))


def test_serving_a_file_prints_its_label(tmp_path, monkeypatch):
    rows = "".join(f"{n * n}.5,{['cat', 'dog'][n % 2]}\n" for n in range(40))
    (tmp_path / "pets.csv").write_text(f"a,label\n{rows}")
    monkeypatch.setattr(sys.modules["batchwell_service.cli.serve"], "run_server", lambda *_: None)
    assert "Label 'label': 2 classes: cat, dog" in run_command("serve", str(tmp_path / "pets.csv"))


def test_names_that_the_output_cannot_encode_are_escaped(data_dir):
    Store(data_dir).save(make_dataset("pets", np.eye(2), [0, 1], classes=["猫", "dog"]))
    command = [sys.executable, "-m", "batchwell_service", "show", "pets"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert rb"\u732b" in subprocess.check_output(command, env=environment)


def test_local_and_remote_listings_are_equal(server):
    lines = run_command("ls", "--url", server.url)
    assert lines[0] == run_command("ls")[0] == "iris 4 float32 3 classes train 90, val 30, test 30"
    assert any(line.startswith("kmnist unavailable: ") for line in lines)
