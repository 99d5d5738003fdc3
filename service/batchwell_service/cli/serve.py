"""`batchwell serve`."""

import re
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from batchwell._core.errors import BatchwellError, format_suggestion
from batchwell_service.builtin import BUILTINS
from batchwell_service.cli.common import DataDir, load_settings, print_message
from batchwell_service.cli.summary import format_summary
from batchwell_service.server.child_processes import RunConfig, exit_on_termination_signals
from batchwell_service.server.run_directory import create_run_directory
from batchwell_service.server.runner import check_data_directory, run_server
from batchwell_service.settings import PUBLIC_ONLY_HINT, Settings
from batchwell_service.storage.store import Store


def serve(
    datasets: Annotated[
        list[str] | None,
        Argument(help="Only these: names, or files to read for this run.", metavar="NAME|PATH"),
    ] = None,
    host: Annotated[str | None, Option(help="The address to listen on (127.0.0.1).")] = None,
    port: Annotated[int | None, Option(help="The port (8000); 0 picks a free one.")] = None,
    workers: Annotated[int | None, Option(help="Worker processes (1).")] = None,
    max_streams: Annotated[int | None, Option(help="Open streams per worker (1,024).")] = None,
    max_upload_bytes: Annotated[int | None, Option(help="Size of one upload (16 GiB).")] = None,
    tls_cert: Annotated[Path | None, Option(help="A PEM certificate, to serve HTTPS.")] = None,
    tls_key: Annotated[Path | None, Option(help="The certificate's private key.")] = None,
    root_path: Annotated[str | None, Option(help="The path prefix that a proxy strips.")] = None,
    log_json: Annotated[bool, Option("--log-json", help="Log one JSON object per line.")] = False,
    data_dir: DataDir = None,
) -> None:
    """Serve batches. By default of every stored dataset, while downloading mnist and cifar10."""
    settings = load_settings(
        host=host,
        port=port,
        workers=workers,
        max_streams=max_streams,
        max_upload_bytes=max_upload_bytes,
        tls_cert=tls_cert,
        tls_key=tls_key,
        root_path=root_path,
        log_json=log_json or None,
        data_dir=data_dir,
    )
    check_data_directory(settings.data_dir)
    names, paths_by_name = _resolve_arguments(datasets or [], settings)
    exit_on_termination_signals()
    with create_run_directory() as run_directory:
        for name, path in paths_by_name.items():
            _ingest_path(name, path, Store(run_directory))
        run_server(RunConfig(settings, run_directory, names, can_fork=not paths_by_name))


def _resolve_arguments(
    arguments: list[str], settings: Settings
) -> tuple[tuple[str, ...], dict[str, Path]]:
    """Return the names to serve, and the path of each one that is not stored or built in."""
    store = Store(settings.data_dir)
    known_names = [name for name in arguments if name in BUILTINS or name in store]
    names = []
    paths_by_name = {}
    for argument in arguments:
        if argument not in known_names and not Path(argument).exists():
            suggestion = format_suggestion(argument, [*BUILTINS, *store.list_names()])
            raise BatchwellError(f"{argument!r} is neither a dataset nor a path. {suggestion}")
        if settings.public_only and argument not in BUILTINS:
            raise BatchwellError(f"Cannot serve {argument!r}. {PUBLIC_ONLY_HINT}")
        if argument in known_names:
            names.append(argument)
            continue

        name = _derive_dataset_name(Path(argument))
        if name in paths_by_name or name in known_names:
            raise BatchwellError(
                f"Two datasets would both be served as {name!r}. Store {argument} under another "
                "name with `batchwell add`."
            )
        names.append(name)
        paths_by_name[name] = Path(argument)
    return tuple(names), paths_by_name


def _derive_dataset_name(path: Path) -> str:
    stem = path.resolve().name.lower().split(".")[0]
    name = re.sub(r"[^a-z0-9_-]+", "_", stem).strip("_-")[:60] or "data"
    return f"my_{name}" if name in BUILTINS else name  # Built-in names are reserved.


def _ingest_path(name: str, path: Path, store: Store) -> None:
    # These are slow to import, and most servers never need them.
    from batchwell_service.ingest.options import IngestOptions
    from batchwell_service.ingest.pipeline import ingest_files

    try:
        info, notes = ingest_files(name, [path], IngestOptions(), store)
    except BatchwellError as error:
        if "--" not in str(error):
            raise
        command = shlex.join(["batchwell", "add", name, str(path)])
        raise BatchwellError(
            f"{error}\nPass such flags to `{command}`, then serve {name}. `serve` reads each path "
            "as a separate dataset: for files that belong together, pass their directory.",
            error.code,
        ) from error
    print_message(format_summary(f"Serving {path} as {name}.", info, notes))
