"""Nothing is lost when the server, the worker or the disk fails."""

import os
import random
import resource
import signal

import psutil
import pytest

from tests.end_to_end.driver import UNTIL_RELEASED, alive, kill, until
from tests.end_to_end.test_processes import ESCAPES


@pytest.mark.parametrize("seed", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_killing_the_server_at_random_runs_every_task_exactly_once(fresh, seed):
    count = 1500
    script = "echo {index} >> ran; echo out {index}; sleep 0.003; exit $(({index} % 3))"
    job = fresh.shell(script, "--array", f"1-{count}")

    for moment in sorted(random.Random(seed).sample(range(count - 300), 6)):
        server = fresh.server_pid
        until(lambda moment=moment: len(fresh.lines("ran")) >= moment)
        kill(server)
        fresh("jobs")
    fresh("wait", job, code=1)

    indexes = range(1, count + 1)
    assert sorted(map(int, fresh.lines("ran"))) == list(indexes)
    results = [(task["exit_code"], task["attempts"]) for task in fresh.tasks(job)]
    assert results == [(index % 3, 1) for index in indexes]
    assert fresh("logs", job).stdout == "".join(f"out {index}\n" for index in indexes)


def test_a_command_that_ends_while_there_is_no_server_keeps_its_result(fresh):
    job = fresh.shell(f"echo $$ >> pids; echo before; {UNTIL_RELEASED}; echo after; exit 5")
    (pid,) = fresh.pids(1)

    kill(fresh.server_pid)
    fresh("server", "status", code=4)
    fresh.release()
    until(lambda: not alive(pid))
    fresh("wait", job, code=1)

    assert (fresh.tasks(job)[0]["exit_code"], fresh.pids(1)) == (5, [pid])
    assert fresh("logs", job).stdout == "before\nafter\n"


def test_a_run_streams_on_through_a_crash_of_the_server(fresh):
    run = fresh.spawn("run", "--shell", f"echo before; {UNTIL_RELEASED}; echo after; exit 5")
    assert run.stdout.readline() == "before\n"

    kill(fresh.server_pid)
    fresh.release()

    assert (run.stdout.read(), run.wait()) == ("after\n", 5)


@pytest.mark.parametrize(
    "victims", [["worker"], ["guard"], ["guard", "worker"], ["server", "worker"]]
)
def test_killing_the_worker_ends_its_descendants_and_the_task_runs_again(fresh, victims):
    # With the worker and its guard both gone, only a process's environment can tell whose it is.
    escapes = ESCAPES.replace("env -i", "env") if len(victims) > 1 else ESCAPES
    job = fresh.shell(f"[ $HEADWAY_ATTEMPT = 2 ] && exit 0; {escapes} wait", "--grace", "0.2s")
    pids, worker = fresh.pids(3), fresh.worker_pid
    ids = {"worker": worker, "guard": psutil.Process(worker).ppid(), "server": fresh.server_pid}

    for number in (signal.SIGSTOP, signal.SIGKILL):
        for victim in victims:
            os.kill(ids[victim], number)
    fresh("wait", job)

    assert [pid for pid in pids if alive(pid)] == []
    assert fresh.worker_pid != worker
    history = fresh.json("show", f"{job}.1")["history"]
    assert [attempt["failure"] for attempt in history] == ["lost", None]


def test_a_no_rerun_task_fails_with_its_worker(fresh):
    job = fresh.shell("echo $$ >> pids; exec sleep 600", "--no-rerun")
    fresh.pids(1)

    kill(fresh.worker_pid)
    fresh("wait", job, code=1)

    assert (fresh.tasks(job)[0]["failure"], len(fresh.pids(1))) == ("lost", 1)


def test_a_disk_that_takes_no_more_refuses_work_and_loses_none(fresh):
    job = fresh.shell(f"echo $$ >> pids; {UNTIL_RELEASED}; exit 5")
    (pid,), server = fresh.pids(1), psutil.Process(fresh.server_pid)
    until(lambda: fresh.state(job) == "running")
    room = server.rlimit(resource.RLIMIT_FSIZE)

    server.rlimit(resource.RLIMIT_FSIZE, (4096, room[1]))
    fresh.release()
    until(lambda: not alive(pid))
    assert "disk is not full" in fresh("submit", "touch", "refused", code=4).stderr
    assert "state.db" in fresh.json("why", job)["reason"]
    server.rlimit(resource.RLIMIT_FSIZE, room)
    fresh("wait", job, code=1)

    assert (fresh.tasks(job)[0]["exit_code"], fresh.pids(1)) == (5, [pid])
    assert [job["id"] for job in fresh.json("jobs")] == [job]
    assert fresh.json("server", "status")["problem"] is None


def test_a_damaged_state_file_is_reported_and_left_alone(fresh):
    fresh("run", "seq", "10000")
    fresh("server", "stop")
    database = fresh.home / "state.db"
    database.write_bytes(damaged := b"garbage" + database.read_bytes()[7:])

    assert f"{database} is damaged" in fresh("jobs", code=4).stderr

    assert database.read_bytes() == damaged
    database.rename(fresh.home / "damaged.db")
    assert fresh.submit("true") == 2, "the first job's logs must not be overwritten"
