"""Rendering notes, and the documentation of the inference rules."""

import re
from pathlib import Path

from batchwell._core.notes import Note, format_note

ROOT = Path(__file__).parents[2]


def read_source_code():
    paths = [*ROOT.glob("client/**/*.py"), *ROOT.glob("service/**/*.py")]
    return "\n".join(path.read_text(encoding="utf-8") for path in paths)


def test_note_names_its_column_and_flag():
    text = format_note(Note("one_hot", "island", {"count": 3}))
    assert text == "One-hot encoded 'island': 3 categories (--drop)."


def test_long_list_is_abbreviated():
    note = Note("skipped_lines", details={"file": "{a}.csv", "lines": list(range(1, 13))})
    assert format_note(note).startswith(
        "{a}.csv: skipped line 1, 2, 3, 4, 5, 6, 7, 8, 9, 10 and 2 more"
    )


def test_every_emitted_code_has_template_and_every_template_is_used():
    source_code = read_source_code()
    emitted = set(re.findall(r'\bNote\(\s*"(\w+)"', source_code))
    assert emitted == set(re.findall(r'"(\w+)": _Template', source_code))


def test_every_documented_rule_is_function():
    lines = (ROOT / "docs/inference.md").read_text(encoding="utf-8").splitlines()
    function_cells = [line.split("|")[2] for line in lines if line.startswith("|")]
    documented = set(re.findall(r"`(\w+)`", " ".join(function_cells)))
    assert documented
    assert documented <= set(re.findall(r"def (\w+)\(", read_source_code()))
