"""The entry points of ingestion: files -> readers -> inference -> plan -> build -> store."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from batchwell._core.errors import BatchwellError
from batchwell._core.info import DatasetInfo
from batchwell._core.notes import Note, format_note
from batchwell_service.ingest import exported
from batchwell_service.ingest.build import build_dataset
from batchwell_service.ingest.inference.like import derive_plan
from batchwell_service.ingest.inference.planner import infer_plan
from batchwell_service.ingest.joining import join_parts, select_nonempty_parts
from batchwell_service.ingest.options import IngestOptions
from batchwell_service.ingest.plan import IngestPlan, JoinPlan, ParsePlan
from batchwell_service.ingest.read_options import make_read_options, reject_unused_read_flags
from batchwell_service.open_files import raise_open_file_limit
from batchwell_service.readers import read_parts
from batchwell_service.readers.options import TableFormat
from batchwell_service.readers.part import Part
from batchwell_service.storage.dataset import Dataset
from batchwell_service.storage.permissions import has_private_source
from batchwell_service.storage.store import Store

DEFAULT_OPTIONS = IngestOptions()
MAX_MAPPED_FILES = 10_000  # Each keeps a file descriptor open. macOS allows few more.


class IngestResult(NamedTuple):
    info: DatasetInfo
    notes: list[Note]


class ParsedFiles(NamedTuple):
    parts: list[Part]
    notes: list[Note]
    table_formats: dict[str, TableFormat]


def ingest_files(
    name: str,
    paths: Sequence[Path],
    options: IngestOptions,
    store: Store,
    *,
    like: Dataset | None = None,
    plan: IngestPlan | None = None,
    replace: bool = False,
) -> IngestResult:
    """Add the data in files, directories or archives to `store`.

    Args:
        name: The dataset's name.
        paths: Where the data is.
        options: The decisions that inference must not make itself.
        store: Where to write the dataset.
        like: A dataset whose columns, classes and statistics to use.
        plan: A plan to apply in place of inference. It excludes `options` and `like`.
        replace: Whether `name` may exist already.

    Raises:
        BatchwellError: The data or an option is invalid or ambiguous. `store` is unchanged.
    """
    has_no_flags = options == DEFAULT_OPTIONS and like is None and plan is None
    if has_no_flags and (info := exported.restore_export(name, paths, store, replace=replace)):
        return IngestResult(info, [Note("restored_export")])
    with read_files(paths, options, like=like.info if like else None, plan=plan) as files:
        result = ingest_parts(
            name,
            files.parts,
            options,
            store,
            source=describe_source(paths),
            like=like,
            plan=plan,
            replace=replace,
            is_private=has_private_source(paths),
        )
    return IngestResult(result.info, files.notes + result.notes)


def ingest_parts(
    name: str,
    parts: list[Part],
    options: IngestOptions,
    store: Store,
    *,
    source: str,
    like: Dataset | None = None,
    plan: IngestPlan | None = None,
    replace: bool = False,
    is_private: bool = True,
) -> IngestResult:
    """Add rows that are already parsed, and joined with their labels, to `store`.

    `source` says where they came from, for display. With `is_private`, only the owner may read the
    stored files. The other arguments, and the errors, are those of `ingest_files`.
    """
    notes: list[Note] = []
    parts = select_nonempty_parts(parts)
    if plan is None:
        plan = _create_plan(parts, options, like.info if like else None, notes)
    with store.create_writer(name, plan, replace=replace, is_private=is_private) as writer:
        info = build_dataset(parts, plan, writer, notes, source=source, like=like)
    return IngestResult(info, notes)


def plan_files(
    paths: Sequence[Path], options: IngestOptions, like: DatasetInfo | None = None
) -> tuple[IngestPlan, list[Note]]:
    """Return the plan that `ingest_files` would infer, and the notes on it. Nothing is stored."""
    if options == DEFAULT_OPTIONS and like is None and exported.find_export_info(paths):
        raise BatchwellError(
            f"{paths[0].name} is an export, which needs no inference: its plan is the .json file."
        )
    with read_files(paths, options, like=like) as files:
        plan = _create_plan(files.parts, options, like, files.notes)
    parsing = ParsePlan(
        tables=files.table_formats,
        skip_unreadable=options.skip_unreadable,
        join=JoinPlan(**options.model_dump(include=set(JoinPlan.model_fields))),
    )
    return plan.model_copy(update={"parsing": parsing}), files.notes


@contextmanager
def read_files(
    paths: Sequence[Path],
    options: IngestOptions,
    *,
    like: DatasetInfo | None = None,
    plan: IngestPlan | None = None,
) -> Iterator[ParsedFiles]:
    """Yield the parts in `paths`, joined with their labels, and the readers' notes.

    The parts are valid until the block ends. The block's errors also name the skipped files.
    """
    if plan is not None:
        if like is not None:
            raise BatchwellError("--like has no effect with --plan.")
        options.reject_flags(list(IngestOptions.model_fields), "with --plan. Edit the plan")
        options = IngestOptions(**plan.parsing.join.model_dump())
    known = plan or like
    read_options = make_read_options(options, known)
    known_inputs = known.inputs if known else None
    notes: list[Note] = []
    raise_open_file_limit(MAX_MAPPED_FILES)
    with _translate_errors(describe_source(paths), notes), read_parts(paths, read_options) as parts:
        reject_unused_read_flags(parts, options)
        table_formats = {part.file: part.table_format for part in parts if part.table_format}
        joined_parts = join_parts(parts, options, known_inputs, read_options.classes, notes)
        yield ParsedFiles(joined_parts, notes, table_formats)


def describe_source(paths: Sequence[Path]) -> str:
    names = ", ".join(path.resolve().name for path in paths)
    return names.encode(errors="replace").decode()  # A file name need not be valid UTF-8.


def _create_plan(
    parts: list[Part], options: IngestOptions, like: DatasetInfo | None, notes: list[Note]
) -> IngestPlan:
    return derive_plan(parts, options, like, notes) if like else infer_plan(parts, options, notes)


@contextmanager
def _translate_errors(source: str, notes: list[Note]) -> Iterator[None]:
    try:
        yield
    except BatchwellError as error:
        # What the user asks for may be in a file that was not read.
        skipped = [note for note in notes if note.code in ("skipped_files", "skipped_table")]
        message = "\n".join([str(error), *map(format_note, skipped)])
        raise BatchwellError(message, error.code) from error
    except MemoryError:
        raise BatchwellError(
            f"{source} does not fit in memory. Save it as .npy, which is never loaded whole.",
            "too_large",
        ) from None
    except OSError as error:
        raise BatchwellError(
            f"Could not read {source}, or write a temporary file for it: {error.strerror}. "
            "Fix that, or set TMPDIR to another directory.",
            "store_failed",
        ) from error
