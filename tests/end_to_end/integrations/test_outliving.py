"""Tasks outlive their worker, and nothing outlives its deputy."""

import os
import signal
import subprocess

import psutil
import pytest
from msgspec.structs import replace

from headway.model.messages import Profile
from headway.model.options import WorkerOptions
from headway.model.resources import Offer
from headway.model.users import Account
from headway.worker.config import WorkerConfig
from headway.worker.handover import Handover, HandoverFile
from headway.worker.state.deputies import DeputyRecord, LeaseRecord
from tests.end_to_end.driver import PYTHON, UNTIL_RELEASED, alive, kill, kill_together, until
from tests.end_to_end.hung_mount import own_mounts
from tests.end_to_end.test_processes import ESCAPES

COUNTS = "echo $$ >> pids; n=0; until [ -e release ]; do n=$((n+1)); seq $n $n; sleep 0.01; done"
"""It writes the numbers from 1 for as long as it runs."""


def assert_whole(log):
    numbers = log.split()
    assert numbers == [str(n + 1) for n in range(len(numbers))] != []


@pytest.mark.parametrize(
    "victims",
    [
        ["worker"],
        ["server", "supervisor", "worker"],
        pytest.param(["supervisor"], marks=pytest.mark.slow),
    ],
)
def test_a_killed_workers_tasks_go_on_with_their_logs_limits_and_cancelling(fresh, victims):
    fresh("server", "start", "--cpus", 3)
    counting = fresh.shell(f"{COUNTS}; exit 5", "--no-rerun")
    grows = f"{UNTIL_RELEASED}; exec {PYTHON} -c 'import time; x = b\"x\" * 2**28; time.sleep(600)'"
    hog = fresh.shell(f"echo $$ >> pids; {grows}", "--memory", "100M")
    escaping = fresh.shell(f"{ESCAPES} wait", "--grace", "0.2s")
    pids, worker = fresh.pids(5), psutil.Process(fresh.worker_pid)
    ids = {"worker": worker.pid, "supervisor": worker.ppid(), "server": fresh.server_pid}

    kill_together([ids[victim] for victim in victims])
    fresh("jobs")
    until(lambda: fresh.worker_pid != worker.pid)
    assert all(map(alive, pids))
    fresh("cancel", escaping)
    fresh.release()
    fresh("wait", counting, hog, escaping, code=1)

    tasks = [fresh.tasks(job)[0] for job in (counting, hog, escaping)]
    assert [(x["failure"], x["attempts"]) for x in tasks] == [("exit", 1), ("memory", 1), (None, 1)]
    assert_whole(fresh("logs", counting).stdout)
    assert not any(map(alive, pids))


def test_a_sweep_runs_each_task_once_however_often_its_worker_is_killed(fresh):
    count = 1200
    job = fresh.shell("echo {index} >> ran; echo {index}", "--array", f"1-{count}")

    for moment in (100, 300, 500):
        worker = fresh.worker_pid
        until(lambda moment=moment: len(fresh.lines("ran")) >= moment)
        kill(worker)
        until(lambda worker=worker: fresh.worker_pid != worker)
    fresh("wait", job)

    assert sorted(map(int, fresh.lines("ran"))) == list(range(1, count + 1))
    assert fresh("logs", job).stdout.split() == [str(n + 1) for n in range(count)]


def test_a_joined_worker_takes_over_output_results_and_sandboxes(lab):
    supervisor = lab.open().join("a", options=["--cpus", 2, "--no-shared-fs"])
    there = f"cd {lab.folder}"
    counting = lab.shell(f"({there}; {COUNTS}); echo made > out", "--output", "out", "--no-rerun")
    brief = lab.shell(
        f"{there}; echo $$ > brief; until [ -e down ]; do sleep 0.05; done; seq 9999; exit 5",
        *("--sandbox", "--no-rerun"),
    )
    lab.pids(1)
    (pid,) = lab.pids(1, "brief")

    lab.ticket.rename(moved := lab.ticket.with_name("moved"))
    lab("worker", "restart", "a")
    moved.rename(lab.ticket)
    kill_together([supervisor.pid, lab.workers["a"]["pid"]])
    (lab.folder / "down").touch()
    until(lambda: not alive(pid))
    again = lab.join("a", options=["--cpus", 1])
    lab.release()
    lab("wait", counting, brief, code=1)

    assert (lab.history(counting), lab.history(brief)) == ([("a", None)], [("a", "exit")])
    assert (lab.lines("out"), len(lab("logs", brief).stdout.split())) == (["made"], 9999)
    assert_whole(lab("logs", counting).stdout)
    assert "keeps that worker's options" in lab.said(again)
    until(lambda: [(x["state"], x["cpus"]) for x in lab.workers.values()] == [("ready", 1)])
    until(lambda: not list(lab.home.parent.glob("headway-*-a/s*/*")))


@pytest.mark.parametrize(
    "victims", [["deputy"], ["deputy", "guard"], ["deputy", "guard", "worker"]]
)
def test_killing_a_deputy_ends_its_descendants_and_the_task_runs_again(fresh, victims):
    # With a deputy and its guard both gone, only a process's environment can tell whose it is.
    escapes = ESCAPES.replace("env -i", "env") if len(victims) > 1 else ESCAPES
    once = fresh.shell("echo $PPID > deputy; exec sleep 600", "--no-rerun")
    job = fresh.shell(f"[ $HEADWAY_ATTEMPT = 2 ] && exit 0; {escapes} wait")
    pids, (deputy,) = fresh.pids(3), fresh.pids(1, "deputy")
    fresh.until_running(job)
    ids = {"deputy": deputy, "guard": psutil.Process(deputy).ppid(), "worker": fresh.worker_pid}

    kill_together([ids[victim] for victim in victims])
    fresh("wait", job)

    assert [pid for pid in pids if alive(pid)] == []
    history = fresh.json("show", f"{job}.1")["history"]
    assert [attempt["failure"] for attempt in history] == ["lost", None]
    assert [(x["state"], x["failure"]) for x in fresh.tasks(once)] == [("failed", "lost")]


def test_a_restart_with_a_ticket_that_cannot_be_used_keeps_the_worker_and_its_task(lab):
    worker = lab.open().join("a")
    job = lab.shell(COUNTS, "--no-rerun")
    lab.pids(1)

    lab.ticket.chmod(0o644)
    lab("worker", "restart", "a")
    lab.release()
    lab("wait", job)

    assert "goes on as it was. Others can read" in lab.said(worker)


def test_a_worker_whose_disk_is_full_hands_over_each_task_that_it_has_been_given(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    with own_mounts() as mounts:
        mounts.small_disk(disk, "4M")
        file = HandoverFile(str(mounts.inside(disk / "handover")))
        config = WorkerConfig(Profile("id", "w", "host", 1, Offer(1, 1)), "cluster", "/", "/")
        file.write(handover := Handover(config, WorkerOptions(), until=1.0))
        with pytest.raises(OSError, match="No space"):
            mounts.inside(disk / "filler").write_bytes(bytes(8 << 20))

        leases = {id: LeaseRecord(id, 0.0) for id in range(500)}
        file.write(more := replace(handover, deputies=[DeputyRecord("d", Account(), 1, leases)]))

        assert file.read() == more
        file.write(handover)
        assert file.read() == handover


def test_a_deputy_that_does_not_answer_stalls_no_new_worker_and_keeps_its_task(fresh):
    fresh("server", "start", "--cpus", 2)
    job = fresh.shell(f"echo $PPID > deputy; {COUNTS}", "--no-rerun")
    (deputy,) = fresh.pids(1, "deputy")

    os.kill(deputy, signal.SIGSTOP)
    try:
        kill(fresh.worker_pid)
        assert fresh("run", "echo", "served").stdout == "served\n"
    finally:
        os.kill(deputy, signal.SIGCONT)
    fresh.release()
    fresh("wait", job)

    assert_whole(fresh("logs", job).stdout)
    until(lambda: not alive(deputy))


def test_tasks_whose_mount_hangs_hold_up_no_other_and_can_be_cancelled(fresh):
    (mount := fresh.folder / "mount").mkdir()
    (script := fresh.folder / "script").write_text(f"#!{mount}/python\n")
    script.chmod(0o755)
    with own_mounts() as mounts:
        fresh("server", "start", "--cpus", 6, before=mounts.enter())
        counting = fresh.shell(COUNTS, "--no-rerun")
        gate = fresh.shell("until [ -e hung ]; do sleep 0.05; done")
        ways = [
            ["--cwd", mount, "true"],
            ["--stdout", mount / "log", "true"],
            [mount / "x"],
            [script],
        ]
        stuck = [fresh.submit("--after", gate, *way) for way in ways]
        mounts.hang(mount)
        (fresh.folder / "hung").touch()
        until(lambda: all(fresh.state(job) == "running" for job in stuck))

        assert (
            "time limit of 500ms" in fresh("run", "--time", "0.5s", "sleep", 600, code=143).stderr
        )
        fresh("cancel", *stuck)
        fresh("wait", *stuck, code=1)
        fresh.release()
        fresh("wait", counting)

        assert [fresh.state(job) for job in stuck] == ["cancelled"] * 4
        assert_whole(fresh("logs", counting).stdout)


def test_a_tasks_end_is_noticed_while_the_thread_that_started_it_hangs(fresh):
    for index in (1, 2):
        (fresh.folder / f"logs{index}").mkdir()
    with own_mounts() as mounts:
        fresh("server", "start", "--cpus", 3, before=mounts.enter())
        gate = fresh.shell("until [ -e hung ]; do sleep 0.05; done")
        terms = ["--after", gate, "--array", "1-2", "--stdout", "logs{index}/log"]
        job = fresh.shell(f"echo $$ >> pids; {UNTIL_RELEASED}", *terms)
        mounts.hang(fresh.folder / "logs2")
        (fresh.folder / "hung").touch()
        fresh.pids(1)
        until(lambda: [task["state"] for task in fresh.tasks(job)] == ["running"] * 2)

        fresh.release()

        until(lambda: fresh.tasks(job)[0]["state"] == "succeeded")
        _, blocked = fresh("run", "grep", "SigBlk", "/proc/self/status").stdout.split()
        assert int(blocked, 16) == 0


def test_a_mount_that_hangs_under_a_running_sweep_holds_up_no_other_job(fresh):
    (mount := fresh.folder / "mount").mkdir()
    with own_mounts() as mounts:
        fresh("server", "start", "--cpus", 2, before=mounts.enter())
        script = f"echo >> {fresh.folder}/ran"
        sweep = fresh.shell(script, "--cwd", mount, "--array", "1-99999", "--max-parallel", 1)
        until(lambda: len(fresh.lines("ran")) > 50)

        mounts.hang(mount)

        assert (
            "time limit of 500ms" in fresh("run", "--time", "0.5s", "sleep", 600, code=143).stderr
        )
        fresh("cancel", sweep)
        fresh("wait", sweep, code=1)


def test_processes_that_cannot_be_killed_on_a_hung_mount_do_not_stall_a_new_deputy(fresh):
    (mount := fresh.folder / "mount").mkdir()
    with own_mounts() as mounts:
        fresh("server", "start", before=mounts.enter())
        mounts.hang(mount)
        # The second to look a name up waits for the first, and no signal ends that wait.
        with subprocess.Popen([*mounts.enter(), "cat", mount / "x"]) as first:
            until(lambda: psutil.Process(first.pid).status() == psutil.STATUS_DISK_SLEEP)
            job = fresh.shell(f"echo $PPID $$ > pids; exec cat {mount}/x", "--no-rerun")
            deputy, stuck = map(int, until(lambda: fresh.lines("pids"))[0].split())
            until(lambda: psutil.Process(stuck).name() == "cat")
            until(lambda: psutil.Process(stuck).status() == psutil.STATUS_DISK_SLEEP)

            kill(deputy)

            try:
                fresh("wait", job, "--timeout", "30s", code=1)
                assert (fresh("run", "echo", "served").stdout, alive(stuck)) == ("served\n", True)
            finally:
                mounts.release()
