"""`batchwell add`."""

import os
import re
from pathlib import Path
from shlex import quote
from typing import Annotated, Any, Literal

from typer import Argument, Option

from batchwell._core.errors import BatchwellError, format_suggestion
from batchwell._encoding.cells import parse_number_candidates
from batchwell_service.builtin import BUILTINS, EMBEDDED, obtain_builtin
from batchwell_service.cli.common import DataDir, load_store_settings, print_message
from batchwell_service.cli.summary import format_summary
from batchwell_service.ingest.options import IngestOptions
from batchwell_service.settings import Settings
from batchwell_service.storage.store import Store, check_name


def _make_option(help_text: str, metavar: str = "COLUMN", *names: str) -> Any:
    return Option(*names, help=help_text, metavar=metavar)


def _make_switch(names: str, help_text: str) -> Any:
    return Option(names, help=help_text)


def add(
    name: Annotated[str, Argument(help="A name for your data, or a built-in dataset.")],
    paths: Annotated[list[Path] | None, Argument(help="Files, directories or archives.")] = None,
    label: Annotated[
        list[str] | None, _make_option("By name, or index from 0. Several: A,B,C.")
    ] = None,
    no_label: Annotated[bool, _make_switch("--no-label", "The data has no labels.")] = False,
    regression: Annotated[
        bool | None, _make_switch("--regression/--classes", "The label is a number, or a class.")
    ] = None,
    multi_label: Annotated[
        bool, _make_switch("--multi-label", "Each label column is 0 or 1 independently.")
    ] = False,
    field: Annotated[
        list[str] | None, _make_option("Keep this as a field of its own (raw).", "NAME[:KIND]")
    ] = None,
    weight: Annotated[str | None, _make_option("This is each row's weight.")] = None,
    id_column: Annotated[
        str | None, _make_option("This identifies a row.", "COLUMN", "--id")
    ] = None,
    drop: Annotated[list[str] | None, _make_option("Leave this out. Several: A,B.")] = None,
    keep: Annotated[list[str] | None, _make_option("Use this as a feature.")] = None,
    categorical: Annotated[list[str] | None, _make_option("One-hot encode this.")] = None,
    shape: Annotated[str | None, _make_option("Of a row. Images are resized.", "H,W[,C]")] = None,
    dtype: Annotated[str | None, _make_option("Of raw bytes in a TFRecord file.", "DTYPE")] = None,
    keep_encoded: Annotated[
        bool, _make_switch("--keep-encoded", "Store image files without decoding them.")
    ] = False,
    short_side: Annotated[
        int | None, _make_option("Shrink larger images to this, and store them as JPEG.", "N")
    ] = None,
    skip_unreadable: Annotated[
        bool, _make_switch("--skip-unreadable", "Leave out damaged image files.")
    ] = False,
    missing: Annotated[list[str] | None, _make_option("This means 'missing'.", "VALUE")] = None,
    not_missing: Annotated[
        list[str] | None, _make_option("This, such as NA, is a name.", "VALUE")
    ] = None,
    decimal: Annotated[
        Literal[".", ","] | None, _make_option("The decimal separator.", ".|,")
    ] = None,
    header: Annotated[
        bool | None, _make_switch("--header/--no-header", "The first row names the columns.")
    ] = None,
    encoding: Annotated[
        str | None, _make_option("Of text tables (UTF-8), such as cp1252.", "NAME")
    ] = None,
    keep_spellings: Annotated[
        bool, _make_switch("--keep-spellings", "Treat 'Cat' and 'cat' as two names.")
    ] = False,
    val: Annotated[str | None, _make_option("The share for val (0.1).", "SHARE")] = None,
    test: Annotated[str | None, _make_option("The share for test (0.1).", "SHARE")] = None,
    seed: Annotated[int | None, _make_option("Of the splits (0).", "N")] = None,
    group: Annotated[
        list[str] | None, _make_option("Keep rows with the same value in one split.")
    ] = None,
    resplit: Annotated[bool, _make_switch("--resplit", "Ignore the given splits.")] = False,
    keep_order: Annotated[
        bool, _make_switch("--keep-order", "Keep the source's row order in each split.")
    ] = False,
    split: Annotated[
        str | None, _make_option("Put every labelled row in this split.", "NAME")
    ] = None,
    like: Annotated[
        str | None, _make_option("Use this dataset's columns, classes and statistics.", "NAME")
    ] = None,
    dry_run: Annotated[
        bool, _make_switch("--dry-run", "Print the plan as JSON, and store nothing.")
    ] = False,
    plan: Annotated[
        Path | None, _make_option("Apply this plan, with no inference.", "FILE")
    ] = None,
    replace: Annotated[bool, _make_switch("--replace", "Replace a dataset of this name.")] = False,
    url: Annotated[
        str | None, _make_option("Upload to this server, with BATCHWELL_WRITE_TOKEN.", "URL")
    ] = None,
    data_dir: DataDir = None,
) -> None:
    """Store your own data, or a built-in dataset. Prints what was decided."""
    options = IngestOptions(
        label=tuple(label or ()),
        no_label=no_label,
        regression=regression,
        multi_label=multi_label,
        fields=tuple(field or ()),
        weight=weight,
        id=id_column,
        drop=tuple(drop or ()),
        keep=tuple(keep or ()),
        categorical=tuple(categorical or ()),
        missing=_split_values(missing or [], decimal),
        not_missing=_split_values(not_missing or [], decimal),
        decimal=decimal,
        header=header,
        encoding=encoding,
        keep_spellings=keep_spellings,
        shape=None if shape is None else _parse_shape(shape),
        dtype=dtype,
        keep_encoded=keep_encoded,
        short_side=short_side,
        skip_unreadable=skip_unreadable,
        split=split,
        group=tuple(group or ()),
        resplit=resplit,
        keep_order=keep_order,
        val=None if val is None else _parse_share(val),
        test=None if test is None else _parse_share(test),
        seed=seed,
    )
    paths = paths or []
    _check_paths(name, paths, options)
    check_name(name)
    if name in BUILTINS:
        if like or plan or dry_run or url or options != IngestOptions():
            raise BatchwellError(
                f"{name!r} always means the built-in data as published, so it takes no flags for "
                f"reading. Use another name for your own version, such as my_{name}."
            )
        _add_builtin(name, paths, load_store_settings(data_dir), replace)
        return

    # Imported here because DuckDB would slow the start of every other command.
    from batchwell_service.cli.add_files import AddRequest, run_add_request

    request = AddRequest(name, paths, options, like, plan, replace, data_dir, url)
    run_add_request(request, dry_run=dry_run)


def _add_builtin(name: str, paths: list[Path], settings: Settings, replace: bool) -> None:
    store = Store(settings.data_dir)
    if not replace:
        store.check_absent(name)
    dataset = obtain_builtin(name, paths, settings, progress=True)
    if name in EMBEDDED:
        print_message(f"{name} comes with batchwell and is always served.")
        return
    store.save(dataset, replace=replace)
    print_message(format_summary(f"Added {name}.", dataset.info, []))


def _check_paths(name: str, paths: list[Path], options: IngestOptions) -> None:
    if not paths and name not in BUILTINS:
        if Path(name).exists():
            raise BatchwellError(f"Give the dataset a name first: batchwell add NAME {quote(name)}")
        raise BatchwellError(
            f"{name!r} is no built-in dataset. {format_suggestion(name, BUILTINS)} "
            f"For your own data, give its files: batchwell add {name} PATH"
        )
    column_flags = [
        options.label,
        options.drop,
        options.keep,
        options.categorical,
        options.group,
        options.fields,
    ]
    # In `--drop a b`, the b arrives as one more path.
    for path in paths[1:] if any(column_flags) else []:
        if str(path) == path.stem and not os.path.lexists(path):
            raise BatchwellError(
                f"{str(path)!r} is no file or directory. If it is a column, a flag takes several "
                "with commas (--drop a,b), and a name with spaces in quotes."
            )


def _split_values(arguments: list[str], decimal: str | None) -> tuple[str, ...]:
    """A comma separates values, unless a space follows it or it is the decimal separator."""
    values: list[str] = []
    for text in arguments:
        may_be_one_number = "," in text and parse_number_candidates(text)
        if may_be_one_number and decimal is None:
            raise BatchwellError(
                f"{text} may be one number or two. For two, repeat the flag for each. For one, "
                "pass --decimal , or write it without the comma."
            )
        values += [text] if may_be_one_number and decimal == "," else re.split(",(?! )", text)
    return tuple(values)


def _parse_share(text: str) -> float:
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise BatchwellError(
            f"--val and --test take a share such as 0.2 or 20%, not {text!r}."
        ) from None


def _parse_shape(text: str) -> tuple[int, ...]:
    try:
        return tuple(map(int, text.strip("() ").lower().replace("x", ",").split(",")))
    except ValueError:
        raise BatchwellError(f"--shape takes sizes such as 28,28,1, not {text!r}.") from None
