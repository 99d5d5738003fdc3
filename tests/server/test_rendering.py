import csv
import io
import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from batchwell._core.options import Options
from batchwell_service.sampling.batch_producer import BatchProducer
from batchwell_service.sampling.field_names import resolve_batch_names
from batchwell_service.sampling.selection import get_selection
from batchwell_service.server import rendering
from batchwell_service.server.rendering.as_png import Grid
from batchwell_service.server.rendering.images import MASK_COLORS
from tests.support import encode_image, fetch_batch, make_dataset, parse_problem, send_get_request

RANDOM = np.random.default_rng(0)
PHOTOS = RANDOM.integers(0, 256, (10, 8, 12, 3), np.uint8)


@pytest.fixture(scope="module")
def batch_url(server):
    return lambda name, query="": f"{server.url}/v1/datasets/{name}/batch?{query}"


@pytest.fixture(scope="module")
def photos(serve):
    return serve(PHOTOS, np.arange(10) % 3)


def render_first_batch(format, dataset, **options):
    options = Options.parse(options)
    selection = get_selection(dataset, options)
    names = resolve_batch_names(selection.info, options, None)
    producer = BatchProducer(dataset, selection, options, names)
    return rendering.render_batch(format, producer, producer.schedule.get_step_range(0))


def extract_tiles(png, count, shape):
    """Return a sheet's images at their stored size."""
    sheet, grid = np.asarray(Image.open(io.BytesIO(png))), Grid(count, shape)
    (width, height), scale = grid.tile_size, grid.scale
    corners = map(grid.get_corner, range(count))
    return np.array([sheet[y : y + height : scale, x : x + width : scale] for x, y in corners])


def parse_csv(response):
    return list(csv.reader(io.StringIO(response.data.decode(), newline="")))


def test_sheet_shows_the_augmented_rows(batch_url, photos):
    query = "seed=4&augment=crop:2,flip,cutout:3"
    response = send_get_request(batch_url(photos, f"{query}&format=png"))
    assert response.headers["Content-Type"] == "image/png"
    expected = fetch_batch(batch_url(photos, f"{query}&normalize=none"))["x"]
    np.testing.assert_array_equal(extract_tiles(response.data, 10, PHOTOS.shape[1:]), expected)


@settings(max_examples=20)
@given(
    normalize=st.sampled_from(["standard", "global", "unit", "none"]),
    dtype=st.sampled_from(["float16", "float32", "float64"]),
    flags=st.sets(st.sampled_from(["flatten", "channels_first", "one_hot"])),
)
def test_sheet_ignores_normalization_and_layout_options(batch_url, photos, normalize, dtype, flags):
    base_url = batch_url(photos, "augment=flip&remainder=pad&batch_size=12&format=png")
    transform_options = (
        "".join(f"&{flag}=true" for flag in flags) + f"&normalize={normalize}&dtype={dtype}"
    )
    assert send_get_request(base_url + transform_options).data == send_get_request(base_url).data
    assert (
        Image.open(io.BytesIO(send_get_request(base_url).data)).size
        == Grid(12, PHOTOS.shape[1:]).size
    )


@pytest.mark.parametrize(
    ("low", "high", "dtype"), [(-1, 1, "float32"), (0, 1, "uint8"), (0, 4000, "uint16")]
)
def test_sheet_stretches_other_ranges_from_black_to_white(low, high, dtype):
    mask = RANDOM.random((2, 4, 4, 1)) < 0.5
    dataset = make_dataset("masks", np.where(mask, high, low).astype(dtype), [0.5, np.nan])
    png = b"".join(render_first_batch("png", dataset, shuffle=False))
    np.testing.assert_array_equal(extract_tiles(png, 2, (4, 4, 1))[..., :1], mask * 255)


def test_sheet_shows_the_class_names():
    def render_sheet(name):
        return b"".join(
            render_first_batch("png", make_dataset("one", PHOTOS[:1], [0], classes=[name]))
        )

    assert render_sheet("cat") != render_sheet("dog")
    assert render_sheet("café groß") == render_sheet("cafe gross")
    assert render_sheet("кошка") == render_sheet("koshka")
    assert render_sheet("w" * 50) == render_sheet("w" * 5000)


@pytest.mark.parametrize(
    ("name", "query", "code", "message"),
    [
        ("iris", "format=png", "bad_option", "Use format=csv"),
        ("mnist_sample", "format=csv&flatten=true", "bad_option", "Use format=png"),
        ("mnist_sample", "format=png&batch_size=1025", "too_large", "1,024 images"),
        ("mnist_sample", "batch_size=20000&repeat=true", "too_large", "format=msgpack"),
        ("iris", "format=csv&batch_size=2000000&repeat=true", "too_large", "format=msgpack"),
    ],
)
def test_unsuitable_format_is_rejected(batch_url, name, query, code, message):
    response = send_get_request(batch_url(name, query))
    assert (response.status, parse_problem(response)[0]) == (400, code)
    assert message in parse_problem(response)[1]


def test_too_many_large_images_for_a_sheet_are_rejected(batch_url, serve):
    name = serve(np.zeros((1, 300, 300, 1), np.uint8), [0])
    assert send_get_request(batch_url(name, "format=png")).status == 200
    assert (
        "pixels"
        in parse_problem(
            send_get_request(batch_url(name, "format=png&batch_size=999&repeat=true"))
        )[1]
    )


@pytest.mark.parametrize("query", ["", "one_hot=true&dtype=float16", "remainder=pad&step=2"])
def test_npz_and_json_hold_the_batch(batch_url, query):
    archive = np.load(io.BytesIO(send_get_request(batch_url("iris", f"{query}&format=npz")).data))
    document, batch = (
        send_get_request(batch_url("iris", query)).json(),
        fetch_batch(batch_url("iris", query)),
    )
    assert archive["classes"].tolist() == document["classes"]
    assert set(archive) == {"classes", *batch}
    for field, array in batch.items():
        np.testing.assert_array_equal(archive[field], array, strict=True)
        np.testing.assert_array_equal(np.array(document[field], array.dtype), array)


def test_empty_shard_has_a_batch_in_every_format(batch_url, photos):
    query = "split=train[:1]&shard=1,2&format="
    assert send_get_request(batch_url("iris", query + "json")).json()["x"] == []
    assert len(parse_csv(send_get_request(batch_url("iris", query + "csv")))) == 1
    assert np.load(io.BytesIO(send_get_request(batch_url("iris", query + "npz")).data))[
        "x"
    ].shape == (0, 4)
    assert (
        Image.open(io.BytesIO(send_get_request(batch_url(photos, query + "png")).data)).format
        == "PNG"
    )


def test_json_has_a_line_per_row_and_ends_with_the_short_fields(batch_url):
    lines = (
        send_get_request(batch_url("iris", "batch_size=2&split=test")).data.decode().splitlines()
    )
    assert [len(json.loads(line.rstrip(","))) for line in lines[3:5]] == [4, 4]
    ending = [line.split('"')[1] for line in lines[6:-1]]
    assert ending == ["y", "index", "labels", "shape", "step", "steps"]


def test_csv_holds_the_batch_under_its_names(batch_url, client):
    column_names, *rows = parse_csv(
        send_get_request(batch_url("iris", "format=csv&remainder=pad&step=2"))
    )
    batch, info = fetch_batch(batch_url("iris", "remainder=pad&step=2")), client.info("iris")
    assert column_names == ["index", *info["features"], "y", "weight", "label"]
    numbers = np.column_stack([batch[field] for field in ("index", "x", "y", "weight")])
    np.testing.assert_array_equal(np.array([row[:-1] for row in rows], np.float32), numbers)
    assert [row[-1] for row in rows] == [info["classes"][y] for y in batch["y"][:26]] + [""] * 6


def test_csv_escapes_formulas_and_duplicate_column_names():
    dataset = make_dataset("odd", np.eye(3), [0, 1, 2], classes=["=1+1", 'a,"b"\nc', "-1"])
    info = dataset.info.model_copy(update={"features": ["@SUM(A1)", "index", "Label"]})
    text = b"".join(render_first_batch("csv", replace(dataset, info=info), shuffle=False)).decode()
    column_names, *rows = csv.reader(io.StringIO(text, newline=""))
    assert column_names == ["index", "'@SUM(A1)", "index_", "Label_", "y", "label"]
    assert [row[-1] for row in rows] == ["'=1+1", 'a,"b"\nc', "-1"]


def test_csv_of_targets_and_of_rows_without_labels(batch_url, serve):
    name = serve(np.eye(2), [1.5, np.nan], splits={"train": [0], "unlabelled": [1]})
    query = "format=csv&normalize=none&split="
    assert parse_csv(send_get_request(batch_url(name, query + "train")))[1] == [
        "0",
        "1.0",
        "0.0",
        "1.5",
    ]
    assert parse_csv(send_get_request(batch_url(name, query + "unlabelled")))[0] == [
        "index",
        "x0",
        "x1",
    ]


def measure_size_and_peak_memory(chunks):
    tracemalloc.start()
    try:
        return sum(map(len, chunks)), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_npz_of_a_split_as_large_as_cifar_needs_little_memory():
    dataset = make_dataset("noise", RANDOM.integers(0, 256, (50, 32, 32, 3), np.uint8), [0, 1] * 25)
    size, peak_memory = measure_size_and_peak_memory(
        render_first_batch("npz", dataset, batch_size=45_000, repeat=True)
    )
    assert size > 550e6
    assert peak_memory < 10e6


@pytest.mark.parametrize("format", ["json", "npz"])
def test_a_huge_list_of_classes_needs_little_memory(format):
    classes = [f"{number:0500}" for number in range(40_000)]
    dataset = make_dataset("many", np.arange(40_000.0)[:, None], np.arange(40_000), classes=classes)
    size, peak_memory = measure_size_and_peak_memory(
        render_first_batch(format, dataset, batch_size=10_000)
    )
    assert size > 20e6
    assert peak_memory < 6e6


def test_sheet_and_row_image_blend_mask_over_image(server, batch_url, serve):
    masks = RANDOM.integers(0, 3, (10, 8, 12), np.uint8)
    name = serve(PHOTOS, np.arange(10) % 3, fields={"region": masks}, kinds={"region": "mask"})

    def blend(images, masks):
        colors = MASK_COLORS[masks.astype(int) - 1]
        return np.where(masks[..., None] > 0, colors // 2 + images // 2, images)

    query = "augment=crop:2,flip&normalize=none"
    batch = fetch_batch(batch_url(name, f"{query}&fields=x,region"))
    tiles = extract_tiles(
        send_get_request(batch_url(name, f"{query}&format=png")).data, 10, (8, 12)
    )
    np.testing.assert_array_equal(tiles, blend(batch["x"], batch["fields"]["region"]))
    tiles = extract_tiles(
        send_get_request(batch_url(name, f"{query}&format=png&fields=x")).data, 10, (8, 12)
    )
    np.testing.assert_array_equal(tiles, batch["x"])
    row_png = send_get_request(f"{server.url}/v1/datasets/{name}/rows/4?format=png").data
    np.testing.assert_array_equal(Image.open(io.BytesIO(row_png)), blend(PHOTOS, masks)[4])


def test_sheet_of_encoded_images_has_the_pixels_of_the_batch(server, batch_url, serve):
    images = [RANDOM.integers(0, 256, (40 + size, 60 - size, 3), np.uint8) for size in range(5)]
    name = serve([encode_image(image) for image in images], np.arange(5))
    query = "image_size=24&augment=resized_crop,flip&normalize=none"
    tiles = extract_tiles(
        send_get_request(batch_url(name, f"{query}&format=png")).data, 5, (24, 24)
    )
    np.testing.assert_array_equal(tiles, fetch_batch(batch_url(name, query))["x"])
    row_png = send_get_request(f"{server.url}/v1/datasets/{name}/rows/3?format=png").data
    np.testing.assert_array_equal(Image.open(io.BytesIO(row_png)), images[3])


def test_csv_has_a_column_for_each_value_of_each_field(batch_url, serve):
    fields = {"tokens": np.int16([[7, 8]]), "tokens1": np.float32([np.nan]), "=a": np.int8([1])}
    rows = parse_csv(send_get_request(batch_url(serve(None, None, fields=fields), "format=csv")))
    assert rows == [["index", "tokens0", "tokens1", "tokens1_", "'=a"], ["0", "7", "8", "", "1"]]
