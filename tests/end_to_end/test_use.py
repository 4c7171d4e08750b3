"""What tasks use, with real processes and a stand-in for NVML."""

import socket
import subprocess
from http.client import HTTPConnection
from subprocess import PIPE

import pytest

from tests.end_to_end.driver import PYTHON, UNTIL_RELEASED, alive, until
from tests.stand_ins.nvml import G, Process

MB = 1 << 20
WORK = """
import os, subprocess, sys, time
held = b"x" * (50 << 20)
spin = "import time\\nwhile time.process_time() < 0.1: pass"
while not os.path.exists("release"):
    subprocess.run([sys.executable, "-S", "-c", spin])
"""


DELAYS_OPENING = """
import fcntl, signal, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])
fcntl.fcntl(file := open("program"), fcntl.F_SETLEASE, fcntl.F_WRLCK)
print(flush=True)
signal.sigwait([signal.SIGIO])
time.sleep(1.5)
"""
"""Whoever opens `program` waits until this has exited, as on a slow file server."""


def scrape(headway):
    connection = HTTPConnection("localhost")
    with socket.socket(socket.AF_UNIX) as connection.sock:
        connection.sock.connect(str(headway.home / "server.sock"))
        connection.request("GET", "/api/v1/metrics")
        return connection.getresponse().read().decode()


def test_a_task_that_is_slow_to_start_is_held_to_its_memory(headway):
    gate = headway.shell("until [ -e open ]; do sleep 0.05; done")
    (headway.folder / "program").write_text(f"#!{PYTHON}{WORK}")
    (headway.folder / "program").chmod(0o755)
    job = headway.submit("--after", gate, "--memory", "20M", "./program")
    delayer = subprocess.Popen([PYTHON, "-c", DELAYS_OPENING], cwd=headway.folder, stdout=PIPE)
    with delayer:
        delayer.stdout.readline()
        (headway.folder / "open").touch()

    headway("wait", job, "--timeout", "30s", code=1)
    assert headway.tasks(job)[0]["failure"] == "memory"


@pytest.mark.contract
def test_a_task_shows_what_it_and_its_children_use_while_it_runs_and_afterwards(headway):
    job = headway.submit(PYTHON, "-c", WORK)

    def now():
        return headway.tasks(job)[0]["use"]["now"]

    until(lambda: (now()["cpus"] or 0) > 0.1 and now()["memory"] > 50 * MB)
    assert headway.json("worker", "list")["workers"][0]["use"]["memory"] > 50 * MB
    assert "% now, " in headway("show", job).stdout
    headway("pause", job)
    until(lambda: now()["cpus"] == 0)
    assert now()["memory"] > 50 * MB
    headway("resume", job)
    headway.release()
    headway("wait", job)

    use = headway.json("show", job)["use"]
    assert use["now"] == dict.fromkeys(["cpus", "memory", "gpus", "gpu_memory"])
    assert 0 < use["mean"]["cpus"] <= use["peak"]["cpus"] < 1.5
    assert 0 < use["mean"]["memory"] <= use["peak"]["memory"]
    assert use["peak"]["memory"] == headway.tasks(job)[0]["peak_memory"] > 50 * MB
    assert (use["mean"]["gpus"], use["peak"]["gpu_memory"]) == (None, None)


def test_tasks_that_share_a_gpu_are_told_apart_and_only_one_that_is_over_is_ended(fresh, nvml):
    fresh.env |= nvml.env
    fresh("server", "start", "--cpus", 4, "--name", "w")

    def start(name, share):
        job = fresh.shell(f"echo $$ > {name}; {UNTIL_RELEASED}", "--gpus", share)
        return job, *fresh.pids(1, name)

    def gpu_use(job, when):
        use = fresh.tasks(job)[0]["use"][when]
        return use["gpus"], use["gpu_memory"]

    first, first_pid = start("first", 0.25)
    second, second_pid = start("second", 0.5)
    neighbour = Process(second_pid, 20 * G, busy=60)
    nvml.gpu(0, Process(first_pid, 8 * G, busy=30), neighbour, Process(0, 11 * G))
    until(lambda: (gpu_use(first, "now"), gpu_use(second, "now")) == ((0.3, 8 * G), (0.6, 20 * G)))

    gpu, _ = fresh.json("worker", "list")["workers"][0]["gpus"]
    assert (gpu["free"], gpu["busy"], gpu["memory_used"]) == (0.25, 0.9, 39 * G)
    assert [(x["name"], x["share"]) for x in gpu["holders"]] == [("job 1", 0.25), ("job 2", 0.5)]
    assert "0.25 of GPU 0, which is 10G" in fresh("show", first).stdout
    assert "0.5 of 0" in fresh("tasks", second).stdout

    metrics = scrape(fresh)
    assert 'headway_gpu_busy_ratio{gpu="0",worker="w"} 0.9' in metrics
    assert "headway_gpu_used_seconds_total{user=" in metrics

    # Idle, since the stand-in goes on listing it once the second task is alone on the GPU.
    nvml.gpu(0, Process(first_pid, 12 * G), neighbour)
    fresh("wait", first, code=1)
    (task,) = fresh.tasks(first)
    assert (task["failure"], gpu_use(first, "peak")) == ("memory", (0.3, 12 * G))
    assert "It passed its part of GPU 0, which is 10G, with 12G in use" in task["message"]
    assert alive(second_pid)

    fresh("worker", "restart", "w")
    nvml.gpu(0, Process(second_pid, 39 * G, busy=50))
    until(lambda: "It is over its part" in fresh("show", second).stdout)
    fresh("update", second, "--gpu-memory", "39G")
    assert "0.975 of GPU 0, which is 39G" in fresh("show", second).stdout
    fresh.release()
    fresh("wait", second)
    assert gpu_use(second, "peak") == (0.6, 39 * G)
    (usage,) = fresh.json("usage")["users"]
    assert usage["measured_gpu_seconds"] == usage["gpu_seconds"] > 0
    assert usage["used_gpu_seconds"] > 0
