"""`add_dataset` and `add --url`, for each kind of data."""

import numpy as np
import pytest
from PIL import Image

from batchwell import BatchwellError, Client
from batchwell_service.storage.store import Store
from soak.support import TOKEN, WRITE_TOKEN, run_add_command
from tests.support import encode_image, require_module

pytestmark = pytest.mark.slow

RANDOM = np.random.default_rng(0)
TABLE = {
    "age": [float(age) if age % 7 else None for age in range(20, 60)],
    "plan": ["basic", "pro", None, "größe"] * 10,
    "is_active": [True, False] * 20,
    "Churn": ["yes", "no", "no", "no", "yes"] * 8,
}
IMAGES = RANDOM.integers(0, 256, (20, 8, 10, 3), np.uint8)


@pytest.fixture
def client(token_server):
    with Client(token_server.url, token=TOKEN, write_token=WRITE_TOKEN, retry_for=0) as client:
        yield client
    for name in token_server.store.list_names():
        token_server.store.remove(name)


def read_stored_rows(client, name, *fields, **options):
    """Return the unnormalized rows of all splits, in source order."""
    split = "+".join(client.info(name)["splits"])
    index, *arrays = client.arrays(
        name, split, fields=("index", *fields), normalize="none", **options
    )
    return [array[index.argsort()] for array in arrays]


def test_every_table_library_gives_the_dataset_of_a_local_add(client, data_dir, tmp_path):
    frame = require_module("pandas").DataFrame(TABLE)
    frame.to_parquet(tmp_path / "table.parquet")
    run_add_command(data_dir, "local", tmp_path / "table.parquet", "--label", "Churn")
    expected = Store(data_dir).read_info("local").fingerprint
    tables = [
        frame,
        frame.convert_dtypes(),
        frame.astype({"plan": "category"}),
        require_module("pyarrow").table(TABLE),
        require_module("polars").DataFrame(TABLE),
    ]
    for table in tables:
        info = client.add_dataset("churn", table, y="Churn", replace=True)
        assert info["fingerprint"] == expected
    assert info == client.info("churn")
    assert len(client.list_versions("churn")) == 1
    pair = frame.drop(columns="Churn"), frame["Churn"]
    assert client.add_dataset("pair", pair)["fingerprint"] == expected


def test_x_and_y_tuple_round_trips_with_class_names(client):
    labels = np.arange(20) % 2
    info = client.add_dataset("pair", (IMAGES[..., 0], labels), classes=["cat", "dog"], val=0.2)
    assert (info["classes"], info["splits"]["val"]["rows"]) == (["cat", "dog"], 4)
    x, y = read_stored_rows(client, "pair", "x", "y")
    np.testing.assert_array_equal(x, IMAGES[..., :1], strict=True)
    assert y.tolist() == labels.tolist()


def test_dict_of_arrays_keeps_masks_and_weights(client):
    masks, weights = RANDOM.integers(0, 3, (20, 8, 10)), np.linspace(1, 2, 20, dtype=np.float32)
    data = {"photo": IMAGES, "region": masks, "importance": weights}
    info = client.add_dataset(
        "pets", data, x="photo", y="region", weight="importance", kinds={"region": "mask"}
    )
    assert info["fields"]["region"]["kind"] == "mask"
    np.testing.assert_equal(read_stored_rows(client, "pets", "x", "y", "weight"), [*data.values()])


def test_list_of_columns_selects_the_features(client):
    info = client.add_dataset("ages", TABLE, x=["age"], y="Churn")
    assert info["features"] == ["age"]


def test_hugging_face_splits_class_names_and_tokens_carry_over(client):
    datasets = require_module("datasets")
    tokens = RANDOM.integers(0, 999, (12, 5))
    whole = datasets.Dataset.from_dict({"input_ids": tokens, "label": [0, 1, 2] * 4})
    whole = whole.cast_column("label", datasets.ClassLabel(names=["neg", "mid", "pos"]))
    splits = {"train": whole.select(range(6)), "validation": whole.select([8, 7, 6])}
    splits["test"] = whole.select(range(9, 12))
    info = client.add_dataset("reviews", datasets.DatasetDict(splits))
    assert info["classes"] == ["neg", "mid", "pos"]
    assert info["fields"]["input_ids"]["kind"] == "raw"
    [actual] = client.arrays("reviews", "val", fields=("input_ids",))
    assert actual.tolist() == tokens[[8, 7, 6]].tolist()


def test_hugging_face_images_are_decoded(client):
    datasets = require_module("datasets")
    data = datasets.Dataset.from_dict(
        {"image": list(map(Image.fromarray, IMAGES)), "label": [0, 1] * 10}
    )
    client.add_dataset("decoded", data)
    np.testing.assert_array_equal(read_stored_rows(client, "decoded", "x")[0], IMAGES)


def test_images_of_several_sizes_and_formats_stay_encoded(client):
    pixels = [RANDOM.integers(0, 256, (8, 8 + 2 * index, 3), np.uint8) for index in range(3)]
    images = [Image.fromarray(pixels[0]), encode_image(pixels[1], "BMP"), encode_image(pixels[2])]
    info = client.add_dataset("photos", {"image": images, "label": ["a", "b", "a"]}, split="train")
    assert info["fields"][info["roles"]["x"]]["encoded"]
    [x] = read_stored_rows(client, "photos", "x", image_size=8)
    np.testing.assert_equal(x, [image[:, i : i + 8] for i, image in enumerate(pixels)])


def test_replaced_version_stays_readable_until_removal(client):
    old = client.add_dataset("numbers", (np.eye(20), np.arange(20) % 2))
    with pytest.raises(BatchwellError) as raised:
        client.add_dataset("numbers", (np.eye(30), np.arange(30) % 2))
    assert raised.value.code == "dataset_exists"
    client.add_dataset("numbers", (np.eye(30), np.arange(30) % 2), replace=True)
    assert [version["rows"] for version in client.list_versions("numbers")] == [30, 20]
    assert client.arrays("numbers", fingerprint=old["fingerprint"])[0].shape[1] == 20
    client.remove_dataset("numbers")
    assert "numbers" not in [entry["name"] for entry in client.datasets()]


def test_like_uses_the_statistics_of_a_dataset_on_the_server(client):
    first = client.add_dataset("first", TABLE, y="Churn")
    later_rows = {name: values[:3] for name, values in TABLE.items()}
    assert client.add_dataset("later", later_rows, like="first")["stats"] == first["stats"]


def test_omitted_column_is_logged(client, caplog):
    client.add_dataset("notes", TABLE | {"id": [f"c{row}" for row in range(40)]}, y="Churn")
    assert any("id" in message for message in caplog.messages)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": {"x": np.eye(3), "y": [0, 1]}}, "2 rows in 'y' and 3 in 'x'"),
        ({"data": {"tokens": [[1, 2], [3, 4], [5]]}}, "Row 2 of 'tokens'"),
        ({"data": {"x": np.eye(2) * 1j}}, "complex128"),
        ({"data": {"x": np.zeros((2,) * 9)}}, "9 axes"),
        ({"data": {"x": np.zeros((0, 3))}}, "no rows"),
        ({"data": {"image": [b"not an image"]}}, "Row 0 of 'image'"),
        ({"data": {"image": [encode_image(IMAGES[0])[:60]]}}, "row 1"),
        ({"data": "table.csv"}, "--url"),
        ({"data": TABLE, "y": "churn_"}, "Did you mean 'Churn'"),
        ({"data": TABLE, "kinds": {"age": "rae"}}, "Did you mean 'raw'"),
        ({"data": TABLE, "gruop": "plan"}, "Did you mean 'group'"),
        ({"data": TABLE, "val": "a lot"}, "val"),
        ({"splits": {"trian": TABLE}}, "Did you mean 'train'"),
        ({"data": {"x": IMAGES, "m": IMAGES[:, :4, :, 0]}, "kinds": {"m": "mask"}}, "'m'"),
    ],
)
def test_invalid_data_is_rejected_with_its_cause(client, token_server, arguments, message):
    with pytest.raises(BatchwellError, match=message):
        client.add_dataset("invalid", **arguments)
    assert not token_server.store.list_names()


def test_add_with_url_equals_a_local_add(client, token_server, data_dir, tmp_path, monkeypatch):
    from typer.testing import CliRunner

    from batchwell_service.cli import app

    (tmp_path / "table.csv").write_text(
        "id;size;label\n" + "".join(f"r{row};{row},5;{'ab'[row % 2]}\n" for row in range(30))
    )
    for index in range(12):
        path = tmp_path / "photos" / "ab"[index % 2] / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(RANDOM.integers(0, 256, (9 + index, 12, 3), np.uint8)).save(path)
    monkeypatch.setenv("BATCHWELL_TOKEN", TOKEN)
    monkeypatch.setenv("BATCHWELL_WRITE_TOKEN", WRITE_TOKEN)
    for name, path in {"table": "table.csv", "photos": "photos"}.items():
        command = ["add", name, str(tmp_path / path), "--val", "0.2"]
        local = CliRunner().invoke(app, command, catch_exceptions=False)
        remote = CliRunner().invoke(
            app, [*command, "--url", token_server.url], catch_exceptions=False
        )
        assert (remote.exit_code, remote.output) == (0, local.output)
        expected, actual = Store(data_dir).open(name), token_server.store.open(name)
        assert actual.info == expected.info
        np.testing.assert_equal([a[:] for a in actual.origins], [a[:] for a in expected.origins])
