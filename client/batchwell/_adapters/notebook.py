"""What a notebook displays for a stream and for one of its batches."""

import csv
import io
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from html import escape

from batchwell._streaming.stream import Stream

MAX_LISTED_CLASSES = 20


@dataclass(frozen=True)
class BatchImage:
    """A picture of one batch, which IPython displays inline.

    Attributes:
        png: The bytes of the PNG file.
        url: The URL from which it was fetched.
    """

    png: bytes
    url: str

    def __repr__(self) -> str:
        return f"<PNG of {self.url}>"

    def _repr_png_(self) -> bytes:
        return self.png


@dataclass(frozen=True)
class BatchTable:
    """One batch of a dataset without images, which IPython displays as a table.

    Attributes:
        csv: The rows as CSV, after a header.
        url: The URL from which they were fetched.
    """

    csv: str
    url: str

    def __repr__(self) -> str:
        return self.csv

    def _repr_html_(self) -> str:
        header, *rows = csv.reader(io.StringIO(self.csv))
        body = "".join(_format_row(row, "td") for row in rows)
        return _format_html_table(_format_row(header, "th"), body)


def fetch_batch_view(stream: Stream, query: Mapping[str, str]) -> BatchImage | BatchTable:
    source = stream.source
    has_pixels = any(field.kind in ("image", "mask") for field in source.info.fields.values())
    query = {**query, "format": "png" if has_pixels else "csv"}
    content, url = source.fetch_bytes("batch", query), source.get_url("batch", query)
    return BatchImage(content, url) if has_pixels else BatchTable(content.decode(), url)


def format_stream_html(stream: Stream) -> str:
    source = stream.source
    rows = [
        ("rows", f"{stream.row_count:,}"),
        ("batches", f"{stream.steps_per_epoch:,} of {stream.batch_size:,} rows per epoch"),
    ]
    keys = source.structure.keys or source.structure.fields
    for key, spec in zip(keys, source.specs, strict=True):
        rows.append((f"field {key}", f"{spec.dtype} {(stream.batch_size, *spec.shape)}"))
    if source.transform is not None:
        rows.append(("transform", getattr(source.transform, "__name__", repr(source.transform))))
    if classes := source.info.classes:
        rows.append(("classes", _format_classes(classes)))
    for name, value in stream.options.to_query().items():
        if name not in ("split", "batch_size", "epoch", "start"):
            rows.append((name, value))
    return _format_table(f"Batches of {source.name}, {stream.options.split}", rows)


def _format_classes(classes: list[str]) -> str:
    listed = ", ".join(classes[:MAX_LISTED_CLASSES])
    unlisted_count = len(classes) - MAX_LISTED_CLASSES
    return f"{listed} and {unlisted_count:,} more" if unlisted_count > 0 else listed


def _format_table(title: str, rows: Iterable[tuple[str, str]]) -> str:
    style = 'style="text-align: left"'
    body = "".join(
        f"<tr><th {style}>{escape(name)}</th><td {style}>{escape(value)}</td></tr>"
        for name, value in rows
    )
    header = f'<tr><th colspan="2" {style}>{escape(title)}</th></tr>'
    return _format_html_table(header, body)


def _format_row(cells: Iterable[str], tag: str) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"


def _format_html_table(header: str, body: str) -> str:
    # These classes keep MathJax from typesetting a name that contains two dollar signs.
    classes = "tex2jax_ignore mathjax_ignore"
    return f'<table class="{classes}"><thead>{header}</thead><tbody>{body}</tbody></table>'
