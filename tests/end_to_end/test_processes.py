"""Resources, limits, and the end of every process."""

import os
import re
import subprocess
import time

import psutil
import pytest

from tests.end_to_end.driver import PYTHON, UNTIL_RELEASED, alive, until

pytestmark = pytest.mark.contract

STAY = "echo $$ >> pids; exec sleep 600"
ESCAPES = f"""
    sh -c 'trap "" TERM; {STAY}' &
    (setsid sh -c 'trap "" TERM; {STAY}' &)
    (env -i /usr/bin/setsid /bin/sh -c '{STAY}' > /dev/null 2>&1 &)
"""


def test_cancelling_ends_every_descendant_after_the_grace_time(headway):
    job = headway.shell(f"trap 'echo saved; exit' TERM; {ESCAPES} wait", "--grace", "1s")
    pids = headway.pids(3)

    headway("cancel", job)
    headway("wait", job, code=1)

    assert [pid for pid in pids if alive(pid)] == []
    assert (headway.state(job), headway("logs", job).stdout) == ("cancelled", "saved\n")


def test_what_a_command_leaves_behind_ends_with_it_and_spares_its_neighbour(headway):
    neighbour = headway.shell(
        f"(setsid sh -c 'echo $$ > other; exec sleep 600' &); {UNTIL_RELEASED}"
    )
    (other,) = headway.pids(1, "other")
    script = f"(setsid sh -c '{STAY}' &); until [ -s pids ]; do sleep 0.01; done"

    headway("run", "--shell", script)

    assert (alive(*headway.pids(1)), alive(other)) == (False, True)
    assert headway.state(neighbour) == "running"


def test_work_that_a_script_leaves_in_the_background_is_waited_for(headway):
    work = '(sleep 1.5; sh -c "sleep 1.2; echo $n >> done" &) &'
    job = headway.shell(f"for n in 1 2; do {work} done; (sleep 0.2; exit 3) &")

    after = headway("run", "--after", job, "sort", "done")

    assert after.stdout == "1\n2\n"
    assert headway.tasks(job)[0]["message"] == "In the background, bash failed."


def test_background_work_that_outlasts_the_time_limit_fails_the_task(headway):
    told = headway("run", "--time", "1.5s", "--shell", f"sh -c '{STAY}' &", code=125).stderr

    assert 'Add "wait" to the script' in told
    assert (headway.tasks("last")[0]["failure"], alive(*headway.pids(1))) == ("time", False)


def test_helpers_and_daemons_are_ended_and_named(headway):
    monitor = "while sleep 0.1; do :; done &"

    told = headway("run", "--shell", f"{monitor} sleep 1.2; setsid yes > /dev/null &").stderr

    (task,) = headway.tasks("last")
    assert task["message"] in told
    assert re.search("was ended: .*bash", task["message"])
    assert "yes" in task["message"]


def test_the_time_limit_ends_the_whole_tree(headway):
    job = headway.shell(f"{ESCAPES} wait", "--time", "1h", "--grace", "0.2s")
    headway.pids(3)
    headway.run_out_of_time(job)

    assert "It passed its time limit of 10ms" in headway("wait", job, code=1).stderr

    assert headway.tasks(job)[0]["failure"] == "time"
    assert not any(map(alive, headway.pids(3)))


def test_the_memory_limit_covers_the_whole_tree(headway):
    child = f"{PYTHON} -c \"import time; x = b'x' * (70 << 20); time.sleep(600)\""

    result = headway("run", "--memory", "150M", "--shell", f"{child} & " * 3 + "wait", code=137)

    (task,) = headway.tasks("last")
    assert "It passed its memory limit of 150M" in result.stderr
    assert (task["failure"], task["peak_memory"] > 150 << 20) == ("memory", True)


@pytest.mark.parametrize(("source", "code"), [("file.fileno()", 0), ("-1", 137)])
def test_pages_of_a_file_do_not_count_and_those_of_shared_memory_do(headway, source, code):
    with open(headway.folder / "data", "wb") as file:
        file.truncate(300 << 20)
    program = f"""if 1:
        import mmap, os, time
        file = open("data", "r+b")
        pages = mmap.mmap({source}, 300 << 20)
        os.fork()
        sum(pages[offset] for offset in range(0, len(pages), 4096))
        time.sleep({30 if code else 1})"""
    if code == 0 and b"tmpfs" in subprocess.check_output(["stat", "-fc%T", headway.folder]):
        pytest.skip("the pages of a file on tmpfs cannot be dropped")

    headway("run", "--memory", "100M", "--", PYTHON, "-c", program, code=code)


def test_shared_pages_count_once(headway):
    program = "import os, time; x = b'x' * (100 << 20); os.fork(); os.fork(); time.sleep(1)"

    headway("run", "--memory", "200M", "--", PYTHON, "-c", program)

    assert 100 << 20 < headway.tasks("last")[0]["peak_memory"] < 200 << 20


@pytest.mark.parametrize(
    ("needs", "held"),
    [(["--gpus", 1], "$CUDA_VISIBLE_DEVICES"), (["--resource", "licence=1"], "l")],
)
def test_no_two_tasks_hold_the_same_thing(headway, needs, held):
    script = f"mkdir held-{held} && sleep 0.05 && rmdir held-{held} && echo {held}"

    result = headway("run", "--array", "1-12", *needs, "--shell", script)

    assert set(result.stdout.split()) == ({"l"} if held == "l" else {"0", "1"})


def test_pause_stops_the_tree_and_lends_its_cpus(headway):
    job = headway.shell(f"setsid sh -c 'echo $$ > pids; {UNTIL_RELEASED}' & wait", "--cpus", 2)
    child = psutil.Process(*headway.pids(1))

    headway("pause", job)
    until(lambda: headway.state(job) == "paused")
    assert headway("run", "--cpus", 2, "echo", "lent").stdout == "lent\n"
    # A shell that is stopped between vfork and exec shows as waiting on its stopped child.
    assert psutil.STATUS_STOPPED in {p.status() for p in (child, *child.children())}
    headway("resume", job)
    headway.release()

    headway("wait", job)
    assert headway.tasks(job)[0]["attempts"] == 1


def test_why_explains_a_wait_and_update_reorders_the_queue(headway):
    busy = headway.shell(UNTIL_RELEASED, "--cpus", 2)
    first, second = (headway.shell(f"echo {name} >> order", "--cpus", 2) for name in "ab")
    why = headway.json("why", second)
    assert f"held by job {busy}. Ahead of it in the queue: job {first}." in why["reason"]

    headway("update", second, "--priority", 1)
    headway.release()
    headway("wait", first, second)

    assert headway.lines("order") == ["b", "a"]


def test_a_worker_offers_only_what_it_is_allowed(fresh):
    one_cpu = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    fresh("server", "start", before=one_cpu, env={"CUDA_VISIBLE_DEVICES": "GPU-none,1"})
    (worker,) = fresh.json("server", "status")["workers"]

    assert worker["cpus"] == 1
    assert worker["gpus"] in ([], ["GPU-none", "1"]), "none where a driver says that it is no GPU"


@pytest.mark.parametrize(
    ("engine", "megabytes"), [("local", 30), pytest.param("dask", 60, marks=pytest.mark.slow)]
)
def test_a_gigabyte_of_output_leaves_the_server_flat(lab, engine, megabytes):
    lab.home.mkdir()
    (lab.home / "config.toml").write_text('[logs]\nmax_size = "2G"\n')
    if engine == "dask":
        lab.open().join("a")
    lab("run", "true")
    server = psutil.Process(lab.server_pid)
    size, before = 0, server.memory_info().rss
    lab("submit", "--wait", "head", "-c", "1G", "/dev/zero")

    reader, peak = lab.spawn("logs", "last", text=False), before
    while piece := reader.stdout.read(8 << 20):
        size, peak = size + len(piece), max(peak, server.memory_info().rss)

    assert size == 1 << 30
    assert peak - before < megabytes << 20
    lab("prune", "--older-than", "0s")


def test_a_signal_that_comes_twice_as_from_timeout_still_cancels_a_run(headway):
    run = headway.spawn("run", "--shell", "echo $$ > pids; sleep 600")
    headway.pids(1)

    echoes_end = time.monotonic() + 0.1
    while time.monotonic() < echoes_end:
        run.terminate()
        time.sleep(0.001)

    assert (run.wait(), headway.state("last")) == (143, "cancelled")
