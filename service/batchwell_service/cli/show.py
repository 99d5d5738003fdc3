"""`batchwell show`."""

from typing import Annotated

from typer import Argument

from batchwell_service.cli.common import DataDir, load_store_settings, open_dataset
from batchwell_service.cli.remote import ServerUrl, create_client, parse_dataset_info


def show(
    name: Annotated[str, Argument(help="The dataset.")],
    url: ServerUrl = None,
    data_dir: DataDir = None,
) -> None:
    """Print a dataset's fields, splits, classes, statistics and leaks."""
    from batchwell_service.cli.overview import print_overview  # Rich is slow to import.

    if url:
        with create_client(url, data_dir) as client:
            info = parse_dataset_info(client.info(name))
    else:
        info = open_dataset(name, load_store_settings(data_dir)).info
    print_overview(info)
