"""The output of `batchwell show`."""

from collections.abc import Iterable, Iterator

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from batchwell._core.info import DatasetInfo
from batchwell._core.schema import ROLE_NAMES, Stats
from batchwell_service.cli.common import (
    describe_label,
    format_leak_report,
    format_row_type,
    strip_control_characters,
)

MAX_TABLE_ROWS = 40
MAX_NAME_WIDTH = 32
BAR_WIDTH = 24


def print_overview(info: DatasetInfo) -> None:
    console = Console(highlight=False)
    console.print(_create_text(info.name, "bold"))
    console.print(_create_text(f"Fingerprint {info.fingerprint}"))
    console.print(_create_text(_format_label_line(info)))
    console.print(_create_text(f"Source: {'. '.join(filter(None, [info.source, info.licence]))}"))
    for title, renderables in _iter_sections(info):
        console.print()
        console.print(_create_text(title, "bold"))
        for renderable in renderables:
            console.print(Padding(renderable, (0, 0, 0, 2), expand=False))


def _iter_sections(info: DatasetInfo) -> Iterator[tuple[str, Iterable[RenderableType]]]:
    yield "Fields", [_render_fields(info)]
    yield "Splits", [_render_splits(info)]
    if info.classes:
        yield "Classes", _render_classes(info, info.classes)
    for name, field in info.fields.items():
        if field.stats:
            title = f"Statistics of {name} for normalizing, in stored units"
            yield title, _render_statistics(field.stats, _list_column_names(info, name))
    yield "Leak report", map(_create_text, format_leak_report(info))


def _format_label_line(info: DatasetInfo) -> str:
    if not info.inputs.label:
        return describe_label(info).capitalize()
    return f"Label {', '.join(map(repr, info.inputs.label))}: {describe_label(info)}"


def _render_fields(info: DatasetInfo) -> Table:
    table = Table("", "role", "kind", "each row", box=None, pad_edge=False, header_style="dim")
    for name, field in info.fields.items():
        roles = [role for role in ROLE_NAMES if info.resolve_name(role) == name]
        row_type = _create_text(format_row_type(field, " x "))
        table.add_row(_create_name(name), ", ".join(roles), field.kind, row_type)
    return table


def _render_splits(info: DatasetInfo) -> Table:
    table = _create_numeric_table("rows", "share")
    row_count = sum(split.rows for split in info.splits.values())
    for name, split in info.splits.items():
        table.add_row(_create_name(name), f"{split.rows:,}", f"{split.rows / row_count:.0%}")
    return table


def _render_classes(info: DatasetInfo, classes: list[str]) -> Iterator[RenderableType]:
    """Render the counts per split, and a bar for their sum. With many classes, only the largest."""
    counts = {name: split.class_counts for name, split in info.splits.items() if split.class_counts}
    counts_by_class = list(zip(*counts.values(), strict=True))
    totals = list(map(sum, counts_by_class))
    class_numbers = list(range(len(classes)))
    if len(classes) > MAX_TABLE_ROWS:
        class_numbers.sort(key=lambda number: -totals[number])

    table, max_total = _create_numeric_table(*counts, ""), max(1, *totals)
    for number in class_numbers[:MAX_TABLE_ROWS]:
        bar = ProgressBar(
            max_total, totals[number], BAR_WIDTH, complete_style="cyan", finished_style="cyan"
        )
        cells = [f"{count:,}" for count in counts_by_class[number]]
        table.add_row(_create_name(classes[number]), *cells, bar)
    yield table
    yield from _render_omitted_count(len(classes), "classes, none of them larger")


def _list_column_names(info: DatasetInfo, name: str) -> list[str]:
    """Return a name for each entry of a field's last axis."""
    if info.features and name == info.roles.x:
        return info.features
    shape = info.fields[name].shape
    prefix = name if len(shape) == 1 else "channel "
    return [f"{prefix}{number}" for number in range(shape[-1])]


def _render_statistics(stats: Stats, column_names: list[str]) -> Iterator[RenderableType]:
    table = _create_numeric_table("mean", "std", "min", "max")
    for number, column_name in enumerate(column_names[:MAX_TABLE_ROWS]):
        cells = [f"{row[number]:.5g}" for row in (stats.mean, stats.std, stats.min, stats.max)]
        table.add_row(_create_name(column_name), *cells)
    yield table
    yield from _render_omitted_count(len(column_names), "columns")


def _render_omitted_count(total_count: int, noun: str) -> Iterator[Text]:
    if total_count > MAX_TABLE_ROWS:
        yield Text(f"and {total_count - MAX_TABLE_ROWS:,} more {noun}", "dim")


def _create_numeric_table(*headers: str) -> Table:
    """Return a table with a column of names, and a right-aligned column for each header."""
    table = Table("", box=None, pad_edge=False, header_style="dim")
    for header in headers:
        table.add_column(_create_text(header), justify="right", no_wrap=bool(header))
    return table


def _create_name(name: str) -> Text:
    text = _create_text(name)
    text.truncate(MAX_NAME_WIDTH, overflow="ellipsis")
    return text


def _create_text(text: str, style: str = "") -> Text:
    """Return one line that is interpreted neither as markup nor as terminal escape sequences."""
    return Text(strip_control_characters(" ".join(text.split())), style)
