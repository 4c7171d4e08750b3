"""Commands within running tasks, on the server's own worker and on two that joined."""

import hashlib
import os
import signal
import subprocess

import pytest

from headway import BadInputError, Client, RefusedError
from tests.end_to_end.driver import PYTHON, UNTIL_RELEASED, alive, kill, until


def running(cluster, *options, script=UNTIL_RELEASED):
    job = cluster.shell(script, *options)
    until(lambda: cluster.state(job) == "running")
    return job


def text_of(step):
    return b"".join(data for _, data in step.output()).decode()


@pytest.mark.parametrize("worker", ["head", "near"])
def test_exec_has_the_tasks_place_and_the_callers_streams_and_exit_code(cluster, worker):
    job = running(cluster, "--on", worker, "--gpus", 1, "--env", "COLOUR=red")
    script = (
        'echo "$COLOUR $SHADE $HEADWAY_JOB_ID $HEADWAY_WORKER $CUDA_VISIBLE_DEVICES"; pwd; '
        "tr a-z A-Z >&2; exit 7"
    )

    result = cluster(
        "exec", job, "--env", "SHADE=dark", "--", "sh", "-c", script, input="hi", code=7
    )

    assert result.stdout == f"red dark {job} {worker} 0\n{cluster.folder}\n"
    assert result.stderr == "HI"
    cluster.release()
    cluster("wait", job)
    assert cluster("logs", job).stdout == ""


def test_more_bytes_than_any_buffer_holds_pass_both_ways_unchanged(cluster):
    job = running(cluster, "--on", "near")
    data = os.urandom(20 << 20)

    echoed = cluster("exec", job, "--", "cat", input=data, text=False).stdout

    assert hashlib.sha256(echoed).digest() == hashlib.sha256(data).digest()


@pytest.mark.parametrize("redirection", ["<&-", "0>/dev/null", "<&- 2>&-"])
def test_input_that_is_closed_or_as_nohup_leaves_it_is_empty(cluster, redirection):
    job = running(cluster)
    before = ["sh", "-c", f'exec "$@" {redirection}', "sh"]

    result = cluster("exec", job, "--", "sh", "-c", "echo no >&2; wc -c", before=before)

    assert result.stdout == "0\n"
    cluster("run", "--stdin", "-", "cat", before=before, code=125)


def test_a_reader_that_stops_and_starts_again_misses_nothing(cluster):
    job = running(cluster)
    script = "for x in 1 2 3 4 5; do printf $x; sleep 0.02; printf $x >&2; done; touch done"
    with Client(cluster.home) as client, client.job(job).exec(["sh", "-c", script]) as step:
        until((cluster.folder / "done").exists)

        chunks = list(iter(lambda: next(step.output(), None), None))

    assert sorted(b"".join(data for _, data in chunks)) == list(b"1122334455")


def test_a_step_runs_on_the_node_that_is_named(cluster):
    job = running(cluster, "--nodes", 2, "--on", "near", "--on", "far")
    script = "echo $HEADWAY_NODE_RANK $HEADWAY_WORKER $HEADWAY_NODES"
    for node in (0, 1):
        rank, worker, nodes = cluster(
            "exec", job, "--node", node, "--", "sh", "-c", script, input=""
        ).stdout.split()
        assert (rank, worker) == (str(node), nodes.split(",")[node])
    assert "has 2 nodes" in cluster("exec", job, "--node", 2, "--", "true", code=125).stderr


def test_signals_are_passed_on_and_a_hang_up_kills_the_step(cluster):
    job = running(cluster)
    script = "trap 'echo caught' USR1; echo $$; while :; do sleep 0.05; done"
    # `exec` leaves alone what it is started ignoring, as it is if the tests run in the background.
    how = {"stdin": subprocess.PIPE, "before": ["env", "--default-signal"]}
    for number in (signal.SIGINT, signal.SIGHUP):
        caller = cluster.spawn("exec", job, "--", "sh", "-c", script, **how)
        pid = int(caller.stdout.readline())
        caller.send_signal(signal.SIGUSR1)
        assert caller.stdout.readline() == "caught\n"

        caller.send_signal(number)

        assert caller.wait(60) == 128 + number
        until(lambda pid=pid: not alive(pid))
    assert cluster.state(job) == "running"


def test_a_step_ends_with_its_task_and_its_last_words_arrive(cluster):
    job = running(cluster, "--on", "near")
    script = "trap 'echo bye; exit 3' TERM; echo ready; while :; do sleep 0.05; done"
    with Client(cluster.home) as client, client.job(job).exec(["sh", "-c", script]) as step:
        assert next(step.output()) == ("stdout", b"ready\n")

        cluster.release()
        cluster("wait", job)

        assert "bye\n" in text_of(step)
        assert step.wait() == 3
        with pytest.raises(RefusedError, match="has ended"):
            client.job(job).exec(["true"])


def test_a_step_counts_against_the_tasks_memory(cluster):
    job = running(cluster, "--memory", "100M")
    hog = "import time; held = b'x' * (300 << 20); time.sleep(100)"

    assert cluster("exec", job, "--", PYTHON, "-c", hog, input="", code=None).returncode > 128

    cluster("wait", job, code=1)
    assert cluster.tasks(job)[0]["failure"] == "memory"


def test_what_a_step_leaves_running_is_killed_and_the_task_goes_on(cluster):
    job = running(cluster)

    pid = int(cluster("exec", job, "--", "sh", "-c", "sleep 600 & echo $!", input="").stdout)

    until(lambda: not alive(pid))
    assert cluster.state(job) == "running"


def test_a_clean_environment_keeps_only_where_the_task_runs(cluster):
    job = running(cluster, "--env", "COLOUR=red")
    with Client(cluster.home) as client:
        step = client.job(job).exec(["/usr/bin/env"], env={"A": "1"}, clean_env=True, cwd="..")
        env = dict(line.split("=", 1) for line in text_of(step).splitlines())
    assert (env["A"], env["HEADWAY_JOB_ID"], env["CUDA_VISIBLE_DEVICES"]) == ("1", str(job), "")
    assert "COLOUR" not in env
    assert os.path.samefile(env["PWD"], cluster.folder.parent)


def test_refusals_name_their_cause(cluster):
    waiting = cluster.submit("--not-before", "+1h", "true")
    sweep = running(cluster, "--array", "4-5")

    def refusal(*arguments):
        return cluster("exec", *arguments, code=125).stderr

    assert "is waiting" in refusal(waiting, "--", "true")
    assert f"as in {sweep}.4" in refusal(sweep, "--", "true")
    until(lambda: cluster.tasks(sweep)[0]["state"] == "running")
    assert "Cannot run 'no-such'" in refusal(f"{sweep}.4", "--", "no-such")
    assert "Cannot enter" in refusal(f"{sweep}.4", "--cwd", "nowhere", "--", "true")
    assert "no command" in refusal(f"{sweep}.4")
    cluster("pause", sweep)
    until(lambda: cluster.tasks(sweep)[0]["state"] == "paused")
    assert "is paused" in refusal(f"{sweep}.4", "--", "true")
    with Client(cluster.home) as client:
        with pytest.raises(BadInputError, match="NUL"):
            client.job(sweep).exec(["a\0"], 4)
        with pytest.raises(RefusedError, match="not in its attempt 2"):
            client.job(sweep).exec(["true"], 4, attempt=2)


def test_only_the_owner_may_enter_a_task_and_not_even_the_administrator(cluster):
    ada, bob = cluster.user("ada"), cluster.user("bob")
    job = running(ada)

    assert ada("exec", job, "--", "echo", "mine", input="").stdout == "mine\n"
    for other in (bob, cluster):
        assert "Only they may enter" in other("exec", job, "--", "true", code=125).stderr
        assert "Only they may enter" in other("forward", job, 8888, code=3).stderr

    with Client(ada.home) as hers, Client(bob.home) as his:
        step = hers.job(job).exec(["cat"])
        own = his.job(running(bob))
        own.close_step(step.id)
        with pytest.raises(RefusedError):
            his.job(job).close_step(step.id)
        step.write(b"still here")
        step.close_stdin()
        assert text_of(step) == "still here"


def test_a_step_loses_and_repeats_nothing_when_the_server_and_the_worker_restart(cluster):
    job = running(cluster, "--on", "near")
    with Client(cluster.home) as client, client.job(job).exec(["cat"]) as step:
        step.write(b"one\n")
        cluster("server", "restart")
        step.write(b"two\n")
        kill(cluster.workers["near"]["pid"])
        step.write(b"three\n")
        step.close_stdin()

        assert (text_of(step), step.wait()) == ("one\ntwo\nthree\n", 0)
    until(lambda: {x["state"] for x in cluster.workers.values()} == {"ready"})


def test_a_step_whose_deputy_dies_is_an_error_and_no_success(cluster):
    job = running(cluster, "--on", "far", "--no-rerun")
    caller = cluster.spawn("exec", job, "--", "sh", "-c", "echo $PPID; cat", stdin=subprocess.PIPE)

    kill(int(caller.stdout.readline()))

    assert caller.wait(120) == 125
    assert "lost" in caller.stderr.read()
