"""Structured notes on how data was read, and the only place where they become text."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

MAX_LISTED_ITEMS = 10


class _Template(NamedTuple):
    text: str  # Formatted with `column` and the keys of `Note.details`.
    flag: str | None = None


_TEMPLATES = {
    # Files, images and arrays.
    "skipped_files": _Template("Skipped {files}: {reason}."),
    "skipped_images": _Template("Skipped the images that cannot be read: {files}."),
    "skipped_table": _Template("Skipped {file}: {reason}"),
    "skipped_array": _Template("{file}: left out {column!r}, which {reason}."),
    "duration_as_seconds": _Template("{file}: read {column!r} as seconds."),
    "nested_class_directory": _Template(
        "Directories inside a class directory belong to that class, as for {file}."
    ),
    "paired_masks": _Template("Each image has a mask, as {image} has {mask}.", "--drop mask"),
    "joined_table": _Template("{file} names the images in its column {column!r}."),
    "directory_labels_unused": _Template(
        "The names of the images' directories are not used.", "--label folder"
    ),
    "paired_label_file": _Template("{file} takes its labels from {label_file}."),
    # Text tables.
    "skipped_lines": _Template(
        "{file}: skipped line {lines} (title, units, comment, repeated header or total)."
    ),
    "skipped_sheets": _Template("Skipped the sheets {sheets}."),
    "repeated_name": _Template("{file}: read the repeated column name {name!r} as {column!r}."),
    "no_header": _Template(
        "There is no header: the columns are named column0, column1 and so on.", "--header"
    ),
    # The label.
    "inferred_label": _Template("Inferred that {column!r} is the label.", "--label"),
    "integer_classes": _Template("The integers in {column!r} are classes.", "--regression"),
    "single_class": _Template("{column!r} has only one class.", "--label"),
    "target_range": _Template(
        "The targets range from {minimum:,.7g} to {maximum:,.7g}, and are served unscaled."
    ),
    "missing_label_marker": _Template("In {column!r}, {marker!r} means no label.", "--not-missing"),
    "placeholder_labels": _Template("Every label of {split} is -1, so its rows are unlabelled."),
    "unlabelled_rows": _Template("Rows with no label go to the split unlabelled: {count:,}."),
    "unlabelled_images": _Template(
        "For names such as cat.12.jpg, pass --label {prefix}. Otherwise, give the images a "
        "directory for each class, or a labels.csv with each one's name and label."
    ),
    "weight": _Template("{column!r} is each row's weight.", "--keep, --drop"),
    # Columns that are not features.
    "left_out_id": _Template("Left out {column!r}: it seems to be an id or row number.", "--keep"),
    "left_out_given_id": _Template("Left out {column!r}: it is the id.", "--keep"),
    "left_out_group": _Template("Left out {column!r}: it names each row's group.", "--keep"),
    "left_out_split": _Template("Left out {column!r}: it names each row's split.", "--keep"),
    "left_out_empty": _Template("Left out {column!r}: it is empty.", "--keep"),
    "left_out_restated_label": _Template("Left out {column!r}: it restates the label.", "--keep"),
    "left_out_dates": _Template("Left out {column!r}: it holds dates."),
    "left_out_number_lists": _Template(
        "Left out {column!r}: each cell holds many numbers. To use them, give each a column, or "
        "save them as .npy."
    ),
    "left_out_text": _Template("Left out {column!r}: it is text with {count:,} different values."),
    "left_out_many_categories": _Template(
        "Left out {column!r}: it has {count:,} categories.", "--keep"
    ),
    "left_out_text_field": _Template("Left out {column!r}: it is text.", "--field NAME:class"),
    "left_out_beside_array": _Template("Left out the columns {columns}.", "--field"),
    # Features.
    "one_hot": _Template("One-hot encoded {column!r}: {count:,} categories.", "--drop"),
    "indicator": _Template("Encoded {column!r} as 1 for {category!r}, otherwise 0.", "--drop"),
    "missing_marker": _Template("In {column!r}, {marker!r} means missing.", "--not-missing"),
    "word_among_numbers": _Template(
        "In {column!r}, {word!r} is a category beside the numbers.", "--missing"
    ),
    "merged_spellings": _Template("In {column!r}, read {spellings}.", "--keep-spellings"),
    "distinct_spellings": _Template(
        "In {column!r}, {spellings} stay distinct, as letters or genotypes would."
    ),
    "leading_zeros": _Template(
        "Read {column!r} as numbers, though some start with 0.", "--categorical"
    ),
    "stripped_units": _Template("Read numbers without their unit: {units}."),
    "possible_id": _Template("{column!r} is a feature, though its integers never repeat.", "--id"),
    "split_like_feature": _Template(
        "{column!r} is a feature: only train, val and test in a `split` column give splits.",
        "--drop",
    ),
    "flat_pixels": _Template("Each row stays flat. For images, pass --shape {side},{side}."),
    "missing_values": _Template(
        "Missing values ({count:,}) are filled from {source} when served: {columns}.",
        "--missing, --not-missing",
    ),
    "missing_array_values": _Template(
        "Missing values ({count:,}) of {column!r} are filled from {source} when served."
    ),
    # Later data, with --like or in the preprocessor.
    "like": _Template("Took the columns, classes and statistics of {dataset!r}."),
    "groups_not_compared": _Template(
        "Groups are not compared with those of {dataset!r}. For that, add both files as train and "
        "test of one dataset, with --group."
    ),
    "new_categories": _Template(
        "Column {column!r} has {count:,} new value(s), such as {example!r}. They are 0 in all of "
        "its one-hot columns."
    ),
    "category_read_as_nan": _Template(
        "Column {column!r} has NaN, which counts as missing, and never its category {category!r}. "
        "If pandas read it, pass keep_default_na=False."
    ),
    "point_groups_thousands": _Template(
        "Column {column!r}: the point in {text!r} groups thousands, since the dataset has decimal "
        "commas. If it is a fraction, write it with a comma."
    ),
    "restored_export": _Template(
        "This is an export: its rows, classes, splits and statistics are as they were."
    ),
    # Splits, groups and duplicates.
    "splits_from_names": _Template("Splits are given by name: {files}.", "--resplit"),
    "splits_from_column": _Template("Splits are given by the column {column!r}.", "--resplit"),
    "held_out": _Template(
        "Took {splits} from train, {method}, with seed {seed}.", "--val, --test, --seed"
    ),
    "empty_split": _Template("There are too few different rows or groups for {split}."),
    "shuffled_sorted_train": _Template(
        "Shuffled train, which was sorted by class.", "--keep-order"
    ),
    "grouped": _Template("Rows with the same {columns} stay together in new splits and in folds."),
    "possible_group": _Template(
        "Rows share their {column!r}, and may be in different splits.", "--group"
    ),
    "duplicates": _Template(
        "Rows that repeat another: {count:,}, such as {first} and {second}. New splits keep them "
        "together, unless groups are named.",
        "--group",
    ),
    "coincidental_duplicates": _Template(
        "The features take so few values that rows repeat by chance, which is no leak."
    ),
    "conflicting_labels": _Template("Identical, but with different labels: {first} and {second}."),
}


@dataclass(frozen=True)
class Note:
    """One decision or observation that the user should see.

    Attributes:
        code: A stable identifier of the kind of note.
        column: The column or array that the note is about, if any.
        details: The JSON-serializable values that the message names.
    """

    code: str
    column: str | None = None
    details: Mapping[str, Any] = field(default_factory=dict)

    @property
    def flag(self) -> str | None:
        """The flags of `batchwell add` that override the decision, if any."""
        return _TEMPLATES[self.code].flag


def format_note(note: Note) -> str:
    """Return the sentence for `note`, with its flag in parentheses."""
    values = {
        key: format_list(value) if isinstance(value, list) else value
        for key, value in note.details.items()
    }
    text = _TEMPLATES[note.code].text.format(column=note.column, **values)
    return f"{text.removesuffix('.')} ({note.flag})." if note.flag else text


def format_list(items: list[Any]) -> str:
    """Return the first `MAX_LISTED_ITEMS` of `items`, separated by commas."""
    listed = ", ".join(map(str, items[:MAX_LISTED_ITEMS]))
    omitted_count = len(items) - MAX_LISTED_ITEMS
    return f"{listed} and {omitted_count:,} more" if omitted_count > 0 else listed
