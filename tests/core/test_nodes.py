import pytest

from headway.core.reasons import fit, refusals
from headway.worker.state.events import Terminated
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


@pytest.fixture
def on_first(cluster, pair):
    """A task whose command runs on its first node. Here the other's process only waits."""
    job = cluster.submit(nodes=2, first_node_only=True, stubborn=True, grace=3.0)
    processes = {x.spawn.terms.rank: (w, x) for w in pair for x in w.processes.values()}
    return job, processes[0], processes[1]


@pytest.mark.parametrize(("code", "state"), [(0, "succeeded"), (3, "failed")])
def test_the_first_nodes_end_stops_the_others_and_is_the_result(cluster, on_first, code, state):
    job, (_, command), (other, _) = on_first

    command.ends, command.code = 7, code
    cluster.run_until(9)
    assert (job.state, len(other.processes)) == ("running", 1)
    cluster.run_until(10)

    assert (job.state, job.attempts[0].outcome.exit_code, other.processes) == (state, code, {})


def test_the_first_nodes_success_stands_if_another_is_lost_afterwards(cluster, on_first):
    job, (_, command), (other, _) = on_first
    other.disconnect()

    command.ends = 7
    cluster.run_until(8)
    cluster.restart_server(reconnect=False)
    other.kill()
    cluster.run_until(1000)

    assert (job.state, len(job.attempts)) == ("succeeded", 1)


def test_a_node_that_was_away_when_the_first_ended_is_stopped_on_its_return(cluster, on_first):
    job, (_, command), (other, _) = on_first
    other.disconnect()

    command.ends = 2
    cluster.run_until(3)
    cluster.restart_server()
    cluster.run_until(7)

    assert (job.state, other.processes) == ("succeeded", {})


def test_losing_another_node_before_the_first_has_ended_runs_it_again(cluster, on_first):
    job, _, (other, _) = on_first

    other.kill()
    cluster.add_worker(name="c")
    cluster.run_until(100)

    assert [each.outcome and each.outcome.failure for each in job.attempts] == ["lost", None]


@pytest.mark.parametrize("code", [0, 143])
def test_a_command_that_ends_while_another_node_is_stopping_runs_again(cluster, on_first, code):
    job, (_, command), (other, _) = on_first

    other.handle([Terminated()])
    command.ends, command.code = 1, code
    cluster.add_worker(name="c")
    cluster.run_until(100)

    assert [each.outcome and each.outcome.failure for each in job.attempts] == ["lost", None]


def test_a_node_that_is_slow_to_get_ready_costs_no_attempt_and_no_time(cluster, pair):
    pair[1].frozen = True
    job = cluster.submit(nodes=2, time=100, run=100)

    cluster.run_until(8)
    pair[1].frozen = False
    cluster.run_until(50)
    assert cluster.submit(time=10).why().expected_start == 108
    cluster.run_until(200)

    assert (job.state, job.stretches, len(job.attempts)) == ("succeeded", [(8, 108)] * 2, 1)


def test_a_late_node_does_not_push_a_task_into_a_booking(cluster, pair):
    booking = cluster.book(start=102, end=150, nodes=2)
    pair[1].frozen = True
    job = cluster.submit(nodes=2, time=100, run=100, preempt="never")

    cluster.run_until(8)
    pair[1].frozen = False
    cluster.run_until(300)

    assert (job.stretches, booking.promise) == ([(150, 250)] * 2, "met")
