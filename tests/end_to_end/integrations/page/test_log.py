"""A task's log on its job's page."""

import re

from playwright.sync_api import expect

from tests.end_to_end.browser import MARKUP, address
from tests.end_to_end.driver import PYTHON, UNTIL_RELEASED, until

NESTED_BARS = """
import sys
from tqdm import tqdm, trange

for epoch in trange(10, desc="epochs", mininterval=0):
    for batch in trange(400, desc="batches", leave=False, mininterval=0, miniters=1):
        pass
    tqdm.write(f"epoch {epoch} ended", file=sys.stderr)
"""
WIDE_LINES = "seq -f %1900.0f"


def until_exists(name):
    return f"while [ ! -e {name} ]; do sleep 0.05; done"


def output(page):
    """The text of the latest attempt that is open."""
    return page.locator("#log .terminal").last


def line(page, number):
    return output(page).get_by_text(str(number), exact=True)


def control(page, name):
    return page.locator("#logs").get_by_role("button", name=name)


def downloaded(page):
    with page.expect_download() as download:
        control(page, "Download").click()
    return download.value


def test_nested_bars_leave_every_epochs_line_and_the_download_has_every_frame(headway, visit):
    (headway.folder / "train.py").write_text(NESTED_BARS)
    job = headway.submit("--wait", "--", PYTHON, "train.py")
    page = visit(address(headway), f"#/jobs/{job}")

    expect(output(page)).to_contain_text("epochs: 100%")
    *epochs, bar = output(page).text_content().splitlines()
    assert epochs == [f"epoch {epoch} ended" for epoch in range(10)]
    assert bar.startswith("epochs: 100%|")
    expect(page.locator("#log")).not_to_contain_text("Only the end")

    addresses = []
    page.on("request", lambda request: addresses.append(request.url))
    download = downloaded(page)
    written = headway("logs", job, "--stderr", text=False).stdout
    assert (download.path().read_bytes(), len(written) > 200_000) == (written, True)
    assert download.suggested_filename == f"job{job}.1-attempt1-stderr.log"
    assert [x for x in [*addresses, download.url] if "token" in x] == []


def test_a_long_log_says_that_there_is_more_and_can_be_read_part_by_part(headway, visit):
    job = headway.shell(f"{WIDE_LINES} 2500; {UNTIL_RELEASED}; {WIDE_LINES} 2501 2700")
    page = visit(address(headway), f"#/jobs/{job}")
    expect(page.locator("#log")).to_contain_text("Only the end of this log of 4.5M")

    line(page, 2500).select_text()
    headway.release()
    expect(page.locator("#log")).to_contain_text("New output waits while you read.")
    assert page.evaluate("getSelection().toString()").strip() == "2500"
    page.evaluate("getSelection().removeAllRanges()")
    expect(line(page, 2700)).to_be_attached()

    control(page, "Show from the start").click()
    expect(control(page, "Show the next part")).to_be_visible()
    first = output(page).text_content().split()
    control(page, "Show the next part").click()
    expect(line(page, 2700)).to_be_attached()
    second = output(page).text_content().split()

    assert len(first) < 2700
    assert sorted({*map(int, first + second)}) == [*range(1, 2701)]


def test_a_very_large_log_opens_at_its_end_and_says_what_it_skips(headway, visit):
    frames = "yes 'one frame of a bar that is drawn again and again' | tr '\\n' '\\r'"
    job = headway.shell(f"echo first; {frames} | head -c 17M; echo; echo last", "--wait")
    page = visit(address(headway), f"#/jobs/{job}")

    expect(output(page)).to_have_text(re.compile(r"^ 1M of output is not shown here \n.*\nlast\n$"))
    control(page, "Show from the start").click()
    expect(output(page)).to_have_text(re.compile(r"^first\n.*\nlast\n$"))


def test_binary_output_and_markup_stay_text_and_a_long_line_stays_whole(headway, visit):
    noise = "import random, sys; sys.stdout.buffer.write(random.Random(1).randbytes(100_000))"
    long_line = "head -c 5000 /dev/zero | tr '\\0' x"
    script = f"{PYTHON} -c '{noise}'; printf '\\n\\033c'; {long_line}; echo '{MARKUP}'"
    page = visit(address(headway), f"#/jobs/{headway.shell(script, '--wait')}")

    expect(output(page)).to_contain_text("x" * 5000 + MARKUP)
    assert page.locator("#log img, #log b").count() == 0


def test_a_selection_stays_while_the_log_goes_on(headway, visit):
    steps = f"printf 'one\\nbar 1'; {UNTIL_RELEASED}; printf '\\rbar 2\\ntwo\\n'; sleep 600"
    page = visit(address(headway), f"#/jobs/{headway.shell(steps, '--grace', '1s')}")
    output(page).get_by_text("bar 1").dblclick(position={"x": 5, "y": 5})

    headway.release()
    expect(output(page)).to_have_text("one\nbar 1\ntwo")
    assert page.evaluate("getSelection().toString()").strip() == "bar"
    page.evaluate("getSelection().removeAllRanges()")
    expect(output(page)).to_have_text("one\nbar 2\ntwo")


def test_the_end_is_followed_until_the_user_scrolls_up_and_over_a_lost_answer(headway, visit):
    steps = f"seq 500; {UNTIL_RELEASED}; seq 501 1000; {until_exists('more')}; seq 1001 1500"
    tall = {"width": 1280, "height": 1500}  # The log stays in sight as the page above it grows.
    page = visit(address(headway), f"#/jobs/{headway.shell(steps)}", viewport=tall)
    expect(line(page, 500)).to_be_in_viewport()

    page.locator("#log").press("Home")
    expect(line(page, 1)).to_be_in_viewport()
    headway.release()
    expect(line(page, 1000)).to_be_attached()
    expect(line(page, 1)).to_be_in_viewport()

    control(page, "Go to the end").click()
    page.route("**/page/logs/*/*/*", lambda route: route.abort())
    expect(page.locator("#log")).to_contain_text("does not answer")
    (headway.folder / "more").touch()
    page.unroute("**/page/logs/*/*/*")
    expect(line(page, 1500)).to_be_in_viewport()
    assert output(page).text_content().split() == [str(x) for x in range(1, 1501)]


def test_a_failure_opens_its_stream_and_a_retry_is_followed_under_its_own_mark(headway, visit):
    fails = f"echo starting; {UNTIL_RELEASED}; echo 'ValueError: nan' >&2; exit 3"
    job = headway.shell(f"[ -e release ] || {{ {fails}; }}; echo mended")
    page = visit(address(headway), f"#/jobs/{job}")
    bars = page.locator(".attempt-bar")
    expect(output(page)).to_have_text("starting")

    headway.release()
    expect(output(page)).to_have_text("ValueError: nan")
    expect(control(page, "stderr")).to_have_attribute("aria-pressed", "true")

    headway("retry", job)
    expect(page.locator("#log .terminal")).to_have_text(["starting", "mended"])
    expect(bars).to_contain_text(["Attempt 1failed with exit code 3", "Attempt 2succeeded"])

    page.reload()
    expect(page.locator("#log .terminal")).to_have_text(["mended"])
    control(page, "stderr").click()
    control(page, "Attempt 1").press("Enter")
    expect(page.locator("#log .terminal")).to_have_text(["ValueError: nan", ""])
    expect(bars.last).to_contain_text("Nothing on stderr.")


def test_a_users_own_file_is_read_by_attempt_and_may_have_the_failure(headway, visit):
    script = "echo 'a warning' >&2; echo FAILED in attempt $HEADWAY_ATTEMPT; exit 1"
    job = headway.shell(script, "--retries", 1, "--stdout", "out.txt")
    headway("wait", job, code=None)
    page = visit(address(headway), f"#/jobs/{job}")
    expect(output(page)).to_have_text("FAILED in attempt 2")

    control(page, "Attempt 1").click()
    expect(page.locator("#log .terminal").first).to_have_text("FAILED in attempt 1")

    (headway.folder / "out.txt").unlink()
    page.reload()
    control(page, "stdout").click()
    expect(page.locator("#log")).to_contain_text("Its file for stdout is empty, gone or not")


def test_a_file_that_is_emptied_is_read_again(headway, visit):
    script = f"echo a long first line; {UNTIL_RELEASED}; echo short > out.txt; sleep 600"
    job = headway.shell(script, "--stdout", "out.txt", "--grace", "1s")
    page = visit(address(headway), f"#/jobs/{job}")
    expect(output(page)).to_have_text("a long first line")

    headway.release()
    expect(output(page)).to_have_text(
        "a long first line The file was emptied, and begins again here short"
    )


def test_in_a_cluster_the_failed_node_opens_a_gap_is_marked_and_others_are_refused(lab, visit):
    lab.home.mkdir(0o700)
    (lab.home / "config.toml").write_text('[logs]\nmax_size = "1M"\n')
    lab.open().join("a", "b")
    redraws = 'yes "$(printf "\\r\\033[9Aa frame")" | head -c 3M'
    fails = f"{until_exists('ready')}; {redraws}; printf '\\n\\n\\nError: lost'; exit 1"
    waits = "echo waiting; echo hush >&2; touch ready; sleep 600"
    job = lab.shell(f"if [ $HEADWAY_NODE_RANK = 1 ]; then {fails}; fi; {waits}", "--nodes", 2)
    until(lambda: lab.state(job) == "failed")
    url = lab("ui", "--no-open", "--port", 0).stdout.strip()
    page = visit(url, f"#/jobs/{job}")

    expect(output(page)).to_contain_text("Error: lost")
    expect(output(page)).to_contain_text(re.compile(r"2(\.1)?M of output is left out here"))
    expect(page.get_by_label("Node", exact=True)).to_have_value("1")
    assert b"M of output is left out here]" in downloaded(page).path().read_bytes()
    control(page, "stdout").click()
    page.get_by_label("Node", exact=True).select_option("0")
    expect(output(page)).to_have_text("waiting")

    token = lab.json("user", "add", "ann")["token"]
    as_ann = {"Authorization": f"Bearer {token}"}
    home = url.partition("/?")[0]
    for path in (f"{home}/page/logs/{job}/1", f"{home}/page/logs/{job}/1/1"):
        assert page.request.get(path, headers=as_ann).status == 403
    anns_page = visit(f"{home}/?token={token}", f"#/jobs/{job}?task=1")
    expect(anns_page.locator("#job-withheld")).to_be_visible()
    expect(anns_page.locator("#task-terms")).to_contain_text("Exit code 1.")
    picked = page.request.get(f"{home}/page/jobs/{job}/tasks/1", headers=as_ann)
    assert picked.json()["stderr_tail"] == ""
