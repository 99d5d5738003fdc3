"""Driving the explorer, and reading what it shows."""

import json
import subprocess
from base64 import b64decode

import numpy as np

from tests.support import require_module, require_program

expect = require_module("playwright.sync_api").expect
expect.set_options(timeout=20_000)

READ_PIXELS_SCRIPT = """canvases => canvases.map(canvas => {
    const {data} = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
    const text = Array.from(data, byte => String.fromCharCode(byte)).join('');
    return [canvas.height, canvas.width, btoa(text)];
})"""


def wait_until_loaded(page):
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")


def open_explorer(page, server, query):
    page.goto(f"{server.url}/?{query}")
    wait_until_loaded(page)


def enter_text(page, label, text):
    field = page.locator("form").get_by_label(label, exact=True)
    field.fill(text)
    field.press("Enter")


def read_indexes(page):
    wait_until_loaded(page)
    links = page.locator("#rows figure .row-link").or_(page.locator("#rows tr .row-link"))
    indexes = [int(text.removeprefix("#")) for text in links.all_text_contents()]
    has_grid_and_table = page.locator("#rows :is(.image-grid, table)").count() == 2
    return indexes[: len(indexes) // 2] if has_grid_and_table else indexes


def read_pixels(page, selector="#rows canvas.image"):
    """Return the RGBA pixels of the matching canvases, as one array."""
    canvases = page.locator(selector).evaluate_all(READ_PIXELS_SCRIPT)
    return np.array(
        [
            np.frombuffer(b64decode(data), np.uint8).reshape(height, width, 4)
            for height, width, data in canvases
        ]
    )


def copy_snippet(page, language):
    """Click Copy, and return the clipboard's text by pasting it into a new element."""
    page.get_by_label(f"Copy {language}").click()
    page.evaluate("document.body.appendChild(document.createElement('textarea')).focus()")
    page.evaluate(
        "addEventListener('paste', e => e.stopPropagation(), {capture: true, once: true})"
    )
    page.keyboard.press("ControlOrMeta+V")
    return page.locator("textarea").last.input_value()


def run_curl_snippet(page, directory=None):
    require_program("curl")
    return subprocess.check_output(copy_snippet(page, "curl"), shell=True, cwd=directory)


def check_snippets(page):
    """Assert that both snippets fetch the rows on screen. Return the JSON that curl received."""
    document = json.loads(run_curl_snippet(page))
    assert [index for index in document["index"] if index >= 0] == read_indexes(page)
    variables = {}
    exec(copy_snippet(page, "Python"), variables)
    variables["client"].close()
    batch = variables.get("batch", variables)
    arrays = {name: document[name] for name in ("x", "y", "weight") if name in document}
    for name, values in (arrays | document.get("fields", {})).items():
        np.testing.assert_array_equal(batch[name], np.array(values, batch[name].dtype))
    return document
