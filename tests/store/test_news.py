"""What users are told of, and how often, from the real scheduler on a virtual clock."""

from math import inf

import pytest

from headway.core.policies import IdlePolicy
from headway.model.errors import UnavailableError
from headway.model.jobs import Occasion
from headway.model.notifications import Address
from headway.model.users import Account
from headway.store.news import IDLE_SECONDS, MOVES_APART_SECONDS, QUIET_SECONDS
from headway.store.outbox import Outbox
from headway.text.notifications import digest, title_and_body
from headway.worker.state.events import Terminated

ACCOUNT = Account("u")


class Inbox:
    def __init__(self, cluster):
        self.cluster, self.outbox = cluster, Outbox(cluster.database, "memory")
        self.outbox.put(Address(user="u", account=ACCOUNT, url="json://x", zone="Asia/Tokyo"))

    def due(self, now=None):
        return self.outbox.due("u", self.cluster.now if now is None else now, 1000)

    def send(self):
        due = self.due()
        self.outbox.amend(self.outbox.address("u"), due)
        return [each.message for each in due]

    def titles(self, word=""):
        return [x.message.title for x in self.due() if word in x.message.title]

    def text(self, word):
        (message,) = (x.message for x in self.due() if word in x.message.title)
        return title_and_body(message)[1]


@pytest.fixture
def inbox(cluster):
    return Inbox(cluster)


@pytest.fixture
def submit(cluster):
    return lambda **terms: cluster.submit(**{"account": ACCOUNT} | terms)


def test_only_a_job_that_asks_is_told_of_when_it_ends(cluster, inbox, submit):
    cluster.add_worker(cpus=4)
    submit(run=1)
    submit(run=60, tasks=3, code=lambda index, _: index > 1, notify=True, name="fit")

    cluster.run_until(1000)

    assert inbox.titles() == ["Job 2 (fit) of u failed"]
    assert inbox.text("failed").splitlines() == [
        "It ended at Thu 1 Jan 09:01 JST, after 1m.",
        "Tasks: 1 succeeded, 2 failed.",
        "$ headway show 2",
    ]
    assert inbox.due()[0].attempt == (2, 2, 1)


def test_nothing_is_stored_for_another_user_or_an_earlier_one_of_that_name(cluster, inbox, submit):
    cluster.add_worker(cpus=4)
    submit(run=1, notify=True, user="other")
    submit(run=1, notify=True, account=Account("earlier"))
    cluster.book(user="other", start=5, duration=5)

    cluster.run_until(100)

    assert cluster.database.execute("SELECT count(*) FROM outbox").fetchone() == (0,)


def test_a_job_that_is_retried_and_ends_again_is_news(cluster, inbox, submit):
    cluster.add_worker()
    job = submit(run=1, code=lambda _, attempt: attempt == 1, notify=True)
    cluster.run_until(10)

    job.retry()
    cluster.run_until(20)

    assert inbox.titles() == ["Job 1 (job) of u failed", "Job 1 (job) of u succeeded"]


def test_a_message_is_stored_with_its_change_or_not_at_all(cluster, inbox, submit):
    cluster.add_worker()
    job = submit(not_before=500, notify=True)

    cluster.store.failures = 1
    with pytest.raises(UnavailableError):
        job.cancel()
    assert inbox.titles() == []
    job.cancel()
    cluster.restart_server()
    cluster.run_until(100)

    assert inbox.titles() == ["Job 1 (job) of u was cancelled"]


@pytest.mark.parametrize(
    ("occasion", "told"),
    [
        (Occasion.START, ["1 has started", "2 has started"]),
        (Occasion.FAILURE, ["2 failed"]),
        (Occasion.SKIP, ["3 was skipped"]),
        (Occasion.REQUEUE, ["1 is requeued"]),
        (Occasion.TIME_LIMIT, ["2 has reached its time limit"]),
    ],
)
def test_each_occasion_is_told_once_for_a_whole_sweep(cluster, inbox, submit, occasion, told):
    cluster.add_worker(cpus=4)
    asked = {"notify_on": frozenset({occasion}), "tasks": 5}
    submit(run=10, **asked).requeue()
    late = submit(time=10, **asked)
    submit(after=[late], **asked)

    cluster.run_until(1000)

    assert [x.replace("Job ", "").replace("(job) of u ", "") for x in inbox.titles()] == told


def test_a_sweep_whose_tasks_keep_being_restarted_is_told_of_once(cluster, inbox, submit):
    cluster.add_worker(cpus=5)
    job = submit(tasks=5, preempt="restart")

    for start in (100, 2000, 4000):
        cluster.book(user="other", cpus=5, start=start, duration=10)
    cluster.run_until(3000)
    cluster.restart_server()
    cluster.run_until(4100)

    assert set(job.runs.values()) == {4}
    assert inbox.titles() == ["Job 1 (job) of u is restarted"]

    cluster.book(user="other", cpus=5, start=4001 + QUIET_SECONDS, duration=10)
    cluster.run_until(4100 + QUIET_SECONDS)
    assert len(inbox.titles("restarted")) == 2


def test_a_lost_worker_restarts_only_what_may_run_again(cluster, inbox, submit):
    worker = cluster.add_worker(cpus=2)
    submit()
    submit(no_rerun=True)

    worker.kill()
    cluster.run_until(1000)

    assert inbox.titles() == ["Job 1 (job) of u is restarted"]


def test_a_worker_that_is_stopped_restarts_its_tasks_and_a_requeue_is_no_restart(
    cluster, inbox, submit
):
    worker = cluster.add_worker()
    submit().requeue()
    cluster.run_for(100)
    assert inbox.titles() == []

    worker.handle([Terminated()])
    cluster.run_for(100)

    assert inbox.titles() == ["Job 1 (job) of u is restarted"]


@pytest.mark.parametrize("preempt", ["pause", "checkpoint"])
def test_work_that_loses_nothing_is_not_called_restarted(cluster, inbox, submit, preempt):
    cluster.add_worker()
    job = submit(preempt=preempt, grace=10)
    cluster.book(user="other", cpus=1, start=100, duration=10)

    cluster.run_until(200)
    job.cancel()
    cluster.run_until(300)

    assert len(job.stretches) == 2
    assert inbox.titles() == []


def test_promises_that_flap_are_told_of_once(cluster, inbox, submit):
    worker = cluster.add_worker(cpus=2, name="a")
    job = submit(time=100, not_before=50_000, deadline=60_000)
    booking = cluster.book(cpus=1, start=50_000, duration=100)

    sent = []
    for _ in range(3):
        worker.kill()
        cluster.run_for(600)
        assert (job.promise, booking.promise) == ("at_risk", "at_risk")
        sent += inbox.send()
        worker = cluster.add_worker(cpus=2, name="a")
        cluster.run_for(600)
        assert (job.promise, booking.promise) == ("planned", "planned")

    of_booking, of_job = sorted(sent, key=lambda message: message.title)
    assert of_booking.title == "Booking b1 of u is at risk"
    assert of_job.title == "Job 1 (job) of u has its deadline at risk"
    assert "by Fri 2 Jan 01:40 JST" in of_job.lines[0]


def test_a_risk_that_has_passed_untold_does_not_silence_the_next(cluster, inbox, submit):
    worker = cluster.add_worker(cpus=2, name="a")
    job = submit(time=100, not_before=50_000, deadline=60_000)
    booking = cluster.book(cpus=1, start=50_000, duration=100)

    worker.kill()
    cluster.run_for(600)
    assert (job.promise, booking.promise) == ("at_risk", "at_risk")
    worker = cluster.add_worker(cpus=2, name="a")
    cluster.run_for(60)
    assert inbox.titles() == []

    worker.kill()
    cluster.run_for(600)
    assert len(inbox.titles("at risk")) == 2


def test_a_restart_of_the_server_is_no_news(cluster, inbox, submit):
    cluster.add_worker(cpus=4)
    submit(time=1000, deadline=5000)
    cluster.book(cpus=1, start=10, duration=500)

    for time in (5, 20, 40):
        cluster.run_until(time)
        cluster.restart_server()
    cluster.run_until(100)

    assert inbox.titles() == ["Booking b1 of u has begun"]


def test_a_bookings_first_move_is_told_at_once_and_further_ones_together(cluster, inbox):
    workers = {name: cluster.add_worker(name=name) for name in "abcd"}
    booking = cluster.book(cpus=1, start=50_000, duration=100)

    for _ in range(3):
        workers[booking.nodes[0].worker].kill()
        cluster.run_for(100)
    assert (len(booking.moves), len(inbox.titles("moved"))) == (3, 1)

    cluster.run_for(MOVES_APART_SECONDS)
    _, latest = (x.message for x in inbox.due() if "moved" in x.message.title)
    assert f"It is for {booking.nodes[0].worker}, from" in latest.lines[-1]


def test_an_idle_booking_is_told_of_once_and_only_if_it_stays_idle(cluster, inbox, submit):
    cluster.add_worker(cpus=4, gpus=1)
    booking = cluster.book(gpus=1, start=100, end=4500)
    submit(at=100 + IDLE_SECONDS - 1, in_=booking, run=1001)

    cluster.run_until(1100 + 2 * IDLE_SECONDS - 1)
    assert inbox.titles() == ["Booking b1 of u has begun"]
    cluster.run_for(2)
    assert inbox.titles("idle") == ["Booking b1 of u is idle"]

    booking.extend(100)
    cluster.restart_server()
    cluster.run_until(4700)
    assert len(inbox.titles("idle")) == 1


def test_the_owner_of_an_idle_booking_is_told_well_before_it_is_released(cluster, inbox):
    cluster.use(idle=IdlePolicy(release_after=600))
    cluster.add_worker(gpus=1)
    cluster.book(gpus=1, start=0, end=50_000)

    cluster.run_until(300)

    assert "It is released at Thu 1 Jan 09:10 JST" in inbox.text("idle")


def test_a_booking_that_is_over_is_not_called_idle(cluster, inbox):
    cluster.add_worker(gpus=1)
    cluster.book(gpus=1, start=0, end=100)

    cluster.run_until(200)

    assert [x.message.title for x in inbox.due(inf)] == ["Booking b1 of u has begun"]


def test_an_odd_name_stays_out_of_the_title_and_can_start_no_line(cluster, inbox, submit):
    submit(name="a\r\nBcc: x\u2028\x1b[2J", notify=True).cancel()

    title, body = title_and_body(inbox.due()[0].message)

    assert title == "Job 1 of u was cancelled"
    assert body.splitlines()[0] == r"Name: a\r\nBcc: x\u2028\x1b[2J"


def test_a_digest_names_failures_first_and_counts_the_rest(cluster, inbox, submit):
    cluster.add_worker()
    for number in range(20):
        submit(run=1, code=number == 19, notify=True)
    cluster.run_until(100)

    message = digest([each.message for each in inbox.due()])

    assert (message.title, message.tone) == ("20 messages from Headway", "failure")
    assert (message.lines[0], message.lines[-1]) == ("Job 20 (job) of u failed.", "And 5 more.")
