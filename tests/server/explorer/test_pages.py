"""The explorer's layout, token prompt and download status, and the API reference."""

import re

import numpy as np
import pytest

from batchwell_service.server.queries import BatchQuery
from soak.support import TOKEN
from tests.server.explorer.support import (
    check_snippets,
    enter_text,
    expect,
    open_explorer,
    read_indexes,
    wait_until_loaded,
)
from tests.support import parse_problem, run_server, send_get_request

pytestmark = pytest.mark.slow


def test_curl_gets_working_example_commands(server):
    response = send_get_request(server.url, Accept="*/*")
    assert response.headers["Content-Type"].startswith("text/plain")
    urls = re.findall(r"curl '(.+?)'", response.data.decode())
    assert [send_get_request(url).status for url in urls] == [200] * 4


@pytest.mark.parametrize("path", ["/", "/docs"])
def test_pages_may_load_only_from_their_server(server, path):
    response = send_get_request(server.url + path, Accept="text/html")
    assert response.headers["Content-Type"].startswith("text/html")
    assert response.headers["Content-Security-Policy"].startswith("default-src 'self';")


@pytest.mark.parametrize("name", ["absent.js", "..%2Fpages.py", "..%5Cpages.py"])
def test_only_static_files_are_served(server, name):
    assert parse_problem(send_get_request(f"{server.url}/static/{name}"))[0] == "unknown_route"


def test_download_goes_from_preparing_to_ready(page, shared, blocking_mirror, data_dir):
    blocking_mirror.directory = shared / "data"
    with run_server(data_dir, "mnist", env=blocking_mirror.env) as server:
        open_explorer(page, server, "dataset=mnist")
        expect(page.locator("#heading")).to_contain_text("Downloading 'mnist'.")
        expect(page.get_by_role("link", name="mnist")).to_contain_text("preparing")
        blocking_mirror.unblocked.set()
        expect(page.get_by_role("link", name="mnist")).to_contain_text("70,000", timeout=60_000)
        assert len(read_indexes(page)) == 32


def test_download_goes_from_preparing_to_failed(page, blocking_mirror, data_dir):
    with run_server(data_dir, "mnist", env=blocking_mirror.env) as server:
        open_explorer(page, server, "dataset=mnist")
        expect(page.locator("#heading")).to_contain_text("Downloading 'mnist'.")
        blocking_mirror.unblocked.set()
        expect(page.locator("#heading")).to_contain_text("status 404")
        expect(page.get_by_role("link", name="mnist")).to_contain_text("unavailable")


def test_token_is_prompted_for_and_sent_only_as_header(page, token_server, monkeypatch):
    page.goto(f"{token_server.url}/?dataset=mnist_sample&batch_size=2&row=0")
    enter_text(page, "Token", "wrong")
    expect(page.get_by_role("alert")).to_have_text("That token is wrong.")
    enter_text(page, "Token", f" {TOKEN} ")
    wait_until_loaded(page)
    expect(page.locator("#details canvas")).to_be_visible()
    monkeypatch.setenv("BATCHWELL_TOKEN", TOKEN)
    check_snippets(page)
    assert TOKEN not in page.content()

    page.get_by_role("link", name="API reference").click()
    page.get_by_text("List the datasets").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table tbody .response-col_status")).to_have_text("200")
    assert TOKEN not in page.content()
    assert not any(TOKEN in url for url in page.requested_urls)


def test_both_pages_work_under_path_prefix(page, server):
    def strip_prefix(route):
        route.fulfill(response=route.fetch(url=route.request.url.replace("/data/", "/", 1)))

    page.route("**/data/**", strip_prefix)
    page.goto(f"{server.url}/data/?dataset=iris")
    wait_until_loaded(page)
    expect(page.locator("#curl-code")).to_contain_text(f"{server.url}/data/v1/datasets/")
    page.get_by_role("link", name="API reference").click()
    expect(page.get_by_text("Get one batch")).to_be_visible()
    expect(page.locator(".servers select")).to_have_value(f"{server.url}/data")
    assert all(url.startswith(f"{server.url}/data/") for url in page.requested_urls)


def test_api_reference_describes_every_option(page, server):
    page.goto(f"{server.url}/docs")
    page.get_by_text("Get one batch").click()
    rows = page.locator("tr[data-param-name]")
    expect(rows).to_have_count(1 + len(BatchQuery.model_fields))
    names = rows.evaluate_all("rows => rows.map(row => row.dataset.paramName)")
    assert names == ["name", *BatchQuery.model_fields]
    for description in rows.locator(".parameters-col_description").all_text_contents():
        assert re.search(r"\w.*\.", description)


@pytest.mark.parametrize("query", ["dataset=iris&row=3", "dataset=mnist_sample&row=3"])
def test_explorer_fits_phone_in_both_themes(page, server, query):
    page.set_viewport_size({"width": 340, "height": 700})
    open_explorer(page, server, query)
    assert page.evaluate("document.documentElement.scrollWidth") == 340
    backgrounds = set()
    for theme in ("light", "dark"):
        page.emulate_media(color_scheme=theme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_no_card_overflows(page, server, serve):
    x = np.linspace([-123.4567, 1.7e9], [500_001, 1.8e9], 10)
    name = serve(x, [0, 1] * 5, features=["median_house_value_in_dollars", "timestamp"])
    list_overflowing = (
        "all => all.filter(box => box.scrollWidth > box.clientWidth).map(box => box.innerText)"
    )
    for dataset in (name, "mnist_sample"):
        open_explorer(page, server, f"dataset={dataset}")
        for width in (800, 1200, 1440):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.locator("#cards .scroll, .inputs").evaluate_all(list_overflowing) == []
