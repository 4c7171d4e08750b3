import json
from pathlib import Path

import pytest

from headway.core.policies import PLACEMENT_POLICIES
from tests.sim.samples import lease, lwf, nodes, workflow

M = 1 << 20
RECORDED = Path(__file__).parents[3] / "shared" / "data" / "workflows"
CHAIN = workflow(("a", 10, "x", "y", ""), ("b", 10, "y", "", "a"), x=20 * M, y=50 * M)


def imaged(id, image, **more):
    software = f'<software><disk-image id="{image}" size="100"/></software>'
    return lease(id, nodes(1), "0:01:00", more=software, **more)


@pytest.mark.parametrize(
    ("placement", "makespan", "moved"),
    [("earliest-finish", 40, 20), ("least-transfer", 40, 20), ("round-robin", 90, 70)],
)
def test_a_task_follows_its_input_unless_workers_take_turns(replay, placement, makespan, moved):
    summary, _ = replay(CHAIN, cluster=(2, 1), bandwidth=M, placement=placement)

    assert (summary.makespan, summary.bytes_moved) == (makespan, moved * M)


def test_without_a_bandwidth_files_move_at_once(replay):
    summary, _ = replay(CHAIN, cluster=(2, 1))

    assert (summary.makespan, summary.bytes_moved) == (20, 20 * M)


def test_a_worker_fetches_one_file_at_a_time_and_each_only_once(replay):
    tasks = [(f"a{n}", 1, file, "", "") for n, file in enumerate("xxy")]

    summary, jobs = replay(workflow(*tasks, x=10 * M, y=10 * M), cluster=(1, 3), bandwidth=M)

    assert sorted(job.end for job in jobs.values()) == [11, 11, 21]
    assert summary.bytes_moved == 20 * M


def test_a_disk_image_draws_the_next_lease_that_uses_it(replay):
    later = {"arrival": "0:05:00"}
    leases = [imaged(1, "a"), imaged(2, "b"), imaged(3, "b", **later), imaged(4, "c", **later)]

    summary, jobs = replay(lwf(nodes(2), *leases), bandwidth=10 * M)

    assert [jobs[id].end for id in "1234"] == [70, 70, 360, 370]
    assert summary.bytes_moved == 300 * M


def test_the_image_of_a_reservation_is_there_when_it_begins(replay):
    reserved = imaged(1, "a", start='<exact time="0:10:00"/>')

    summary, jobs = replay(lwf(nodes(1), reserved), bandwidth=M)

    assert (jobs["1"].start, jobs["1"].end, summary.broken_promises) == (600, 660, 0)


def test_stealing_takes_the_tasks_that_queue_behind_a_slow_one(replay):
    tasks = [(f"a{n}", 0.9 if n == 30 else 0.0625, "", "", "") for n in range(40)]

    with_it, without = (
        replay(workflow(*tasks), cluster=(2, 1), no_stealing=off)[0] for off in (False, True)
    )

    assert with_it.makespan < without.makespan - 0.1


@pytest.mark.parametrize("placement", PLACEMENT_POLICIES)
@pytest.mark.parametrize("name", ["1000genome", "epigenomics", "montage"])
def test_no_task_of_a_recorded_workflow_starts_before_its_parents_end(replay, name, placement):
    if not (path := next(RECORDED.glob(f"{name}*"), None)):
        pytest.skip(f"there are no workflows in {RECORDED}")
    tasks = json.loads(text := path.read_text())["workflow"]["specification"]["tasks"]

    summary, jobs = replay(text, cluster=(4, 4), bandwidth=10 * M, placement=placement)

    assert (summary.jobs, summary.refused) == (len(tasks), 0)
    assert all(jobs[x["id"]].start >= jobs[id].end for x in tasks for id in x["parents"])
