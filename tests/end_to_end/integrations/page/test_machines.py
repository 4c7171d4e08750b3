"""The view of machines, and the words of the page's messages."""

import re

from playwright.sync_api import expect

from tests.end_to_end.browser import MARKUP, address
from tests.end_to_end.driver import UNTIL_RELEASED, kill_machine, until
from tests.stand_ins.nvml import G, Process


def test_each_gpu_shows_its_jobs_and_its_use_and_each_figure_says_what_it_is(fresh, nvml, visit):
    fresh.env |= nvml.env
    fresh("server", "start", "--cpus", 4, "--memory", "8G", "--name", "w")
    terms = ("--gpus", 0.25, "--memory", "1G", "--name", MARKUP)
    job = fresh.shell(f"echo $$ > pids; {UNTIL_RELEASED}", *terms)
    nvml.gpu(0, Process(*fresh.pids(1), 8 * G, busy=30))
    page = visit(address(fresh), "#/machines")

    for text in (
        "1 of 4 held",
        "3 free",
        "1G of 8G held",
        "1.75 free",
        re.compile(r"7G free, \S+ used"),
    ):
        expect(page.locator("#workers")).to_contain_text(text)
    first, second = (page.locator("#gpus tr", has_text=f"w GPU {gpu}") for gpu in "01")
    for text in (f"Job {job} {MARKUP}", "holds 25%", "75% free", "30% used", "8G of 40G used"):
        expect(first).to_contain_text(text)
    expect(second).to_contain_text("Free")
    fresh("book", "--from", "now", "--for", "1h", "--gpus", 1, "--name", "demo")
    expect(second).to_contain_text("Booking b1 demo")

    page.set_viewport_size({"width": 340, "height": 700})
    assert page.locator("#gpus .scrolls").evaluate("x => x.scrollWidth <= x.clientWidth")
    first.get_by_role("link").click()
    expect(page).to_have_title(f"Job {job} · Headway")
    expect(page.locator("#job-terms")).to_contain_text(re.compile(r"GPU use30% now.*memory8G now"))


def test_a_lost_worker_stays_in_view_first_and_has_nothing_free(lab, visit):
    lab.open("--name", "a", "--cpus", 1).join("b")
    page = visit(address(lab), "#/machines")
    rows = page.locator("#workers tbody tr")
    expect(rows).to_contain_text(["1 free"] * 2)

    kill_machine(lab.workers["b"]["pid"])
    until(lambda: lab.workers["b"]["state"] == "lost")

    expect(rows.first).to_contain_text(re.compile(r"^blost.*Out of contact since .*\d\d:\d\d"))
    expect(rows.first).not_to_contain_text("free")


def test_reasons_and_refusals_come_without_options_commands_or_types(headway, visit):
    job = headway.submit("--not-before", "+1h", "true")
    page = visit(address(headway), f"#/jobs/{job}")
    expect(page.locator("#job-reason")).to_contain_text("the start time that it was given")
    assert "--not-before" in headway("why", job).stdout

    headway("update", job, "--priority", 3)
    expect(page.locator("#story")).to_contain_text("Updated: priority 3")

    late = headway.submit("--time", "0.2s", "sleep", 600)
    page.evaluate(f"location.hash = '#/jobs/{late}'")
    expect(page.locator("#tasks")).to_contain_text("It passed its time limit of 200ms.")

    unknown = headway.submit("echo a line")
    page.evaluate(f"location.hash = '#/jobs/{unknown}'")
    expect(page.locator("#tasks")).to_contain_text("submit it with the shell option.")

    page.evaluate("location.hash = '#/jobs/999999'")
    expect(page.locator("#trouble")).to_have_text("There is no job 999999.")
    page.route("**/api/v1/pilots?*", lambda x: x.continue_(url=f"{x.request.url}x"))
    page.get_by_role("link", name="Machines").click()
    expect(page.locator("#trouble")).to_contain_text("form or the address is not valid")
