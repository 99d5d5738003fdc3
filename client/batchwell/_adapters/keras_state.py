"""The state of a Keras run apart from its data: variables, and the counters of callbacks."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from numbers import Real
from typing import Any

import keras
import numpy as np
from keras.src.backend.common.global_state import get_global_attribute

from batchwell._adapters.checkpoint import Checkpoint
from batchwell._adapters.keras_architecture import create_mismatch_error, get_optimizers
from batchwell._core.arrays import Array

# The attributes that EarlyStopping, ReduceLROnPlateau, ModelCheckpoint and SwapEMAWeights keep
# between epochs. Their settings are not saved, so that a run can resume with new ones.
CALLBACK_ATTRIBUTES = (
    "best",
    "best_epoch",
    "cooldown_counter",
    "stopped_epoch",
    "wait",
    "_ema_weights_in_model",
)


def capture_state(
    model: keras.Model, callbacks: Sequence[Any], record: dict[str, Any]
) -> Checkpoint:
    arrays = {
        group: [keras.ops.convert_to_numpy(variable) for variable in variables]
        for group, variables in _get_variable_groups(model).items()
    }
    callback_states = {}
    for name, callback in _iter_named_callbacks(callbacks):
        callback_states[name] = _get_callback_state(callback)
        if isinstance(best_weights := getattr(callback, "best_weights", None), list):
            arrays[name] = best_weights
    return Checkpoint(record | {"callbacks": callback_states}, arrays)


def check_variable_shapes(model: keras.Model, saved: Checkpoint) -> None:
    variables = _get_variable_groups(model)
    for group in ("model", "optimizer"):
        expected, actual = _get_shapes(saved.arrays[group]), _get_shapes(variables[group])
        if expected != actual:
            difference = f"its variables have the shapes {expected!s:.300}, not {actual!s:.300}"
            raise create_mismatch_error(group, difference)


def restore_variables(model: keras.Model, saved: Checkpoint) -> None:
    for group, variables in _get_variable_groups(model).items():
        if _get_shapes(variables) == _get_shapes(saved.arrays[group]):  # Metrics may differ.
            for variable, array in zip(variables, saved.arrays[group], strict=True):
                variable.assign(_restore_dtype(array))


def copy_variable_values(model: keras.Model) -> list[tuple[keras.Variable, Array]]:
    variables = chain.from_iterable(_get_variable_groups(model).values())
    return [(variable, keras.ops.convert_to_numpy(variable)) for variable in variables]


def revert_training_step(
    model: keras.Model, initial_values: list[tuple[keras.Variable, Array]]
) -> None:
    """Restore `initial_values`, and reset the optimizer variables that the step created."""
    for optimizer in get_optimizers(model):
        untrained = type(optimizer).from_config(optimizer.get_config())
        untrained.build(model.trainable_variables)
        # An optimizer of only some of the weights has other variables, which start at zero.
        has_same_variables = _get_shapes(untrained.variables) == _get_shapes(optimizer.variables)
        for index, variable in enumerate(optimizer.variables):
            zeros = keras.ops.zeros(variable.shape, variable.dtype)
            variable.assign(untrained.variables[index] if has_same_variables else zeros)
    model.reset_metrics()
    for variable, value in initial_values:
        variable.assign(value)


def restore_callbacks(callbacks: Sequence[Any], saved: Checkpoint) -> None:
    for name, callback in _iter_named_callbacks(callbacks):
        vars(callback).update(saved.record["callbacks"].get(name, {}))
        if name in saved.arrays:
            callback.best_weights = [_restore_dtype(array) for array in saved.arrays[name]]


def has_stopped_early(callbacks: Sequence[Any], saved: Checkpoint) -> bool:
    """Whether an EarlyStopping ended the saved run, and still would with its current `patience`."""
    for name, callback in _iter_named_callbacks(callbacks):
        state = saved.record["callbacks"].get(name, {})
        if isinstance(callback, keras.callbacks.EarlyStopping) and state.get("stopped_epoch"):
            if state["wait"] >= callback.patience:
                return True
            state["stopped_epoch"] = 0  # Otherwise it would report the old stop at the end.
    return False


def has_nan_weights(model: keras.Model) -> bool:
    return any(keras.ops.any(keras.ops.isnan(weight)) for weight in model.trainable_weights)


def _get_variable_groups(model: keras.Model) -> dict[str, list[keras.Variable]]:
    """Unlike `weights`, a model's `variables` include the random state of its layers."""
    global_generator = get_global_attribute("global_seed_generator")  # keras.random without a seed.
    return {
        "model": model.variables,
        "optimizer": [variable for each in get_optimizers(model) for variable in each.variables],
        "metrics": model.metrics_variables,
        "random": [global_generator.state] if global_generator else [],
    }


def _get_callback_state(callback: Any) -> dict[str, Any]:
    if isinstance(callback, keras.callbacks.History):
        return {"epoch": callback.epoch, "history": callback.history}
    values = {name: getattr(callback, name, None) for name in CALLBACK_ATTRIBUTES}
    return {name: value for name, value in values.items() if isinstance(value, Real)}


def _get_shapes(values: Sequence[Any]) -> list[tuple[int, ...]]:
    return [tuple(value.shape) for value in values]


def _restore_dtype(array: Array) -> Array:
    """An .npz file stores bfloat16 as a void dtype of two bytes."""
    return array.view(np.dtype("bfloat16")) if array.dtype == "V2" else array


def _iter_named_callbacks(callbacks: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    """Yield names that do not change when a callback of another class is added or removed."""
    counts: Counter[str] = Counter()
    for callback in callbacks:
        prefix = f"{type(callback).__name__} {getattr(callback, 'monitor', '')}"
        counts[prefix] += 1
        yield f"{prefix} {counts[prefix]}", callback
