"""The explorer's form, URL and snippets."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from batchwell_service.cli import app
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
from tests.support import fetch_batch, make_dataset, send_get_request

pytestmark = pytest.mark.slow


def test_pasted_url_shows_batch_of_training_loop(page, server, client):
    options = {"seed": 5, "batch_size": 6, "shard": (1, 3), "augment": "crop:3,cutout:9"}
    train = client.batches("mnist_sample", "train[:60]", normalize="none", **options)
    x, y = list(train)[2]
    page.add_init_script("delete Navigator.prototype.clipboard")  # As over plain HTTP.
    open_explorer(page, server, "dataset=iris")
    page.get_by_label("Fold").fill(train.url(2))
    for key in ("A", "X", "V"):
        page.keyboard.press(f"ControlOrMeta+{key}")

    expect(page.locator("figcaption span")).to_have_text([str(label) for label in y])
    np.testing.assert_array_equal(read_pixels(page)[..., :1], x)
    assert check_snippets(page)["x"] == x.tolist()


def test_pasted_url_of_table_stays_normalized(page, server, client):
    train = client.batches("iris", seed=1)
    open_explorer(page, server, "dataset=iris")
    page.get_by_label("Fold").fill(train.url(0))
    for key in ("A", "X", "V"):
        page.keyboard.press(f"ControlOrMeta+{key}")
    np.testing.assert_array_equal(np.float32(check_snippets(page)["x"]), next(iter(train))[0])


def test_form_selects_batch_and_is_kept_in_url(page, server):
    open_explorer(page, server, "dataset=mnist_sample")
    texts = {"Split": "train[:50%]+val", "Batch size": "4", "Seed": "18446744073709551615"}
    texts |= {"Epoch": "2", "Classes": "3, 8", "Fold": "(1, 4)", "Partition": "iid:1/3"}
    for label, text in (texts | {"Augment": "flip"}).items():
        enter_text(page, label, text)
    page.get_by_label("Balance").check()
    page.get_by_label("Normalize").select_option("unit")
    enter_text(page, "Step", "3")

    query = "split=train[:50%25]%2Bval&batch_size=4&seed=18446744073709551615&epoch=2&classes=3,8"
    query += "&fold=1,4&partition=iid:1/3&augment=flip&balance=true&normalize=unit&step=3"
    batch = fetch_batch(f"{server.url}/v1/datasets/mnist_sample/batch?{query}")
    assert read_indexes(page) == batch["index"].tolist()
    page.reload()
    expect(page.get_by_label("Split", exact=True)).to_have_value("train[:50%]+val")
    np.testing.assert_array_equal(np.float32(check_snippets(page)["x"]), batch["x"])


def test_copy_applies_text_typed_without_enter(page, server):
    open_explorer(page, server, "dataset=iris")
    page.get_by_label("Seed").press_sequentially("9")
    expected = send_get_request(f"{server.url}/v1/datasets/iris/batch?seed=9").json()["index"]
    assert json.loads(run_curl_snippet(page))["index"] == expected
    assert read_indexes(page) == expected


def test_changing_batch_size_keeps_position_and_says_so(page, server):
    open_explorer(page, server, "dataset=iris&step=2")
    indexes = read_indexes(page)
    enter_text(page, "Batch size", "8")
    assert read_indexes(page) == indexes[:8]
    expect(page.get_by_label("Step", exact=True)).to_have_value("8")
    expect(page.locator("#step-notice")).to_contain_text("step 2 start in step 8")
    enter_text(page, "Split", "test")
    expect(page.locator("#step-notice")).to_contain_text("reset from 8 to 0")


@pytest.mark.parametrize(
    ("split", "flag"), [("test", "--split=test"), ("unlabelled", "--no-label")]
)
def test_dataset_without_train_opens_on_its_first_split(page, server, tmp_path, split, flag):
    name, path = f"only_{split}", tmp_path / "table.csv"
    path.write_text("a,label\n0.5,1\n2.5,0\n1.5,1\n")
    CliRunner().invoke(app, ["add", name, str(path), flag, f"--data-dir={server.store.root}"])
    open_explorer(page, server, f"dataset={name}")
    assert read_indexes(page) == [0, 1, 2]
    expect(page.get_by_label("Split", exact=True)).to_have_value(split)
    check_snippets(page)


def test_keyboard_steps_through_pass_and_history_returns(page, server):
    open_explorer(page, server, "dataset=mnist_sample")
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#position")).to_have_text("32 of 90 rows · 3 steps")
    first_indexes = read_indexes(page)
    for _ in range(3):
        page.keyboard.press("ArrowRight")
    expect(page.locator("#position")).to_have_text("26 of 90 rows · 3 steps")
    assert page.url.endswith("&step=2")
    page.evaluate("history.go(-2)")
    expect(page.get_by_label("Step", exact=True)).to_have_value("")
    assert read_indexes(page) == first_indexes


def test_errors_are_shown_until_corrected(page, server):
    open_explorer(page, server, "dataset=iris&sede=<b>1")
    expect(page.get_by_role("alert")).to_have_text("Unknown option 'sede'. Did you mean 'seed'?")
    expect(page.locator("#snippets")).to_be_hidden()
    page.get_by_label("Remove sede").click()
    assert len(read_indexes(page)) == 32
    enter_text(page, "Step", "9")
    expect(page.get_by_role("alert")).to_contain_text("0 to 2")
    page.get_by_role("link", name="kmnist").click()
    expect(page.locator("#heading")).to_contain_text("batchwell add kmnist")


def test_classes_input_takes_displayed_names(page, server, serve):
    open_explorer(page, server, f"dataset={serve(np.eye(3), [0, 1, 2], classes=['1', '2', '3'])}")
    enter_text(page, "Classes", "1,2")
    assert sorted(read_indexes(page)) == [0, 1]
    check_snippets(page)
    page.reload()
    expect(page.locator("form").get_by_label("Classes")).to_have_value("1,2")
    enter_text(page, "Classes", "0")
    assert page.evaluate("document.activeElement.validationMessage") == "No class is named 0."


def test_url_keeps_its_version_after_replace(page, server):
    old, new = (make_dataset("replaced", np.eye(size), np.arange(size) % 2) for size in (4, 6))
    server.store.save(old)
    open_explorer(page, server, "dataset=replaced")
    assert f"fingerprint={old.info.fingerprint}" in page.url
    server.store.save(new, replace=True)
    page.reload()
    assert len(read_indexes(page)) == 4
    check_snippets(page)

    version_selector = page.get_by_label("Version")
    expect(version_selector).to_have_value(old.info.fingerprint)
    version_selector.select_option(new.info.fingerprint)
    assert len(read_indexes(page)) == 6

    server.store.prune("replaced")
    page.go_back()
    wait_until_loaded(page)
    expect(page.locator("#heading")).to_contain_text(old.info.fingerprint)
    expect(page.locator("#dataset")).to_be_hidden()
    version_selector.select_option(new.info.fingerprint)
    assert len(read_indexes(page)) == 6
