"""Nothing is lost when the server or the disk fails."""

import random
import resource

import psutil
import pytest

from tests.end_to_end.driver import UNTIL_RELEASED, alive, kill, until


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
