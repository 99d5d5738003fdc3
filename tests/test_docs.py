"""Runs the Python blocks of the README and of each page of the docs, in order."""

import re
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^(<!-- not run -->\n)?```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
# How a block shows that it needs an optional library.
LIBRARY_PATTERNS = {
    "tensorflow": r"\b(tensorflow|keras|tf\.|to_tf|distribute\(|batchwell\.fit)",
    "torch": r"\b(to_)?torch\b",
    "jax": r"\bjax\b",
    "accelerate": r"\baccelerate\b",
    "lightning": r"\blightning\b",
    "torchdata": r"\btorchdata\b",
    "transformers": r"\btransformers\b",
    "pandas": r"\bpandas\b",
    "sklearn": r"\bsklearn\b",
}


def extract_blocks(page):
    """Each block to run, after as many blank lines as make a traceback show the page's lines."""
    text = page.read_text(encoding="utf-8")
    found = (match for match in BLOCK.finditer(text) if not match[1])
    return ["\n" * text.count("\n", 0, match.start(2)) + match[2] for match in found]


def find_missing_libraries(code):
    return {
        name
        for name, pattern in LIBRARY_PATTERNS.items()
        if re.search(pattern, code) and not find_spec(name)
    }


PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if extract_blocks(page)
]


@pytest.mark.filterwarnings("ignore:os.fork")  # From JAX, which no forked worker calls.
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_python_blocks_run(page, server, tmp_path, monkeypatch):
    monkeypatch.setenv("BATCHWELL_URL", server.url)
    monkeypatch.chdir(tmp_path)
    names, skipped = {"__name__": "__main__"}, set()
    for code in extract_blocks(page):
        if missing := find_missing_libraries(code):
            skipped |= missing
            continue
        try:
            exec(compile(code, page, "exec"), names)
        except NameError:
            if not skipped:  # Otherwise it builds on a block that was left out.
                raise
    if skipped:
        pytest.skip(f"some blocks need {', '.join(sorted(skipped))}")
