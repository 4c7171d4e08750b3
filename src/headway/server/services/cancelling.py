"""Cancelling many jobs, so that none of them starts meanwhile.

Cancelling one frees room, or ends what another waits for. So all share one turn of the scheduler,
or, if that would be long, are first withheld from starting and then cancelled in slices.
"""

import gc
from collections.abc import Iterator, Sequence

from headway.core.events import Accepted, StartsAllowed, StartsWithheld
from headway.core.reasons.refusals import NoSuchJob
from headway.model.jobs import State
from headway.server.driver import Driver, accepted_or_raise
from headway.server.pacing import pause
from headway.server.services.job_filters import CancelRequest

SLICE_JOBS = 250
_TASKS_PER_JOB = 20_000
"""Cancelling so many tasks counts as one more job."""
_SLICES_PER_COLLECTION = 25
"""Python's collector counts new objects less those that are freed, and a cancel frees as many as
it makes. Left to itself, it would look at all of them at once, in a pause of its own at the end."""


async def cancel_together(
    driver: Driver, requests: Sequence[CancelRequest], state: State | None
) -> dict[int, Accepted]:
    """The answers, by the places of their requests. A job that has left the `state` is spared."""
    # A job goes before those that it depends on, or it would be skipped first.
    jobs = [request.job for request in requests]
    order = sorted(range(len(jobs)), key=jobs.__getitem__, reverse=True)
    if len(jobs) > SLICE_JOBS:
        await pause()
    answers: dict[int, Accepted] = {}
    withheld: list[int] = []  # The jobs of the slices to come, with the next at the end.
    try:
        for number, places in enumerate(_slices(driver, jobs, order), 1):
            if number % _SLICES_PER_COLLECTION == 0:
                gc.collect(generation=1)
            if withheld:
                driver.tell(StartsAllowed([withheld.pop() for _ in places]))
            elif withheld := [jobs[place] for place in reversed(order[len(places) :])]:
                driver.tell(StartsWithheld(withheld.copy()))
            due = [place for place in places if _is_in(driver, jobs[place], state)]
            given = await driver.ask_together([requests[place] for place in due])
            for place, answer in zip(due, given, strict=True):
                if isinstance(answer, NoSuchJob):  # It has been pruned meanwhile.
                    answers[place] = Accepted(job=jobs[place])
                else:
                    answers[place] = accepted_or_raise(answer)
            if withheld:
                await pause()
    finally:
        if withheld:
            driver.tell(StartsAllowed(withheld))
    return answers


def _slices(driver: Driver, jobs: list[int], order: list[int]) -> Iterator[list[int]]:
    places, size = [], 0
    for place in order:
        job = driver.queries.jobs.get(jobs[place])
        places.append(place)
        size += 1 + (len(job.tasks) // _TASKS_PER_JOB if job else 0)
        if size >= SLICE_JOBS:
            yield places
            places, size = [], 0
    if places:
        yield places


def _is_in(driver: Driver, id: int, state: State | None) -> bool:
    job = driver.queries.jobs.get(id)
    return state is None or (job is not None and job.state is state)
