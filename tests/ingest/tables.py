"""Generating text tables, and reading back what was stored."""

from tests.support import read_field


def make_table(header, format_row, row_count=30):
    """Return CSV text with the rows `format_row(0)`, `format_row(1)`, ... below any `header`."""
    lines = [format_row(index) for index in range(row_count)]
    return "\n".join([header, *lines] if header else lines) + "\n"


def read_x(dataset):
    return read_field(dataset, "x")


def read_y(dataset):
    return read_field(dataset, "y")


def count_split_rows(dataset):
    return {name: split.rows for name, split in dataset.info.splits.items()}
