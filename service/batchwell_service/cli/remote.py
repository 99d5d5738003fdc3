"""The `--url` option, with which a command queries a server instead of the local store."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import ValidationError
from typer import Option

from batchwell import BatchwellError, Client
from batchwell._core import wire
from batchwell._core.info import DatasetInfo, Status

ServerUrl = Annotated[
    str | None, Option(help="Query this server, with BATCHWELL_TOKEN, instead of the store.")
]


def create_client(url: str, data_dir: Path | None) -> Client:
    if data_dir:
        raise BatchwellError("Give --url for a server or --data-dir for a store, not both.")
    return Client(url, retry_for=0)


def parse_status(document: dict[str, Any]) -> Status:
    """Return a `DatasetInfo` if the dataset is ready, and otherwise only its `Status`."""
    try:
        status = Status.model_validate(document)
        return DatasetInfo.model_validate(document) if status.status == "ready" else status
    except ValidationError as error:
        raise wire.create_malformed_error("it does not describe a dataset") from error


def parse_dataset_info(document: dict[str, Any]) -> DatasetInfo:
    status = parse_status(document)
    if isinstance(status, DatasetInfo):
        return status
    raise BatchwellError(
        f"{status.name} is {status.status}. {status.detail}", "dataset_unavailable"
    )
