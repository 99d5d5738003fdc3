"""Options, settings and output formatting that several commands use."""

import os
import re
from math import prod
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from batchwell._core.errors import BatchwellError, format_suggestion
from batchwell._core.info import DatasetInfo, Leaks
from batchwell._core.schema import FieldInfo
from batchwell_service.builtin import BUILTINS, EMBEDDED, load_embedded
from batchwell_service.settings import Settings
from batchwell_service.storage.dataset import Dataset
from batchwell_service.storage.history import check_fingerprint
from batchwell_service.storage.store import Store

DataDir = Annotated[
    Path | None, typer.Option(help="The store's directory. Also BATCHWELL_DATA_DIR.", metavar="DIR")
]
Fingerprint = Annotated[
    str | None, typer.Option(help="Of an earlier version; see `versions`.", metavar="HEX")
]

MAX_LISTED_CLASSES = 10


def load_settings(**flags: Any) -> Settings:
    """Return the settings. Flags that are not None override the environment."""
    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]  # Omit its input, which could be the token.
        reason = first["msg"].removeprefix("Value error, ")
        raise BatchwellError(f"BATCHWELL_{str(first['loc'][0]).upper()}: {reason}.") from None


def load_store_settings(data_dir: Path | None) -> Settings:
    """Return the settings, and warn a user with BATCHWELL_URL that the command is local."""
    if os.environ.get("BATCHWELL_URL"):
        print_message(
            "Using this machine's store. To use a server, pass --url.",
            error=True,
        )
    return load_settings(data_dir=data_dir)


def open_dataset(name: str, settings: Settings, fingerprint: str | None = None) -> Dataset:
    store = Store(settings.data_dir)
    if name in EMBEDDED:
        dataset = load_embedded(name)
        check_fingerprint(dataset.info, fingerprint)
        return dataset
    if name in store:
        return store.open(name, fingerprint)
    if name in BUILTINS:
        hint = f"Download it with `batchwell add {name}`."
    else:
        hint = format_suggestion(name, [*EMBEDDED, *store.list_names()])
    raise BatchwellError(f"No dataset named {name!r} is stored. {hint}", "unknown_dataset")


def strip_control_characters(text: str) -> str:
    """Replace the control characters that a terminal would interpret."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "\ufffd", text)


def print_message(text: str, *, error: bool = False) -> None:
    typer.echo(strip_control_characters(text), err=error)


def format_count(number: int, noun: str, plural_suffix: str = "s") -> str:
    return f"{number:,} {noun}{plural_suffix * (number != 1)}"


def format_row_type(field: FieldInfo, separator: str) -> str:
    """Return the shape and dtype of one row of a field, with `separator` between the sizes."""
    if field.encoded:
        return f"{field.kind} file"
    return f"{separator.join(map(str, field.shape))} {field.dtype}".lstrip()


def describe_label(info: DatasetInfo) -> str:
    y = info.find_field("y")
    if y is None:
        return "no label"
    if y.classes:
        return format_count(len(y.classes), "class", "es")
    if y.kind == "mask":
        return "mask"
    if y.shape:
        return format_count(prod(y.shape), "target")
    return "regression" if info.inputs.label or not y.has_missing else "no label"


def format_leak_report(info: DatasetInfo) -> list[str]:
    """Return a line for each finding, and a line that names the checks without findings."""
    leaks, passed_checks = info.leaks, []
    has_labels = describe_label(info) != "no label"
    lines = _format_leak_findings(leaks)
    if leaks.coincidental_rows:
        lines.append(f"Rows that equal another by chance, not checked: {leaks.coincidental_rows:,}")
    else:
        if not leaks.shared_rows:
            passed_checks.append("no identical rows across splits")
        if has_labels and not leaks.conflicting_rows:
            passed_checks.append("no identical rows with different labels")
    if info.inputs.group and not leaks.shared_rows:
        passed_checks.append("no group in two splits")
    if info.classes and not leaks.missing_classes:
        passed_checks.append("no class missing from a split")
    if passed_checks:
        lines.append(f"Checked: {', '.join(passed_checks)}.")
    return lines


def _format_leak_findings(leaks: Leaks) -> list[str]:
    """Return a line for each finding."""
    lines = []
    for pair, row_count in leaks.shared_rows.items():
        first, second = pair.split("/")
        lines.append(f"Rows of {second} that are also in {first}: {row_count:,}")
    if leaks.conflicting_rows:
        lines.append(f"Rows with an identical row of another label: {leaks.conflicting_rows:,}")
    for split, classes in leaks.missing_classes.items():
        names = ", ".join(f"'{name}'" for name in classes[:MAX_LISTED_CLASSES])
        if len(classes) > MAX_LISTED_CLASSES:
            names += f" and {len(classes) - MAX_LISTED_CLASSES:,} more"
        lines.append(f"Classes missing from {split}: {names}")
    return lines
