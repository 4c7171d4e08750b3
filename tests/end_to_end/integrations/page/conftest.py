"""The web page is tested in Chromium."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=30_000)

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("HEADWAY_TEST_AS_ROOT") else pytest.skip)(
            "there is no Chromium"
        )
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def visit(browser):
    """Every page is watched for script errors, and for anything that it loads from elsewhere."""
    faults, pages = [], []

    def visit(url, view="", **options):
        page = browser.new_page(locale="en-GB", timezone_id="Asia/Kolkata", **options)
        home = url.partition("/?")[0]
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda x: "Content Security" in x.text and faults.append(x.text))
        page.on("request", lambda x: x.url.startswith(home) or faults.append(x.url))
        page.on("dialog", lambda x: x.accept() if x.type == "confirm" else faults.append(x.message))
        page.goto(url + view)
        pages.append(page)
        return page

    yield visit
    for page in pages:
        page.close()
    assert faults == []
