"""One job, with its tasks."""

import re

from playwright.sync_api import expect

from tests.end_to_end.browser import MARKUP, address
from tests.end_to_end.driver import UNTIL_RELEASED, until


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


def test_a_sweeps_tasks_show_their_values_and_results_as_text(headway, visit):
    script = ': {note}; echo \'{"loss": 0.123456789, "val": {"acc": 1}}\' > $HEADWAY_RESULT'
    job = headway.shell(script, "--wait", "--grid", f"note={MARKUP}")
    page = visit(address(headway), f"#/jobs/{job}")
    row = page.locator("#tasks tbody tr")
    expect(row).to_contain_text(f'note={MARKUP} loss=0.123457 val={{"acc":1}}')
    assert page.locator("#tasks img, #tasks b").count() == 0
