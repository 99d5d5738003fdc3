"""The `batchwell` command."""

import sys
from collections.abc import Callable
from io import TextIOWrapper
from typing import Annotated

import typer

from batchwell import BatchwellError, __version__
from batchwell_service.cli.add import add
from batchwell_service.cli.cache import manage_cache
from batchwell_service.cli.common import print_message
from batchwell_service.cli.demo import demo
from batchwell_service.cli.export import export
from batchwell_service.cli.serve import serve
from batchwell_service.cli.show import show
from batchwell_service.cli.stored import (
    list_datasets,
    list_versions,
    prune_versions,
    remove_datasets,
)

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Rich's help shows each switch as if it took a value.
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
COMMANDS: dict[str, Callable[..., None]] = {
    "serve": serve,
    "add": add,
    "ls": list_datasets,
    "show": show,
    "versions": list_versions,
    "prune": prune_versions,
    "rm": remove_datasets,
    "export": export,
    "cache": manage_cache,
    "demo": demo,
}
for command_name, function in COMMANDS.items():
    app.command(command_name)(function)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print_message(f"batchwell {__version__}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Serve shuffled batches of MNIST, CIFAR, Iris or your own data."""


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):  # A pipe's encoding may lack some characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="batchwell")
    except BatchwellError as error:
        print_message(f"Error: {error}", error=True)
        sys.exit(1)
