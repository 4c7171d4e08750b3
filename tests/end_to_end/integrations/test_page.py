"""The web page, in Chromium."""

import os
import re
import shutil
import stat
from datetime import datetime, timedelta
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.end_to_end.driver import UNTIL_RELEASED, until

expect.set_options(timeout=30_000)

MARKUP = "<img src=x onerror=alert(1)></script><b>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
COLOUR_AT = '([x, y]) => [...timeline.getContext("2d").getImageData(x, y, 1, 1).data]'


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


def address(headway):
    return headway("ui", "--no-open").stdout.strip()


def drag(page, hours, rows):
    """Across the day that is shown at first, which begins two hours ago. A row is a GPU."""
    expect(page.get_by_role("button", name="Book bench1")).to_be_visible()
    box = page.locator("canvas").bounding_box()
    for step, hour, row in zip((page.mouse.down, page.mouse.up), hours, rows, strict=True):
        page.mouse.move(
            box["x"] + box["width"] * (hour + 2) / 24, box["y"] + 73 + 18 * row, steps=2
        )
        step()


def hours_ahead(booking):
    start, end = (datetime.fromisoformat(booking[x]) for x in ("start", "end"))
    return [round((x - datetime.now(x.tzinfo)) / timedelta(hours=1)) for x in (start, end)]


def test_dragging_books_and_a_refusal_offers_the_earliest_start(headway, visit):
    page = visit(address(headway))

    drag(page, (3, 6), (0, 1))
    page.get_by_label("Name").fill(MARKUP)
    page.keyboard.press("Enter")
    expect(page.locator("#bookings")).to_contain_text(MARKUP)
    drag(page, (6, 4), (1, 1))
    page.keyboard.press("Enter")
    expect(page.locator("#refusal")).to_contain_text(re.compile(r"b\d+ of \S+ holds 2 GPUs until"))
    page.get_by_role("button", name="Book from").click()
    expect(page.locator("#bookings tbody tr")).to_have_count(2)

    first, second = headway.json("bookings")[-2:]
    assert (hours_ahead(first), first["name"], first["workers"][0]["gpus"]) == (
        [3, 6],
        MARKUP,
        ["0", "1"],
    )
    assert (hours_ahead(second), len(second["workers"][0]["gpus"])) == ([6, 8], 1)
    assert second["start"] == first["end"]
    page.get_by_role("button", name=f"Cancel {first['id']}").click()
    until(lambda: headway.json("show", first["id"])["state"] == "cancelled")


def test_running_work_is_drawn_on_its_gpu_at_any_zoom_and_leads_to_its_job(headway, visit):
    job = headway.shell(UNTIL_RELEASED, "--gpus", 1, "--time", "6h")
    until(lambda: headway.state(job) == "running")
    page = visit(address(headway))
    width = page.locator("canvas").bounding_box()["width"]

    def painted(share, gpu):
        return page.evaluate(COLOUR_AT, [width * share, 66 + 18 * gpu])[3] == 255

    until(lambda: painted(0.3, 0))
    assert [painted(0.3, 1), painted(0.4, 0)] == [False, False]
    page.get_by_role("button", name="Week").click()
    assert [painted(0.11, 0), painted(0.3, 0)] == [True, False]
    page.get_by_role("button", name="Hour").click()
    assert painted(0.9, 0)
    for key, is_painted in (("-", True), ("-", True), ("-", True), ("-", False)):
        page.locator("canvas").press(key)
        assert painted(0.9, 0) == is_painted
    page.get_by_role("button", name="Hour").click()
    page.locator("canvas").click(position={"x": width / 2, "y": 73})
    expect(page.get_by_role("heading", level=1)).to_contain_text(f"Job {job}")


def test_a_job_shows_failures_first_follows_logs_and_can_be_retried_and_cancelled(headway, visit):
    fails = f"[ -e mended ] || {{ echo '{MARKUP}' >&2; exit 3; }}"
    waits = f"seq 100000; printf '1%%\\r2%%\\n'; {UNTIL_RELEASED}; echo released; sleep 600"
    script = f"case {{index}} in 7) {fails};; 9) {waits};; [1-8]) ;; *) sleep 600;; esac"
    job = headway.shell(script, "--array", "1-1000000", "--name", MARKUP, "--grace", "1s")
    page = visit(address(headway), "#/jobs")
    row = page.get_by_role("row").filter(has_text="7/1,000,000 1 failed")
    expect(row).to_contain_text("It needs 1 CPU, and bench1 has 0 CPUs free")

    row.get_by_role("link", name=MARKUP).click()
    expect(page.locator("#tasks tbody tr").first).to_have_text(
        re.compile(rf"{job}\.7failedExit code 3")
    )
    expect(page.locator("#log")).to_have_text(MARKUP)
    assert page.locator("main img, main b:not(#lanes b)").count() == 0

    page.get_by_role("button", name="Logs of task 9", exact=True).click()
    expect(page.locator("#log")).to_contain_text("100000\n2%")
    headway.release()
    expect(page.locator("#log")).to_contain_text("released")
    assert len(page.locator("#log").text_content()) <= 200_000

    page.get_by_label("Which tasks").select_option("waiting")
    page.get_by_role("button", name="Next").click()
    expect(page.locator("#tasks tbody tr").first).to_contain_text(f"{job}.6")
    page.get_by_role("button", name="Retry failed tasks").click()
    until(lambda: headway.json("show", job)["counts"]["failed"] == 0)
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#job-head")).to_contain_text("cancelled")


def test_it_works_by_keyboard_on_a_narrow_screen_in_either_theme(headway, visit):
    headway("run", "--name", "x" * 200, "true")
    page = visit(address(headway), viewport={"width": 340, "height": 700}, color_scheme="dark")
    background = "getComputedStyle(document.body).backgroundColor"

    def tab_to(name):
        target = page.get_by_role("button" if "Book" in name else "link", name=name).first
        expect(target).to_be_visible()
        until(
            lambda: (
                page.keyboard.press("Tab") or target.evaluate("x => x === document.activeElement")
            )
        )
        page.keyboard.press("Enter")

    tab_to("Book bench1")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("Booked b")
    for link, text in (("Machines", "bench1"), ("Jobs", "succeeded"), ("xxx", "Logs of")):
        tab_to(link)
        expect(page.locator("section:visible")).to_contain_text(text)
        assert page.evaluate("document.documentElement.scrollWidth") <= 340

    dark = page.evaluate(background)
    page.get_by_label("Theme").select_option("light")
    page.reload()
    expect(page.locator("#log")).to_have_text("It wrote nothing here.")
    assert (dark, page.evaluate(background)) == ("rgb(21, 25, 30)", "rgb(255, 255, 255)")
    assert "token" not in page.url


def test_a_user_comes_over_tls_and_sees_troubles_but_not_the_logs_of_others(lab, visit):
    lab.open("--name", "w", "--cpus", 1)
    lab("run", "--shell", "echo pri''vate; exit 1", code=1)
    lab("worker", "drain", "w")
    site = '[sites.campus]\nkind = "slurm"\ncredentials = [{name = "grid", x509_proxy = "gone"}]'
    (lab.folder / "sites.toml").write_text(site)
    lab("site", "apply", "sites.toml")
    page = visit(address(lab.user("ann")), "#/jobs/1", ignore_https_errors=True)

    expect(page.locator("#tasks")).to_contain_text("Exit code 1")
    assert "private" not in page.content()
    assert page.locator("#job button:visible").count() == 0
    page.get_by_role("link", name="Machines").click()
    expect(page.locator("#workers")).to_contain_text("draining")
    expect(page.locator("#sites")).to_contain_text("The credential grid is skipped")

    lab("user", "remove", "ann")
    expect(page.locator("#trouble")).to_contain_text("no longer valid")
    page.reload()
    expect(page.locator("body")).to_contain_text("needs a valid token")


def test_the_port_is_on_loopback_and_serves_neither_strangers_nor_other_sites(fresh):
    (opener := fresh.folder / "opener").write_text('#!/bin/sh\necho "$1" > "$0.said"\n')
    opener.chmod(0o755)
    url = urlsplit(fresh("ui", "--port", 0, env={"BROWSER": str(opener)}).stdout.strip())
    bearer = {"Authorization": f"Bearer {url.query.removeprefix('token=')}"}

    def status(path, method="GET", **headers):
        connection = HTTPConnection(url.hostname, url.port)
        connection.request(method, path, '{"older_than": 0}' * (method == "POST"), headers)
        with connection.getresponse() as response:
            assert response.getheader("Set-Cookie") is None
            return response.status

    listening = psutil.Process(fresh.server_pid).net_connections()
    assert [tuple(x.laddr) for x in listening] == [("127.0.0.1", url.port)]
    for path in ("/", "/page/calendar", "/page/jobs", "/page/caller", "/api/v1/metrics"):
        assert [status(path), status(f"{path}?token=%ff"), status(path, **bearer)] == [
            401,
            401,
            200,
        ]
    assert [status(f"/?{url.query}"), status(f"/api/v1/jobs?{url.query}")] == [200, 401]
    assert status("/api/v1/prune", "POST", Origin=f"http://{url.netloc}", **bearer) == 200
    assert status("/api/v1/prune", "POST", Origin="http://other.example", **bearer) == 403
    assert status("/api/v1/jobs", Host=f"other.example:{url.port}", **bearer) == 403

    leap = Path(urlsplit(fresh.lines("opener.said")[0]).path)
    assert (url.geturl() in leap.read_text(), stat.S_IMODE(leap.stat().st_mode)) == (True, 0o600)
    fresh("server", "stop")
    fresh("ui", "--no-open", "--port", url.port)
    assert status("/", **bearer) == 401


def test_the_report_of_a_simulation_draws_with_the_same_code(fresh, visit):
    fresh("simulate", Path(__file__).parents[3] / "examples/lab.swf", "--report", "out.html")
    page = visit((fresh.folder / "out.html").as_uri())

    page.locator("canvas").hover(position={"x": 300, "y": 30})

    expect(page.locator("#pointed")).to_contain_text(re.compile(r"Job \d+ of"))


def test_a_sweeps_tasks_show_their_values_and_results_as_text(headway, visit):
    script = ': {note}; echo \'{"loss": 0.123456789, "val": {"acc": 1}}\' > $HEADWAY_RESULT'
    job = headway.shell(script, "--wait", "--grid", f"note={MARKUP}")
    page = visit(address(headway), f"#/jobs/{job}")
    row = page.locator("#tasks tbody tr")
    expect(row).to_contain_text(f'note={MARKUP} loss=0.123457 val={{"acc":1}}')
    assert page.locator("#tasks img, #tasks b").count() == 0
