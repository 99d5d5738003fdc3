"""Validation of the arguments of `Client.batches`, `arrays` and `rows`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeVar

import numpy as np

from batchwell._adapters.ranks import get_process_shard
from batchwell._core.errors import BatchwellError
from batchwell._core.options import SelectOptions, parse_integer_argument, resolve_class_indexes
from batchwell._streaming.cache.directory import CacheDirectory
from batchwell._streaming.source import ReadSettings, Transform, fetch_selection
from batchwell._streaming.structure import Fields
from batchwell._transport.retry import ReplicaSet

OptionsType = TypeVar("OptionsType", bound=SelectOptions)

CLIENT_ARGUMENTS = frozenset({"cache_dir", "cache_size"})
# None selects an option's default, except for these, where it could also mean "disabled".
NONE_IS_NOT_DEFAULT = frozenset({"batch_size", "normalize"})


def create_read_settings(
    fields: Fields | None,
    transform: Transform | None,
    cache: bool | None,
    decode: Literal["client", "server"] | None,
    num_threads: int | None,
    cache_directory: CacheDirectory,
) -> ReadSettings:
    if isinstance(cache, str | bytes | os.PathLike) or cache not in (None, True, False):
        raise BatchwellError(
            f"cache takes True or False, not {cache!r:.100}. Set the cache's directory with "
            "Client(cache_dir=...) or BATCHWELL_CACHE_DIR."
        )
    if transform is not None and not callable(transform):
        raise BatchwellError(
            f"transform takes a function(batch, rng), not {transform!r:.100}. Steps such as "
            '"crop:4,flip" go in augment=.'
        )
    if decode not in (None, "client", "server"):
        raise BatchwellError(f'decode takes "client" or "server", not {decode!r:.100}.')
    if num_threads is not None:
        num_threads = parse_integer_argument(num_threads, "num_threads", 1)
    is_cached = (cache is None or cache) and decode != "server"
    return ReadSettings(
        fields, transform, cache_directory if is_cached else None, decode or "client", num_threads
    )


def parse_options(model: type[OptionsType], split: str, options: Mapping[str, Any]) -> OptionsType:
    values = {name: _convert_numpy_value(value) for name, value in options.items()}
    if values.get("shard") == "auto":
        values["shard"] = get_process_shard()
    # In tf.data, repeat(1) means one pass.
    if type(values.get("repeat")) is int or values.keys() & {"epochs", "num_epochs"}:
        raise BatchwellError(
            "A stream takes no count of epochs. Each loop over it is the next epoch, and with "
            "repeat=True a loop never ends."
        )
    if misplaced_names := CLIENT_ARGUMENTS & values.keys():
        raise BatchwellError(f"{min(misplaced_names)} is an argument of Client(), not an option.")
    defaulted_names = model.model_fields.keys() - NONE_IS_NOT_DEFAULT
    given_values = {
        name: value
        for name, value in values.items()
        if value is not None or name not in defaulted_names
    }
    return model.parse({"split": split} | given_values)


def resolve_classes(replicas: ReplicaSet, name: str, options: OptionsType) -> OptionsType:
    """Replace class names by indexes: in a URL, a name could contain a comma or be numeric."""
    if options.classes is None:
        return options
    kept_names = options.model_fields_set & {"split", "fit_on", "fold", "fingerprint"}
    unfiltered_options = SelectOptions.parse(options.model_dump(include=kept_names))
    info = fetch_selection(replicas, name, unfiltered_options).info
    class_indexes = resolve_class_indexes(options.classes, info.classes)
    _reject_ambiguous_classes(options.classes, info.classes or [])
    return options.replace(classes=class_indexes, fingerprint=info.fingerprint)


def _convert_numpy_value(value: Any) -> Any:
    """Return the Python equivalent: pydantic would round a large NumPy integer through a float."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    is_float_type = isinstance(value, type) and issubclass(value, np.floating)
    if is_float_type or isinstance(value, np.dtype):
        return np.dtype(value).name
    return value


def _reject_ambiguous_classes(classes: Sequence[int | str], class_names: list[str]) -> None:
    known_names = set(class_names)
    for item in classes:
        if isinstance(item, int) and str(item) in known_names and class_names[item] != str(item):
            raise BatchwellError(
                f"In `classes`, {item} could be the class named '{item}', or class number {item}, "
                f"which is named {class_names[item]!r}. Pass the names, as strings."
            )
