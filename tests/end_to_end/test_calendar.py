"""Bookings and deadlines on real processes. Times are compared from the tasks' own records."""

import json
import re
import time
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

import psutil
import pytest

import headway as api
from tests.end_to_end.driver import PYTHON, UNTIL_RELEASED, kill, until

EXAMPLE = Path(__file__).parents[2] / "examples" / "checkpoint.py"
NOTE_TIME = "date +%s.%N"
HOLD = f"echo $$ >> pids; {UNTIL_RELEASED}"


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


def is_stopped(pid):
    return psutil.Process(pid).status() == psutil.STATUS_STOPPED


pytestmark = pytest.mark.filterwarnings("ignore::headway.HeadwayWarning")


@pytest.fixture
def client(headway):
    with api.Client(headway.home) as client:
        yield client


@pytest.mark.parametrize("work", ["long tasks", "short tasks", "tasks that ignore signals"])
@pytest.mark.contract
def test_a_booking_begins_within_a_second_on_a_full_machine(headway, client, work):
    options = {
        "long tasks": ["--array", "1-2", "--", f"{HOLD}; echo done"],
        "short tasks": ["--array", "1-1000000", "--", "echo $$ >> pids"],
        "tasks that ignore signals": [
            *("--array", "1-2", "--gpus", 1, "--grace", "1s"),
            *("--", f"trap '' TERM; {HOLD}; echo done"),
        ],
    }[work]
    victim = headway.submit("--shell", *options)
    headway.pids(2)

    booking = client.book("+3s", for_="2s", cpus=2, gpus=2, force=True)
    inside = client.run(NOTE_TIME, shell=True, cpus=2, gpus=2, in_=booking)

    assert 0 <= float(inside.stdout) - booking.show().start.timestamp() < 1
    until(lambda: booking.state == "ended")
    assert booking.show().promise == "met"
    if work == "short tasks":
        done = len(headway.lines("pids"))
        until(lambda: len(headway.lines("pids")) > done + 10)
    else:
        headway.release()
        headway("wait", victim)
        assert headway("logs", victim).stdout == "done\ndone\n"
        attempts = {task["attempts"] for task in headway.tasks(victim)}
        assert attempts == ({1} if work == "long tasks" else {2})


@pytest.mark.contract
def test_a_pause_stops_the_whole_tree_and_does_not_count_against_the_limit(headway):
    ticks = (
        f"while {NOTE_TIME} >> ticks; [ ! -e release ]; do sleep 0.1; done; {NOTE_TIME} >> ticks"
    )
    job = headway.shell(f"({ticks}) & wait", "--cpus", 2, "--time", "8s")
    until(lambda: headway.lines("ticks"))

    booking = headway.json("book", "--from", "now", "--for", "8s")
    until(lambda: headway.state(job) == "paused")
    reason = headway.json("why", job)
    headway.release()
    headway("wait", job)

    assert booking["id"] in reason["reason"]
    assert reason["expected_start"] == booking["end"]
    assert max(float(b) - float(a) for a, b in pairwise(headway.lines("ticks"))) > 7


@pytest.mark.contract
def test_the_example_checkpoints_and_ends_with_the_right_result(headway):
    options = ["--preempt", "checkpoint", "--grace", "2s", "--cpus", 2]
    job = headway.submit(*options, "--", PYTHON, EXAMPLE, 120)
    until(lambda: headway("logs", job).stdout)

    headway("book", "--from", "earliest", "--for", "1s")
    headway("wait", job)

    start, result = headway("logs", job).stdout.splitlines()
    assert 0 < int(start.split()[-1]) < 120
    assert result == f"The sum is {sum(n * n for n in range(120))}"
    assert "Checkpointed for b" in headway("show", job).stdout


def test_a_task_that_may_not_be_preempted_is_waited_for(headway):
    job = headway.shell(UNTIL_RELEASED, "--preempt", "never", "--time", "1h", "--cpus", 2)

    refusal = headway("book", "--from", "+10m", "--for", "1h", code=3).stderr
    assert re.search(rf"job {job} of \S+ holds 2 CPUs until", refusal)
    headway("run", "--now", "--", "true", code=125)

    offered = refusal.split("use --from ")[1].split(",")[0]
    booking = headway.json("book", "--from", offered, "--for", "1h")
    assert 3600 < seconds(booking["start"]) - time.time() < 3700


@pytest.mark.contract
def test_a_deadline_is_met_on_a_full_machine_and_one_that_cannot_be_is_refused(headway):
    victim = headway.shell(HOLD, "--cpus", 2)
    (pid,) = headway.pids(1)
    terms = ["--array", "1-6", "--time", "5s", "--grace", "1s"]

    refusal = headway("submit", *terms, "--deadline", "+17s", "--", "true", code=3).stderr
    assert "6 tasks may take 18s" in refusal
    assert "The earliest deadline is" in refusal
    job = headway.submit(*terms, "--deadline", "+40s", "--wait", "--", "true")

    assert headway.json("show", job)["promise"] == "met"
    until(lambda: not is_stopped(pid))
    assert headway.state(victim) == "running"


def test_a_deadline_in_a_booking_follows_it_and_is_met_there(fresh):
    fresh("server", "start", "--name", "a", "--cpus", 2, "--gpus", 2)
    fresh("book", "--gpus", 1, "--from", "+1h", "--for", "1h")
    terms = ["--in", "b1", "--gpus", 1, "--array", "1-2", "--time", "20m", "--deadline"]
    assert "b1 begins at" in fresh("submit", *terms, "+90m", "--", "true", code=3).stderr
    job = fresh.shell("echo $CUDA_VISIBLE_DEVICES >> gpus", *terms, "+3h")

    refusal = fresh("rebook", "b1", "--for", "30m", code=3).stderr
    assert f"b1 would lack the room that job {job} needs" in refusal
    fresh("server", "restart")
    assert (fresh.state(job), fresh.json("show", job)["promise"]) == ("waiting", "planned")
    fresh("rebook", "b1", "--from", "now", "--on", "a", "--gpu-ids", 1)
    fresh("wait", job)

    assert (fresh.json("show", job)["promise"], fresh.lines("gpus")) == ("met", ["1", "1"])


def test_promises_are_kept_through_a_crash_and_a_stop(fresh):
    fresh("server", "start", "--cpus", 1, "--gpus", 2)
    victim = fresh.shell(HOLD)
    (pid,) = fresh.pids(1)
    later = fresh.json("book", "--from", "+1h", "--for", "1h", "--gpus", 1)
    terms = ["--time", "1m", "--not-before", "+3h", "--deadline", "+4h"]
    planned = fresh.submit(*terms, "--", "true")
    booking = fresh.json("book", "--from", "+6s", "--for", "1m")

    kill(fresh.server_pid)
    until(lambda: is_stopped(pid))

    assert time.time() >= seconds(booking["start"])
    fresh("run", "--in", booking["id"], "--", "true")
    fresh("cancel", booking["id"])
    fresh.release()
    fresh("wait", victim)
    fresh("server", "stop")
    assert fresh.json("bookings")[0] == later
    assert fresh.json("show", planned)["promise"] == "planned"


def test_times_are_read_and_echoed_in_the_callers_zone(headway):
    zone = {"TZ": "CET-1CEST,M3.5.0,M10.5.0/3"}
    year = (datetime.now(UTC) + timedelta(days=1)).year + 1  # Not the year that it is in any zone.
    sunday = max(day for day in range(25, 32) if datetime(year, 3, day).weekday() == 6)

    result = headway("book", "--from", f"{year}-03-{sunday - 1} 22:00", "--until", "6am", env=zone)

    assert f"22:00 CET to Sun {sunday} Mar {year} 06:00 CEST (7h)" in result.stderr
    assert headway.json("show", result.stdout.strip())["end"].endswith("T04:00:00Z")


def test_a_booking_is_listed_drawn_extended_and_cancelled(headway):
    name = headway("book", "--from", "+1h", "--for", "1h", "--gpus", 1, "--name", "de\x1bmo").stdout
    name = name.strip()
    job = headway.submit("--in", name, "--", "true")

    booking = headway.json("extend", name, "--by", "30m")

    assert seconds(booking["end"]) - seconds(booking["start"]) == 5400
    assert headway.json("why", job)["expected_start"] == booking["start"]
    assert "CUDA_VISIBLE_DEVICES=0" in headway("show", name).stdout
    assert re.search(r"1 CPU, \S+ of memory, GPU 0 on bench1", headway("bookings").stdout)
    drawing = headway(
        "plan", "--for", "3h", env={"PYTHONIOENCODING": "ascii", "COLUMNS": "140"}
    ).stdout
    (bar,) = (line for line in drawing.splitlines() if f"{name} de\\x1bmo" in line)
    assert "One mark is 2m." in drawing
    assert bar.count("B") in (45, 46)
    assert headway.json("cancel", name)["state"] == "cancelled"
    headway("wait", job)
    assert "over already" in headway("cancel", name).stderr


def test_a_dry_run_asks_the_scheduler_and_stores_nothing(headway):
    booking = headway.json("book", "--from", "now", "--for", "1h", "--cpus", 2)
    before = (headway.json("jobs"), headway.json("bookings"))

    job = headway(
        "submit", "--dry-run", "--json", "--time", "1m", "--deadline", "+2h", "--", "true"
    )
    other = headway.json("book", "--dry-run", "--from", "earliest", "--for", "1h")
    headway("submit", "--dry-run", "--time", "1m", "--deadline", "+1h", "--", "true", code=3)

    assert json.loads(job.stdout)["expected_start"] == other["start"] == booking["end"]
    assert (headway.json("jobs"), headway.json("bookings")) == before


def test_not_before_and_the_variables_of_nodes(headway):
    script = f"{NOTE_TIME}; echo $HEADWAY_NODE_RANK $HEADWAY_NODES"
    asked = time.time()

    result = headway(
        "run", "--not-before", "+2s", "--nodes", 1, "--on", "bench1", "--shell", script
    )

    started, nodes = result.stdout.splitlines()
    assert (float(started) >= asked + 2, nodes) == (True, "0 bench1")


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("submit --deadline +1h -- true", 2, "--deadline needs --time"),
        ("submit --deadline 2026-01-01 --time 1s -- true", 2, "has passed"),
        ("submit --preempt never -- true", 2, "needs --time"),
        ("submit --now --not-before +1h -- true", 2, "contradict"),
        ("submit --in b999 -- true", 2, "no booking b999"),
        ("submit --nodes 2 -- true", 3, "needs 2 nodes"),
        ("submit --on nowhere -- true", 3, "the workers are bench1"),
        ("book --from soon --for 1h", 2, "--from: 'soon' is not a time"),
        ("book --from now", 2, "--for or --until"),
        ("book --from now --for 0s", 2, "more than 0"),
        ("book --from +2h --until +1h", 2, "not after the start"),
        ("book --from now --for 1h --gpus 3", 3, "the most that any worker offers is 2 GPUs"),
        ("extend b999 --by 1h", 2, "no booking b999"),
        ("wait b1", 2, "b1 is a booking"),
    ],
)
def test_a_request_that_cannot_be_granted_says_why(headway, line, code, message):
    assert message in headway(*line.split(), code=code).stderr


def test_python_has_the_earliest_time_in_its_refusal(client):
    start = datetime.now(UTC).replace(second=0, microsecond=0) + timedelta(days=1)
    first = client.book(start, for_=timedelta(hours=1), cpus=2)

    with pytest.raises(api.RefusedError) as refusal:
        client.book(start, until=start + timedelta(hours=2))

    assert refusal.value.earliest == start + timedelta(hours=1)
    assert first.id in [entry.booking for entry in client.plan().workers[0].entries]


OWN_POLICY = """
from headway.core.policies import QueuePolicy
newest_first = QueuePolicy(cost=lambda job: -job.job)
"""


@pytest.mark.parametrize(
    ("policy", "order"), [("fair", "bac"), ("fcfs", "abc"), ("ours:newest_first", "cba")]
)
def test_the_queue_policy_is_chosen_in_the_config(fresh, policy, order):
    fresh.home.mkdir()
    (fresh.home / "config.toml").write_text(f'quick_start = false\n[policies]\nqueue = "{policy}"')
    (fresh.home / "ours.py").write_text(OWN_POLICY)
    fresh("server", "start", "--cpus", 1)
    fresh.shell(UNTIL_RELEASED)
    limits = {"a": "2m", "b": "1m", "c": "3m"}
    jobs = [fresh.shell(f"echo {name} >> order", "--time", limits[name]) for name in limits]

    fresh.release()
    fresh("wait", *jobs)

    assert "".join(fresh.lines("order")) == order


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[policies]\nqueue = "fast"', "no queue policy 'fast'. Choose fair, fcfs"),
        ('[policies]\nhost = "nowhere:f"', "No module named 'nowhere'"),
        ('[policies]\npreemption = "math:sqrt"', "math:sqrt fails (TypeError"),
        ('queue = "easy"', "unknown field `queue`. It may have run_as_user"),
        ("[policies\n", "line 1"),
        ('[bookings]\nrelease_idle = "30s"', "release_idle is too short. Give at least 1m"),
    ],
)
def test_a_bad_config_is_named_and_starts_nothing(fresh, text, message):
    fresh.home.mkdir()
    (fresh.home / "config.toml").write_text(text)

    assert message in fresh("jobs", code=2).stderr
    fresh("server", "status", code=4)


def test_a_booking_is_provisional_holds_its_gpus_share_and_can_be_rebooked(headway, client):
    made = headway("book", "--gpus", 2, "--from", "+2h", "--for", "1h")
    booking = client.booking(made.stdout.strip())
    first = booking.show()
    assert "provisional until it begins" in made.stderr
    assert (first.provisional, first.extras, first.workers[0].cpus) == (True, ("cpus", "memory"), 2)
    assert "(provisional)" in headway("bookings").stdout

    later = first.start + timedelta(hours=1)
    moved = booking.rebook(later, gpu_ids=[1, 0])
    assert (moved.end - later < timedelta(hours=1, seconds=1), moved.start >= later) == (True, True)
    assert (moved.provisional, moved.workers[0].gpus) == (False, ("1", "0"))

    named = ("--on", first.workers[0].name, "--gpu-ids", 1, "--for", "1h")
    told = headway("book", *named, "--from", later.isoformat(), code=3).stderr
    assert f"{booking.id} of {first.user} holds 2 GPUs" in told

    headway("rebook", booking.id, "--from", "now", "--for", "30m")
    until(lambda: booking.show().idle_since)
    assert "Idle" in headway("show", booking.id).stdout
    assert (
        "only its end can change" in headway("rebook", booking.id, "--from", "+1h", code=2).stderr
    )
    assert "(10m)" in headway("rebook", booking.id, "--for", "10m").stderr
    assert booking.keep_alive().idle_since is None
    assert "CUDA_VISIBLE_DEVICES=1,0" in headway("show", booking.id).stdout
    booking.cancel()
    assert "CUDA_VISIBLE_DEVICES" not in headway("show", booking.id).stdout


def test_its_owner_is_told_when_an_idle_booking_is_to_be_released(fresh):
    fresh.home.mkdir()
    config = '[bookings]\nrelease_idle = "1h"\nrelease_unwatched = true\n'
    (fresh.home / "config.toml").write_text(config)
    notice = "b1 is released at"

    assert notice not in fresh("book", "--from", "now", "--for", "2h", "--dry-run").stderr
    assert notice in fresh("book", "--from", "now", "--for", "2h").stderr
    assert notice not in fresh("rebook", "b1", "--for", "30m").stderr
    assert notice in fresh("extend", "b1", "--by", "1h").stderr
    assert notice in fresh("rebook", "b1", "--for", "3h").stderr
    assert notice in fresh("bookings").stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"gpu_ids": "0"}, "needs --on"),
        ({"gpu_ids": "0,0", "on": "a"}, "twice"),
        ({"gpu_ids": "0,", "on": "a"}, "such as 2,3"),
        ({"gpu_ids": "0,1", "gpus": 0.5, "on": "a"}, "names 2 GPUs, and --gpus asks for 0.5"),
        ({"gpu_ids": [], "on": "a"}, "is empty"),
        ({"gpu_ids": 1.0, "on": "a"}, "1.0 names no GPU"),
        ({"gpu_ids": b"1", "on": "a"}, "names no GPU"),
        ({"gpu_ids": "0", "nodes": 2, "on": "a"}, "for one worker"),
    ],
)
def test_gpu_ids_that_make_no_sense_are_refused(client, options, cause):
    with pytest.raises(api.BadInputError, match=cause):
        client.book("+1h", for_="1h", **options)
