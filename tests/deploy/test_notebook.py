import re
from pathlib import Path

import pytest

from tests.support import require_module

pytestmark = pytest.mark.slow

NOTEBOOK_PATH = Path(__file__).parents[2] / "examples/publish_and_reproduce.ipynb"


def test_notebook_trains_replaces_and_reproduces(tmp_path, monkeypatch):
    for module in ("ipykernel", "pandas"):
        require_module(module)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = require_module("nbformat").read(NOTEBOOK_PATH, as_version=4)
    require_module("nbclient").execute(notebook, cwd=tmp_path)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    printed_text = "".join(output.get("text", "") for output in outputs)
    first, second, reproduced = re.findall(r"Version (\w+): test accuracy (\S+)", printed_text)
    assert first == reproduced != second
    assert float(first[1]) > 0.85
    assert "Equals the first model: True\nEquals the second model: False" in printed_text
    # The stream and the list of versions.
    assert sum("text/html" in output.get("data", {}) for output in outputs) == 2
