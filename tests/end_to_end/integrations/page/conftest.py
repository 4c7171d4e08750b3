"""The web page is tested in Chromium."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 90_000
"""Well over the 30 s after which the page itself makes a request again."""
expect.set_options(timeout=PATIENCE_MS)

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
    faults, contexts = [], []

    def watch(page):
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda x: "Content Security" in x.text and faults.append(x.text))
        page.on("dialog", lambda x: x.accept() if x.type == "confirm" else faults.append(x.message))

    def visit(url, view="", **options):
        """Open a page in a browser profile of its own. `page.context` opens more tabs in that."""
        context = browser.new_context(
            **{"locale": "en-GB", "timezone_id": "Asia/Kolkata"} | options
        )
        context.set_default_timeout(PATIENCE_MS)
        contexts.append(context)
        home = url.partition("/?")[0]
        context.on("page", watch)
        context.on("request", lambda x: x.url.startswith(home) or faults.append(x.url))
        page = context.new_page()
        page.goto(url + view)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert faults == []
