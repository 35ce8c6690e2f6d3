import shutil

import pytest
from playwright.sync_api import sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        yield browser
        browser.close()


@pytest.fixture
def browse(chromium):
    """Opens tabs of one browser, and afterwards checks that none raised an error or asked for anything else."""
    context, troubles = chromium.new_context(viewport={"width": 1280, "height": 800}), []

    def tab(address):
        page, own = context.new_page(), address.partition("#")[0]
        page.on("console", lambda message: "Failed to load" in message.text or troubles.append(message.text))
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("request", lambda one: one.url.startswith(own) or troubles.append(one.url))
        page.goto(address)
        return page

    yield tab
    context.close()
    assert troubles == []
