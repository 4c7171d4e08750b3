"""Nothing is lost, and no stale result counts, when a part of a cluster fails."""

import os
import random
import shlex
import signal
import time

import psutil
import pytest

from tests.end_to_end.driver import UNTIL_RELEASED, alive, kill, kill_together, until
from tests.end_to_end.lab import two_hosts
from tests.end_to_end.test_processes import ESCAPES

HOLD = f"echo $$ >> pids; {UNTIL_RELEASED}"
STALE_SUCCEEDS = f"""echo attempt $HEADWAY_ATTEMPT
    if [ $HEADWAY_ATTEMPT = 1 ]; then {HOLD}; exit 0; fi
    echo $$ >> pids; until [ -e finish ]; do sleep 0.05; done; exit 9"""


@pytest.fixture
def hosts(lab):
    """The server's, and another. It asks for `lab` so as to end before that does."""
    with two_hosts() as hosts:
        lab.before = hosts[0].enter
        yield hosts
        lab.close()
        lab.before = []


@pytest.mark.parametrize(
    "victim", ["server", pytest.param("Dask scheduler", marks=pytest.mark.slow)]
)
def test_killing_it_at_random_runs_every_task_once_and_keeps_every_promise(lab, victim):
    count, indexes = 900, range(1, 901)
    lab.open().join("a", "b", options=["--cpus", 2])
    long = lab.shell(f"echo before; {HOLD}; seq 9999; exit 5")
    lab("book", "--from", "+1h", "--for", "1h", "--nodes", 2)
    due = lab.submit("--time", "1m", "--not-before", "+2h", "--deadline", "+3h", "true")
    script = "echo {index} >> ran; seq {index}; sleep 0.01; exit $(({index} % 2))"
    sweep = lab.shell(script, "--array", f"1-{count}")

    for moment in sorted(random.Random(1).sample(range(count - 300), 3)):
        pid = lab.server_pid if victim == "server" else until(lambda: lab.cluster["pid"])
        until(lambda moment=moment: len(lab.lines("ran")) >= moment)
        kill(pid)
        lab("jobs")
    lab.release()
    lab("wait", sweep, long, code=1)

    assert sorted(map(int, lab.lines("ran"))) == list(indexes)
    results = [(task["exit_code"], task["attempts"]) for task in lab.tasks(sweep)]
    assert results == [(index % 2, 1) for index in indexes]
    assert lab("logs", sweep).stdout.split() == [str(n + 1) for i in indexes for n in range(i)]
    assert (lab.history(long)[0][1], len(lab.pids(1))) == ("exit", 1)
    assert lab("logs", long).stdout.split() == ["before", *map(str, range(1, 10_000))]
    lab("worker", "wait", "--count", 2)
    assert [lab.json("show", x)["promise"] for x in ("b1", due)] == ["planned"] * 2


def test_output_that_is_written_while_there_is_no_server_arrives_later(lab):
    lab.open().join("a")
    job = lab.shell(f"{HOLD}; head -c 30M /dev/urandom | tee copy; touch done; exit 5")
    lab.pids(1)
    scheduler = lab.cluster["pid"]

    kill(lab.server_pid)
    until(lambda: not alive(scheduler))
    lab.release()
    until((lab.folder / "done").exists)
    lab("wait", job, code=1)

    assert lab("logs", job, text=False).stdout == (lab.folder / "copy").read_bytes()


def test_if_no_worker_comes_its_tasks_are_ended_before_they_move_and_its_logs_remain(lab):
    supervisor = lab.open().join("a", options=["--cpus", 2])
    again = "[ $HEADWAY_ATTEMPT = 2 ] && ! kill -0 $(cat pids) 2>&- && exit 0"
    job = lab.shell(f"echo on $HEADWAY_WORKER; {again}; {ESCAPES} wait")
    follower = lab.spawn("logs", job, "--follow")
    lab("book", "--from", "+1h", "--for", "1h")
    due = lab.submit("--time", "1m", "--not-before", "+2h", "--deadline", "+3h", "true")
    pids = lab.pids(3)
    assert follower.stdout.readline() == "on a\n"
    sweep = lab.shell("echo {index} >> ran; sleep 0.02", "--array", "1-300")
    lab.join("b")

    descendants = psutil.Process(supervisor.pid).children(recursive=True)
    kill_together([supervisor.pid, lab.workers["a"]["pid"]])
    lab("wait", job, sweep)

    assert not any(map(alive, pids))
    assert lab.history(job) == [("a", "lost"), ("b", None)]
    assert (follower.stdout.read(), lab("logs", job, "--attempt", 1).stdout) == ("on b\n", "on a\n")
    assert set(map(int, lab.lines("ran"))) == set(range(1, 301))
    booking = lab.json("show", "b1")
    assert (booking["promise"], booking["workers"][0]["name"]) == ("planned", "b")
    assert lab.json("show", due)["promise"] == "planned"
    # The deputy would keep its results for a week.
    kill_together([each.pid for each in descendants if each.is_running()])


def give_up_and_return(lab, fail, mend):
    """Worker `a` is lost for long enough. One attempt ends there unheard, and one goes on."""
    ended = lab.shell(STALE_SUCCEEDS)
    going = lab.shell("[ $HEADWAY_ATTEMPT = 2 ] || { echo $$ > going; exec sleep 600; }")
    (first,), (stale,) = lab.pids(1), lab.pids(1, "going")
    lab("book", "--from", "+1h", "--for", "1h", "--on", "a")
    until(lambda: lab.workers["a"]["running"] == 2 and lab.state(going) == "running")
    lab.join("b", options=["--cpus", 2])

    fail()
    lab.release()
    until(lambda: not alive(first))
    until(lambda: len(lab.lines("pids")) == 2, seconds=120)
    lab("wait", going)
    assert (alive(stale), lab.json("show", "b1")["promise"]) == (True, "at_risk")
    mend()
    until(lambda: not alive(stale))
    until(lambda: lab.json("show", "b1")["promise"] == "planned")

    assert lab.state(ended) == "running"
    (lab.folder / "finish").touch()
    lab("wait", ended, code=1)
    assert lab.history(ended) == [("a", "lost"), ("b", "exit")]
    assert lab("logs", ended).stdout == "attempt 2\n"
    assert lab("run", "--on", "a", "echo", "back").stdout == "back\n"


def test_a_frozen_worker_is_given_up_and_its_stale_result_is_not_accepted(lab):
    lab.open().join("a", options=["--cpus", 2])
    worker = psutil.Process(lab.workers["a"]["pid"])

    try:
        give_up_and_return(lab, worker.suspend, worker.resume)
    finally:
        worker.resume()


def test_a_worker_behind_a_long_cut_keeps_what_has_not_started_again_elsewhere(lab, hosts):
    lab.open(host=hosts[0].address).join("a", options=["--cpus", 2], before=hosts[1].enter)
    lab.join("c", options=["--cpus", 3, "--no-shared-fs"], before=hosts[1].enter)
    shared = shlex.quote(str(lab.folder))

    def on_c(name, *options, until_file="release"):
        script = (
            f"echo $$ >> {shared}/kept; seq 5000; "
            f"until [ -e {shared}/{until_file} ]; do sleep 0.05; done; seq 5001 9999 | tee {name}"
        )
        return lab.shell(script, "--on", "c", "--output", name, *options)

    def mend():
        until(lambda: lab.workers["c"]["state"] == "lost")
        assert [lab.state(job) for job in jobs] == ["running", "waiting", "waiting"]
        hosts[1].link("up")
        lab("wait", *jobs[:2])

    jobs = [on_c("once", "--no-rerun"), on_c("ended", "--stdout", "ended.log")]
    jobs.append(on_c("long", until_file="finish"))
    until(lambda: all(lab.state(job) == "running" for job in jobs))

    give_up_and_return(lab, lambda: hosts[1].link("down"), mend)

    lab("wait", *jobs)
    numbers = [str(number) for number in range(1, 10_000)]
    assert [lab.history(job) for job in jobs] == [[("c", None)]] * 3
    assert [lab("logs", job).stdout.split() == numbers for job in jobs] == [True] * 3
    assert [lab.lines(name) == numbers[5000:] for name in ("once", "ended", "long")] == [True] * 3
    assert (len(lab.lines("kept")), lab.lines("ended.log") == numbers) == (3, True)
    until(lambda: not [*lab.folder.glob(".headway*")])


def test_a_long_task_survives_a_short_cut(lab, hosts):
    lab.open(host=hosts[0].address).join("a", options=["--cpus", 2], before=hosts[1].enter)
    long = lab.shell(f"{HOLD}; echo whole")
    short = lab.shell("echo $$ >> pids; until [ -e cut ]; do sleep 0.05; done; seq 9999")
    lab.pids(2)
    lab.join("b")

    hosts[1].link("down")
    (lab.folder / "cut").touch()
    time.sleep(8)  # The length of the cut: more than a disconnected worker would be waited for.
    assert lab.state(short) == "running"
    hosts[1].link("up")
    lab("wait", short)
    lab.release()
    lab("wait", long)

    assert lab.history(long) == lab.history(short) == [("a", None)]
    assert (lab("logs", long).stdout, len(lab("logs", short).stdout.split())) == ("whole\n", 9999)


def test_a_frozen_dask_scheduler_is_replaced_before_any_task_is_given_up(lab):
    lab.open().join("a")
    job = lab.shell(HOLD)
    lab.pids(1)

    os.kill(frozen := lab.cluster["pid"], signal.SIGSTOP)
    lab.release()
    lab("wait", job)

    assert (lab.history(job), alive(frozen)) == ([("a", None)], False)
