"""Requests that come at once make one job for each key. A fork finds the deadline to offer."""

import asyncio

import pytest
from msgspec.structs import replace

from headway import text
from headway.core.events import Accepted
from headway.core.promises.admission import DeadlineAdmission
from headway.model.errors import RefusedError, UnavailableError
from headway.model.requests import Submission
from headway.model.users import Account, Caller
from headway.server.driver import accepted_or_raise
from headway.server.forks import in_fork
from headway.server.services.storing import Storing
from headway.server.submission.admission import Admitted
from headway.server.submission.intake import parse_submission

ADA, BOB = Caller("ada", Account()), Caller("bob", Account())


class Driver:
    """As much of a driver as storing uses. Every other request gets to run before a turn."""

    def __init__(self, cluster, before_fork=lambda: None):
        self.cluster, self.reader, self.before_fork = cluster, cluster.reader, before_fork

    async def submit(self, jobs):
        await asyncio.sleep(0)
        answers = []
        for request, definition in jobs:
            self.cluster.loop.ask(request, answers.append, definition)
        self.cluster.settle()
        return [x if isinstance(x, Accepted) else text.error_for(x) for x in answers]

    async def dry_run(self, request, describe, definition):
        self.before_fork()
        scheduler, now = self.cluster.loop.scheduler, self.cluster.now
        await in_fork(lambda: accepted_or_raise(scheduler.handle([request], now).answers[0]))


def admitted(caller, key, **terms):
    submission = Submission(argv=["true"], cwd="/", key=key, **terms or {"held": True})
    return Admitted(*parse_submission(submission, caller, int, "/checkpoints"), [])


def store_at_once(cluster, *requests):
    storing = Storing(Driver(cluster))

    async def store(caller, keys):
        receipts = await storing.store(caller, [admitted(caller, key) for key in keys])
        return [receipt.id for receipt in receipts]

    async def store_all():
        return await asyncio.gather(*(store(*request) for request in requests))

    return asyncio.run(store_all())


def test_requests_whose_keys_overlap_in_any_order_share_those_jobs(cluster):
    ids = store_at_once(cluster, (ADA, "ab"), (ADA, "cba"), (ADA, "bcd"))

    assert ids == [[1, 2], [3, 2, 1], [2, 3, 4]]


def test_no_job_is_shared_without_a_key_or_with_another_user(cluster):
    ids = store_at_once(cluster, (ADA, ["a", None]), (BOB, ["a"]), (ADA, [None]))

    assert ids == [[1, 2], [3], [4]]


@pytest.fixture
def blocker(cluster):
    """It has the only CPU until 600."""
    cluster.add_worker()
    return cluster.submit(time=600, preempt="never")


def store_due_at_300(driver):
    job = admitted(ADA, None, time=60, grace=0)
    job = job._replace(spec=replace(job.spec, not_before=100.0, deadline=300.0))
    (outcome,) = asyncio.run(Storing(driver).store(ADA, [job]))
    return outcome


def test_the_deadline_that_is_offered_is_not_found_by_the_server_itself(
    cluster, blocker, monkeypatch
):
    searches, search = [], DeadlineAdmission._earliest
    monkeypatch.setattr(DeadlineAdmission, "_earliest", lambda *x: searches.append(x) or search(*x))

    refusal = store_due_at_300(Driver(cluster))

    assert isinstance(refusal, RefusedError)
    assert (refusal.earliest.timestamp(), searches) == (660, [])


def test_a_deadline_is_offered_even_if_no_fork_can_be_had(cluster, blocker):
    def fail():
        raise UnavailableError("No room.")

    assert store_due_at_300(Driver(cluster, fail)).earliest.timestamp() == 660


def test_a_deadline_is_accepted_if_room_opens_just_after_its_refusal(cluster, blocker):
    def make_room():
        blocker.cancel()
        cluster.run_for(5)

    receipt = store_due_at_300(Driver(cluster, make_room))

    assert cluster.reader.spec(receipt.id).deadline == 300
