"""The list of jobs: reasons, expected starts, search and paging."""

import re
from datetime import datetime, timedelta
from uuid import uuid4
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from headway import Client, NewJob
from tests.end_to_end.browser import MARKUP, address
from tests.end_to_end.driver import until

A_TIME = r"[^.]*\d\d:\d\d\."


@pytest.fixture
def tag():
    """A word that tells this test's jobs from others on the shared server."""
    return uuid4().hex


def submit(headway, commands, **options):
    with Client(headway.home) as client:
        jobs = client.submit_many(NewJob(x, cwd=headway.folder, **options) for x in commands)
    return [job.id for job in jobs]


def rows(page):
    return page.locator("#job-list tbody tr")


def row(page, job):
    return page.locator(f"#job-list tr[data-key='{job}']")


def expect_jobs(page, jobs):
    links = rows(page).get_by_role("link")
    expect(links).to_have_text([re.compile(rf"^{job} ") for job in sorted(jobs, reverse=True)])


def search(page, text):
    page.get_by_role("searchbox").fill(text)
    page.get_by_role("searchbox").press("Enter")


def turn(page, label):
    page.get_by_role("link", name=label, exact=True).click()


def test_each_job_of_a_long_queue_has_its_reason_and_expected_start(headway, visit, tag):
    running, *queued = submit(headway, [["sleep", "600"]] * 131, name=tag, cpus=2, time="10m")
    until(lambda: headway.state(running) == "running")
    page = visit(address(headway), "#/jobs?state=waiting")
    outlook = re.compile(rf"Expected start: {A_TIME}It needs 2 CPUs.* held by job {running}\.")

    for jobs in (queued[80:], queued[30:80], queued[:30]):
        expect_jobs(page, jobs)
        expect(rows(page).filter(has_text=outlook)).to_have_count(len(jobs))
        if jobs[0] != queued[0]:
            turn(page, "Older")

    expect(row(page, queued[29])).to_contain_text("Behind 29 jobs in the queue.")
    start = datetime.fromisoformat(headway.json("why", queued[29])["expected_start"])
    shown = f"{start.astimezone(ZoneInfo('Asia/Kolkata')):%H:%M}."
    expect(row(page, queued[29])).to_contain_text(shown)
    row(page, queued[29]).get_by_role("link").click()
    expect(page.locator("#job-reason")).to_contain_text(shown)
    turn(page, "Jobs")
    turn(page, "1 running")
    expect_jobs(page, [running])


def test_where_no_start_can_be_foreseen_the_list_and_the_jobs_page_say_why(headway, visit):
    untimed = headway.shell("sleep 600", "--cpus", 2)
    until(lambda: headway.state(untimed) == "running")
    reasons = {
        headway.shell("true", "--cpus", 2): "Work that goes before it has no time limit.",
        headway.shell("true", "--after", untimed): "That depends on other jobs.",
        submit(headway, [["true"]], held=True)[0]: "That is up to its owner.",
    }
    headway.shell("true", "--array", "1-1000", "--cpus", 2)
    last = headway.shell("true", "--cpus", 2)
    reasons[last] = "Too many tasks go before it"
    page = visit(address(headway), "#/jobs")

    for job, why in reasons.items():
        expect(row(page, job)).to_contain_text(f"Expected start: not known. {why}")
    expect(page.locator("#job-list .prose", has_text=re.compile("--|`"))).to_have_count(0)
    row(page, last).get_by_role("link").click()
    expect(page.locator("#job-reason")).to_contain_text(f"not known. {reasons[last]}")


def test_a_search_takes_its_words_as_text_and_unnamed_jobs_show_their_commands(headway, visit, tag):
    commands = [["sh", "-c", f": {tag} {x}"] for x in ("100%", "a_b", "axb it's", f"'{MARKUP}'")]
    percent, underscore, quoted, markup = submit(headway, commands, held=True)
    (named,) = submit(headway, [["true", tag]], name="Größe", env={"KEY": "hidden"}, held=True)
    page = visit(address(headway), "#/jobs")
    expect(row(page, underscore).get_by_role("link")).to_have_text(
        f"{underscore} sh -c ': {tag} a_b'"
    )

    page.get_by_role("searchbox").press_sequentially(f"% {tag}")
    expect_jobs(page, [percent])
    expect(page.get_by_role("searchbox")).to_be_focused()
    for text, job in {"A_B": underscore, "it's": quoted, "GRÖSSE": named, MARKUP: markup}.items():
        search(page, f"{text} {tag}")
        expect_jobs(page, [job])
    assert page.locator("#job-list img, #job-list a b").count() == 0
    search(page, f"hidden {tag}")
    expect(page.locator("#job-list")).to_have_text("No job matches.")


def test_filters_are_in_the_address_and_back_undoes_them(headway, visit, tag):
    (done,) = submit(headway, [["true"]], name=tag)
    (held,) = submit(headway, [["true"]], name=tag, held=True)
    headway("wait", done)
    user = headway.json("show", done)["user"]
    page = visit(address(headway), "#/jobs?state=nonsense&before=x&from=never")
    expect(row(page, held)).to_be_visible()

    search(page, tag)
    page.get_by_label("User").select_option(user)
    page.locator("#jobs").get_by_label("State").select_option("not ended")
    expect_jobs(page, [held])
    page.reload()
    expect_jobs(page, [held])
    expect(page.get_by_role("searchbox")).to_have_value(tag)
    page.go_back()
    expect_jobs(page, [done, held])
    expect(page.locator("#jobs").get_by_label("State")).to_have_value("")
    expect(page.get_by_label("User")).to_have_value(user)

    page.evaluate("location.hash = '#/jobs?user=removed'")
    expect(page.locator("#job-list")).to_have_text("No job matches.")
    turn(page, "Clear")
    expect(row(page, held)).to_be_visible()


def test_dates_are_the_browsers_days(headway, visit, tag):
    (job,) = submit(headway, [["true"]], name=tag, held=True)
    submitted = datetime.fromisoformat(headway.json("show", job)["submitted"])
    day = submitted.astimezone(ZoneInfo("Asia/Kolkata")).date()
    page = visit(address(headway), "#/jobs")
    search(page, tag)

    for first, last, shown in (
        (-1, -1, "No job matches."),
        (0, 0, tag),
        (1, 1, "No job matches."),
        (1, 0, "The first day is after the last."),
    ):
        page.get_by_label("Submitted from").fill(str(day + timedelta(first)))
        page.get_by_label("Submitted to").fill(str(day + timedelta(last)))
        expect(page.locator("#job-list")).to_contain_text(shown)

    with page.expect_request(re.compile("since=1767205800&until=1767292200")):
        page.evaluate("location.hash = '#/jobs?from=2026-01-01&to=2026-01-01'")


def test_pages_and_back_keep_their_place_while_new_jobs_arrive(headway, visit, tag):
    jobs = submit(headway, [["true"]] * 110, name=tag, held=True)
    page = visit(address(headway), "#/jobs")
    search(page, tag)
    expect_jobs(page, jobs[60:])

    opened = row(page, jobs[80]).get_by_role("link")
    opened.scroll_into_view_if_needed()
    height = opened.bounding_box()["y"]
    opened.click()
    expect(page.locator("#job-head")).to_contain_text(f"Job {jobs[80]}")
    jobs += submit(headway, [["true"]] * 5, name=tag, held=True)
    page.go_back()
    expect_jobs(page, jobs[65:])
    expect(opened).to_be_focused()
    assert opened.bounding_box()["y"] == pytest.approx(height, abs=2)

    turn(page, "Older")
    expect_jobs(page, jobs[15:65])
    expect(rows(page).first).to_be_in_viewport()
    jobs += submit(headway, [["true"]] * 5, name=tag, held=True)
    turn(page, "Older")
    expect_jobs(page, jobs[:15])
    expect(page.get_by_role("link", name="Older")).to_have_count(0)
    for newer in (jobs[15:65], jobs[65:115], jobs[115:]):
        turn(page, "Newer")
        expect_jobs(page, newer)
    page.go_back()
    expect_jobs(page, jobs[65:115])
    expect(page.get_by_role("link", name="Newer")).to_be_in_viewport()

    page.evaluate("scrollTo(0, 700)")
    until(lambda: page.evaluate("history.state.jobListPlace.scrolled") == 700)
    page.reload()
    expect_jobs(page, jobs[65:115])
    assert page.evaluate("scrollY") == pytest.approx(700, abs=2)


def test_a_job_and_a_search_open_in_new_tabs(headway, visit, tag):
    (job,) = submit(headway, [["true"]], name=tag, held=True)
    page = visit(address(headway), "#/jobs")
    search(page, tag)
    expect_jobs(page, [job])

    with page.context.expect_page() as opening:
        row(page, job).get_by_role("link").click(button="middle")
    opening.value.bring_to_front()
    expect(opening.value.locator("#job-head")).to_contain_text(tag)

    pasted = page.context.new_page()
    pasted.goto(page.url)
    expect_jobs(pasted, [job])
    expect(pasted.get_by_role("searchbox")).to_have_value(tag)
