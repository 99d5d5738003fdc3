import pickle

import numpy as np
import pytest

from batchwell import BatchwellError
from batchwell._core.arrays import EncodedRows, IndexedRows
from batchwell._core.options import Options
from batchwell._core.schedule import StepRange
from batchwell._core.schema import Roles, Schema
from batchwell._transforms.builder import BatchBuilder, get_default_fields
from tests.support import encode_image
from tests.transforms.support import (
    assert_bit_identical,
    build_batch,
    describe_field,
    transform_x,
)

RNG = np.random.default_rng(0)
IMAGES = RNG.integers(1, 256, (40, 12, 16, 3), np.uint8)
ROWS = {
    "image": IMAGES,
    "mask": IMAGES[..., 0].astype(np.int16),
    "label": np.arange(40, dtype=np.int32) % 3,
    "age": RNG.normal(50, 9, (40, 2)).astype(np.float32),
    "tokens": RNG.integers(0, 2**40, (40, 5)),
    "importance": RNG.random(40),
}
KINDS = {"mask": "mask", "label": "class", "tokens": "raw", "importance": "raw"}
FIELDS = {name: describe_field(rows, KINDS.get(name)) for name, rows in ROWS.items()}
SCHEMA = Schema(fields=FIELDS, roles=Roles(x="image", y="label", weight="importance"))
STORED = ROWS | {"index": np.arange(100, 140, dtype=np.uint32)}


def replace_roles(**roles):
    return Schema(fields=FIELDS, roles=Roles(**roles))


@pytest.mark.parametrize(
    ("roles", "expected"),
    [
        ({"x": "image", "y": "mask"}, ("x", "y")),
        ({"x": "image", "y": "label", "weight": "importance"}, ("x", "y", "weight")),
        ({"x": "image"}, ("x",)),
        ({"y": "label"}, {name: name for name in ROWS}),
    ],
)
def test_default_fields_follow_roles(roles, expected):
    assert get_default_fields(replace_roles(**roles)) == expected


def test_only_features_and_images_are_normalized():
    batch = dict(zip(ROWS, build_batch(SCHEMA, STORED, ROWS, dtype="float64"), strict=True))
    for name in KINDS:
        assert_bit_identical(batch[name], ROWS[name])
    for name in ("image", "age"):
        assert_bit_identical(batch[name], transform_x(ROWS[name], dtype="float64"))


def test_flatten_applies_to_x_and_one_hot_to_y():
    names = ["x", "image", "mask", "y"]
    x, image, mask, y = build_batch(SCHEMA, STORED, names, flatten=True, one_hot=True)
    assert (x.shape, image.shape, mask.shape) == ((40, 576), (40, 576), (40, 12, 16))
    assert_bit_identical(y, np.eye(3, dtype=np.float32)[ROWS["label"]])


def test_request_needs_only_its_own_stored_fields():
    builder = BatchBuilder(SCHEMA, Options(augment="flip"), ["weight", "mask", "index", "y"])
    assert builder.stored_names == ("mask", "label", "importance")
    assert builder.stored_specs["mask"] == (np.int16, (12, 16))


@pytest.mark.parametrize("has_weights", [True, False])
def test_padding_has_weight_zero_and_index_minus_one(has_weights):
    schema = SCHEMA if has_weights else replace_roles(x="image")
    builder = BatchBuilder(schema, Options(), ["x", "index", "weight"])
    x, index, weight = builder.build(STORED, StepRange.from_position(0, 40)._replace(padding=2), 0)
    expected_weights = ROWS["importance"] if has_weights else np.ones(40)
    assert_bit_identical(weight, np.float32([[*expected_weights, 0, 0]]))
    assert_bit_identical(index, np.int64([[*range(100, 140), -1, -1]]))
    assert not x[0, 40:].any()


@pytest.mark.parametrize("augment", ["crop:3,flip", "flip,crop:2", "cutout:4,flip,crop:3"])
def test_mask_follows_image_and_ignores_cutout(augment):
    image, mask = build_batch(SCHEMA, STORED, ["x", "mask"], augment=augment, normalize="none")
    [mask_alone] = build_batch(SCHEMA, {"mask": ROWS["mask"]}, ["mask"], augment=augment)
    without_cutout = augment.removeprefix("cutout:4,")
    [expected] = build_batch(SCHEMA, STORED, ["x"], augment=without_cutout, normalize="none")
    assert_bit_identical(mask, expected[..., 0].astype(np.int16))
    assert_bit_identical(mask_alone, mask)
    assert (mask == 0).any()
    assert np.array_equal(image, expected) == (augment == without_cutout)


@pytest.mark.parametrize("is_encoded", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"augment": "resized_crop,flip,cutout:3", "image_size": 10, "channels_first": True},
        {"crop_fraction": 0.8, "image_size": (6, 9), "normalize": "imagenet", "flatten": True},
        {"augment": "crop:2", "dtype": "float16", "one_hot": True},
    ],
)
def test_decoding_on_server_equals_decoding_on_client(options, is_encoded):
    stored, fields = dict(STORED), dict(FIELDS)
    if is_encoded:
        stored["image"] = EncodedRows.from_files([encode_image(image, "JPEG") for image in IMAGES])
        fields["image"] = describe_field(stored["image"])
    schema, names = Schema(fields=fields, roles=SCHEMA.roles), ["x", "y", "mask", "age", "weight"]
    options, step_range = Options.parse(options), StepRange.from_position(1234, 40)

    server = BatchBuilder(schema, options, names)
    decoded = {
        name: server.decode_rows(name, stored[name], step_range, 7) for name in server.stored_names
    }
    client = BatchBuilder(schema, options, names, is_decoded=True)

    assert decoded["image"].dtype == np.uint8
    assert client.stored_specs == server.decoded_specs
    batches = client.build(decoded, step_range, 7), server.build(stored, step_range, 7)
    for actual, expected in zip(*batches, strict=True):
        assert_bit_identical(actual, expected)


def test_indexed_rows_of_mapped_file_equal_gathered_rows(tmp_path):
    indexes, indexed, gathered = np.uint32([5, 39, 5, 0]), {}, {}
    for name, rows in ROWS.items():
        np.save(tmp_path / name, rows)
        indexed[name] = IndexedRows(np.load(tmp_path / f"{name}.npy", mmap_mode="r"), indexes)
        gathered[name] = rows[indexes]
    batches = [build_batch(SCHEMA, stored, ROWS, augment="flip") for stored in (indexed, gathered)]
    for actual, expected in zip(*batches, strict=True):
        assert_bit_identical(actual, expected)


def test_builder_is_picklable_after_use():
    builder = BatchBuilder(SCHEMA, Options(augment="resized_crop,flip"), ["x"])
    [expected] = builder.build(STORED, StepRange.from_position(0, 40), 0)
    [actual] = pickle.loads(pickle.dumps(builder)).build(STORED, StepRange.from_position(0, 40), 0)
    assert_bit_identical(actual, expected)


@pytest.mark.parametrize(
    ("name", "code", "message"),
    [
        ("tokns", "bad_option", "Unknown field 'tokns'. Did you mean 'tokens'"),
        ("x", "bad_option", "has no x"),
        ("y", "no_labels", "has no y"),
    ],
)
def test_unknown_field_is_an_error(name, code, message):
    with pytest.raises(BatchwellError, match=message) as raised:
        BatchBuilder(replace_roles(), Options(), [name])
    assert raised.value.code == code


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"augment": "flip"}, "`augment` needs images"),
        ({"channels_first": True}, "`channels_first` needs images"),
        ({"image_size": 8}, "`image_size` needs images"),
        ({"crop_fraction": 0.5}, "`crop_fraction` needs images"),
        ({"normalize": "imagenet"}, "`normalize=imagenet` needs images"),
        ({"mean": 0.5, "std": 0.5}, "`mean` needs images"),
        ({"one_hot": True}, "`one_hot` needs class labels"),
    ],
)
def test_option_that_does_not_apply_is_an_error(options, message):
    fields = {name: FIELDS[name] for name in ("age", "tokens")}
    schema = Schema(fields=fields, roles=Roles(x="age", y="tokens"))
    with pytest.raises(BatchwellError, match=message):
        BatchBuilder(schema, Options.parse(options), ["x"])
