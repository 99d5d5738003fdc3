import shutil

import pytest

from tests.support import require_module, require_program


@pytest.fixture(scope="module")
def browser():
    # The headless shell starts in half the time of the full browser.
    chromium = shutil.which("chromium-headless-shell") or require_program("chromium")
    # Not session-scoped: Playwright keeps an event loop running, which would affect other tests.
    with require_module("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def page(browser):
    """A tab whose test fails on a script error, a CSP violation or a request to a second host."""
    errors = []

    def record_csp_violation(message):
        if "Security Policy" in message.text:
            errors.append(message.text)

    context = browser.new_context()
    page = context.new_page()
    page.requested_urls = []
    page.set_default_timeout(20_000)
    page.on("request", lambda request: page.requested_urls.append(request.url))
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", record_csp_violation)
    yield page
    context.close()
    assert errors == []
    assert len({url.split("/")[2] for url in page.requested_urls}) == 1
