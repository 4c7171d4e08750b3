"""Stored scripts, the names of their files, their leftovers, and the signals that they ask for."""

import os
import signal
from pathlib import Path

import psutil
import pytest

from headway import BadInputError, Client
from tests.end_to_end.driver import UNTIL_RELEASED, alive, until

USR1, USR2 = int(signal.SIGUSR1), int(signal.SIGUSR2)
TRAPS = """trap 'echo $0 USR1 >> got' USR1; trap 'echo $0 USR2 >> got' USR2; echo $0 >> ready"""
LISTENER = f"{TRAPS}; {UNTIL_RELEASED}"


@pytest.fixture
def submit(cluster):
    with Client(cluster.home) as client:

        def submit(script, *arguments, interpreter="/bin/sh", **options):
            text = f"#!{interpreter}\n{script}\n"
            options = {"cwd": cluster.folder, "placeholders": False} | options
            return client.submit(["job.sh", *arguments], script=text, **options)

        yield submit


def finish(job):
    assert job.wait(120).state == "succeeded", job.show()
    return job


@pytest.mark.parametrize("worker", ["head", "far"])
def test_a_script_runs_from_a_private_copy_after_its_prologue(submit, worker):
    script = 'echo "$0"; stat -c %a "${0%/*}"; echo "$1" {index} "$TEXT" $FIRST; greet; echo $-'
    env = {"TEXT": "{index}", "BASH_FUNC_greet%%": "() { echo hello; }"}
    prologue = "export FIRST=$HEADWAY_TASK_INDEX"
    options = {"interpreter": " /bin/bash  -u ", "prologue": prologue, "env": env, "on": worker}
    job = finish(submit(script, "a {index}", array="7", **options))
    path, mode, words, greeting, flags = job.logs().decode().splitlines()
    assert (mode, words, greeting) == ("700", "a {index} {index} {index} 7", "hello")
    assert "u" in flags
    until(lambda: not Path(path).parent.exists())


def test_a_prologue_that_exits_keeps_the_script_from_running(submit, cluster):
    job = submit("touch ran", prologue="exit 3")
    job.wait(120)
    assert job.tasks()[0].exit_code == 3
    assert not (cluster.folder / "ran").exists()


def test_a_missing_interpreter_is_named(submit):
    job = submit("", interpreter="/no/such/python")
    assert job.wait(120).state == "failed"
    assert "Cannot run '/no/such/python'" in job.tasks()[0].message


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"interpreter": ""}, "no interpreter"),
        ({"interpreter": "/bin/sh\r"}, "CR LF"),
        ({"shell": True}, "contradict"),
        ({"prologue": "#" * 200_000}, "The prologue takes"),
        ({"stdout": "{name}.out"}, "has {name}, which is not filled in"),
        ({"stdout": "a}"}, "has }, which"),
        ({"stdout": "{job}-{number}", "array": "1-2"}, "Tasks 1 and 2 would overwrite"),
        ({"each_line": ["a"]}, "could not use their rows"),
        ({"warning": (9, 1, "all")}, "SIGKILL is no warning"),
        ({"warning": (99, 1, "all")}, "signal"),
        ({"warning": (USR1, 1, "shell")}, "not to 'shell'"),
        ({"annotations": {"a": "b" * 70_000}}, "The annotations take"),
    ],
)
def test_what_could_not_run_as_meant_is_refused(submit, options, error):
    with pytest.raises(BadInputError, match=error):
        submit("true", **options)


@pytest.mark.parametrize("outside", [False, True], ids=["written by the worker", "sent"])
def test_patterns_name_each_tasks_file(submit, cluster, outside):
    (cluster.folder / "in").mkdir()
    folder = cluster.folder / ("out" if outside else "in")
    pattern = folder / "{{%j}}-{job}_{index:03}-{number}-{worker}"
    options = {"array": "4,9", "numbered": True, "on": "far", "cwd": cluster.folder / "in"}
    job = finish(submit("echo $HEADWAY_TASK_NUMBER", stdout=pattern, **options))
    first, last = job.id + 1, job.id
    assert {file.name: file.read_text() for file in folder.iterdir()} == {
        f"{{%j}}-{job.id}_004-{first}-far": f"{first}\n",
        f"{{%j}}-{job.id}_009-{last}-far": f"{last}\n",
    }
    assert job.logs() == b"%d\n%d\n" % (first, last)


@pytest.mark.parametrize("outside", [False, True], ids=["written by the workers", "sent"])
def test_tasks_that_append_share_a_file_and_lose_no_line(submit, cluster, outside):
    (cluster.folder / "in").mkdir()
    path = cluster.folder / ("log" if outside else "in/log")
    path.write_text("before\n")
    script = "for n in $(seq 50); do echo $HEADWAY_TASK_INDEX $n; done; echo end >&2"
    files = {"stdout": path, "stderr": path, "cwd": cluster.folder / "in"}
    job = finish(submit(script, array="1-12", append=True, **files))
    lines = [f"{index} {n}" for index in range(1, 13) for n in range(1, 51)]
    assert sorted(path.read_text().splitlines()) == sorted(["before", *lines, *["end"] * 12])
    assert job.logs() == path.read_bytes()


@pytest.mark.parametrize(("append", "kept"), [(True, ["before", "1", "2"]), (False, ["2"])])
def test_a_later_attempt_appends_or_starts_afresh(submit, cluster, append, kept):
    (cluster.folder / "log").write_text("before\n")
    script = "echo $HEADWAY_ATTEMPT; [ $HEADWAY_ATTEMPT = 2 ]"
    job = finish(submit(script, stdout="log", append=append, retries=1, on="head"))
    assert cluster.lines("log") == kept
    assert job.logs(attempt=1).split()[-1:] == [b"1"]
    assert job.logs(attempt=2) == b"2\n"


def test_leftovers_are_ended_and_not_waited_for(submit, cluster):
    script = "trap '' TERM; sleep 600 & echo $! > pids"
    finish(submit(script, end_leftovers=True, grace="10m"))
    assert not alive(*cluster.pids(1))


def test_steps_keep_their_grace_time_when_a_cancel_ends_the_script(submit, cluster):
    job = submit(UNTIL_RELEASED, nodes=2, first_node_only=True, end_leftovers=True, grace="10m")
    saver = f"trap 'sleep 1.5; echo >> saved; exit' TERM; echo >> ready; {UNTIL_RELEASED}"
    until(lambda: job.show().state == "running")
    with job.exec(["sh", "-c", saver]), job.exec(["sh", "-c", saver], node=1):
        until(lambda: len(cluster.lines("ready")) == 2)
        job.cancel()
        job.wait(120)
    assert len(cluster.lines("saved")) == 2


def test_a_warning_comes_before_the_limit_and_lets_the_script_succeed(submit, cluster):
    job = submit(
        f"trap 'exit 0' USR1; touch ready; {UNTIL_RELEASED}; exit 1",
        time="2h",
        warning=(USR1, "1h", "command"),
    )
    until((cluster.folder / "ready").exists)
    job.update(time=3600.01)
    finish(job)


def test_a_task_that_is_warned_of_an_eviction_runs_again_although_it_exits_with_0(submit, cluster):
    script = f"trap 'echo saved; exit 0' USR2; echo $HEADWAY_ATTEMPT >> ready; {UNTIL_RELEASED}"
    terms = {"cpus": 2, "on": "near", "preempt": "restart", "grace": "5m"}
    job = submit(script, warning=(USR2, "10m", "command"), stdout="log", append=True, **terms)
    until(lambda: cluster.lines("ready"))
    booking = cluster.json("book", "--cpus", 2, "--on", "near", "--from", "earliest", "--for", "1h")
    until(lambda: cluster.lines("log"))
    cluster("cancel", booking["id"])
    cluster.release()
    finish(job)
    assert (cluster.lines("log"), cluster.lines("ready")) == (["saved"], ["1", "2"])


def test_a_signal_reaches_only_those_that_it_is_for(submit, cluster):
    """`command` and its `child` are on the first node, and a step on each."""
    listener = cluster.folder / "listener"
    listener.write_text(LISTENER)
    script = 'sh -c ". ./listener" child & exec sh -c ". ./listener" command'
    job = submit(script, nodes=2, first_node_only=True, stdout="out")
    until(lambda: len(cluster.lines("ready")) == 2 and cluster.state(job.id) == "running")
    steps = [job.exec(["sh", "-c", LISTENER, f"step{node}"], node=node) for node in (0, 1)]
    until(lambda: len(cluster.lines("ready")) == 4)

    expected = []

    def all_have_come():
        return len(cluster.lines("got")) >= len(expected)

    for number, to, names in [
        (USR1, "command", ["command USR1"]),
        (USR1, "steps", ["step0 USR1", "step1 USR1"]),
        (USR2, "all", ["command USR2", "child USR2", "step0 USR2", "step1 USR2"]),
    ]:
        job.signal(number, to=to)
        expected += names
        until(all_have_come)
    with job.exec(["printenv", "HEADWAY_NODE_RANK"], node=1) as step:
        assert [data for _, data in step.output()] == [b"1\n"]
    cluster.release()
    finish(job)
    for step in steps:
        step.close()
    assert sorted(cluster.lines("got")) == sorted(expected)
    assert len(cluster.lines("ready")) == 4
    assert not [name for name in os.listdir(cluster.folder) if ".rank" in name]


MEETING = "echo $HEADWAY_MAIN_ADDRESS $HEADWAY_MAIN_PORT $HEADWAY_NODE_ADDRESSES"
TORCH = "echo $PET_NNODES $PET_NODE_RANK $PET_MASTER_ADDR $PET_MASTER_PORT ${MASTER_ADDR-unset}"


def test_the_nodes_of_a_task_are_told_where_to_meet(submit):
    job = finish(submit(f"{MEETING}; {TORCH}", nodes=3, time="5m"))
    lines = job.logs().decode().splitlines()
    port = int(lines[0].split()[1])
    meeting = f"127.0.0.1 {port} 127.0.0.1,127.0.0.1,127.0.0.1"
    assert lines == [x for rank in range(3) for x in (meeting, f"3 {rank} 127.0.0.1 {port} unset")]


@pytest.mark.parametrize(
    ("comment", "options"), [("", {"first_node_only": True}), ("torchrun --standalone", {})]
)
def test_a_torchrun_for_one_node_gets_no_defaults(submit, comment, options):
    script = f"echo $HEADWAY_NODE_ADDRESSES ${{PET_NNODES-unset}} # {comment}"
    job = finish(submit(script, nodes=2, **options))
    assert job.logs(node=0) == b"127.0.0.1,127.0.0.1 unset\n"


def test_a_users_own_master_wins_and_tasks_on_one_host_get_different_ports(submit):
    env = {"MASTER_ADDR": "mine", "PET_NNODES": "5"}
    job = finish(submit(TORCH, nodes=1, array="1-20", env=env))
    lines = [line.split() for line in job.logs().decode().splitlines()]
    assert len({words.pop(3) for words in lines}) == 20
    assert lines == [["5", "0", "mine", "mine"]] * 20


def test_a_pause_leaves_a_shells_foreground_job_in_the_foreground(submit, cluster):
    job = submit(UNTIL_RELEASED)
    cluster.until_running(job.id)
    os.mkfifo(cluster.folder / "go")
    line = "echo $$ > pids; exec cat go"
    with job.exec(["bash", "--norc", "-i"], terminal=(24, 80)) as shell:
        shell.write(f"sh -c '{line}'; echo $? > status\n".encode())
        work = psutil.Process(*cluster.pids(1))
        for _ in range(10):
            job.pause()
            until(lambda: work.status() == psutil.STATUS_STOPPED)
            job.resume()
            until(lambda: work.status() != psutil.STATUS_STOPPED)
        os.close(os.open(cluster.folder / "go", os.O_WRONLY))
        assert until(lambda: cluster.lines("status")) == ["0"]
