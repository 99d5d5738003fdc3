"""Adding a received upload to the store, through the pipeline of a local `batchwell add`."""

from collections.abc import Callable
from dataclasses import replace
from threading import Semaphore
from typing import Any

import numpy as np
from pydantic import ValidationError

from batchwell._core import wire
from batchwell._core.errors import BatchwellError, format_suggestion
from batchwell._core.upload import UploadHeader
from batchwell_service.builtin import BUILTINS
from batchwell_service.ingest.options import IngestOptions
from batchwell_service.ingest.pipeline import ingest_parts
from batchwell_service.ingest.plan import IngestPlan
from batchwell_service.ingest.read_options import make_read_options, reject_unused_read_flags
from batchwell_service.readers.array_conversion import to_feature_rows
from batchwell_service.readers.image_loading import load_images
from batchwell_service.readers.options import ReadOptions
from batchwell_service.readers.part import Part
from batchwell_service.readers.roles import assign_roles, expand_single_list, find_x_key
from batchwell_service.server.catalog import Catalog
from batchwell_service.server.queries import UploadQuery
from batchwell_service.server.uploads.body import check_upload_size
from batchwell_service.server.uploads.receiver import (
    UploadReceiver,
    create_upload_error,
    describe_validation_error,
)
from batchwell_service.storage.store import check_name
from batchwell_service.storage.writer import translate_write_errors

MAX_CONCURRENT_BUILDS = 2

_build_semaphore = Semaphore(MAX_CONCURRENT_BUILDS)


def ingest_upload(
    catalog: Catalog,
    name: str,
    query: UploadQuery,
    body: wire.Body,
    max_bytes: int,
    on_received: Callable[[], object],
) -> dict[str, Any] | None:
    """Return the new dataset's info with `notes`, or None if the query only asks for validation."""
    _check_target(catalog, name, query)
    receiver = UploadReceiver(body)
    header = receiver.read_header()
    check_upload_size(header.byte_count, max_bytes)
    options, plan = _parse_options(header.options), _parse_plan(header.plan)
    like = None if header.like is None else catalog.get(header.like)
    if query.validate_only:
        return None

    with catalog.store.create_temporary_directory() as directory, translate_write_errors():
        parts = receiver.read_parts(header, directory / "upload")
        on_received()
        with _build_semaphore:
            if header.is_from_files:
                parts = _verify_images(parts, header)
            else:
                read_options = make_read_options(options, plan or (like.info if like else None))
                parts = [_assign_roles(part, options, read_options) for part in parts]
                parts = load_images(parts, read_options)
                reject_unused_read_flags(parts, options)
            info, notes = ingest_parts(
                name,
                parts,
                options,
                catalog.store,
                source=header.source,
                like=like,
                plan=plan,
                replace=query.adds_version,
            )
    return info.model_dump(mode="json") | {"notes": notes}


def _check_target(catalog: Catalog, name: str, query: UploadQuery) -> None:
    check_name(name)
    if name in BUILTINS:
        raise BatchwellError(
            f"{name!r} is a built-in dataset. Use another name, such as my_{name}."
        )
    catalog.check_writable(name)
    if name in catalog.store and not query.adds_version:
        raise BatchwellError(
            f"A dataset named {name!r} exists. To add a version, pass replace=True or --replace.",
            "dataset_exists",
        )


def _parse_options(values: dict[str, Any]) -> IngestOptions:
    for name in values.keys() - IngestOptions.model_fields.keys():
        suggestion = format_suggestion(name, IngestOptions.model_fields)
        raise BatchwellError(f"Unknown option {name[:100]!r}. {suggestion}")
    try:
        return IngestOptions.model_validate(values)
    except ValidationError as error:
        raise BatchwellError(f"Bad option {describe_validation_error(error)}.") from None


def _parse_plan(values: dict[str, Any] | None) -> IngestPlan | None:
    try:
        return None if values is None else IngestPlan.model_validate(values)
    except ValidationError as error:
        raise create_upload_error(f"plan.{describe_validation_error(error)}") from None


def _assign_roles(part: Part, options: IngestOptions, read_options: ReadOptions) -> Part:
    """Find x, the masks and the label among a part's arrays, as the readers do for a file."""
    if not any(name in part.arrays for name in (options.x, *options.label)):
        part = expand_single_list(part, read_options)
    inputs = {name: array for name, array in part.arrays.items() if name not in options.label}
    x_name = find_x_key(inputs, replace(read_options, x_name=options.x))
    if x_name is not None and isinstance(x := inputs[x_name], np.ndarray):
        part = replace(part, arrays=part.arrays | {x_name: to_feature_rows(x, repr(x_name))})
    if len(inputs) == len(part.arrays):
        return assign_roles(part, replace(read_options, x_name=options.x))

    # The label is an array, which `assign_roles` must not take for x.
    if x_name is None:
        return part
    field_names = read_options.field_names
    if options.multi_label or options.regression:  # Such a label is never decoded as one-hot.
        field_names = [*field_names, *options.label]
    return assign_roles(part, replace(read_options, x_name=x_name, field_names=field_names))


def _verify_images(parts: list[Part], header: UploadHeader) -> list[Part]:
    """The client has converted its image files, but only decoding shows that they are intact."""
    images = [array for part in header.parts for array in part.arrays if array.type == "images"]
    if not images:
        return parts
    channels = max(array.channels or 0 for array in images) or None
    return load_images(parts, ReadOptions(keep_encoded=True, channels=channels))
