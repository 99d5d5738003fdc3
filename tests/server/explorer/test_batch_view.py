"""How the explorer draws tables, images, masks and any other fields."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from typer.testing import CliRunner

from batchwell_service.cli import app
from batchwell_service.server.rendering.images import MASK_COLORS
from tests.server.explorer.support import (
    check_snippets,
    enter_text,
    expect,
    open_explorer,
    read_indexes,
    read_pixels,
    run_curl_snippet,
    wait_until_loaded,
)
from tests.support import encode_image, send_get_request

pytestmark = pytest.mark.slow

MARKUP_NAMES = ["<img src=x onerror=alert(1)>", 'it\'s "$HOME" `id` \\ </td>&amp; 猫']


def generate_pixels(*shape, high=256):
    return np.random.default_rng(0).integers(0, high, shape, np.uint8)


def read_table_values(page):
    return np.float32(page.locator("#rows td:not(.text)").all_text_contents())


def test_table_opens_in_stored_units_with_plot_and_cards(page, server, client):
    open_explorer(page, server, "dataset=iris&split=test&batch_size=all")
    x, _ = client.arrays("iris", "test", normalize="none")
    assert_array_equal(read_table_values(page).reshape(30, 4), x)
    assert_array_equal(np.float32(check_snippets(page)["x"]), x)

    page.get_by_label("X axis").select_option("petal_width")
    positions = page.locator("circle").evaluate_all("all => all.map(c => c.cx.baseVal.value)")
    assert np.corrcoef(positions, x[:, 3])[0, 1] == pytest.approx(1)
    first_class_row = page.get_by_label("Rows per class").locator("tbody tr").first
    expect(first_class_row).to_have_text("setosa301010")
    expect(page.get_by_label("Statistics of x")).to_contain_text("sepal_length5.8")
    expect(page.get_by_label("Leak report")).to_contain_text("no identical rows across splits")


def test_cards_follow_fold_and_partition(page, server):
    open_explorer(page, server, "dataset=iris")
    enter_text(page, "Fold", "(1,5)")
    expect(page.get_by_label("Splits", exact=True)).to_contain_text("train 96val 24test 30")
    first_class_row = page.get_by_label("Rows per class").locator("tbody tr").first
    expect(first_class_row).to_have_text("setosa32810")
    stats = send_get_request(f"{server.url}/v1/datasets/iris/selection?fold=1,5").json()["stats"]
    mean_cell = page.get_by_label("Statistics of x").locator("td").nth(1)
    expect(mean_cell).to_have_text(f"{stats['mean'][0]:.4g}")

    enter_text(page, "Partition", "iid:0/4")
    row_count = len(read_indexes(page))
    assert row_count < 32
    expect(page.get_by_label("Splits", exact=True)).to_contain_text(f"train {row_count}val")


def test_filled_in_values_are_marked(page, server, serve):
    name = serve(np.float32([[1, 10], [np.nan, 20], [3, 30]]), [0, 1, 0])
    open_explorer(page, server, f"dataset={name}&shuffle=false&remainder=pad&batch_size=4")
    expect(page.locator("#rows td.missing")).to_have_text(["(2)"])
    expect(page.locator("#rows tr:has(.missing) .row-link")).to_have_text("#1")
    expect(page.locator("circle.missing")).to_have_count(1)
    enter_text(page, "Go to row", "1")
    expect(page.get_by_label("Values of row 1").locator("tbody tr")).to_have_text(
        ["x[0]missing", "x[1]20"]
    )


def test_class_keeps_its_color_under_classes_option(page, server):
    def read_color():
        dot = page.locator("#rows td", has_text="virginica").first.locator(".dot")
        return dot.evaluate("dot => getComputedStyle(dot).backgroundColor")

    open_explorer(page, server, "dataset=iris")
    color = read_color()
    enter_text(page, "Classes", "virginica,setosa")
    wait_until_loaded(page)
    assert read_color() == color


def test_wide_regression_table(page, server, serve):
    x, y = np.arange(700.0).reshape(10, 70), [*np.arange(8) / 2, np.nan, np.nan]
    name = serve(x, y, splits={"train": range(8), "unlabelled": [8, 9]})
    labels = {"shuffle=false": "0.5", "split=unlabelled": "no label", "remainder=pad": "padding"}
    for query, label in labels.items():
        open_explorer(page, server, f"dataset={name}&{query}")
        expect(page.locator("#rows td:nth-child(2)", has_text=label).first).to_be_visible()
        expect(page.locator("#rows")).to_contain_text(re.compile("first 64 of 70|first 65 of 71"))
        expect(page.locator("circle")).to_have_count(len(read_indexes(page)))
        check_snippets(page)


@pytest.mark.parametrize("shape", [(3,), (4, 4, 3)])
def test_markup_in_class_names_stays_text(page, server, serve, shape):
    x = np.random.default_rng(0).random((4, *shape))
    open_explorer(page, server, f"dataset={serve(x, [0, 1, 0, 1], classes=MARKUP_NAMES)}&row=0")
    for name in MARKUP_NAMES:
        expect(page.locator("#rows")).to_contain_text(name)
        expect(page.locator("#cards")).to_contain_text(name)
    expect(page.locator("#details")).to_contain_text(MARKUP_NAMES[0])
    expect(page.locator("main img")).to_have_count(0)
    enter_text(page, "Classes", MARKUP_NAMES[1])
    expect(page.locator("#position")).to_contain_text("2 of 2 rows")
    assert check_snippets(page)["labels"] == [MARKUP_NAMES[1]] * 2


def test_large_images_are_drawn_whole_and_curl_saves_them(page, server, serve, tmp_path):
    x = generate_pixels(3, 300, 400, 3)
    open_explorer(page, server, f"dataset={serve(x, [0, 1, 2])}&shuffle=false&normalize=none")
    assert_array_equal(read_pixels(page, "figure:last-child canvas")[0, ..., :3], x[-1])
    run_curl_snippet(page, tmp_path)
    with np.load(tmp_path / "batch.npz") as saved:
        assert_array_equal(saved["x"], x)


def test_encoded_images_have_pixels_of_stream(page, server, serve, client):
    files = [encode_image(generate_pixels(40 + 9 * row, 70, 3), "JPEG") for row in range(4)]
    name = serve(files, [0, 1, 0, 1])
    open_explorer(page, server, f"dataset={name}")
    expect(page.locator("#rows")).to_contain_text("224 × 224 pixels")  # noqa: RUF001
    enter_text(page, "Image size", "24,32")
    for label, option, value in [
        ("Crop fraction", "crop_fraction", 0.875),
        ("Augment", "augment", "resized_crop,flip"),
    ]:
        enter_text(page, label, str(value))
        wait_until_loaded(page)
        options = {"seed": 0, "image_size": (24, 32), "normalize": "none", option: value}
        [(x, _)] = client.batches(name, **options)
        assert_array_equal(read_pixels(page)[..., :3], x)
        enter_text(page, label, "")
    enter_text(page, "Mean", "0.5,0.4,0.3")
    enter_text(page, "Std", "0.2,0.2,0.25")
    check_snippets(page)


def test_mask_is_drawn_over_its_augmented_image(page, server, serve, client):
    fields = {"image": generate_pixels(4, 8, 10, 3), "mask": generate_pixels(4, 8, 10, high=3)}
    name = serve(fields=fields, kinds={"mask": "mask"}, roles={"x": "image", "y": "mask"})
    open_explorer(page, server, f"dataset={name}&augment=crop:2,flip")
    [(images, masks)] = client.batches(name, seed=0, augment="crop:2,flip", normalize="none")
    assert_array_equal(read_pixels(page)[..., :3], images)
    overlays = read_pixels(page, "#rows canvas.mask")
    is_labelled = masks != 0
    assert_array_equal(overlays[..., 3] != 0, is_labelled)
    assert_array_equal(overlays[is_labelled][:, :3], MASK_COLORS[masks[is_labelled] - 1])
    image_canvas, mask_canvas = page.locator(".tile").first.locator("canvas").all()
    assert image_canvas.bounding_box() == mask_canvas.bounding_box()
    check_snippets(page)
    page.get_by_label("Show masks").uncheck()
    expect(mask_canvas).to_be_hidden()


def test_dataset_without_x_or_y_shows_every_field(page, server, serve):
    fields = {
        "input_ids": np.arange(6, dtype=np.int64).reshape(3, 2),
        "type": np.float16([0.5, -2, 1024]),
        "a_field_name_longer_than_31_characters": np.uint8([1, 0, 1]),
    }
    open_explorer(page, server, f"dataset={serve(fields=fields)}&shuffle=false")
    column_names = ["index", "input_ids[0]", "input_ids[1]", *list(fields)[1:], "source"]
    expect(page.locator("#rows th")).to_have_text(column_names)
    assert_array_equal(read_table_values(page).reshape(3, 4), np.column_stack([*fields.values()]))
    assert check_snippets(page)["fields"].keys() == fields.keys()


def test_images_with_vector_label_and_weight(page, server, serve):
    y = np.float32([[1, 0, 1], [0, 0, 0]])
    name = serve(generate_pixels(2, 4, 4, 1), y, fields={"weight": np.float32([0.5, 2])})
    open_explorer(page, server, f"dataset={name}&shuffle=false")
    expect(page.locator("figcaption span")).to_have_text(["y[0], y[2]", "none"])
    assert read_table_values(page).tolist() == [1, 0, 1, 0.5, 0, 0, 0, 2]
    check_snippets(page)


@pytest.mark.parametrize(
    ("name", "lines", "description"),
    [
        (
            "mixed_columns",
            ["side,height,mass,label"]
            + [f"{'ns'[row % 2]},{row}.5,{row * row}.5,{'abc'[row % 3]}" for row in range(20)],
            "mass against height",
        ),
        (
            "categorical_columns",
            ["side,soil,label"] + ["n,clay,a", "s,sand,b", "s,clay,b"] * 7,
            "soil=clay against side=n",
        ),
    ],
)
def test_plot_starts_with_informative_axes(page, server, tmp_path, name, lines, description):
    path = tmp_path / "table.csv"
    path.write_text("\n".join(lines))
    CliRunner().invoke(app, ["add", name, str(path), f"--data-dir={server.store.root}"])
    open_explorer(page, server, f"dataset={name}")
    expect(page.get_by_role("img", name=description)).to_be_visible()


def test_source_is_visible_and_row_opens_by_keyboard(page, server):
    open_explorer(page, server, "dataset=iris&split=test")
    index = read_indexes(page)[0]
    expect(page.locator("#rows td.source").first).to_have_text(f"iris.csv:{index + 1}")
    open_explorer(page, server, "dataset=mnist_sample&split=test")
    page.get_by_role("link", name="#5502").press("Enter")
    expect(page.locator("#details")).to_be_focused()
    expect(page.locator("#details")).to_contain_text("t10k-images-idx3-ubyte.gz:3")


def test_row_view_links_to_step_that_serves_row(page, server, client):
    open_explorer(page, server, "dataset=mnist_sample&seed=3&epoch=2&shard=0,2")
    enter_text(page, "Go to row", "#1234")
    row = page.get_by_role("article", name="Row 1234")
    expect(row).to_contain_text("Splittrain")
    x, _ = client.arrays("mnist_sample", "train[1234:1235]", normalize="none")
    assert_array_equal(read_pixels(page, "#details canvas")[..., :1], x)
    row.get_by_role("link", name="Step").click()
    assert 1234 in read_indexes(page)

    enter_text(page, "Go to row", "6000")
    expect(page.locator("#details")).to_contain_text("Not served with the current options")
    enter_text(page, "Go to row", "6500")
    expect(page.get_by_role("alert")).to_contain_text("6,499")
    page.get_by_role("link", name="Close").click()
    expect(page.locator("#details")).to_be_hidden()


def test_leak_count_opens_its_rows_side_by_side(page, server, serve):
    x = np.tile(np.arange(7.0), 2)[:, None]
    name = serve(x, [0] * 13 + [1], splits={"train": range(7), "test": range(7, 14)})
    open_explorer(page, server, f"dataset={name}")
    page.get_by_role("link", name="Rows of test that are also in train: 7").click()
    row_links = page.locator(".row-pair .row-link")
    expect(row_links).to_have_text([f"#{row + offset}" for row in range(5) for offset in (0, 7)])
    left, right = (row.bounding_box() for row in page.locator("article").all()[:2])
    assert left["y"] == right["y"]
    assert left["x"] + left["width"] <= right["x"]
    page.get_by_role("link", name="Next pairs").click()
    expect(row_links).to_have_text(["#5", "#12", "#6", "#13"])
    page.get_by_role("link", name="another label").click()
    expect(page.locator(".row-pair").first).to_contain_text("Labelc0")
    expect(page.locator(".row-pair").first).to_contain_text("Labelc1")
