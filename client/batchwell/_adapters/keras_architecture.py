"""Describe a Keras model and its optimizers, to reject the checkpoint of another one."""

import json
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import keras

from batchwell._adapters.checkpoint import Checkpoint
from batchwell._core.errors import BatchwellError

# Settings that a run may change when it resumes, or that differ between processes.
_MUTABLE_SETTINGS = {"name", "trainable", "seed", "rate", "stddev", "batch_shape"}
_MUTABLE_SUFFIXES = ("_initializer", "_regularizer", "_constraint", "dropout", "factor")


def describe_model(model: keras.Model) -> dict[str, list[dict[str, Any]]]:
    """Return JSON with the class and settings of each layer, and the class of each optimizer."""
    optimizers = [getattr(each, "inner_optimizer", each) for each in get_optimizers(model)]
    return {
        "model": [_describe_layer(layer) for layer in _iter_layers(model)],
        "optimizer": [{"class": type(optimizer).__name__} for optimizer in optimizers],
    }


def check_architecture(model: keras.Model, saved: Checkpoint) -> None:
    """Compare the settings that both sides have, because releases of Keras add new ones."""
    architecture = saved.record.get("architecture")
    if architecture is None:  # A checkpoint of release 0.1.0 has only the variables' shapes.
        return
    for group, descriptions in describe_model(model).items():
        pairs = zip_longest(architecture[group], descriptions, fillvalue={"class": None})
        for expected, actual in pairs:
            for key in expected:
                if key in actual and expected[key] != actual[key]:
                    difference = (
                        f"{key} is {expected[key]!r} in its {expected['class'] or group}, "
                        f"but {actual[key]!r} here"
                    )
                    raise create_mismatch_error(group, difference)


def create_mismatch_error(group: str, difference: str) -> BatchwellError:
    return BatchwellError(
        f"The checkpoint is of another {group}: {difference}. Use a new checkpoint path for a "
        "new run.",
        "bad_state",
    )


def get_optimizers(model: keras.Model) -> list[keras.optimizers.Optimizer]:
    attributes = (value for _, value in sorted(vars(model).items()))
    return [value for value in attributes if isinstance(value, keras.optimizers.Optimizer)]


def _iter_layers(model: keras.Model) -> Iterator[keras.Operation]:
    # The operations of a functional model include those that are not layers, as in `x + y`.
    is_functional = isinstance(model, keras.Function)
    for layer in model.operations if is_functional else model.layers:
        if isinstance(layer, keras.Model):
            yield from _iter_layers(layer)
        elif not isinstance(layer, keras.layers.InputLayer):
            yield layer


def _describe_layer(layer: keras.Operation) -> dict[str, Any]:
    description: dict[str, Any] = {"class": type(layer).__name__}
    try:
        config = layer.get_config()
    except NotImplementedError:  # A custom layer whose arguments cannot be serialized.
        return description
    for key, value in config.items():
        is_mutable = key in _MUTABLE_SETTINGS or key.endswith(_MUTABLE_SUFFIXES)
        if not is_mutable and _is_plain_value(value):
            description[key] = json.loads(json.dumps(value))
    return description


def _is_plain_value(value: object) -> bool:
    """Serialized objects hold generated names and ids, which differ between equal models."""
    if isinstance(value, tuple | list):
        return all(map(_is_plain_value, value))
    return isinstance(value, str | int | float | None)
