"""The report that `add` and `serve` print after reading a dataset."""

from collections.abc import Sequence

from batchwell._core.info import DatasetInfo
from batchwell._core.notes import Note, format_list, format_note
from batchwell_service.cli.common import (
    describe_label,
    format_count,
    format_leak_report,
    format_row_type,
)


def format_summary(title: str, info: DatasetInfo, notes: Sequence[Note]) -> str:
    lines = [_format_splits(info), *_format_fields(info), _format_label(info)]
    lines += format_notes(notes)
    return "\n".join(
        [title, *_indent_lines(lines), "Leak report:", *_indent_lines(format_leak_report(info))]
    )


def format_notes(notes: Sequence[Note]) -> list[str]:
    lines = list(map(format_note, notes))
    if any(note.flag for note in notes):
        lines.append("To decide otherwise, run `batchwell add` with a flag shown in parentheses.")
    return lines


def _format_splits(info: DatasetInfo) -> str:
    row_count = sum(split.rows for split in info.splits.values())
    splits = ", ".join(f"{name} {split.rows:,}" for name, split in info.splits.items())
    return f"{format_count(row_count, 'row')}: {splits}"


def _format_fields(info: DatasetInfo) -> list[str]:
    lines = []
    for name, field in info.fields.items():
        if name == info.roles.x and info.features:
            feature_count = format_count(len(info.features), "feature")
            lines.append(f"{feature_count}, {field.dtype}: {format_list(info.features)}")
        elif name != info.roles.y or field.shape:
            lines.append(f"Field {name!r} ({field.kind}): {format_row_type(field, ' x ')}")
    return lines


def _format_label(info: DatasetInfo) -> str:
    description = describe_label(info)
    if not info.inputs.label and not info.classes:
        return description.capitalize()
    if info.classes:
        description += f": {format_list(info.classes)}"
    names = format_list(list(map(repr, info.inputs.label)))
    return f"Label {names}: {description}" if names else description


def _indent_lines(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]
