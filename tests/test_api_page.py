"""docs/api.md is generated from the public docstrings."""

from docs.generate_api import PAGE_PATH, render_page


def test_api_page_matches_docstrings():
    actual = PAGE_PATH.read_text(encoding="utf-8")
    assert actual == render_page(), "docs/api.md is outdated. Run `python docs/generate_api.py`."
