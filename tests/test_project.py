"""The project's shape: import costs, public names, and a manual that covers them."""

import inspect
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest
import typer

import batchwell
from batchwell._core.errors import Code
from batchwell_service.cli import app
from batchwell_service.server.problems import STATUS_BY_CODE
from batchwell_service.server.queries import BatchQuery, StreamQuery
from batchwell_service.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]
MANUAL = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
REFERENCE = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
ML_FRAMEWORKS = {"tensorflow", "keras", "torch", "jax"}
WEB_FRAMEWORKS = {"fastapi", "starlette", "uvicorn"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("modules", "also_forbidden"),
    [("batchwell", WEB_FRAMEWORKS), ("batchwell_service.cli, batchwell_service.server.app", set())],
)
def test_import_loads_no_heavy_library(modules, also_forbidden):
    program = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not set(loaded) & {*also_forbidden, *ML_FRAMEWORKS, "PIL", "duckdb", "numba"}


def test_public_names():
    expected = "Batches BatchwellError Client Preprocessor Reader fit start_server"
    assert batchwell.__all__ == expected.split()


def test_h5py_is_not_pinned():
    """TensorFlow needs different releases of it on different Python versions."""
    assert "h5py==" not in (ROOT / "constraints.txt").read_text(encoding="utf-8")
    assert "--no-emit-package h5py" in (ROOT / "Makefile").read_text(encoding="utf-8")


def test_every_public_name_is_documented(client):
    train = client.batches("iris")
    for instance in (client, train, train.reader()):
        public = [name for name in dir(instance) if not name.startswith("_")]
        assert [name for name in public if f".{name}" not in MANUAL] == []
    arguments = inspect.signature(batchwell.Client).parameters
    assert [name for name in arguments if name not in REFERENCE] == []


def test_every_option_and_error_is_in_the_reference():
    names = [*BatchQuery.model_fields, *StreamQuery.model_fields, "fields", "cache"]
    assert [name for name in [*names, *get_args(Code)] if f"`{name}`" not in REFERENCE] == []
    for code, status in STATUS_BY_CODE.items():
        assert re.search(rf"`{code}`[^|]*\| {status} \|", REFERENCE), code


def test_every_setting_and_flag_is_documented():
    source = "".join(file.read_text(encoding="utf-8") for file in ROOT.glob("client/**/*.py"))
    variables = {f"BATCHWELL_{name.upper()}" for name in Settings.model_fields}
    variables |= set(re.findall(r"BATCHWELL_[A-Z_]+", source))
    assert {name for name in variables if f"`{name}`" not in REFERENCE} == set()
    for name, command in typer.main.get_command(app).commands.items():
        assert f"batchwell {name}" in REFERENCE
        flags = [flag for param in command.params for flag in param.opts + param.secondary_opts]
        assert [flag for flag in flags if flag.startswith("--") and flag not in MANUAL] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.slow
def test_version_flag_prints_version():
    command = [sys.executable, "-m", "batchwell_service", "--version"]
    assert subprocess.check_output(command, text=True) == f"batchwell {batchwell.__version__}\n"
