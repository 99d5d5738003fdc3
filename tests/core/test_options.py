import pytest

from batchwell import BatchwellError
from batchwell._core.expressions import parse_augmentation
from batchwell._core.options import Options


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("image_size", 224, (224, 224)),
        ("image_size", "224", (224, 224)),
        ("image_size", [96, 128], (96, 128)),
        ("image_size", "96,128", (96, 128)),
        ("fold", "(1, 5)", (1, 5)),
        ("shard", "[0,2]", (0, 2)),
    ],
)
def test_value_is_canonicalized(name, value, expected):
    assert getattr(Options.parse({name: value}), name) == expected


def test_image_options_survive_url_and_json():
    options = Options.parse(
        {"image_size": (9, 8), "crop_fraction": 0.875, "mean": (0.1, 1e-7, 1), "std": 1 / 3}
        | {"augment": "resized_crop:0.5,flip"}
    )
    assert Options.parse(options.to_query()) == options
    assert Options.parse(options.model_dump(mode="json")).model_dump() == options.model_dump()


def test_resized_crop_has_default_minimum_area():
    assert parse_augmentation("resized_crop,flip") == (0.08, {"flip": 0})
    assert parse_augmentation("resized_crop:.5,crop:2") == (0.5, {"crop": 2})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": range(10_000)}, "10,000 classes are past the limit of 8,000"),
        ({"classes": range(10**12)}, "past the limit of 8,000"),
        ({"image_size": (3, 224, 224)}, r"\(height, width\)"),
        ({"image_size": 0}, "greater than or equal to 1"),
        ({"image_size": 10**6}, "8192"),
        ({"crop_fraction": 87.5}, "less than or equal to 1"),
        ({"crop_fraction": "nan"}, "crop_fraction"),
        ({"mean": 0.5}, "both `mean` and `std`"),
        ({"mean": (124, 116, 104), "std": 0.2}, "scale of 0 to 1"),
        ({"mean": 0.5, "std": 0}, "greater than 0"),
        ({"mean": 0.5, "std": 0.5, "normalize": "unit"}, "either `mean` and `std`, or normalize"),
        ({"augment": "resized_crop:224"}, "output size with image_size"),
        ({"augment": "cutout:8,resized_crop"}, "must come before"),
        ({"num_threads": 2}, "belongs to Python"),
    ],
)
def test_invalid_option_names_the_cause(options, message):
    with pytest.raises(BatchwellError, match=message) as raised:
        Options.parse(options)
    assert raised.value.code == "bad_option"
