"""Stale data is marked with its age."""

import re

import pytest
from playwright.sync_api import expect

from tests.end_to_end.browser import address
from tests.end_to_end.driver import until

SET_HIDDEN = """hidden => {
    Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
}"""


@pytest.fixture
def page(headway, visit):
    """The view of machines. Time passes for it only when the test says so."""
    page = visit(address(headway), "#/machines")
    page.clock.install(time=0)
    page.clock.pause_at(1000)
    page.reload()
    expect(page.locator("#workers")).to_contain_text("bench1")
    return page


def hold_requests(page, pattern="**/page/caller*"):
    """Make the page's next request hang. Returns those that hang, once there is one."""
    held = []
    page.route(pattern, lambda route: held.append(route))
    page.clock.run_for(1500)
    until(lambda: page.evaluate("null") or held)  # Routes are handled only during a call.
    return held


def test_it_is_marked_while_a_request_hangs_and_that_is_made_again(page):
    held = hold_requests(page)
    page.clock.run_for(11_000)
    expect(page.locator("#stale")).to_have_text(re.compile(r"Stale: this is from \d+ seconds ago"))
    page.clock.run_for(20_000)
    expect(page.locator("#trouble")).to_have_text("The server does not answer.")

    until(lambda: page.evaluate("null") or len(held) > 1)
    held[-1].continue_()
    expect(page.locator("#stale")).to_be_empty()
    expect(page.locator("#trouble")).to_be_empty()


def test_a_slow_answer_is_stale_as_it_comes_and_is_soon_asked_for_again(page):
    held = hold_requests(page, "**/page/machines*")
    page.clock.run_for(19_000)
    machines = held[0].fetch().json()
    machines[0]["worker"]["name"] = "slow-answer"
    held[0].fulfill(json=machines)
    expect(page.locator("#workers")).to_contain_text("slow-answer")
    expect(page.locator("#stale")).to_contain_text("Stale")

    page.unroute("**/page/machines*")
    page.clock.run_for(5000)
    expect(page.locator("#workers")).to_contain_text("bench1")
    expect(page.locator("#stale")).to_be_empty()


def test_each_view_is_marked_with_its_own_age_after_the_tab_was_hidden(headway, page):
    job = headway.submit("true")
    views = {"#/calendar": "#calendar", "#/jobs": "#jobs", f"#/jobs/{job}": "#job"}
    for view, section in views.items():
        page.evaluate("view => location.hash = view", view)
        expect(page.locator(section)).to_be_visible()
        page.clock.run_for(4000)  # By when a view that has yet to load says so.
        expect(page.locator("#stale")).to_be_empty()
        page.evaluate(SET_HIDDEN, True)
        page.clock.fast_forward(5 * 3600_000 + 60_000)
        page.route("**/page/caller*", lambda _: None)
        page.evaluate(SET_HIDDEN, False)
        expect(page.locator("#stale")).to_contain_text("from 5 hours ago")
        page.unroute("**/page/caller*")

    page.route("**/page/caller*", lambda _: None)
    page.get_by_role("link", name="Machines").click()
    expect(page.locator("#stale")).to_contain_text("from 15 hours ago")
