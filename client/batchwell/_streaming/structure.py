"""The `fields` option: which fields a batch has, and whether it is a tuple or a dict."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from batchwell._core.errors import BatchwellError

Fields: TypeAlias = str | Sequence[str] | Mapping[str, str]
# A tuple or a dict of arrays, or whatever `transform` returns. Only known at run time.
Batch: TypeAlias = Any


class Structure:
    def __init__(self, fields: Fields) -> None:
        self.keys = tuple(fields) if isinstance(fields, Mapping) else None
        self.fields = _get_field_names(fields)

    def pack(self, values: Iterable[Any]) -> Batch:
        return tuple(values) if self.keys is None else dict(zip(self.keys, values, strict=True))

    def iter_batches(self, arrays: Iterable[Iterable[Any]]) -> Iterator[Batch]:
        """Yield the batches of a block, whose arrays have one entry per step."""
        tuples = zip(*arrays, strict=True)
        return tuples if self.keys is None else map(self.pack, tuples)


def _get_field_names(fields: Fields) -> tuple[str, ...]:
    names: tuple[str, ...] = ()
    if isinstance(fields, str):
        names = (fields,)
    elif isinstance(fields, Mapping):
        names = tuple(fields.values())
    elif isinstance(fields, Sequence):
        names = tuple(fields)
    if not names or not all(isinstance(name, str) for name in names):
        raise BatchwellError(
            f'fields takes a tuple or dict of names, such as ("x", "y"), not {fields!r:.100}.'
        )
    return names
