import pytest

from headway.core.reasons import fit, refusals
from tests.cluster import refusal


@pytest.fixture
def pair(cluster):
    return [cluster.add_worker(name=name) for name in "ab"]


def test_a_task_starts_on_all_its_nodes_together_with_its_ranks(cluster, pair):
    cluster.submit(run=10, time=10)
    job = cluster.submit(nodes=2, run=5)

    cluster.run_until(10)
    terms = [process.spawn.terms for worker in pair for process in worker.processes.values()]
    assert [each.nodes[each.rank] for each in terms] == ["a", "b"]
    assert terms[0].nodes == terms[1].nodes

    cluster.run_until(20)
    assert (job.state, job.stretches, len(job.attempts)) == ("succeeded", [(10, 15)] * 2, 1)


def test_its_nodes_fail_together(cluster, pair):
    job = cluster.submit(nodes=2)
    (process,) = pair[1].processes.values()

    process.ends, process.code = 7, 3
    cluster.run_until(7)

    assert (job.state, job.attempts[0].outcome.exit_code, pair[0].processes) == ("failed", 3, {})


def test_losing_one_node_runs_it_again_on_others(cluster, pair):
    job = cluster.submit(nodes=2, run=50)
    cluster.add_worker(name="c")

    pair[0].kill()
    cluster.run_until(100)

    assert (job.state, [a.worker for a in job.attempts]) == ("succeeded", ["a,b", "c,b"])


def test_a_no_rerun_task_fails_if_a_lost_node_may_have_begun_it_unheard(cluster, pair):
    cluster.add_worker(name="c")
    cluster.delays = lambda: [1.0]
    job = cluster.submit(nodes=2, run=5, no_rerun=True)
    cluster.run_for(2.5)  # Both nodes have said that they are ready.
    pair[1].frozen = True

    cluster.run_for(1)
    cluster.delays = lambda: [0.0]
    pair[0].kill()
    pair[1].inbox.clear()
    cluster.run_for(20)
    pair[1].frozen = False
    pair[1].connect()
    cluster.run_for(200)

    assert (job.state, job.runs) == ("failed", {1: 1})


def test_its_nodes_pause_and_go_on_together(cluster, pair):
    job = cluster.submit(nodes=2, run=150)
    cluster.book(start=100, end=200)

    cluster.run_until(1000)

    assert job.stretches == [(0, 100)] * 2 + [(200, 250)] * 2


def test_a_deadline_across_nodes_waits_for_the_last_of_them(cluster, pair):
    cluster.submit(time=100, run=100, preempt="never")
    cluster.submit()

    reason = refusal(cluster.submit, nodes=2, tasks=2, time=50, deadline=199)
    assert isinstance(reason, refusals.CannotMeetDeadline)
    job = cluster.submit(nodes=2, tasks=2, time=50, run=50, deadline=200)
    cluster.run_until(200)

    assert (job.started, job.promise) == (100, "met")


def test_on_limits_a_job_to_workers_and_an_unknown_one_is_refused(cluster, pair):
    assert cluster.submit(on=("b",), tasks=2).counts == {"running": 1, "waiting": 1}
    reason = refusal(cluster.submit, on=("c",))
    assert reason.shortfall == fit.UnknownTarget(
        ("c",), fit.KnownNames(["a", "b"], sites=[], labels=[])
    )
