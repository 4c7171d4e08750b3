"""The end of a job that many others wait for is passed on over several turns."""

import random
from contextlib import closing

import pytest

from headway.core import events
from headway.core.reasons import waits
from headway.core.scheduler import Scheduler
from headway.model.jobs import Amendment, JobSpec
from tests.cluster import Cluster

CONDITIONS = ["after", "after", "after_any", "after_each", "after_failure", "after_start"]


def one_turn(cluster, *requests):
    for request in requests:
        cluster.loop.ask(request, lambda _: None)
    assert cluster.loop.turn(cluster.wall_time)


def retry(job):
    return events.Retry(job.id, None, Amendment(), True)


def states(jobs):
    return {job.state for job in jobs}


@pytest.fixture
def root(cluster):
    cluster.use(dependants_per_turn=2)
    return cluster.submit(held=True)


@pytest.mark.parametrize("is_chain", [False, True])
def test_no_turn_stores_more_than_its_share(is_chain):
    scheduler = Scheduler(events.Snapshot(), 0.0)
    afters = [(), *((id if is_chain else 1,) for id in range(1, 1500))]
    scheduler.handle([events.Submit(JobSpec(user="u", name="j", after=x)) for x in afters], 0.0)

    stored = [len(scheduler.handle([events.Cancel(1)], 1.0).changes.jobs)]
    while scheduler.next_wake() <= 1.0:
        stored.append(len(scheduler.handle([], 1.0).changes.jobs))

    assert (max(stored), sum(stored)) == (501, 1500)
    assert not scheduler.queries.jobs


def test_a_restored_scheduler_finishes_the_work(cluster, root):
    jobs = [cluster.submit(after=[root]) for _ in range(10)]
    jobs.append(cluster.submit(after=jobs[-1:]))
    one_turn(cluster, events.Cancel(root.id))
    assert states(jobs) == {"skipped", "waiting"}

    cluster.restart_server()
    cluster.run_for(0)

    assert states(jobs) == {"skipped"}


def test_a_retry_comes_after_all_have_heard_of_the_end(cluster, root):
    cluster.add_worker(cpus=20)
    skipped = [cluster.submit(after=[root]) for _ in range(6)]
    released = [cluster.submit(after_any=[root]) for _ in range(6)]
    one_turn(cluster, events.Cancel(root.id))

    cluster.ask(retry(root))

    assert (states(skipped), states(released)) == ({"waiting"}, {"running"})


def test_cancelling_a_job_that_is_due_to_be_skipped_is_no_failure(cluster, root):
    jobs = [cluster.submit(after=[root]) for _ in range(10)]
    handler = cluster.submit(after_failure=jobs[-1:])
    one_turn(cluster, events.Cancel(root.id))

    jobs[-1].cancel()

    assert handler.state == "skipped"


def test_a_job_that_is_cancelled_and_retried_while_behind_still_hears(cluster, root):
    other = cluster.submit(held=True)
    jobs = [cluster.submit(after_any=[root]) for _ in range(20)]
    last = cluster.submit(after_any=[root], after=[other])
    for request in (events.Cancel(root.id), events.Cancel(last.id), retry(last)):
        one_turn(cluster, request)

    other.cancel()

    assert (states(jobs), last.state) == ({"waiting"}, "skipped")


@pytest.mark.parametrize("queue", ["fair", "conservative"])
def test_the_first_in_the_queue_starts_though_it_is_the_last_to_hear(cluster, queue):
    cluster.use(queue, dependants_per_turn=2)
    cluster.add_worker(cpus=1)
    root = cluster.submit(run=10, time=1000)
    jobs = [cluster.submit(after=[root], time=100) for _ in range(10)]
    jobs.append(cluster.submit(time=100))
    urgent = cluster.submit(after=[root], time=100, priority=5)

    cluster.run_for(11)

    assert (states(jobs), urgent.state) == ({"waiting"}, "running")


def test_room_that_comes_free_meanwhile_moves_backfill_reservations_up(cluster):
    cluster.use("conservative", dependants_per_turn=2)
    cluster.add_worker(cpus=1)
    root = cluster.submit(run=10, time=1000)
    for _ in range(10):
        cluster.submit(after_failure=[root])
    unrelated = cluster.submit(time=100)

    cluster.run_for(11)

    assert unrelated.state == "running"


def test_a_job_with_a_deadline_hears_at_once(cluster):
    cluster.use(dependants_per_turn=2)
    cluster.add_worker(cpus=1)
    root = cluster.submit(time=10, not_before=5)
    for _ in range(10):
        cluster.submit(after=[root])
    promised = cluster.submit(after_any=[root], time=10, run=5, deadline=100)

    one_turn(cluster, events.Cancel(root.id))

    assert cluster.parts.jobs.behind
    assert promised.id not in cluster.parts.jobs.behind
    cluster.run_for(100)
    assert promised.promise == "met"


def test_a_deadline_is_kept_after_a_job_that_is_behind(cluster, root):
    cluster.add_worker(cpus=1)
    jobs = [cluster.submit(after_any=[root], time=10, run=9) for _ in range(20)]
    one_turn(cluster, events.Cancel(root.id))

    promised = cluster.submit(after=jobs[-1:], time=10, run=9, deadline=25)

    cluster.run_for(25)
    assert promised.promise == "met"


@pytest.mark.parametrize(
    ("condition", "cause"), [("after", waits.AwaitsJobs), ("after_each", waits.AwaitsPartner)]
)
def test_a_job_that_is_behind_is_explained_as_before(cluster, condition, cause):
    cluster.use(dependants_per_turn=2)
    cluster.add_worker(cpus=1)
    root = cluster.submit(run=10)
    jobs = [cluster.submit(**{condition: [root]}) for _ in range(10)]
    causes = []
    cluster.on_commit = lambda _: causes.append(
        cluster.queries.explain(cluster.queries.jobs[jobs[-1].id]).cause
    )

    cluster.run_for(11)

    assert {type(each) for each in causes[:-1]} <= {cause, waits.Shortage}
    assert sum(isinstance(each, cause) for each in causes) >= 2


def stages_after_random_requests(seed, per_turn):
    """Roots are cancelled and retried, and jobs are added. Servers crash between the turns."""
    chance, cluster = random.Random(seed), Cluster()
    with closing(cluster.database):
        cluster.use(dependants_per_turn=per_turn)
        roots = [cluster.submit() for _ in range(2)]
        jobs = [*roots]
        for _ in range(20):
            kinds = chance.sample(CONDITIONS, chance.randint(1, 2))
            jobs.append(cluster.submit(**{x: [chance.choice(roots * 3 + jobs)] for x in kinds}))
        for _ in range(8):
            root = chance.choice(roots)
            one_turn(cluster, retry(root) if root.state == "cancelled" else events.Cancel(root.id))
            if chance.random() < 0.3:
                cluster.restart_server()
        cluster.run_for(0)
        return [bytes(job.stored.tasks.stages) for job in jobs]


@pytest.mark.parametrize("seed", range(20))
def test_the_outcome_is_that_of_one_turn_for_each_request(seed):
    assert stages_after_random_requests(seed, 1) == stages_after_random_requests(seed, 250)
