"""Pilots on a real Dask cluster: a user's own, and those that Headway makes of a class."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import psutil
import pytest

from headway.model.certificates import certify
from tests.end_to_end import sites
from tests.end_to_end.driver import UNTIL_RELEASED, alive, kill, until

NOTE_AND_WAIT = f"echo $$ >> pids; {UNTIL_RELEASED}"
USERS_PYTHON = Path(sys.prefix, "integrations/bin/python")
"""It has Dask and dask-jobqueue, and no Headway."""

LOCAL = {"cluster": "distributed.LocalCluster", "cluster_args": {"host": "127.0.0.1"}}
ON_SLURM = {
    "cores": 2,
    "memory": "2GiB",
    "walltime": "00:10:00",
    "queue": "main",
    "scheduler_options": {"host": "127.0.0.1"},
    "worker_extra_args": ["--host", "127.0.0.1"],
}

USERS_CLUSTER = """
import json, sys
from distributed import Client, LocalCluster, Security

if __name__ == "__main__":
    roles = ("client", "scheduler", "worker")
    files = {f"tls_{x}_{y}": f"{y}.pem" for x in roles for y in ("cert", "key")}
    cluster = LocalCluster(
        host="127.0.0.1", n_workers=2, threads_per_worker=2, memory_limit="1GiB",
        security=Security(tls_ca_file="cert.pem", **files), silence_logs=False,
        dashboard_address="127.0.0.1:0", env={"CUDA_VISIBLE_DEVICES": "0,1"},
        scheduler_kwargs={"scheduler_file": "scheduler.json"},
    )
    with cluster, Client(cluster) as client:
        for line in sys.stdin:
            print(json.dumps(eval(line), default=str), flush=True)
"""


class UsersCluster:
    """A LocalCluster with TLS, in a process that evaluates what the user types."""

    def __init__(self, folder):
        self.folder = folder
        keys = certify("The user's cluster")
        (folder / "cert.pem").write_text(keys.certificate)
        (folder / "key.pem").write_text(keys.key)
        (folder / "cluster.py").write_text(USERS_CLUSTER)
        self.tls = {"tls_ca_file": "cert.pem", "tls_cert": "cert.pem", "tls_key": "key.pem"}
        with (folder / "dask.log").open("w") as log:
            self.process = subprocess.Popen(
                [USERS_PYTHON, "cluster.py"],
                cwd=folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self.address = self("cluster.scheduler_address")

    def __call__(self, expression):
        print(expression, file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    @property
    def tasks(self):
        return self("sorted(cluster.scheduler.tasks)")


class Dask(sites.Site):
    @property
    def terms(self):
        return {"kind": "dask", "python": USERS_PYTHON, "poll": "1s"}

    def admit(self, borrower):
        self.pilots = str(borrower.home / "pilots")

    def processes(self):
        """The helpers, and the processes of the clusters that they have made."""
        everything = psutil.process_iter(["cwd", "cmdline"])
        return [x for x in everything if (x.info["cwd"] or "").startswith(self.pilots)]

    def helper(self):
        (pid,) = (x.pid for x in self.processes() if x.info["cmdline"][-1].endswith("launch.py"))
        return pid

    def jobs(self):
        return self.run("squeue", "--noheader", "--format=%i").split() if self.env else []

    def queue(self):
        until(lambda: not (self.processes() or self.jobs()))
        return []


def apply(lab, **terms):
    return lab.apply(**{"cpus": None, "memory": None} | terms)


def around(task):
    """The Dask worker that a task runs under, and all the processes of its pilot."""
    parents = psutil.Process(task).parents()
    leader = next(x for x in parents if "3<&-" in " ".join(x.cmdline()))
    return leader.parent(), [leader, *leader.children(recursive=True)]


def until_dead(processes):
    until(lambda: not any(alive(process.pid) for process in processes))


@pytest.fixture
def lab(tmp_path):
    with Dask(tmp_path, {}).borrower() as borrower:
        yield borrower.open()


@pytest.fixture
def theirs(lab):
    cluster = UsersCluster(lab.folder)
    yield cluster
    cluster.process.communicate("", timeout=60)


@pytest.fixture(scope="module")
def slurm():
    with sites.Slurm.started() as site:
        yield site


@pytest.fixture
def on_slurm(slurm):
    with Dask(slurm.folder, slurm.env).borrower() as borrower:
        yield borrower.open()


def test_pilots_on_a_users_cluster_outlast_crashes_and_leave_it_intact(lab, theirs):
    apply(lab, address=theirs.address, **theirs.tls, max_pilots=3, idle_timeout="1m")
    job = lab.shell(NOTE_AND_WAIT, "--array", "1-5")
    tasks = lab.pids(4)
    (waiting,) = until(lambda: lab.pilots("queued"))

    offers = lab.workers.values()
    assert [(x["cpus"], len(x["gpus"])) for x in offers] == [(2, 1), (2, 1)]
    assert all(1 << 29 < x["memory"] < 1 << 30 for x in offers)
    reason = "It waits for a Dask worker that runs nothing."
    until(lambda: [pilot["reason"] for pilot in lab.pilots("queued")] == [reason])
    assert theirs("client.gather(client.map(abs, [-1, -2, -3, -4, -5]))") == [1, 2, 3, 4, 5]

    dask_worker, processes = around(tasks[0])
    secret = json.loads(Path(processes[0].cwd(), "ticket").read_text())["key"].split("\n")[1]
    in_sight = theirs("[(x.run_spec, x.annotations) for x in cluster.scheduler.tasks.values()]")
    in_sight += [x.info for x in psutil.process_iter(["cmdline", "environ"])]
    in_sight += [x.read_text() for x in (lab.folder / "dask.log", *lab.home.glob("pilots/*.log"))]
    assert secret not in str(in_sight)

    lab("pilot", "cancel", waiting["id"])
    lab("cancel", f"{job}.5")
    tags = [pilot["batch_id"] for pilot in lab.pilots("running")]
    kill(lab.server_pid)
    kill(lab.site.helper())
    until(lambda: theirs.tasks == [])
    until(lambda: len(lab.pilots("running")) == 2 and theirs.tasks == tags)
    assert all(map(alive, tasks))

    kill(dask_worker.pid)
    until_dead(processes)
    again = lab.pids(6)[4:]
    assert tags[0] not in theirs.tasks or tags[1] not in theirs.tasks
    remaining = [x for task in again for x in around(task)[1]]

    lab("site", "remove", "campus")
    until_dead(remaining)
    until(lambda: theirs.tasks == [])
    claims = "client.run(lambda dask_worker: hasattr(dask_worker, 'headway_claim'))"
    assert [*theirs(claims).values()] == [False, False]


def test_pilots_of_a_cluster_that_has_closed_make_room_for_those_of_the_next(lab, theirs):
    apply(lab, address=theirs.address, **theirs.tls, max_pilots=1)
    job = lab.shell(NOTE_AND_WAIT)
    (task,) = lab.pids(1)
    lab.until_running(job)
    _, processes = around(task)

    theirs("client.close(), cluster.close()")
    until_dead(processes)
    apply(lab, **LOCAL, max_pilots=1)
    lab.release()
    lab("wait", job)

    assert len(lab.history(job)) == 2
    lab.until_all_have_left()


def test_a_cluster_with_another_python_is_refused_and_sent_nothing(lab, theirs):
    theirs("setattr(sys, 'version_info', (3, 9, 0, 'final', 0))")
    apply(lab, address=theirs.address, **theirs.tls)

    assert "scheduler has Python 3.9 and" in lab("site", "check", "campus", code=1).stderr
    assert theirs("cluster.scheduler.n_tasks") == 0


def test_a_cluster_of_a_class_is_private_and_follows_demand(lab):
    apply(lab, **LOCAL, max_pilots=2)
    lasting = lab.shell("echo $$ >> pids; while [ ! -e later ]; do sleep 0.05; done")
    lab.pids(1)
    brief = lab.shell(NOTE_AND_WAIT)
    first, second = lab.pids(2)
    spare, _ = around(second)
    assert [x["cpus"] for x in lab.workers.values()] == [1, 1]

    sockets = psutil.Process(lab.site.helper()).net_connections()
    listening = [x.laddr for x in sockets if x.status == "LISTEN"]
    assert {x.ip for x in listening} == {"127.0.0.1"}
    for address in listening:
        with socket.create_connection(address) as stranger:
            stranger.sendall(b"GET /info/main/logs.html HTTP/1.0\r\n\r\n")
            with suppress(ConnectionResetError):
                answer = stranger.recv(4096)
                assert not answer or answer.startswith((b"HTTP/1.1 404", b"\x15"))  # TLS alert

    kill(lab.server_pid)
    lab.release()
    lab("wait", brief)
    until_dead([spare])
    assert alive(first)

    (lab.folder / "later").touch()
    lab("wait", lasting)
    lab.until_all_have_left()
    assert (lab.history(lasting), lab.history(brief)) == (
        [("campus-1", None)],
        [("campus-2", None)],
    )


def test_jobqueue_through_a_crash_of_the_server_and_the_loss_of_a_pilot(on_slurm):
    lab = on_slurm
    apply(lab, cluster="dask_jobqueue.SLURMCluster", cluster_args=ON_SLURM, max_pilots=1, gpus=1)
    job = lab.shell(NOTE_AND_WAIT, "--array", "1-2", "--time", "5m")
    tasks, (batch_job,) = lab.pids(2), lab.site.jobs()
    (worker,) = lab.workers.values()
    assert (worker["cpus"], worker["gpus"]) == (2, [])  # Its job has asked Slurm for no GPU.
    assert 480 < datetime.fromisoformat(worker["until"]).timestamp() - time.time() < 600

    kill(lab.server_pid)
    until(lambda: lab.pilots("running"))
    assert all(map(alive, tasks))
    assert lab.site.jobs() == [batch_job]

    _, processes = around(tasks[0])
    lab.site.run("scancel", batch_job)
    until_dead(processes)
    lab.pids(4)
    lab.release()
    lab("wait", job)

    assert lab.history(job) == [("campus-1", "lost"), ("campus-2", None)]
    lab.until_all_have_left()


def test_jobqueue_with_a_refusal_a_submit_limit_and_the_queued_job_of_a_killed_helper(on_slurm):
    lab = on_slurm
    terms = {"cluster": "dask_jobqueue.SLURMCluster", "max_pilots": 1, "idle_timeout": "1m"}
    apply(lab, **terms, cluster_args=ON_SLURM | {"queue": "none"})
    assert "invalid partition specified: none" in lab("site", "check", "campus", code=1).stderr

    at_limit = lab.folder / "bin/sbatch"
    at_limit.parent.mkdir()
    at_limit.write_text("#!/bin/sh\necho sbatch: error: QOSMaxSubmitJobPerUserLimit >&2; exit 1")
    at_limit.chmod(0o755)
    apply(lab, **terms, cluster_args=ON_SLURM, env={"PATH": f"{at_limit.parent}:{os.defpath}"})
    lab.submit("true")
    until(lambda: lab.json("site", "list")[0]["state"] == "full")

    apply(lab, **terms, cluster_args=ON_SLURM | {"queue": "closed"})
    until(lambda: lab.pilots("queued"))
    (first,) = until(lab.site.jobs)
    kill(lab.site.helper())
    until(lambda: (jobs := lab.site.jobs()) and first not in jobs)

    lab("server", "stop")
    assert lab.site.jobs() == []


def test_jobqueue_fails_a_pilot_whose_job_will_bring_no_worker(on_slurm):
    lab = on_slurm
    mistakes = {
        "Slurm would never start it (Partition": {"walltime": "02:00:00"},
        "and is FAILED. It said: no module": {"job_script_prologue": ["echo no module", "exit 1"]},
    }
    for words, arguments in mistakes.items():
        apply(lab, cluster="dask_jobqueue.SLURMCluster", cluster_args=ON_SLURM | arguments)
        assert words in lab("site", "check", "campus", code=1).stderr
    lab.until_all_have_left()


def test_a_check_says_what_is_wrong_with_a_cluster(lab):
    mistakes = {
        "Cannot use /no/python: No such file": LOCAL | {"python": "/no/python"},
        "unexpected keyword argument 'shade'": LOCAL
        | {"cluster_args": {"host": "127.0.0.1", "shade": "red"}},
        "No module named 'dask_nothing'": {"cluster": "dask_nothing.Cluster"},
        "takes no security argument": {"cluster": "fractions.Fraction"},
        "unexpected keyword argument 'colour'": {
            "cluster": "dask_jobqueue.SLURMCluster",
            "cluster_args": ON_SLURM | {"colour": "red"},
        },
        "needs TLS files. Set": {"address": "tls://127.0.0.1:1"},
        "absent.json: No such file": {"scheduler_file": "absent.json"},
    }
    for words, terms in mistakes.items():
        apply(lab, **terms)
        assert words in lab("site", "check", "campus", code=1).stderr
