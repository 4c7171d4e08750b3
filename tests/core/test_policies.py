import pytest

from headway.core.policies import HOST_POLICIES, QUEUE_POLICIES


def rigid(cluster, cpus, time, **terms):
    return cluster.submit(cpus=cpus, time=time, preempt="never", **{"run": time} | terms)


@pytest.mark.parametrize(
    ("policy", "starts"),
    [("fcfs", [100, 200, 300]), ("easy", [100, 250, 0]), ("conservative", [100, 200, 300])],
)
def test_whom_a_later_job_may_delay_depends_on_the_policy(cluster, policy, starts):
    cluster.use(policy)
    cluster.add_worker(cpus=4)
    rigid(cluster, 3, 100)
    jobs = [rigid(cluster, 2, 100), rigid(cluster, 4, 100), rigid(cluster, 1, 250)]

    cluster.run_until(1000)

    assert [job.started for job in jobs] == starts


@pytest.mark.parametrize(("policy", "start"), [("fcfs", 200), ("easy", 0), ("conservative", 0)])
def test_only_fcfs_leaves_a_harmless_gap_empty(cluster, policy, start):
    cluster.use(policy)
    cluster.add_worker(cpus=2)
    rigid(cluster, 1, 100)
    rigid(cluster, 2, 100)
    small = rigid(cluster, 1, 50)

    cluster.run_until(1000)

    assert small.started == start


def test_under_conservative_a_hold_moves_only_forward(cluster):
    cluster.use("conservative")
    cluster.add_worker(cpus=2)
    rigid(cluster, 1, 100, run=20)
    rigid(cluster, 1, 30)
    wide, narrow = rigid(cluster, 2, 100), rigid(cluster, 1, 60)

    cluster.run_until(1000)

    assert (narrow.started, wide.started) == (20, 80)


def test_fair_takes_the_shortest_limit_first_and_keeps_the_order_of_those_without(cluster):
    cluster.add_worker()
    cluster.submit(run=10)
    jobs = [cluster.submit(time=time, run=10) for time in (7200, None, None, 60)]

    cluster.run_until(100)

    assert [job.started for job in jobs] == [40, 20, 30, 10]


def test_fair_lets_a_light_user_go_first_and_remembers_across_a_restart(cluster):
    cluster.add_worker()
    cluster.submit(user="heavy", run=5000)
    heavy, light = cluster.submit(user="heavy", run=1), cluster.submit(user="light", run=1)

    cluster.run_until(4999)
    cluster.restart_server()
    cluster.run_until(6000)

    assert (light.started, heavy.started) == (5000, 5001)


def test_fair_starves_nothing(cluster):
    cluster.policies = cluster.policies._replace(
        queue=QUEUE_POLICIES["fair"]._replace(patience=500)
    )
    cluster.restart_server()
    cluster.add_worker()
    cluster.submit(tasks=100, time=100, run=60)
    long = cluster.submit(time=1000, run=1)

    cluster.run_until(1000)

    assert long.started == 540


@pytest.mark.parametrize(
    ("mode", "stretches"),
    [("auto", [(0, 100), (150, 350)]), ("checkpoint", [(0, 90), (150, 360)])],
)
def test_a_task_that_can_be_suspended_overtakes_the_head_and_yields_to_it(cluster, mode, stretches):
    cluster.add_worker(cpus=2)
    rigid(cluster, 1, 100)
    head = rigid(cluster, 2, 50)
    long = cluster.submit(time=400, run=300, grace=10, preempt=mode)

    cluster.run_until(1000)

    assert (head.started, long.stretches) == (100, stretches)


def test_it_yields_as_soon_as_the_head_could_start(cluster):
    cluster.add_worker(cpus=2)
    rigid(cluster, 1, 100, run=30)
    head = rigid(cluster, 2, 50)
    long = cluster.submit(time=400, run=300)

    cluster.run_until(1000)

    assert (head.started, long.stretches) == (30, [(0, 30), (80, 350)])


@pytest.mark.parametrize("is_paused", [False, True])
def test_it_still_yields_after_a_shorter_job_has_come_first_and_started(cluster, is_paused):
    cluster.add_worker(cpus=4)
    rigid(cluster, 2, 1000)
    rigid(cluster, 1, 100)
    wide = rigid(cluster, 4, 500)
    cluster.submit(time=9000, run=9000)
    cluster.run_until(10)
    shorter = rigid(cluster, 2 if is_paused else 1, 50)

    cluster.run_until(2000)

    assert shorter.started <= 100
    assert wide.started == 1000


def test_it_yields_to_each_job_that_it_overtook_and_to_no_later_one(cluster):
    cluster.add_worker(cpus=2)
    rigid(cluster, 1, 100)
    first, second = rigid(cluster, 2, 50), rigid(cluster, 2, 60)
    long = cluster.submit(time=9000, run=1000)
    cluster.run_until(10)
    later = rigid(cluster, 2, 70)

    cluster.run_until(2000)

    assert (first.started, second.started) == (100, 150)
    assert long.ended == later.started == 1110


def test_a_head_that_waits_for_a_booking_to_pass_leaves_the_gap_to_others(cluster):
    cluster.use("easy")
    cluster.add_worker()
    cluster.book(start=100, end=200)
    head, untimed = rigid(cluster, 1, 150), cluster.submit(run=120)

    cluster.run_until(1000)

    assert (head.started, untimed.stretches) == (200, [(0, 100), (350, 370)])


@pytest.mark.parametrize(("policy", "workers"), [("pack", {"a"}), ("spread", {"a", "b"})])
def test_the_host_policy_orders_the_workers(cluster, policy, workers):
    cluster.use(host=HOST_POLICIES[policy])
    for name in "ab":
        cluster.add_worker(cpus=2, name=name)

    assert {cluster.submit().attempts[0].worker for _ in range(2)} == workers


def test_by_default_a_task_goes_where_room_lasts_longest(cluster):
    for name in "ab":
        cluster.add_worker(name=name)
    cluster.book(on=("a",), start=500, end=600)

    assert cluster.submit(time=10).attempts[0].worker == "b"


def test_under_conservative_the_scheduler_wakes_for_a_hold(cluster):
    cluster.use("conservative")
    cluster.add_worker()
    rigid(cluster, 1, 100)
    rigid(cluster, 1, 100)

    assert cluster.scheduler.next_wake() == 100
