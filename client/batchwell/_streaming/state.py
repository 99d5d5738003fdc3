"""Resume states: a position in the global order, and the options that this order depends on."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from batchwell._core.errors import BatchwellError
from batchwell._core.info import SelectionInfo
from batchwell._core.options import Options

_TOP_LEVEL_OPTIONS = {"fingerprint", "seed", "epoch", "start"}
_LAYOUT_OPTIONS = {"batch_size", "shard"}  # A run may resume under other values of these.


class State(BaseModel, frozen=True):
    """Version 2 has the keys of version 1. `check_selection_is_unchanged` has the difference."""

    version: Literal[1, 2]
    dataset: str
    fingerprint: str
    seed: int = Field(ge=0)
    epoch: int = Field(ge=0)
    start: int = Field(ge=0)
    options: dict[str, Any]


def create_state(dataset_name: str, options: Options) -> dict[str, Any]:
    """Return the state of a stream whose next pass has `options`."""
    state = State(
        version=2,
        dataset=dataset_name,
        options=options.model_dump(mode="json", exclude=_TOP_LEVEL_OPTIONS | _LAYOUT_OPTIONS),
        **options.model_dump(include=_TOP_LEVEL_OPTIONS),
    )
    return state.model_dump()


def parse_state(state_dict: Mapping[str, Any]) -> State:
    try:
        return State.model_validate(state_dict)
    except ValidationError as error:
        first_error = error.errors()[0]
        key = ".".join(map(str, first_error["loc"])) or "state"
        raise BatchwellError(
            f"This is not a state from state_dict(): {key}: {first_error['msg'].lower()}.",
            "bad_state",
        ) from None


def check_options_match(state: State, options: Options, *, seed_is_given: bool) -> None:
    saved_options = Options.parse(state.options | {"seed": state.seed})
    names = Options.model_fields.keys() - _TOP_LEVEL_OPTIONS - _LAYOUT_OPTIONS
    if seed_is_given:
        names.add("seed")
    differences = []
    for name in sorted(names):
        saved, actual = getattr(saved_options, name), getattr(options, name)
        if saved != actual:
            differences.append(f"{name}={saved!r} in the state, but {actual!r} here")
    if differences:
        raise BatchwellError(
            f"The state was saved with other options: {'; '.join(differences)}.", "bad_state"
        )


def check_selection_is_unchanged(state: State, options: Options, info: SelectionInfo) -> None:
    """Reject a version 1 state whose options selected other rows in release 0.1.0."""
    if state.version > 1:
        return
    has_partition = options.partition is not None
    has_slice = "[" in options.split + options.fit_on
    if has_partition and options.fold is not None:
        selection = "`fold` with `partition`"
    elif info.inputs.group and (has_partition or has_slice):
        selection = "a slice or `partition` of a dataset that was added with --group"
    else:
        return
    raise BatchwellError(
        f"The state was saved by batchwell 0.1.0, in which {selection} selected other rows. "
        "Finish the run with 0.1.0, or continue on the new rows without this state by passing "
        f"seed={state.seed}, epoch={state.epoch} to client.batches().",
        "bad_state",
    )


def create_fingerprint_error(state: State, fingerprint: str) -> BatchwellError:
    return BatchwellError(
        f"The state was saved on other data: {state.dataset!r} with fingerprint "
        f"{state.fingerprint}, but this stream's fingerprint is {fingerprint}.",
        "bad_state",
    )
