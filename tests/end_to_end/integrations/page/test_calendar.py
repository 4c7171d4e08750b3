"""The calendar: what it draws, and what a drag books."""

import re
from datetime import datetime, timedelta

from playwright.sync_api import expect

from tests.end_to_end.browser import MARKUP, address
from tests.end_to_end.driver import UNTIL_RELEASED, until

COLOUR_AT = '([x, y]) => [...timeline.getContext("2d").getImageData(x, y, 1, 1).data]'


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
