"""Requests that are under way at once make one job for each key."""

import asyncio

from headway.core.events import Submit
from headway.model.requests import Submission
from headway.model.users import Account, Caller
from headway.server.services.storing import Storing
from headway.server.submission.admission import Admitted
from headway.server.submission.intake import parse_submission

ADA, BOB = Caller("ada", Account()), Caller("bob", Account())


class Driver:
    """As much of a driver as storing uses. Every other request gets to run before a turn."""

    def __init__(self, cluster):
        self.cluster, self.reader = cluster, cluster.reader

    async def submit(self, jobs):
        await asyncio.sleep(0)
        answers = []
        for spec, definition in jobs:
            self.cluster.loop.ask(Submit(spec), answers.append, definition)
        self.cluster.settle()
        return answers


def admitted(caller, key):
    submission = Submission(argv=["true"], cwd="/", held=True, key=key)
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
