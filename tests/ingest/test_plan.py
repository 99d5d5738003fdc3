"""A plan reproduces `add` with no inference, and can be edited."""

import json

import numpy as np
import pytest

from batchwell import BatchwellError
from batchwell_service.ingest.options import IngestOptions
from batchwell_service.ingest.pipeline import plan_files
from batchwell_service.ingest.plan import load_plan
from tests.ingest.tables import count_split_rows, make_table, read_x, read_y
from tests.readers.samples import encode_image, encode_npz, make_noise

pytestmark = pytest.mark.slow

TABLE = "Trees\n" + make_table(
    "id;size;colour;site;w;label",
    lambda n: f"{n};{n},5 m;{['red', 'blue', ''][n % 3]};s{n % 20};{n % 4};{'xy'[n % 2]}",
    60,
)
IMAGES = {f"{'ab'[n % 2]}/{n}.png": encode_image(make_noise(4 + n, 5, 3, seed=n)) for n in range(6)}
SOURCES = {
    "table": (TABLE, {"group": ["site"], "weight": "w", "seed": 3, "test": 0.2}),
    "vector": (TABLE, {"label": ["size,w"], "regression": True, "fields": ["label:class"]}),
    "cp1252": ({"a.csv": TABLE.replace("red", "grün").encode("cp1252")}, {"encoding": "cp1252"}),
    "label file": ({"x.csv": "id,a,b\n7,1,1\n8,2,2\n", "y.csv": "id;kind\n8;dog\n7;cat\n"}, {}),
    "placeholders": (
        {"train.csv": "1.5,0\n2.5,1\n3.5,1\n", "test.csv": "4,-1\n"},
        {"label": ["1"]},
    ),
    "tokens": ({"a.npz": encode_npz(input_ids=np.eye(9, dtype=int), labels=np.arange(9) % 2)}, {}),
    "resized images": (IMAGES, {"shape": (4, 4)}),
    "encoded images": (IMAGES, {"short_side": 4}),
}


@pytest.fixture
def make_plan(add, tmp_path):
    """Infer a plan for a source, apply `edit` to its JSON, and load the result."""

    def make_plan(source, edit=lambda _: None, **options):
        plan, _ = plan_files([add.write_source(source)], IngestOptions(**options))
        values = plan.model_dump(mode="json")
        edit(values)
        (tmp_path / "plan.json").write_text(json.dumps(values))
        return load_plan(tmp_path / "plan.json")

    return make_plan


@pytest.mark.parametrize(("source", "options"), SOURCES.values(), ids=SOURCES)
def test_saved_plan_reproduces_dataset_without_inference(
    add, make_plan, monkeypatch, source, options
):
    expected, plan = add(source, **options), make_plan(source, **options)
    monkeypatch.delattr("batchwell_service.ingest.pipeline.infer_plan")
    monkeypatch.delattr("batchwell_service.readers.delimited.detect_table_format")
    assert add(source, plan=plan).info == expected.info


def test_edited_plan_changes_columns_classes_and_splits(add, make_plan):
    def edit(plan):
        del plan["inputs"]["columns"][1:]
        plan["fields"]["y"]["classes"] = ["y", "x"]
        plan["splits"] |= {"val": 0.5, "test": None}
        plan["parsing"]["tables"]["data.csv"]["first_data_line"] += 20

    dataset = add(TABLE, plan=make_plan(TABLE, edit))
    assert (read_x(dataset)[:2].tolist(), read_y(dataset)[:2].tolist()) == (
        [[20.5], [21.5]],
        [1, 0],
    )
    assert count_split_rows(dataset) == {"train": 20, "val": 20}


def test_plan_applies_to_other_file_of_same_format(add, make_plan, expect_error):
    plan = make_plan(TABLE)
    assert add({"new.csv": TABLE + "60;1 m;red;s1;1;x\n"}, plan=plan).row_count == 61
    assert "'z' is none of the classes" in expect_error(TABLE + "60;1 m;red;s1;1;z\n", plan=plan)


def test_flags_are_refused_with_plan(make_plan, expect_error):
    message = expect_error(TABLE, code="bad_option", plan=make_plan(TABLE), seed=1)
    assert "--seed has no effect with --plan" in message


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda plan: plan["splits"].update(vall=0.2), "splits.vall"),
        (lambda plan: plan["inputs"]["columns"][0].update(units="m"), "inputs.columns.0.units"),
        (lambda plan: plan["splits"].update(val=2), "below 1"),
        (lambda plan: plan["fields"]["x"].update(dtype="real"), "dtype real"),
        (lambda plan: plan["roles"].update(y="other"), "refers to no field"),
        (lambda plan: plan.update(format=2), "format"),
        (lambda plan: plan.clear(), "required"),
    ],
)
def test_invalid_plan_is_error(make_plan, edit, expected):
    with pytest.raises(BatchwellError, match=expected):
        make_plan(TABLE, edit)
