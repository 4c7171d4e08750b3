import pytest

from headway.worker.state.events import Terminated


def test_a_crash_between_commit_and_send_runs_the_task_once(cluster):
    cluster.add_worker()
    cluster.crash_before_sending = True

    job = cluster.submit(run=1, no_rerun=True)
    cluster.run_for(5)

    assert (job.state, job.runs[1], job.attempts[0].number) == ("succeeded", 1, 1)


def test_a_worker_out_of_contact_finishes_what_runs_and_starts_no_more(cluster):
    worker = cluster.add_worker()
    job = cluster.submit(tasks=100, run=0.1)
    cluster.run_until(1.05)

    cluster.restart_server(reconnect=False)
    cluster.run_for(59)
    assert job.runs.total() == 11
    worker.connect()
    cluster.run_for(20)

    assert (job.state, job.runs.total()) == ("succeeded", 100)


@pytest.mark.parametrize(("ran", "patience"), [(0, 15), (100, 25), (7000, 600)])
def test_a_lost_task_is_waited_for_in_proportion_to_how_long_it_ran(cluster, ran, patience):
    worker = cluster.add_worker()
    job = cluster.submit()
    cluster.add_worker()
    cluster.run_until(ran)

    worker.kill()
    cluster.run_for(700)

    assert [attempt.started for attempt in job.attempts] == [0, ran + patience]
    assert job.attempts[0].outcome.failure == "lost"


def test_a_long_task_survives_a_blip(cluster):
    worker = cluster.add_worker()
    job = cluster.submit(run=1000)
    cluster.run_until(500)

    worker.disconnect()
    cluster.run_for(50)
    worker.connect()
    cluster.run_until(1001)

    assert (job.state, job.runs[1]) == ("succeeded", 1)


def test_a_frozen_worker_is_given_up_and_its_stale_result_is_ignored(cluster):
    frozen = cluster.add_worker()
    job = cluster.submit(
        run=lambda _, attempt: 30 if attempt == 1 else 200, code=lambda _, n: n - 1
    )
    cluster.add_worker()

    frozen.frozen = True
    cluster.run_until(100)
    frozen.frozen = False
    cluster.run_until(400)

    assert [attempt.started for attempt in job.attempts] == [0, 81]
    assert (job.state, job.attempts[0].outcome.failure) == ("failed", "lost")


def test_losing_a_worker_spends_no_retry(cluster):
    worker = cluster.add_worker(name="w")
    job = cluster.submit(run=5, retries=1, code=lambda _, attempt: attempt < 3)

    worker.kill()
    cluster.add_worker(name="w")
    cluster.run_for(20)

    assert [attempt.started for attempt in job.attempts] == [0, 0, 5]
    assert job.state == "succeeded"


def test_a_no_rerun_task_fails_when_its_worker_is_lost(cluster):
    worker = cluster.add_worker()
    job = cluster.submit(no_rerun=True)
    cluster.add_worker()

    worker.kill()
    cluster.run_for(20)

    assert (job.state, job.runs[1], job.attempts[0].outcome.failure) == ("failed", 1, "lost")


def test_nothing_is_given_up_for_a_minute_after_a_restart(cluster):
    worker = cluster.add_worker()
    job = cluster.submit()
    cluster.workers.remove(worker)

    cluster.restart_server()
    cluster.add_worker(name="other")
    cluster.run_for(100)

    assert [attempt.started for attempt in job.attempts] == [0, 60]


def test_a_cancel_reaches_a_worker_that_was_away(cluster):
    worker = cluster.add_worker()
    job = cluster.submit()
    cluster.restart_server(reconnect=False)

    job.cancel()
    worker.connect()
    cluster.run_for(1)

    assert (job.state, worker.processes) == ("cancelled", {})


def test_a_deadline_is_at_risk_once_its_worker_tells_a_new_server_that_it_is_leaving(cluster):
    worker = cluster.add_worker()
    job = cluster.submit(time=100, deadline=1000, stubborn=True, grace=30.0)
    cluster.restart_server(reconnect=False)
    cluster.run_for(1)
    assert job.promise == "planned"

    worker.handle([Terminated()])
    worker.connect()
    cluster.run_for(1)

    assert job.promise == "at_risk"
