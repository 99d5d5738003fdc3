"""What `batchwell add` does with files: print their plan, store them, or upload them."""

import json
from dataclasses import dataclass
from pathlib import Path

from batchwell._core.errors import BatchwellError
from batchwell._core.info import DatasetInfo
from batchwell_service.cli.common import load_store_settings, open_dataset, print_message
from batchwell_service.cli.publish import publish_parts
from batchwell_service.cli.remote import create_client, parse_dataset_info
from batchwell_service.cli.summary import format_notes, format_summary
from batchwell_service.ingest import exported, pipeline
from batchwell_service.ingest.options import IngestOptions
from batchwell_service.ingest.pipeline import IngestResult
from batchwell_service.ingest.plan import IngestPlan, load_plan
from batchwell_service.storage.store import Store


@dataclass(frozen=True)
class AddRequest:
    name: str
    paths: list[Path]
    options: IngestOptions
    like: str | None
    plan_path: Path | None
    replace: bool
    data_dir: Path | None
    url: str | None


def run_add_request(request: AddRequest, *, dry_run: bool) -> None:
    if dry_run:
        _print_plan(request)
        return
    plan = load_plan(request.plan_path) if request.plan_path else None
    if request.url:
        info, notes = _upload_files(request, request.url, plan)
    else:
        info, notes = _store_files(request, plan)
    print_message(format_summary(f"Added {request.name}.", info, notes))


def _print_plan(request: AddRequest) -> None:
    if request.plan_path:
        raise BatchwellError("--plan has no effect with --dry-run, which infers a plan.")
    plan, notes = pipeline.plan_files(request.paths, request.options, _get_like_info(request))
    print_message(json.dumps(plan.model_dump(mode="json"), indent=2))
    for line in format_notes(notes):
        print_message(line, error=True)


def _store_files(request: AddRequest, plan: IngestPlan | None) -> IngestResult:
    settings = load_store_settings(request.data_dir)
    store = Store(settings.data_dir)
    if not request.replace:
        store.check_absent(request.name)
    return pipeline.ingest_files(
        request.name,
        request.paths,
        request.options,
        store,
        like=open_dataset(request.like, settings) if request.like else None,
        plan=plan,
        replace=request.replace,
    )


def _upload_files(request: AddRequest, url: str, plan: IngestPlan | None) -> IngestResult:
    paths, options, like_info = request.paths, request.options, _get_like_info(request)
    has_no_flags = options == IngestOptions() and like_info is None and plan is None
    if has_no_flags and exported.find_export_info(paths):
        raise BatchwellError(
            f"{paths[0].name} is an export, which cannot be restored with --url. Add it on the "
            "server's machine, or remove its .json file to read it like any other file."
        )
    with (
        create_client(url, request.data_dir) as client,
        pipeline.read_files(paths, options, like=like_info, plan=plan) as files,
    ):
        result = publish_parts(
            client,
            request.name,
            files.parts,
            options,
            source=pipeline.describe_source(paths),
            like=request.like,
            plan=plan,
            replace=request.replace,
        )
    return IngestResult(result.info, files.notes + result.notes)


def _get_like_info(request: AddRequest) -> DatasetInfo | None:
    if request.like is None:
        return None
    if request.url is None:
        return open_dataset(request.like, load_store_settings(request.data_dir)).info
    with create_client(request.url, request.data_dir) as client:
        return parse_dataset_info(client.info(request.like))
