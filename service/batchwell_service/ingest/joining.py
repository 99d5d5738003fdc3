"""Combining the parts that describe the same rows, such as images and their table of labels."""

from collections.abc import Sequence

from batchwell._core.errors import BatchwellError
from batchwell._core.inputs import Inputs
from batchwell._core.notes import Note
from batchwell_service.ingest.image_tables import join_image_tables
from batchwell_service.ingest.name_labels import add_prefix_labels
from batchwell_service.ingest.options import IngestOptions
from batchwell_service.ingest.pairing import pair_label_files, pair_mask_files
from batchwell_service.readers.part import Part

_SPLIT_ORDER = ("train", None, "val", "test", "unlabelled")


def join_parts(
    parts: list[Part],
    options: IngestOptions,
    known: Inputs | None,
    known_classes: Sequence[str] | None,
    notes: list[Note],
) -> list[Part]:
    """Return the parts that hold rows, each with its labels, in the order of their splits.

    Args:
        parts: What the readers returned.
        options: The flags of `add`.
        known: The inputs of the plan or dataset that the rows must match, if any.
        known_classes: Its classes.
        notes: Receives the parts' notes, and one for each join.

    Raises:
        BatchwellError: There are no rows, or a file of labels does not match its features.
    """
    notes += [note for part in parts for note in part.notes]
    parts = select_nonempty_parts(parts)
    known_label = known.label if known else []
    parts = add_prefix_labels(parts, options, known_label, known_classes or ())
    parts = join_image_tables(parts, options, known_label, notes)
    parts = _sort_by_split([part for part in parts if part.row_count])
    parts = pair_mask_files(parts, notes)
    return pair_label_files(parts, options, notes)


def select_nonempty_parts(parts: list[Part]) -> list[Part]:
    """Return the parts that hold rows or name unreadable files, in the order of their splits."""
    parts = [part for part in parts if part.row_count or part.unreadable or part.ragged]
    if not parts:
        raise BatchwellError("The files hold no rows. Check how they were saved.", "bad_file")
    for part in parts:
        if part.ragged and not part.row_count:
            name, row = next(iter(part.ragged.items()))
            raise BatchwellError(
                f"{part.locate_row(row)}, column {name!r}: the length differs from that of the "
                "first row, or is 0. Pad the rows to one length.",
                "bad_file",
            )
    return _sort_by_split(parts)


def _sort_by_split(parts: list[Part]) -> list[Part]:
    """The first part determines the label, so those that may have none come after train."""

    def get_sort_key(part: Part) -> tuple[bool, int]:
        may_have_label = bool(part.columns or part.label)
        return not may_have_label, _SPLIT_ORDER.index(part.inferred_split)

    return sorted(parts, key=get_sort_key)
