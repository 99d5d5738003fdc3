"""Which splits the source gives, which are made, and which are shuffled."""

from collections.abc import Mapping

import numpy as np

from batchwell._core.arrays import Array
from batchwell._core.errors import BatchwellError
from batchwell._core.notes import Note
from batchwell._core.schema import FieldInfo
from batchwell._encoding import cells
from batchwell_service.ingest.inference.profile import count_texts
from batchwell_service.ingest.labels import Labels
from batchwell_service.ingest.options import IngestOptions
from batchwell_service.ingest.plan import SourceSplit, SplitName, SplitPlan
from batchwell_service.ingest.source_rows import SourceRows
from batchwell_service.ingest.splits import (
    SOURCE_SPLITS,
    TEST,
    TRAIN,
    UNASSIGNED,
    UNLABELLED,
    VAL,
    parse_split_code,
)
from batchwell_service.readers.column_names import SPLIT_COLUMN_NAMES

LABELLED_SPLITS: tuple[SplitName, ...] = ("train", "val", "test")
IDENTITY_MAPPING: dict[SourceSplit, SplitName] = {
    "train": "train",
    "val": "val",
    "test": "test",
    "unlabelled": "unlabelled",
}


def find_split_column(columns: Mapping[str, Array]) -> str | None:
    """Return the column that is named like `split` and holds only split names."""
    for name, text_by_code in _parse_split_columns(columns).items():
        if text_by_code and UNASSIGNED not in text_by_code:
            return name
    return None


def reject_unknown_split_names(columns: Mapping[str, Array]) -> None:
    """A split column with an unknown word would otherwise become a feature."""
    for name, text_by_code in _parse_split_columns(columns).items():
        if TRAIN in text_by_code and UNASSIGNED in text_by_code:
            raise BatchwellError(
                f"The column {name!r} seems to name splits, but {text_by_code[UNASSIGNED][:60]!r} "
                "is not train, val or test. Rename that, or pass --drop or --keep for the column.",
                "bad_file",
            )


def find_placeholder_splits(label_columns: list[Array], source_codes: Array) -> list[SourceSplit]:
    """Return val and test if all of their labels are -1, which no other row's label is."""
    candidates = [code for code in (VAL, TEST) if (source_codes == code).any()]
    is_other = ~np.isin(source_codes, candidates)
    if not label_columns or not candidates or not is_other.any():
        return []
    is_placeholder = np.logical_and.reduce(list(map(is_minus_one, label_columns)))
    codes = [code for code in candidates if is_placeholder[source_codes == code].all()]
    if is_placeholder[~np.isin(source_codes, codes)].any():
        return []
    return [SOURCE_SPLITS[code] for code in codes]


def is_minus_one(column: Array) -> Array:
    if column.dtype != object:
        return np.asarray(column == -1)
    values, indexes = cells.factorize(column)
    keys = (cells.get_name_key(cells.format_cell(value)) for value in values)
    return np.array([key == "-1" for key in keys]).take(indexes)


def is_sorted_by_class(class_numbers: Array) -> bool:
    """Return whether the class changes far less often than in a random order."""
    class_counts = np.unique(class_numbers, return_counts=True)[1]
    row_count, class_count = len(class_numbers), len(class_counts)
    if not 1 < class_count < row_count:
        return False
    change_count = np.count_nonzero(class_numbers[1:] != class_numbers[:-1])
    random_change_count = row_count * (1 - np.square(class_counts / row_count).sum())
    return bool(change_count < class_count or change_count < 0.1 * random_change_count)


def map_all_to(split: SplitName) -> dict[SourceSplit, SplitName]:
    return dict.fromkeys(SOURCE_SPLITS, split)


def infer_split_plan(
    rows: SourceRows,
    source_codes: Array,
    labels: Labels,
    label_field: FieldInfo | None,
    options: IngestOptions,
    notes: list[Note],
) -> SplitPlan:
    """Return the plan for the rows that `labels` marks as labelled."""
    column = find_split_column(rows.columns)
    if not labels.is_labelled.any():
        flags = ["val", "test", "seed", "resplit", "keep_order"]
        options.reject_flags(flags, "where no row has a label")
        return SplitPlan(column=column, mapping=map_all_to("unlabelled"))
    if options.split:
        return SplitPlan.model_validate(
            {"column": column, "mapping": dict.fromkeys(SOURCE_SPLITS, options.split)}
        )

    given_codes = set() if options.resplit else find_given_splits(source_codes, labels.is_labelled)
    if given_codes:
        # Beside a test file, the unnamed file is train. Beside a train file, it is an error.
        mapping = dict(IDENTITY_MAPPING)
        if TRAIN not in given_codes:
            mapping["unassigned"] = "train"
        notes.append(_describe_given_splits(rows, column))
    else:
        mapping = map_all_to("train")
        mapping["unlabelled"] = "train" if options.resplit else "unlabelled"
    val, test = _choose_shares(given_codes, options)

    shuffled = [] if options.keep_order else list(LABELLED_SPLITS)
    is_from_class_directories = rows.parts[0].row_files is not None and rows.parts[0].id is None
    if shuffled and given_codes and not is_from_class_directories:
        is_train = np.isin(source_codes, (TRAIN, UNASSIGNED)) & labels.is_labelled
        has_classes = label_field is not None and label_field.classes is not None
        if (
            has_classes
            and labels.values is not None
            and is_sorted_by_class(labels.values[is_train])
        ):
            shuffled = ["train"] if val is None else ["train", "val"]
            notes.append(Note("shuffled_sorted_train"))
        else:
            shuffled = []
    if val is None and test is None and not shuffled:
        options.reject_flags(["seed"], "without --resplit, as the files give the splits")
    seed = options.seed or 0
    return SplitPlan(
        column=column, mapping=mapping, val=val, test=test, seed=seed, shuffled=shuffled
    )


def find_given_splits(source_codes: Array, is_labelled: Array) -> set[int]:
    """Return the codes of the labelled rows, if they make up training data and another split."""
    codes = {
        code
        for code in range(len(SOURCE_SPLITS))
        if code != UNLABELLED and ((source_codes == code) & is_labelled).any()
    }
    return codes if len(codes) > 1 and codes & {TRAIN, UNASSIGNED} else set()


def _choose_shares(
    given_codes: set[int], options: IngestOptions
) -> tuple[float | None, float | None]:
    """Return the shares of val and test to take from train; None for a split that is not made."""
    for code in given_codes & {VAL, TEST}:
        split = SOURCE_SPLITS[code]
        options.reject_flags([split], f"without --resplit, as the files give {split}")
    val = None if VAL in given_codes else options.val_share
    test = options.test if given_codes else options.test_share
    return val, test


def _parse_split_columns(columns: Mapping[str, Array]) -> dict[str, dict[int, str]]:
    """For each column that is named like a split column: one of its texts for each split code."""
    return {
        name: {parse_split_code(text): text for text in count_texts(column, cells.MISSING_MARKERS)}
        for name, column in columns.items()
        if column.dtype == object and cells.get_column_key(name) in SPLIT_COLUMN_NAMES
    }


def _describe_given_splits(rows: SourceRows, column: str | None) -> Note:
    if column:
        return Note("splits_from_column", column)
    clauses: list[str] = []
    for split in SOURCE_SPLITS:
        files = list(dict.fromkeys(p.file for p in rows.parts if p.inferred_split == split))
        if files == [split]:
            clauses.append(split)
        elif len(files) == 1:
            clauses.append(f"{files[0]} is {split}")
        elif files:
            clauses.append(f"{files[0]} and {len(files) - 1:,} more are {split}")
    return Note("splits_from_names", details={"files": clauses})
