"""A pass skips most of a long queue. That must change no schedule, and must keep turns cheap."""

import cProfile
import random
from contextlib import closing
from math import inf

import pytest

from headway.core import events
from headway.core.policies import QUEUE_POLICIES, Policies
from headway.core.reasons.waits import KeptForAnother
from headway.core.scheduler import Scheduler
from headway.core.state import demands, lines, queues
from headway.model.bookings import BookingSpec
from headway.model.gpus import GpuNeeds
from headway.model.jobs import JobSpec, Outcome, Preempt, TaskGroup
from headway.model.messages import Ended, Grant, Hello, Profile
from headway.model.resources import Needs, Offer, Shape
from headway.model.users import Account
from tests.cluster import GB, MB, Cluster
from tests.scenario import Scenario

HOUR = 3600.0
LICENCE = (("licence", 1),)


def history(seed):
    cluster = Cluster()
    with closing(cluster.database):
        scenario = Scenario(cluster, seed, files=seed % 7 == 0)

        def flood():
            for _ in range(3):
                scenario.submit(after=(), after_any=(), after_each=(), tasks=1, run=20)

        others = [scenario.request, scenario.book, scenario.work_in_booking, scenario.visitor]
        scenario.play([flood] * 2 + [scenario.submit, *others])
        return [job.attempts for job in scenario.jobs]


@pytest.mark.parametrize("seed", [2, 21, 41])
def test_skipping_changes_no_schedule(seed, monkeypatch):
    monkeypatch.setattr(Scheduler, "check_invariants", lambda self: self._parts.queues.check())
    monkeypatch.setattr(queues, "SHORT_QUEUE", inf)
    walked = history(seed)
    monkeypatch.setattr(queues, "SHORT_QUEUE", 0)
    monkeypatch.setattr(lines, "MAX_CHILDREN", 3)

    assert any(walked)
    assert history(seed) == walked


def test_the_least_demands_are_few_and_one_is_within_each_demand():
    chance = random.Random(1)
    for folders in (1, 3, 50):
        given = [
            demands.Demand((size, 500 - size), demands.Folders((b"/%d" % (size % folders),)))
            for size in chance.sample(range(500), 200)
        ]

        least = demands.least_of(given)

        assert 1 < len(least) <= demands.MAX_LEAST_OF_A_KIND
        assert all(any(each.is_within(demand) for each in least) for demand in given)


class Backlog:
    """A bare scheduler. No invariant is checked between turns, so its queue can be long."""

    def __init__(self, policy):
        self.scheduler = Scheduler(events.Snapshot(), 0.0, Policies(QUEUE_POLICIES[policy]))
        self.grants = []
        offers = {"a": Offer(8, 16 * GB, ("0",), {"licence": 1}), "b": Offer(2, 2 * GB)}
        for name, offer in offers.items():
            self.handle(events.Reported(name, [Hello(Profile(name, name, name, 0, offer))]))

    def handle(self, *happened):
        actions = self.scheduler.handle(happened, 0.0)
        assert all(isinstance(answer, events.Accepted) for answer in actions.answers)
        self.grants += [x for x in actions.orders if isinstance(x[1], Grant) and x[1].attempts]

    def end_latest(self):
        worker, grant = self.grants.pop()
        ended = Ended(grant.terms.lease, grant.terms.job, *grant.attempts[0], Outcome(0, 0, 0))
        self.handle(events.Reported(worker, [ended]))


def job(needs, user="u", **terms):
    return events.Submit(JobSpec(user=user, name="job", groups=(TaskGroup(needs),), **terms))


def booking(needs):
    shape = Shape(((needs, 1),), on=("a",))
    return events.Book(BookingSpec("w", shape, start=HOUR, duration=HOUR, movable=True))


WIDE_HEAD = [job(Needs(cpus=4), time=HOUR), job(Needs(cpus=8), time=1.0)]

# What comes first, and the nth of the jobs that wait.
SHAPES = {
    "licence": ([], lambda n: job(Needs(resources=LICENCE))),
    "gpu": ([], lambda n: job(Needs(gpus=1), time=HOUR + n * 7919 % 1000)),
    "parts of a gpu": ([], lambda n: job(Needs(gpus=1, each_gpu=GpuNeeds(share=999 - n % 400)))),
    "ever less memory": ([], lambda n: job(Needs(memory=15 * GB - n * MB), time=HOUR + n)),
    "on": ([], lambda n: job(Needs(cpus=8), on=("a",), priority=n % 100)),
    "users": ([], lambda n: job(Needs(gpus=1), user="uvw"[n % 3], priority=-n % 50)),
    "folders": ([], lambda n: job(Needs(gpus=1), folders=(b"/%d" % n,))),
    "max parallel": ([], lambda n: job(Needs(gpus=1), indexes="1-9", max_parallel=1)),
    "booking ahead": (
        [booking(Needs(cpus=8, memory=16 * GB))],
        lambda n: job(Needs(memory=9 * GB - n * MB), time=9 * HOUR - n),
    ),
    "room kept": (
        WIDE_HEAD,
        lambda n: job(Needs(memory=9 * GB - n * MB), time=9 * HOUR - n, preempt=Preempt.NEVER),
    ),
    "room kept, untimed": (WIDE_HEAD, lambda n: job(Needs(cpus=3), folders=(b"/%d" % n,))),
}


def calls_behind(length, shape, policy):
    """How many functions are called to take in one more job, and to follow the end of one."""
    first, nth = SHAPES[shape]
    backlog = Backlog(policy)
    for request in [job(Needs(), on=("b",)), *first]:
        backlog.handle(request)
    backlog.handle(*map(nth, range(length)))
    assert len(backlog.scheduler.queries.queued_jobs()) >= length - 1
    with cProfile.Profile() as profile:
        backlog.handle(nth(length))
        if first:
            backlog.grants[1:] = []
        backlog.end_latest()
    backlog.scheduler.check_invariants()
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize(
    ("shape", "policy"),
    [*((shape, "fair") for shape in SHAPES), ("room kept", "easy"), ("licence", "fcfs")],
)
def test_a_turn_costs_little_more_behind_ten_times_as_many_jobs(shape, policy):
    assert calls_behind(1000, shape, policy) < 2 * calls_behind(100, shape, policy)


def behind_samples(length):
    """Jobs that each have a folder of their own, and an idle worker that shares only another."""
    backlog = Backlog("fair")
    far = Profile("far", "far", "far", 0, Offer(8, GB), joined=True)
    backlog.handle(events.Reported("far", [Hello(far)]), probed(b"/home/u"))
    backlog.handle(*(job(Needs(), folders=(b"/scratch/%d" % n,)) for n in range(length)))
    return backlog


def probed(folder):
    return events.FolderProbed("far", Account(), folder, shared=True)


def test_a_worker_that_lacks_their_folders_does_not_make_a_turn_look_at_every_job():
    def calls(length):
        backlog = behind_samples(length)
        with cProfile.Profile() as profile:
            backlog.end_latest()
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(1000) < 2 * calls(100)


def test_a_job_starts_on_the_worker_that_shares_its_folder_alone():
    backlog = behind_samples(1000)

    backlog.handle(probed(b"/scratch/777"))

    assert [x.terms.job for worker, x in backlog.grants if worker == "far"] == [778]


def test_a_job_starts_behind_more_that_wait_than_a_pass_would_look_at(monkeypatch):
    monkeypatch.setattr("headway.core.passes.backfill.MAX_EFFORT", 200)
    backlog = Backlog("easy")
    backlog.handle(*[job(Needs(gpus=1))] * 1000)

    backlog.handle(job(Needs()))

    assert [grant.terms.job for _, grant in backlog.grants] == [1, 1001]


def calls_among(workers, **traits):
    """How many functions are called when a GPU task ends, on workers that have CPUs to spare."""
    backlog = Backlog("fair")
    offer = Offer(4, GB, ("0",))
    profiles = [Profile(x, x, x, 0, offer, **traits) for x in map(str, range(workers))]
    backlog.handle(*(events.Reported(x.name, [Hello(x)]) for x in profiles))
    backlog.handle(job(Needs(gpus=1), indexes=f"1-{2 * workers}", time=HOUR))
    backlog.end_latest()
    with cProfile.Profile() as profile:
        backlog.end_latest()
        backlog.scheduler.next_wake()
    assert len(backlog.grants) == workers + 1
    backlog.scheduler.check_invariants()
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("traits", [{}, {"idle_timeout": 60.0}], ids=["lasting", "with a timeout"])
def test_a_turn_costs_no_more_among_ten_times_as_many_workers_without_a_free_gpu(traits):
    assert calls_among(400, **traits) < 1.1 * calls_among(40, **traits)


def test_a_survey_looks_once_at_jobs_that_no_room_is_kept_for():
    def calls(length):
        backlog = Backlog("easy")
        backlog.handle(events.DrainWorker("b"), *WIDE_HEAD[:1])
        backlog.handle(*[job(Needs(), on=("b",))] * length, *WIDE_HEAD[1:])
        backlog.handle(*[job(Needs(), time=9 * HOUR, preempt=Preempt.NEVER)] * length)
        queries = backlog.scheduler.queries
        survey, jobs = queries.survey(), queries.queued_jobs()
        with cProfile.Profile() as profile:
            causes = [survey.cause(each, 1) for each in jobs]
        assert causes[-1] == KeptForAnother(length + 2)
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(200) < 11 * calls(20)
