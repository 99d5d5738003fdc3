"""Builds the requested fields of batches from stored rows.

The server runs this code for plain HTTP users and the client runs it for itself, so their
batches are bit-identical.
"""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

import numpy as np

from batchwell._core import memory
from batchwell._core.arrays import Array, InputRows, RowSpec
from batchwell._core.errors import BatchwellError, format_suggestion
from batchwell._core.options import Options, TransformOptions
from batchwell._core.schedule import StepRange
from batchwell._core.schema import FieldInfo, Schema
from batchwell._transforms.fields import (
    PIXEL_KINDS,
    FieldTransform,
    create_copy_transform,
    create_field_transform,
)
from batchwell._transforms.stage import RandomKeys

# The rows of each stored field by its name, and the row numbers under "index".
StoredRows: TypeAlias = Mapping[str, InputRows]

BUILDER_OPTION_NAMES = (*TransformOptions.model_fields, "augment")  # A builder reads no others.
INDEX_SPEC = RowSpec(np.dtype("int64"))
WEIGHT_SPEC = RowSpec(np.dtype("float32"))


def get_default_fields(schema: Schema) -> tuple[str, ...] | dict[str, str]:
    """Return the default of the `fields` option."""
    if schema.roles.x is None:
        return {name: name for name in schema.fields}
    if schema.roles.y is None:
        return ("x",)
    return ("x", "y") if schema.roles.weight is None else ("x", "y", "weight")


class BatchBuilder:
    """Transforms stored rows into batches. It is picklable and thread-safe.

    Args:
        schema: The dataset's fields, with the statistics and classes of the selected rows.
        options: The stream's options.
        names: The requested roles and field names, `index` and `weight`.
        num_threads: The maximum thread count of one call. By default, one per usable core.
        is_decoded: Whether the input is the output of `decode_rows` instead of stored rows.

    Raises:
        BatchwellError: If a name is unknown, or an option does not apply to the dataset.
    """

    def __init__(
        self,
        schema: Schema,
        options: Options,
        names: Iterable[str],
        *,
        num_threads: int | None = None,
        is_decoded: bool = False,
    ) -> None:
        self.names = tuple(names)
        self._num_threads = num_threads
        _check_options(schema, options)
        self._input_names = {name: _resolve_input_name(schema, name) for name in self.names}
        self.stored_names = tuple(
            name for name in schema.fields if name in self._input_names.values()
        )

        self._decoders = {
            name: _create_decoder(schema, name, options) for name in self.stored_names
        }
        self.decoded_specs = {name: decoder.spec for name, decoder in self._decoders.items()}
        if is_decoded:
            schema = _replace_shapes(schema, self.decoded_specs)
            options = options.replace(image_size=None, crop_fraction=1, augment=None)
        self.stored_specs = {
            name: _get_stored_spec(schema.fields[name]) for name in self.stored_names
        }

        self._transforms = {name: _create_transform(schema, name, options) for name in self.names}
        self.specs = {name: transform.spec for name, transform in self._transforms.items()}
        self.row_bytes = sum(spec.row_bytes for spec in self.specs.values())
        stored_row_bytes = sum(spec.row_bytes for spec in self.stored_specs.values() if spec)
        # Every row has a position, so even the narrowest one takes as much as its index.
        self.widest_row_bytes = max(self.row_bytes, stored_row_bytes, INDEX_SPEC.row_bytes)

    def get_input_name(self, name: str) -> str | None:
        """Return the key of `StoredRows` that `name` reads, or None for a weight of always 1."""
        return self._input_names[name]

    def build(self, stored: StoredRows, step_range: StepRange, seed: int) -> list[Array]:
        """Return an array of shape (steps, batch size, ...) for each of `names`."""
        keys = RandomKeys(seed, step_range.get_positions())
        return [self._build_array(name, stored, step_range, keys) for name in self.names]

    def build_field(self, name: str, stored: StoredRows, step_range: StepRange, seed: int) -> Array:
        """Like `build`, for one name. `stored` needs only the key `get_input_name(name)`."""
        keys = RandomKeys(seed, step_range.get_positions())
        return self._build_array(name, stored, step_range, keys)

    def decode_rows(
        self, stored_name: str, rows: InputRows, step_range: StepRange, seed: int
    ) -> Array:
        """Decode, resize and augment rows, without normalizing or padding them."""
        dtype, shape = self.decoded_specs[stored_name]
        output = memory.allocate_array((len(rows), *shape), dtype)
        keys = RandomKeys(seed, step_range.get_positions())
        self._decoders[stored_name].write_rows(rows, keys, output, self._num_threads)
        return output

    def _build_array(
        self, name: str, stored: StoredRows, step_range: StepRange, keys: RandomKeys
    ) -> Array:
        dtype, shape = self.specs[name]
        row_count = len(keys.positions)
        output = memory.allocate_array((row_count + step_range.padding, *shape), dtype)
        if (input_name := self._input_names[name]) is None:
            output[:row_count] = 1
        else:
            transform = self._transforms[name]
            transform.write_rows(stored[input_name], keys, output[:row_count], self._num_threads)
        if step_range.padding:  # Only a range of one step has padding.
            output[row_count:] = -1 if name == "index" else 0
        return output.reshape(step_range.steps, step_range.size + step_range.padding, *shape)


def _resolve_input_name(schema: Schema, name: str) -> str | None:
    if name == "index":
        return name
    stored_name = schema.resolve_name(name)
    if stored_name is not None or name == "weight":
        return stored_name
    if name in ("x", "y"):
        raise BatchwellError(
            f"The dataset has no {name}. Pass `fields` with some of: {', '.join(schema.fields)}.",
            "no_labels" if name == "y" else "bad_option",
        )
    roles = [role for role in ("x", "y") if schema.resolve_name(role)]
    known_names = dict.fromkeys([*roles, *schema.fields, "index", "weight"])
    suggestion = format_suggestion(str(name), known_names)
    raise BatchwellError(f"Unknown field {name!r:.100}. {suggestion}")


def _check_options(schema: Schema, options: Options) -> None:
    y = schema.find_field("y")
    if options.one_hot and (y is None or y.kind != "class"):
        raise BatchwellError("`one_hot` needs class labels, and this dataset has none.")
    if options.flatten and schema.roles.x is None:
        raise BatchwellError("`flatten` applies to x, and this dataset has none.")

    if any(field.kind == "image" for field in schema.fields.values()):
        return
    image_options = {
        "augment": options.augment,
        "channels_first": options.channels_first,
        "image_size": options.image_size,
        "crop_fraction": options.crop_fraction < 1,
        "mean": options.mean,
        "normalize=imagenet": options.normalize == "imagenet",
    }
    for option, is_used in image_options.items():
        if is_used:
            shapes = ", ".join(f"{name} {field.shape}" for name, field in schema.fields.items())
            raise BatchwellError(
                f"`{option}` needs images, and the fields have the shapes: {shapes:.200}. "
                "If one holds pixels, add the dataset with --shape or --field NAME:image."
            )


def _get_stored_spec(field: FieldInfo) -> RowSpec | None:
    return None if field.encoded else RowSpec(np.dtype(field.dtype), field.shape)


def _create_transform(schema: Schema, name: str, options: Options) -> FieldTransform:
    if name == "index":
        return create_copy_transform(INDEX_SPEC)
    if name == "weight":
        return create_copy_transform(WEIGHT_SPEC)
    return create_field_transform(schema, name, options, options.augment)


def _create_decoder(schema: Schema, name: str, options: Options) -> FieldTransform:
    field = schema.fields[name]
    if field.kind in PIXEL_KINDS:
        return create_field_transform(
            schema, name, options.without_normalization(), options.augment
        )
    return create_copy_transform(RowSpec(np.dtype(field.dtype), field.shape))


def _replace_shapes(schema: Schema, specs: Mapping[str, RowSpec]) -> Schema:
    """Return the schema of the decoded rows."""
    fields = {
        name: schema.fields[name].model_copy(update={"shape": spec.shape, "encoded": False})
        for name, spec in specs.items()
    }
    return Schema(fields=fields, roles=schema.roles)
