"""A model's preprocessing, to be saved beside it and used with no server."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self, overload

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel

from batchwell._core.arrays import Array
from batchwell._core.errors import BatchwellError
from batchwell._core.info import Layout
from batchwell._core.notes import Note, format_note
from batchwell._core.options import TransformOptions
from batchwell._encoding.raw_rows import encode_raw_rows, materialize_rows
from batchwell._transforms.fields import FieldTransform, create_field_transform

FORMAT = 2


class _FileHeader(BaseModel):
    format: int


class _PreprocessorFile(_FileHeader):
    layout: Layout
    options: TransformOptions


class Preprocessor:
    """Turns raw rows or images into exactly what a model was trained on.

    Get one from `Batches.preprocessor()` or `Preprocessor.load`. A row's result never depends on
    the other rows of a call.
    """

    def __init__(self, layout: Layout, options: TransformOptions) -> None:
        self._layout = layout
        self._options = options
        self._transforms: dict[str, FieldTransform] = {}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the preprocessor to a JSON file.

        Args:
            path: The file to create or overwrite. Missing parent directories are created.

        Raises:
            BatchwellError: `store_failed` if the file cannot be written.
        """
        content = _PreprocessorFile(format=FORMAT, layout=self._layout, options=self._options)
        try:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_text(content.model_dump_json(indent=1), encoding="utf-8")
        except OSError as error:
            raise BatchwellError(
                f"Could not write {path}: {error.strerror}.", "store_failed"
            ) from error

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a preprocessor from a file.

        Args:
            path: A file that `save` wrote, in this release or an earlier one.

        Returns:
            The preprocessor.

        Raises:
            BatchwellError: `bad_file` if the file is unreadable, invalid or from a later release.
        """
        try:
            text = Path(path).read_bytes()
            version = _FileHeader.model_validate_json(text).format
            if version > FORMAT:
                raise BatchwellError(
                    f"{path} is in format {version}, and this release reads up to {FORMAT}. "
                    "Upgrade batchwell.",
                    "bad_file",
                )
            content = _PreprocessorFile.model_validate_json(text)
        except OSError as error:
            raise BatchwellError(f"Could not read {path}: {error.strerror}.", "bad_file") from error
        except ValueError as error:
            raise BatchwellError(
                f"{path} is not a preprocessor. Give a file that `Preprocessor.save` wrote.",
                "bad_file",
            ) from error
        return cls(content.layout, content.options)

    @overload
    def __call__(self, rows: Any) -> Any: ...

    @overload
    def __call__(self, rows: Any, fields: Sequence[str]) -> dict[str, Array]: ...

    def __call__(self, rows: Any, fields: Sequence[str] | None = None) -> Any:
        """Preprocess a batch of raw rows.

        Args:
            rows: A list of dicts, a dict of columns or fields, a DataFrame, an array, or images.
            fields: The names of the fields to return, among them `x` if needed.

        Returns:
            With `fields`, a dict of arrays by those names. Otherwise the array `x` or, if the
            dataset has no `x`, a dict of all fields except the label and the weight.

        Raises:
            BatchwellError: A column or field is absent, or a value or shape is invalid.
        """
        rows, roles = materialize_rows(rows), self._layout.roles
        if fields is None and roles.x is not None:
            return self._transform_field("x", rows)
        if fields is None:
            fields = [name for name in self._layout.fields if name not in (roles.y, roles.weight)]
        return {name: self._transform_field(name, rows) for name in fields}

    def class_names(self, predictions: ArrayLike) -> list[str]:
        """Return the predicted class of each row, by name.

        Args:
            predictions: Class numbers, rows of scores or, for two classes, one probability a row.

        Returns:
            One class name per row.

        Raises:
            BatchwellError: The dataset has no classes, or `predictions` has none of these forms.
        """
        classes = self._layout.classes
        if classes is None:
            raise BatchwellError("This dataset has no classes: its predictions are the values.")
        if hasattr(predictions, "detach"):  # A PyTorch tensor, perhaps on a GPU or with a gradient.
            predictions = predictions.detach().cpu()
        scores = np.atleast_1d(predictions)
        _check_scores(scores, len(classes))
        numbers = _convert_to_class_numbers(scores, len(classes))
        if numbers.ndim != 1 or not np.isin(numbers, range(len(classes))).all():
            hint = " One score a row must be a probability: apply a sigmoid."
            raise BatchwellError(
                f"Give class numbers from 0 to {len(classes) - 1}, or scores of shape "
                f"(rows, {len(classes)}).{hint if len(classes) == 2 else ''}"
            )
        return [classes[int(number)] for number in numbers]

    def _transform_field(self, name: str, rows: Any) -> Array:
        layout = self._layout
        if name not in self._transforms:
            self._transforms[name] = create_field_transform(layout, name, self._options)
        stored_name = layout.resolve_name(name) or name
        if stored_name == layout.roles.y and layout.fields[stored_name].kind != "mask":
            raise BatchwellError(f"{name!r} is the label, which is not an input of the model.")
        notes: list[Note] = []
        stored_rows = encode_raw_rows(layout, stored_name, rows, notes)
        for note in notes:
            warnings.warn(format_note(note), stacklevel=3)
        return self._transforms[name].transform_rows(stored_rows)


def _check_scores(scores: Array, class_count: int) -> None:
    if scores.dtype.kind != "f":
        return
    if np.isnan(scores).any():
        raise BatchwellError("The scores hold NaN, which is no class. Has the model diverged?")
    is_distribution = scores.shape == (class_count,) and np.isclose(scores.sum(), 1)
    are_class_numbers = class_count == 2 and np.isin(scores, (0, 1)).all()
    if is_distribution and not are_class_numbers:
        hint = " Give two rows' probabilities as [[p], [q]]." if class_count == 2 else ""
        raise BatchwellError(
            f"This looks like one row of scores. Give a batch, as in [scores].{hint}"
        )


def _convert_to_class_numbers(predictions: Array, class_count: int) -> Array:
    if predictions.shape[1:] == (class_count,):
        return np.asarray(predictions.argmax(axis=1))
    if predictions.shape[1:] == (1,):
        predictions = predictions[:, 0]
    is_float = predictions.dtype.kind == "f"
    if class_count == 2 and is_float and ((predictions >= 0) & (predictions <= 1)).all():
        return predictions > 0.5
    return predictions
