"""The booking form and the list of bookings."""

import re
import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from headway import Client
from tests.end_to_end.browser import MARKUP, address
from tests.end_to_end.driver import UNTIL_RELEASED, until

HOUR = timedelta(hours=1)
FORM_REQUESTS = re.compile(r"/page/bookings(/b\d+)?\?$")
CALL = """async ([name, ...given]) => {
  const form = await import("/static/page/booking_form.js");
  form[name](...given);
}"""
SERVER_NOW = 'async () => (await import("/static/page/booking_context.js")).serverNow()'
RECORD_NOTICES = """() => {
  const notice = document.getElementById("notice");
  window.notices = [];
  new MutationObserver(() => notices.push(notice.textContent)).observe(notice, { childList: true });
}"""
NEXT_YEAR = datetime.now(UTC).year + 1
LATER = datetime(NEXT_YEAR, 6, 1, 6, 30, tzinfo=UTC)
"""Noon in the zone of the tests' browser."""


@pytest.fixture
def client(headway):
    with Client(headway.home) as client:
        yield client


@pytest.fixture
def page(headway, visit):
    return loaded(visit(address(headway)))


def loaded(page):
    expect(page.get_by_role("button", name="Mine")).to_be_visible()
    page.evaluate(RECORD_NOTICES)
    return page


def wait_for_notice(page, text):
    """A notice goes away after a few seconds, so look among all that there have been."""
    until(lambda: any(text in notice for notice in page.evaluate("window.notices")))


def open_form(page, start=LATER, end=LATER + HOUR, **place):
    """As a drag on the calendar does."""
    times = {"from": start.timestamp(), "until": end.timestamp()}
    page.evaluate(CALL, ["openBooking", {**times, "worker": "bench1", **place}])


def field(page, label):
    return page.locator("#booking").get_by_label(label, exact=True)


def press(page, name):
    page.locator("dialog[open]").get_by_role("button", name=name, exact=True).click()


def succeeds(page, name):
    press(page, name)
    expect(page.locator("#booking")).to_be_hidden()


def booked(client):
    return [(x.start, x.end, x.workers[0].gpus) for x in client.bookings(finished=0)]


def lose_next_answer(page):
    def lose(route):
        route.fetch()
        route.abort()

    page.route(FORM_REQUESTS, lose, times=1)


def last_sunday(month):
    last = datetime(NEXT_YEAR, month, 31)
    return f"{last - timedelta(days=(last.weekday() + 1) % 7):%Y-%m-%d}"


def test_the_gpus_that_are_ticked_are_booked_and_kept(client, page):
    open_form(page, gpuIds=["1"])
    field(page, "Name").fill(MARKUP)
    page.keyboard.press("Enter")

    expect(page.locator("#bookings")).to_contain_text(MARKUP)
    assert booked(client) == [(LATER, LATER + HOUR, ("1",))]
    assert not client.bookings(finished=0)[0].provisional


def test_a_long_name_leaves_the_buttons_of_the_list_in_sight(client, page):
    page.set_viewport_size({"width": 900, "height": 720})
    id = client.book(LATER, for_="1h", name="x" * 200).id

    expect(page.get_by_role("button", name=f"Cancel {id}")).to_be_visible()
    assert page.locator("#bookings .scrolls").evaluate("x => x.scrollWidth <= x.clientWidth")


def test_ticking_a_gpu_keeps_the_part_of_it_that_was_asked_for(page):
    open_form(page)
    field(page, "GPUs").fill("0.5")

    field(page, "GPU 1").check()
    expect(field(page, "GPUs")).to_have_value("0.5")
    field(page, "GPU 0").check()
    expect(field(page, "GPUs")).to_have_value("2")


def test_the_book_button_proposes_the_next_whole_hour(page):
    page.get_by_role("button", name="Book…").click()

    expect(field(page, "From")).to_have_value(re.compile(":00$"))
    expect(page.locator("#booking-length")).to_contain_text("1h. Times are in Asia/")


def test_a_refusal_offers_other_gpus_and_a_later_start(client, page):
    client.book(LATER, for_="2h", on="bench1", gpu_ids=[1], cpus=1, memory="1G")

    open_form(page, gpuIds=["1"])
    press(page, "Book")
    expect(page.locator("#refusal")).to_contain_text(
        re.compile(r"GPU 1 of bench1 is not free from .* 12:00 to .* 13:00 \(b\d+ of ")
    )
    expect(page.get_by_role("button", name="Book from")).to_contain_text("14:00")
    succeeds(page, "Book GPU 0 of bench1")
    open_form(page, gpuIds=["1"])
    press(page, "Book")
    page.get_by_role("button", name="Book from").click()
    expect(page.locator("#booking")).to_be_hidden()

    assert booked(client)[1:] == [
        (LATER, LATER + HOUR, ("0",)),
        (LATER + 2 * HOUR, LATER + 3 * HOUR, ("1",)),
    ]


def test_a_value_that_will_not_do_is_explained_at_its_field(client, page):
    for label, value, sentence in (
        ("GPUs", "1.5", "GPUs must be a whole number, or a part of one GPU such as 0.5."),
        ("GPUs", "2", "GPUs is 2, and 1 is ticked. Make them agree, or tick none."),
        ("CPUs", "0", "CPUs must be a whole number from 1, or empty."),
        ("CPUs", "3", "That is 3 CPUs, and bench1 has 2 CPUs. Ask for less."),
        ("Memory, in G", "1e30", "No worker has that much. Ask for less."),
        ("From", "0030-01-01T00:00", "From is more than ten years ago. Check its year."),
        ("Until", "", "Until needs a date and a time."),
        ("Until", f"{NEXT_YEAR}-06-01T11:00", "Until must be later than From."),
        ("Until", "2020-01-01T00:00", "Until has passed. Choose a later time."),
    ):
        open_form(page, gpuIds=["0"])
        field(page, label).fill(value)
        press(page, "Book")
        expect(page.locator("#refusal")).to_have_text(sentence)
        expect(field(page, label)).to_be_focused()
        expect(field(page, label)).to_have_attribute("aria-invalid", "true")
        press(page, "Close")

    assert booked(client) == []


def test_buttons_move_extend_shorten_and_cancel_a_booking(client, page):
    id = client.book(LATER, for_="2h", on="bench1", gpu_ids=[1]).id
    row = page.locator("#bookings tbody tr")

    page.get_by_role("button", name=f"Move {id}").click()
    field(page, "From").fill(f"{NEXT_YEAR}-06-01T15:00")
    succeeds(page, "Change")
    expect(row).to_contain_text(re.compile("15:00 to .* 17:00"))
    page.get_by_role("button", name=f"Extend {id}").click()
    succeeds(page, "Change")
    expect(row).to_contain_text(re.compile("15:00 to .* 18:00"))
    page.get_by_role("button", name=f"Shorten {id}").click()
    succeeds(page, "Change")
    assert booked(client) == [(LATER + 3 * HOUR, LATER + 5 * HOUR, ("1",))]
    expect(row).to_contain_text(re.compile("15:00 to .* 17:00"))

    page.get_by_role("button", name=f"Cancel {id}").press("Enter")
    page.keyboard.press("Enter")
    expect(page.locator("dialog[open]")).to_have_count(0)
    assert len(booked(client)) == 1
    page.get_by_role("button", name=f"Cancel {id}").click()
    press(page, "Give it up")
    expect(page.locator("#bookings")).to_contain_text("You have no bookings.")


def test_a_change_that_the_calendar_proposes_is_made_once_it_is_confirmed(client, page):
    id = client.book(LATER, for_="1h", on="bench1", gpu_ids=[1]).id
    times = {"from": (LATER + HOUR).timestamp(), "until": (LATER + 3 * HOUR).timestamp()}

    page.evaluate(CALL, ["proposeChange", id, {**times, "worker": "bench1", "gpuIds": ["0"]}])
    expect(field(page, "GPU 0")).to_be_checked()
    assert booked(client) == [(LATER, LATER + HOUR, ("1",))]
    succeeds(page, "Change")

    assert booked(client) == [(LATER + HOUR, LATER + 3 * HOUR, ("0",))]


def test_a_booking_that_has_begun_is_extended_as_far_as_there_is_room(client, page):
    mine = client.book("now", for_="1h", on="bench1", gpu_ids=[0])
    until(lambda: mine.state == "active")
    before = mine.show()
    following = client.book("+90m", for_="1h", on="bench1", gpu_ids=[0]).show()

    expect(page.locator("#bookings tbody tr").first).to_contain_text("active")
    page.get_by_role("button", name=f"Extend {mine.id}").click()
    expect(field(page, "From")).to_be_disabled()
    press(page, "Change")
    expect(page.locator("#refusal")).to_contain_text(f"is promised to {following.id}")
    page.get_by_role("button", name="Extend until").click()
    expect(page.locator("#booking")).to_be_hidden()

    assert mine.show().start == before.start
    assert abs(mine.show().end - following.start) < timedelta(seconds=1)


def test_no_repeated_key_or_click_restarts_work(headway, client, page):
    job = headway.shell(UNTIL_RELEASED, "--gpus", 2)
    until(lambda: headway.state(job) == "running")
    restart = page.get_by_role("button", name="Book and restart")
    open_form(page, datetime.now(UTC) - HOUR, datetime.now(UTC) + HOUR, gpuIds=["0"])

    for again in (
        lambda: page.keyboard.press("Enter"),
        lambda: page.keyboard.press("Enter"),
        lambda: page.keyboard.press("Space"),
        page.locator("#booking [name=send]").dblclick,
    ):
        with page.expect_response(FORM_REQUESTS):
            again()
        expect(restart).to_be_disabled()
    expect(page.locator("#refusal li")).to_contain_text(f"job {job} of")
    assert booked(client) == []

    field(page, "This work may be lost").check()
    restart.click()
    wait_for_notice(page, f"This restarts job {job}")
    assert len(booked(client)) == 1


def test_leave_to_restart_covers_only_the_work_that_was_shown(headway, client, page):
    shown = headway.shell(UNTIL_RELEASED, "--gpus", 2)
    until(lambda: headway.state(shown) == "running")
    open_form(page, gpuIds=["0"])
    press(page, "Book")
    field(page, "This work may be lost").check()
    headway("cancel", shown)
    other = headway.shell(UNTIL_RELEASED, "--gpus", 2)
    until(lambda: headway.state(other) == "running")

    press(page, "Book and restart")

    expect(page.locator("#refusal li")).to_contain_text(f"job {other} of")
    expect(field(page, "This work may be lost")).not_to_be_checked()
    assert booked(client) == []


def test_a_held_enter_opens_the_form_and_does_not_send_it(client, page):
    id = client.book(LATER, for_="1h").id
    sent = []
    page.on("request", lambda request: request.method == "POST" and sent.append(request))

    page.get_by_role("button", name=f"Extend {id}").focus()
    for _ in range(5):
        page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    page.locator("#booking [name=send]").dispatch_event("click", {"detail": 2})

    expect(page.locator("#booking")).to_be_visible()
    assert (page.locator("#booking-waiting").text_content(), sent) == ("", [])


@pytest.mark.parametrize("then", ["presses again", "edits", "opens a new form"])
def test_booking_again_after_a_lost_answer_books_once(client, page, then):
    lose_next_answer(page)
    open_form(page)
    press(page, "Book")
    expect(page.locator("#refusal")).to_contain_text("Your request may have gone through.")

    if then == "edits":
        field(page, "Until").fill(f"{NEXT_YEAR}-06-01T20:00")
    elif then == "opens a new form":
        press(page, "Close")
        open_form(page)
    succeeds(page, "Book")

    wait_for_notice(page, "Your earlier request had booked")
    assert booked(client) == [(LATER, LATER + HOUR, ())]


def test_extending_again_after_a_lost_answer_extends_once(client, page):
    id = client.book(LATER, for_="1h").id
    lose_next_answer(page)

    page.get_by_role("button", name=f"Extend {id}").click()
    press(page, "Change")
    expect(page.locator("#refusal")).to_contain_text("Press Change again")
    succeeds(page, "Change")

    assert booked(client) == [(LATER, LATER + 2 * HOUR, ())]


@pytest.mark.parametrize(("cpus", "notice"), [(1, "Booked b"), (3, "Nothing was booked.")])
def test_a_slow_answer_shows_a_sign_and_stays_out_of_the_next_form(page, cpus, notice):
    held = []
    page.route(FORM_REQUESTS, lambda route: held.append(route))
    open_form(page, cpus=cpus)
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    expect(page.locator("#booking-waiting")).to_have_text("Waiting for the server…")
    until(lambda: page.title() and held)
    press(page, "Close")
    open_form(page)
    field(page, "Name").fill("next")

    (route,) = held
    route.continue_()

    wait_for_notice(page, notice)
    expect(field(page, "Name")).to_have_value("next")
    expect(field(page, "Name")).to_be_focused()
    expect(page.locator("#refusal")).to_be_empty()


def test_a_form_for_now_stays_valid_however_long_it_is_open(client, page):
    def ten_minutes_ago(route):
        answer = route.fetch().json()
        route.fulfill(json={**answer, "now": answer["now"] - 600})

    page.route(re.compile(r"/page/bookings\?everyone"), ten_minutes_ago)
    until(lambda: time.time() - page.evaluate(SERVER_NOW) > 500)
    open_form(page, datetime.now(UTC) - timedelta(minutes=11), LATER)
    expect(field(page, "Now")).to_be_checked()
    page.unroute_all(behavior="wait")
    pressed = datetime.now(UTC)

    succeeds(page, "Book")

    ((start, end, _),) = booked(client)
    assert start >= pressed
    assert end == LATER


def test_a_start_that_has_passed_is_offered_from_now(client, page):
    open_form(page)
    field(page, "Until").fill(f"{NEXT_YEAR}-06-01T14:00")
    field(page, "From").fill(f"{datetime.now(UTC) - 24 * HOUR:%Y-%m-%dT%H:%M}")
    press(page, "Book")
    expect(page.locator("#refusal")).to_contain_text("which has passed")

    succeeds(page, "Book from now")

    assert booked(client)[0][1] == LATER + 2 * HOUR


def test_an_hour_that_the_clocks_skip_or_repeat_is_not_shifted(headway, client, visit):
    page = loaded(visit(address(headway), timezone_id="Europe/Berlin"))
    spring, autumn = last_sunday(3), last_sunday(10)
    first = datetime.fromisoformat(f"{autumn}T02:30").replace(tzinfo=ZoneInfo("Europe/Berlin"))
    first = first.astimezone(UTC)

    open_form(page)
    field(page, "From").fill(f"{spring}T02:30")
    press(page, "Book")
    expect(page.locator("#refusal")).to_contain_text("There is no 02:30 on that day")
    field(page, "From").fill(f"{autumn}T02:30")
    press(page, "Book")
    expect(page.locator("#refusal")).to_contain_text("02:30 comes twice on that day")
    field(page, "Which start").select_option(label="The first (UTC+2)")
    succeeds(page, "Book")
    open_form(page, first + HOUR, first + 2 * HOUR)
    succeeds(page, "Book")

    assert booked(client) == [(first, first + HOUR, ()), (first + HOUR, first + 2 * HOUR, ())]
    expect(page.locator("#bookings")).to_contain_text(
        re.compile(r"02:30 \(UTC\+2\) to .* 02:30 \(UTC\+1\)")
    )


def test_the_list_has_all_of_ones_own_bookings_or_everyones(lab, visit):
    lab.open("--cpus", 2, "--name", "w")
    ann = lab.user("ann")
    with Client(lab.home) as owner:
        for hours in range(205):
            owner.book(LATER + hours * HOUR, for_="1h")
    own = ann.json("book", "--from", "+1h", "--for", "1h")["id"]
    page = visit(address(ann), ignore_https_errors=True)
    rows = page.locator("#bookings tbody tr")

    expect(rows).to_have_count(1)
    page.get_by_role("button", name="Everyone's (206)").click()

    expect(rows).to_have_count(206)
    expect(page.get_by_role("button", name="Extend")).to_have_accessible_name(f"Extend {own}")
    asked = {"key": "k", "end": f"{LATER + 9 * HOUR:%FT%TZ}"}
    refused = page.request.post(
        f"{lab.cluster['url']}/page/bookings/b1",
        data=asked,
        headers={"Authorization": f"Bearer {ann.token}"},
    )
    assert refused.status == 403
