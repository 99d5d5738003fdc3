"""`add` and `export` as a user runs them."""

import csv
import json
import signal
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import batchwell
from batchwell_service.cli import app
from batchwell_service.storage.store import Store
from tests.ingest.tables import make_table, read_x, read_y
from tests.support import require_module, run_server

pytestmark = pytest.mark.slow

TABLE = make_table("Id,a,label", lambda n: f"{n},{n}.5,{'xy'[n % 2]}", 20)


@pytest.fixture(autouse=True)
def write_tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "table.csv").write_text(TABLE)
    (tmp_path / "longer.csv").write_text(TABLE + "20,7,x\n")


def run_command(command):
    return CliRunner().invoke(app, command, catch_exceptions=False).stdout


def start_command(command, setup_code="pass"):
    code = f"{setup_code}\nfrom batchwell_service.cli import main; main()"
    arguments = [sys.executable, "-c", code, *command.split()]
    return subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_absent_path_is_named_as_typed():
    with pytest.raises(batchwell.BatchwellError, match=r"^no.where\.csv "):
        run_command("add mine table.csv no/where.csv")


def test_local_command_warns_when_server_url_is_set(monkeypatch):
    assert "this machine's store" not in CliRunner().invoke(app, "ls").output
    monkeypatch.setenv("BATCHWELL_URL", "http://127.0.0.1:1")
    assert "this machine's store" in CliRunner().invoke(app, "ls").output


def test_add_prints_decisions_and_what_leak_report_checked():
    output = run_command("add mine table.csv")
    for expected in ["train 16, val 2, test 2", "Label 'label': 2 classes: x, y", "Left out 'Id'"]:
        assert expected in output
    assert "no identical rows across splits" in output


def test_dry_run_prints_plan_that_add_applies(data_dir):
    plan_json = run_command("add mine table.csv --dry-run --test 0.3")
    assert json.loads(plan_json)["splits"]["test"] == 0.3
    assert Store(data_dir).list_names() == []
    Path("plan.json").write_text(plan_json, encoding="utf-16")  # As Windows PowerShell saves it.
    run_command("add mine table.csv --plan plan.json")
    run_command("add other table.csv --test 30%")
    planned, inferred = (Store(data_dir).open(name).info for name in ("mine", "other"))
    assert (planned.fingerprint, planned.splits["test"].rows) == (inferred.fingerprint, 6)


def test_field_flags_reach_plan():
    Path("wide.csv").write_text("a,b,w,p,q\n1,2,3,0,1\n4,5,6,1,1\n")
    flags = "--field b:features --weight w --label p,q --multi-label --keep-order"
    plan = json.loads(run_command(f"add mine wide.csv --dry-run {flags}"))
    shapes = {name: field["shape"] for name, field in plan["fields"].items()}
    assert shapes == {"x": [1], "y": [2], "b": [1], "weight": []}
    assert plan["splits"]["shuffled"] == []


@pytest.mark.parametrize(
    ("command", "code", "expected"),
    [
        ("add mine absent.csv", "dataset_exists", "--replace"),
        ("add ../up table.csv", "bad_option", "cannot name a dataset"),
        ("add table.csv", "bad_option", "batchwell add NAME table.csv"),
        ("add mnst", "bad_option", "Did you mean 'mnist'"),
        ("add iris table.csv", "bad_option", "my_iris"),
        ("add mnist table.csv", "bad_file", "mnist"),
        ("add mnist --seed 1", "bad_option", "no flags"),
        ("add other table.csv --shape big", "bad_option", "--shape"),
        ("add other table.csv --val 0.9 --test 0.2", "bad_option", "below 1"),
        ("add other table.csv --like nothing", "unknown_dataset", "nothing"),
        ("add other table.csv --drop Id a", "bad_option", "--drop a,b"),
        ("add other https://lab.example/a.csv", "bad_file", "Download it first"),
        ("add other table.csv --missing 98,99", "bad_option", "one number or two"),
        ("add other table.csv --plan table.csv", "bad_file", "not a valid plan"),
        ("add other table.csv --plan absent.json", "bad_file", "Could not read"),
        ("export mine out.csv --split train+val", "unknown_split", "one whole split"),
        ("rm mine mien", "unknown_dataset", "Did you mean 'mine'"),
        ("export mine out.xlsx", "bad_option", ".parquet"),
    ],
)
def test_refused_command_changes_nothing(data_dir, command, code, expected):
    run_command("add mine table.csv")
    with pytest.raises(batchwell.BatchwellError, match=expected) as caught:
        run_command(command)
    assert (caught.value.code, Store(data_dir).list_names()) == (code, ["mine"])


def test_failed_replace_keeps_earlier_dataset(data_dir):
    run_command("add mine table.csv")
    Path("marker.csv").write_text(TABLE + "20,-1.7976931348623157e308,x\n")
    with pytest.raises(batchwell.BatchwellError, match="line 22, column 'a'"):
        run_command("add mine marker.csv --replace")
    assert len(read_x(Store(data_dir).open("mine"))) == 20


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such file modes.")
def test_private_source_is_stored_privately(data_dir):
    Path("table.csv").chmod(0o600)
    run_command("add mine table.csv")
    modes = [path.stat().st_mode for path in (data_dir / "mine").rglob("*.npy")]
    assert modes
    assert not any(mode & (stat.S_IRWXG | stat.S_IRWXO) for mode in modes)


def test_commas_separate_missing_values_but_not_decimals(data_dir):
    Path("odd.csv").write_text("a;label\n#REF!;x\n#DIV/0!;y\n9,9;x\n9;y\n2,5;x\n3,5;y\n")
    run_command("add mine odd.csv --missing #REF!,#DIV/0! --missing 9,9 --decimal ,")
    is_missing = np.isnan(read_x(Store(data_dir).open("mine"))[:, 0])
    assert is_missing.tolist() == [True] * 3 + [False] * 3


def test_rm_takes_several_names(data_dir):
    for name in "abc":
        run_command(f"add {name} table.csv")
    assert run_command("rm a c") == "Removed a.\nRemoved c.\n"
    assert Store(data_dir).list_names() == ["b"]


def test_embedded_dataset_works_with_export_and_like(data_dir):
    run_command("export iris iris.csv")
    assert "train 90, val 30, test 30" in run_command("add restored iris.csv")
    assert "train 90, val 30, test 30" in run_command("add later iris.csv --like iris")
    restored, later = Store(data_dir).open("restored"), Store(data_dir).open("later")
    for read_rows in (read_x, read_y):
        assert np.array_equal(read_rows(restored)[restored.members], read_rows(later))


def test_one_of_two_concurrent_adds_succeeds(data_dir):
    processes = [start_command("add mine table.csv"), start_command("add mine longer.csv")]
    errors = [process.communicate()[1] for process in processes]
    assert sorted(process.returncode for process in processes) == [0, 1]
    assert "--replace" in "".join(errors)
    assert Store(data_dir).open("mine").row_count == (21 if processes[0].returncode else 20)


def test_killed_add_leaves_earlier_rows_and_no_files(data_dir):
    run_command("add mine table.csv")
    setup_code = "import os; os.fsync = lambda _: os._exit(9)"
    process = start_command("add mine longer.csv --replace", setup_code)
    process.communicate()
    assert (process.returncode, Store(data_dir).open("mine").row_count) == (9, 20)
    run_command("add mine longer.csv --replace")
    assert len(list(data_dir.rglob("rows-*"))) == len(Store(data_dir).list_versions("mine")) == 2


# Replaces the query that loads the CSV file with queries that run until they are interrupted.
INTERRUPTED_QUERY = """
import os, signal, threading
from batchwell_service.readers.column_types import _Loader
def run_queries_forever(self, *_):
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    while True:
        self.connection.execute("SELECT sum(hash(range)) FROM range(30000000)").fetchall()
_Loader._run_query = run_queries_forever
signal.signal(signal.SIGINT, signal.default_int_handler)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="os.kill cannot send SIGINT on Windows.")
def test_interrupt_during_csv_query_prints_no_traceback(data_dir):
    process = start_command("add mine table.csv", INTERRUPTED_QUERY)
    try:
        _, error = process.communicate(timeout=60)
    finally:
        process.kill()
    assert "Traceback" not in error and "Error" not in error
    assert (process.returncode, Store(data_dir).list_names()) == (128 + signal.SIGINT, [])


@pytest.mark.parametrize("command", ["add mine longer.csv --replace", "export mine out.csv"])
def test_write_failure_prints_message_and_changes_nothing(data_dir, tmp_path, command):
    require_module("resource")
    run_command("add mine table.csv")
    setup_code = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (250, 250))"
    _, error = start_command(command, setup_code).communicate()
    assert error.startswith("Error: ") and "Traceback" not in error
    assert Store(data_dir).open("mine").row_count == 20
    assert sorted(path.name for path in tmp_path.iterdir()) == ["longer.csv", "store", "table.csv"]


def test_competition_files_lead_to_submission(data_dir, tmp_path):
    def format_passenger(n):
        return f'"Doe, {n}",{["male", "female"][n % 2]},{n % 50 if n % 9 else ""}'

    def format_train_row(n):
        return f"{n},{['lost', 'saved'][n % 2]},{format_passenger(n)}"

    (directory := tmp_path / "ship").mkdir()
    train = make_table("PassengerId,Fate,Name,Sex,Age", format_train_row, 100)
    test = "PassengerId,Name,Sex,Age\n" + "".join(
        f"{n},{format_passenger(n)}\n" for n in (907, 900, 903)
    )
    (directory / "train.csv").write_text(train)
    (directory / "test.csv").write_text(test)
    (directory / "sample_submission.csv").write_text("PassengerId,Fate\n907,lost\n900,lost\n")
    assert "unlabelled 3" in run_command("add ship ship")
    run_command("add later ship/test.csv --like ship")

    with run_server(data_dir, "ship", "later") as server:
        client = batchwell.Client(server.url)
        client.batches("ship").preprocessor().save("ship.json")
        x, y = client.arrays("ship", "train")
        [unlabelled] = client.arrays("ship", "unlabelled", fields=("x",))
        [later] = client.arrays("later", "unlabelled", fields=("x",))
        rows = client.rows("ship", "unlabelled")
        with pytest.raises(batchwell.BatchwellError) as caught:
            client.arrays("ship", "unlabelled")
        assert caught.value.code == "no_labels"

    prepare = batchwell.Preprocessor.load("ship.json")
    assert np.array_equal(prepare(csv.DictReader(test.splitlines())), unlabelled)
    assert np.array_equal(later, unlabelled)
    weights = np.linalg.lstsq(x, y - 0.5)[0]
    submission = dict(zip(rows["id"], prepare.class_names(unlabelled @ weights > 0), strict=True))
    assert submission == {"907": "saved", "900": "lost", "903": "saved"}
    assert (set(rows["file"]), rows["line"].tolist()) == ({"test.csv"}, [2, 3, 4])
