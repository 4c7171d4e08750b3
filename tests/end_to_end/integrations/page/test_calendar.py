"""The calendar: what it draws, and what a mouse, fingers and the keyboard do on it."""

import re
import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from tests.end_to_end.browser import MARKUP, address
from tests.end_to_end.driver import UNTIL_RELEASED, until
from tests.end_to_end.lab import Lab
from tests.stand_ins.nvml import Process

HOUR = 3600
PHONE = {"viewport": {"width": 340, "height": 640}, "has_touch": True, "is_mobile": True}
CALENDAR = 'const { calendar } = await import("/static/page/calendar.js");'
POINT = """
    const lane = calendar.chart.lanes.find(each => each.name === worker);
    const band = gpu === null ? lane.cpu_band : lane.gpus[gpu].band;
    return [calendar.x(time), calendar.y(band.top + depth * band.height)];
"""
PAINTED_TEXTS = """
    const pen = calendar.canvas.getContext("2d");
    const texts = [];
    pen.fillText = (text, x) => texts.push({ text, x });
    calendar.draw();
    delete pen.fillText;
    return texts;
"""


class Board:
    """The calendar in a page. A spot is a time and a GPU's number, or None for the CPUs."""

    def __init__(self, page, worker="bench1"):
        self.page, self.worker = page, worker
        self.canvas = page.locator("#timeline")
        self.details = page.locator("#pointed")
        self.form = page.locator("#booking")
        expect(page.get_by_role("button", name=f"Book {worker}")).to_be_visible()

    def run(self, script, **values):
        function = f"async ({{ {', '.join(values)} }}) => {{ {CALENDAR} {script} }}"
        return self.page.evaluate(function, values)

    def show(self, start, span):
        script = "calendar.start = start; calendar.span = span; calendar.draw();"
        self.run(script, start=start, span=span)

    def on_canvas(self, time, gpu, worker=None, depth=0.5):
        return self.run(POINT, time=time, gpu=gpu, worker=worker or self.worker, depth=depth)

    def at(self, *spot, **options):
        box, (x, y) = self.canvas.bounding_box(), self.on_canvas(*spot, **options)
        return box["x"] + x, box["y"] + y

    def colour(self, *spot, **options):
        """Red, green, blue and opacity."""
        x, y = self.on_canvas(*spot, **options)
        script = 'return [...calendar.canvas.getContext("2d").getImageData(x, y, 1, 1).data];'
        return self.run(script, x=x, y=y)

    def is_solid(self, *spot, **options):
        return self.colour(*spot, **options)[3] == 255

    def texts(self):
        return [each["text"] for each in self.run(PAINTED_TEXTS)]

    def wait_for_own_booking(self):
        until(lambda: self.run("return calendar.chart.bars.some(x => x.item.isOwnBooking);"))

    def drag(self, origin, target, release=True):
        self.page.mouse.move(*self.at(*origin))
        self.page.mouse.down()
        self.page.mouse.move(*self.at(*target), steps=3)
        if release:
            self.page.mouse.up()

    def swipe(self, *paths):
        """Move a finger along each path, which is two points of the page, by real touch events."""
        session = self.page.context.new_cdp_session(self.page)
        for step in range(9):
            points = [
                {"id": id, "x": x + (to_x - x) * step / 8, "y": y + (to_y - y) * step / 8}
                for id, ((x, y), (to_x, to_y)) in enumerate(paths)
            ]
            kind = "touchMove" if step else "touchStart"
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    def confirm(self, verb):
        expect(self.form.get_by_label("Until", exact=True)).to_be_visible()
        self.form.get_by_role("button", name=verb, exact=True).click()
        expect(self.form).to_be_hidden()


def whole_hour(hours_ahead, zone="Asia/Kolkata"):
    later = datetime.now(ZoneInfo(zone)) + timedelta(hours=hours_ahead)
    return later.replace(minute=0, second=0, microsecond=0).timestamp()


def book(headway, start, end, *options):
    start, end = (datetime.fromtimestamp(x, UTC).isoformat() for x in (start, end))
    headway("book", "--from", start, "--until", end, *options)


def booked(headway):
    """The start, the end, the worker and the GPUs of the latest booking."""
    booking = max(headway.json("bookings"), key=lambda each: int(each["id"][1:]))
    start, end = (datetime.fromisoformat(booking[x]).timestamp() for x in ("start", "end"))
    (worker,) = booking["workers"]
    return start, end, worker["name"], worker["gpus"]


def next_clock_change(zone, direction):
    """When the clocks next go forward (1) or back (-1), at least two days from now."""
    time = whole_hour(48, "UTC")

    def offset(time):
        return datetime.fromtimestamp(time, ZoneInfo(zone)).utcoffset().total_seconds()

    while direction * (offset(time) - offset(time - HOUR)) <= 0:
        time += HOUR
    return time


@pytest.mark.parametrize("zone", ["Asia/Kolkata", "Asia/Kathmandu"])
def test_a_drag_books_the_gpus_that_it_covers_for_whole_local_hours(headway, visit, zone):
    board = Board(visit(address(headway), timezone_id=zone))
    start = whole_hour(30, zone)
    board.page.get_by_role("button", name="Week").click()

    board.drag((start + 20 * HOUR + 900, 1), (start - 900, 1), release=False)
    expect(board.details).to_contain_text(re.compile(r"Book GPU 1 on bench1, from .*:00 to .*:00"))
    board.page.mouse.up()
    board.form.get_by_label("Name").fill(MARKUP)
    board.confirm("Book")

    assert booked(headway) == (start, start + 20 * HOUR, "bench1", ["1"])
    board.wait_for_own_booking()
    board.page.mouse.move(*board.at(start + HOUR, 1))
    expect(board.details).to_contain_text(MARKUP)


def test_a_drag_from_the_past_books_from_now_and_escape_abandons_a_drag(headway, visit):
    board = Board(visit(address(headway)))
    end = whole_hour(4)

    board.drag((end - HOUR, 0), (end, 1), release=False)
    expect(board.details).to_contain_text("Book GPUs 0, 1 on bench1")
    board.page.keyboard.press("Escape")
    board.page.mouse.up()
    expect(board.details).to_be_empty()
    expect(board.form).to_be_hidden()

    board.drag((time.time() - HOUR, None), (end, 0))
    board.confirm("Book")
    assert booked(headway) == (pytest.approx(time.time(), abs=120), end, "bench1", ["0"])

    board.wait_for_own_booking()
    board.drag((end - HOUR, 0), (end + HOUR, 0))
    board.confirm("Change")
    assert booked(headway)[1] == end + 2 * HOUR


def test_a_booking_is_moved_extended_and_shortened_by_its_bar(headway, visit):
    start, end = whole_hour(4), whole_hour(4) + 3 * HOUR
    book(headway, start, end, "--gpus", 1, "--on", "bench1")
    board = Board(visit(address(headway)))

    def change(origin, target):
        script = "return calendar.chart.bars.some(x => x.start === start && x.end === end);"
        start, end, *_ = booked(headway)
        until(lambda: board.run(script, start=start, end=end))
        board.drag(origin, target)
        board.confirm("Change")
        return booked(headway)

    moved = change((start + HOUR, 0), (start + 3 * HOUR, 1))
    start, end = start + 2 * HOUR, end + 2 * HOUR
    assert moved == (start, end, "bench1", ["1"])
    assert change((end - 200, 1), (end + HOUR - 200, 1))[:2] == (start, end + HOUR)
    assert change((start + 200, 1), (start + HOUR + 200, 1))[:2] == (start + HOUR, end + HOUR)
    assert change((end + HOUR - 200, 1), (end - 200, 0)) == (start + HOUR, end, "bench1", ["1"])


def test_running_work_is_drawn_until_its_limit_and_without_one_for_ever(headway, visit):
    limited = headway.shell(UNTIL_RELEASED, "--gpus", 1, "--time", "6h")
    until(lambda: headway.state(limited) == "running")
    unlimited = headway.shell(UNTIL_RELEASED, "--gpus", 0.5)
    until(lambda: headway.state(unlimited) == "running")
    board, now = Board(visit(address(headway))), time.time()

    assert [board.is_solid(now + hours * HOUR, 0) for hours in (5, 7)] == [True, False]
    board.show(now + 24 * HOUR, 24 * HOUR)
    tomorrow = now + 40 * HOUR
    assert [board.is_solid(tomorrow, 1, depth=x) for x in (0.25, 0.75)] == [True, False]
    assert any(f"0.5 GPU · {unlimited} · no time limit" in text for text in board.texts())
    board.page.mouse.move(*board.at(tomorrow, 1, depth=0.25))
    expect(board.details).to_contain_text(re.compile(r"0\.5 of a GPU.*GPU 1.*with no time limit"))

    board.page.get_by_role("button", name="Hour").click()
    for is_solid in (True, True, True, False):
        board.canvas.press("-")
        assert board.is_solid(board.run("return calendar.timeAt(0.9 * calendar.width);"), 0) == (
            is_solid
        )
    board.page.mouse.click(*board.at(now + HOUR, 0))
    expect(board.page.get_by_role("heading", level=1)).to_contain_text(f"Job {limited}")


def test_ended_work_and_the_real_use_of_a_gpu_are_shown_and_reached_by_keyboard(fresh, nvml, visit):
    fresh.env |= nvml.env
    fresh("server", "start", "--cpus", 2, "--name", "w")
    job = fresh.shell(f"echo $$ > pids; {UNTIL_RELEASED}; exit 1", "--gpus", 1, "--name", "train")
    nvml.gpu(0, Process(*fresh.pids(1), busy=90))
    board = Board(visit(address(fresh)), "w")
    board.show(time.time() - 100, 300)

    def shows_use():
        lately = board.run("return calendar.now;") - 1
        busy, idle = (board.colour(lately, gpu, depth=1.4)[3] for gpu in (0, 1))
        board.page.mouse.move(*board.at(lately, 0))
        return busy > idle and re.search(r"GPU 0 was [1-9]\d*% busy\.", board.details.inner_text())

    until(shows_use)
    nvml.gpu(0)
    fresh.release()
    kinds = "return calendar.chart.bars.map(x => x.item.kind);"
    until(lambda: board.run(kinds) == ["ended", "ended"])
    board.page.get_by_role("button", name="Day").click()
    board.canvas.press("ArrowDown")
    expect(board.details).to_contain_text(re.compile(r"\(train\).*1 CPU on w.*, and failed\."))
    board.canvas.press("ArrowDown")
    expect(board.details).to_contain_text("1 GPU on w (GPU 0)")
    board.canvas.press("Enter")
    expect(board.page.get_by_role("heading", level=1)).to_contain_text(f"Job {job}")


def test_moving_into_the_past_asks_for_its_history(headway, visit):
    board = Board(visit(address(headway)))
    long_ago = time.time() - 240 * HOUR

    def is_for_then(request):
        since = re.search(r"/page/calendar\?since=(\d+)", request.url)
        return bool(since) and int(since[1]) < long_ago

    with board.page.expect_request(is_for_then):
        board.show(long_ago, 24 * HOUR)
    board.drag((long_ago + 12 * HOUR, 0), (long_ago + 18 * HOUR, 0))
    assert board.run("return calendar.start;") == pytest.approx(long_ago - 6 * HOUR, abs=600)


def test_the_axis_names_the_day_and_the_zone_at_every_zoom(headway, visit):
    board = Board(visit(address(headway), timezone_id="Asia/Kathmandu", **PHONE))
    noon = datetime.now(ZoneInfo("Asia/Kathmandu")).replace(hour=12) + timedelta(days=2)

    for span in (300, HOUR, 6 * HOUR):
        board.show(noon.timestamp(), span)
        assert any(re.match(rf"{noon:%a},? {noon.day} ", text) for text in board.texts())
    for span in (24 * HOUR, 7 * 24 * HOUR, 84 * 24 * HOUR):
        board.show(noon.timestamp(), span)
        assert any(re.match(r"\w{3},? \d+ \w{3}", text) for text in board.texts())
    expect(board.page.locator("#zone")).to_have_text(re.compile(r"Asia/Kath?mandu\s*UTC\+5:45"))


def test_an_hour_that_the_clocks_repeat_or_skip_is_drawn_and_booked_truly(headway, visit):
    board = Board(visit(address(headway), timezone_id="Europe/Berlin"))
    forward, back = (next_clock_change("Europe/Berlin", x) for x in (1, -1))

    def clock_labels(change):
        board.show(change - 3.5 * HOUR, 7 * HOUR)
        return [text for text in board.texts() if re.match(r"0[1-3]:00", text)]

    assert clock_labels(forward) == ["01:00", "03:00"]
    assert clock_labels(back) == ["01:00", "02:00 UTC+2", "02:00 UTC+1", "03:00"]
    assert any("clocks go back" in text for text in board.texts())
    expect(board.page.locator("#zone")).to_contain_text("UTC+2 to UTC+1")

    board.drag((back - HOUR / 2, 0), (back + HOUR / 2, 0), release=False)
    expect(board.details).to_contain_text(re.compile(r"02:30 \(UTC\+2\) to .*02:30 \(UTC\+1\)"))
    board.page.mouse.up()
    board.confirm("Book")
    assert booked(headway)[:2] == (back - HOUR / 2, back + HOUR / 2)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Two workers, whose lanes are together higher than the screen."""
    folder = tmp_path_factory.mktemp("calendar")
    lab = Lab(folder / "home", folder)
    lab.open("--name", "a", "--cpus", 2, "--gpus", 4)
    lab.join("b", options=("--cpus", 2, "--gpus", 16))
    yield lab
    lab.close()


def test_on_a_phone_fingers_book_read_scroll_and_zoom(lab, visit):
    start = whole_hour(12)
    book(lab, start, start + 6 * HOUR, "--gpu-ids", 0, "--on", "a", "--name", "demo")
    ann = lab.user("ann")
    board = Board(visit(address(ann), ignore_https_errors=True, **PHONE), "a")

    board.page.touchscreen.tap(*board.at(start + 3 * HOUR, 0))
    expect(board.details).to_contain_text(re.compile(r"\(demo\) of \S+: 1 GPU.* on a \(GPU 0\)"))
    expect(board.details).to_be_in_viewport(ratio=1)
    expect(board.details.get_by_role("button")).to_have_count(0)

    board.swipe((board.at(start + 2 * HOUR, 0), board.at(start + 4 * HOUR, 0)))
    expect(board.form.get_by_role("heading")).to_have_text("Book")
    board.form.get_by_role("button", name="Close").click()

    mine = start - 8 * HOUR
    board.swipe((board.at(mine, 2), board.at(mine + HOUR, 3)))
    board.confirm("Book")
    assert booked(lab) == (mine, mine + HOUR, "a", ["2", "3"])

    span, (x, y) = board.run("return calendar.span;"), board.at(start, 3)
    board.swipe(((x - 20, y), (x - 40, y - 60)), ((x + 20, y), (x + 40, y - 60)))
    until(lambda: board.run("return calendar.span;") == pytest.approx(span / 2, rel=0.05))
    scrolled = board.run("return calendar.board.scrollTop;")
    assert scrolled == pytest.approx(60, abs=15)
    expect(board.form).to_be_hidden()
    board.swipe(((50, y + 50), (50, y - 50)))
    until(lambda: board.run("return calendar.board.scrollTop;") > scrolled + 50)


def test_a_drag_past_the_foot_of_the_board_scrolls_to_further_gpus(lab, visit):
    board = Board(visit(address(lab)), "b")
    start, box = whole_hour(3), board.canvas.bounding_box()

    board.drag((start, 1), (start + HOUR, 2), release=False)
    x, _ = board.at(start + HOUR, 2)
    for step in range(40):
        board.page.mouse.move(x, box["y"] + box["height"] + 40 + step % 2)

    gpus = ", ".join(map(str, range(1, 16)))
    expect(board.details).to_contain_text(f"Book GPUs {gpus} on b")


def test_a_booking_is_dragged_to_another_worker_and_keeps_its_times(lab, visit):
    start = whole_hour(7) + 7 * 60
    book(lab, start, start + 3 * HOUR, "--gpu-ids", "1,2", "--on", "a")
    board = Board(visit(address(lab)), "a")

    board.drag((start + HOUR, 2), (start + HOUR, 0, "b"))
    board.confirm("Change")

    assert booked(lab) == (start, start + 3 * HOUR, "b", ["0", "1"])
