"""A task with `api_access` reaches its server as its owner, and no further than it must.

Most tests have a task write down its environment, and then call the server with that.
"""

import json
import os
import re
import signal
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import psutil
import pytest

from headway import Client, RefusedError
from tests.end_to_end.driver import PYTHON, Headway, kill, until
from tests.end_to_end.lab import Lab
from tests.end_to_end.test_users import OPEN, ROUTES, request

NOTE_AND_WAIT = """
import json, os, sys, time
with open(f"{sys.argv[1]}.{os.getpid()}", "w") as file:
    json.dump(dict(os.environ), file)
os.rename(file.name, sys.argv[1])
time.sleep(600)
"""
WITH_SLURMS_COMMANDS = """#!/bin/bash -e
[ "$HEADWAY_ATTEMPT" = 1 ] || exec echo again
id=$SLURM_JOB_ID
unset "${!SLURM_@}"
export SLURM_JOB_ID=$id HEADWAY_HOME=$PWD/not-shared
squeue --noheader --me --jobs=$id --format=%T
srun printenv HEADWAY_WORKER
sbatch --quiet --wait --output=/dev/null --wrap=true && echo submitted || echo refused
scontrol requeue $id
exec sleep 600
"""
TOKEN_FILE = "HEADWAY_JOB_TOKEN_FILE"
NOT_ALLOWED = "A job's token does not allow that"
_numbers = count()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    site = Lab(folder / "home", folder).open("--cpus", 4, "--name", "own")
    site.join("far", options=["--cpus", 4])
    site.alice = site.user("alice")
    yield site
    site.close()


@contextmanager
def task(user, on, **options):
    """Run a job of a user's, and yield a command line with its task's environment."""
    note = user.folder / f"env-{next(_numbers)}"
    with Client(user.home) as client:
        command = [PYTHON, "-c", NOTE_AND_WAIT, note]
        job = client.submit(
            command, on=on, cwd=user.folder, api_access=True, clean_env=True, **options
        )
        until(lambda: note.exists() and job.show().state == "running")
        inside = Headway(user.home, user.folder)
        inside.env, inside.job = json.loads(note.read_text()), job
        try:
            yield inside
        finally:
            with suppress(RefusedError):  # Its owner may have been removed.
                if not job.show().state.finished:
                    job.cancel()


def without_login(inside):
    """As on a machine that does not share the owner's state folder."""
    inside.home = inside.folder / "not-shared"
    inside.env["HEADWAY_HOME"] = str(inside.home)
    return inside


def token_of(inside):
    return Path(inside.env[TOKEN_FILE]).read_text()


def output_of(job, *argv, **where):
    with job.exec(argv, **where) as step:
        return b"".join(data for _, data in step.output()).decode()


def job_as_its_task_sees_it(monkeypatch, job, **where):
    """A handle on a job that has only the token of one of its nodes."""
    with monkeypatch.context() as patch:
        for name in (TOKEN_FILE, "HEADWAY_SERVER_URL"):
            patch.setenv(name, output_of(job, "printenv", name, **where).strip())
        patch.setenv("HEADWAY_HOME", "/nonexistent")
        return Client().job(job.id)


@pytest.mark.parametrize("worker", ["own", "far"])
@pytest.mark.parametrize("owner", ["administrator", "alice"])
def test_with_its_owners_login_a_task_may_do_all_that_they_may(site, owner, worker):
    user = site.alice if owner == "alice" else site
    name = user.json("server", "status")["user"]

    with task(user, worker) as inside:
        child = inside.submit("--wait", "env")

        assert inside.json("show", child)["user"] == name
        assert TOKEN_FILE not in inside("logs", child).stdout
        inside("cluster", "tickets", code=3 if owner == "alice" else 0)


def test_a_members_task_is_not_the_administrator_whose_account_it_runs_under(site):
    admins = site.submit("--not-before", "+1h", "true")
    for worker in ("own", "far"):
        with task(site.alice, worker) as inside:
            inside.env["HEADWAY_HOME"] = str(site.home)

            assert inside.json("server", "status")["user"] == "alice"
            inside("cancel", admins, code=3)
            inside("cluster", "tickets", code=3)


def test_on_the_servers_own_worker_the_token_alone_serves_for_the_owners_jobs(site):
    with task(site.alice, "own") as inside:
        child = without_login(inside).submit("--not-before", "+1h", "true")
        inside("cancel", child)

        assert site.json("show", child)["user"] == "alice"
        assert NOT_ALLOWED in inside("user", "token", "alice", code=3).stderr


def test_on_a_worker_that_joined_the_token_alone_reads_and_ends_only_its_own_job(site):
    other = site.submit("--not-before", "+1h", "true")
    with task(site, "far") as inside:
        own = without_login(inside).job.id

        assert other in [job["id"] for job in inside.json("jobs")]
        for refused in (["submit", "true"], ["cancel", other], ["logs", own], ["pause", own]):
            assert NOT_ALLOWED in inside(*refused, code=3).stderr
        inside("cluster", "tickets", code=3)
        token, copy = token_of(inside), site.folder / "copied-token"
        with_copy = {"code": 3, "env": {TOKEN_FILE: str(copy)}}
        copy.write_text(token.replace(f"_{own}.", f"_{other}."))
        assert "is not valid" in inside("cancel", other, **with_copy).stderr

        inside("cancel", own)
        site("wait", own, code=None)

        copy.write_text(token)
        assert "no longer runs" in inside("jobs", **with_copy).stderr
        assert not inside.home.exists()


def test_there_every_other_route_is_closed_to_it_but_those_that_any_user_may_read(site):
    other = site.submit("--not-before", "+1h", "true")
    with task(site, "far") as inside:
        url, headers = inside.env["HEADWAY_SERVER_URL"], {"Headway-Job-Token": token_of(inside)}
        site("book", "--from", "+1h", "--for", "1h")
        for route, (who, body) in ROUTES.items():
            reads = who == OPEN and (route.startswith("GET") or route == "POST /wait")
            reads = reads and route != "GET /notify"  # An address is its user's secret.
            is_for_its_job = re.search("{job}/(steps|signal|requeue|cancel|calls)", route)
            for job in [other] if is_for_its_job else [other, inside.job.id]:
                status, _ = request(url, route, headers, body, job)

                assert status in ((200, 404) if reads else (403,)), route


def test_there_it_starts_steps_only_in_the_tasks_that_its_worker_has_a_part_in(site, monkeypatch):
    with task(site, None, nodes=2) as gang, task(site, None, array="1-2", cpus=3) as sweep:
        until(lambda: {x.state for x in (*gang.job.tasks(), *sweep.job.tasks())} == {"running"})
        far, own = sorted(sweep.job.tasks(), key=lambda each: each.worker)
        rank = gang.env["HEADWAY_NODES"].split(",").index("far")
        gangs = job_as_its_task_sees_it(monkeypatch, gang.job, node=rank)
        sweeps = job_as_its_task_sees_it(monkeypatch, sweep.job, index=far.index)

        assert output_of(gangs, "printenv", "HEADWAY_WORKER", node=1 - rank) == "own\n"
        assert output_of(sweeps, "printenv", "HEADWAY_WORKER", index=far.index) == "far\n"
        with pytest.raises(RefusedError, match=NOT_ALLOWED):
            sweeps.exec(["true"], own.index)
        owners = sweep.job.exec(["cat"], own.index)
        with owners, pytest.raises(RefusedError, match=NOT_ALLOWED):
            sweeps._transport.exchange("DELETE", owners._path)

        sweeps.signal(signal.SIGWINCH)
        sweeps.requeue(far.index)
        until(lambda: len(site.history(sweep.job.id, far.index)) == 2)


def test_the_token_outlasts_the_server_and_is_neither_stored_nor_shown(site):
    with task(site, "far") as inside:
        secret = token_of(without_login(inside)).split(".")[1]
        kill(site.server_pid)
        asking = inside.spawn("show", inside.job.id, "--json")
        site("jobs")

        shown = asking.communicate()[0]

        assert json.loads(shown)["state"] == "running"
        assert secret not in shown
        for path in filter(Path.is_file, site.home.rglob("*")):
            with suppress(FileNotFoundError):  # The new server is at work in this folder.
                assert secret.encode() not in path.read_bytes(), path


def test_the_token_is_in_no_environment_but_in_a_private_file_that_goes_with_its_task(site):
    with task(site, None, nodes=2, first_node_only=True) as inside:
        paths = [output_of(inside.job, "printenv", TOKEN_FILE, node=x).strip() for x in (0, 1)]
        printed = [str(inside.env), *(output_of(inside.job, "env", node=x) for x in (0, 1))]

        assert "hwj_" not in "".join(printed)
        assert [os.stat(path).st_mode & 0o777 for path in paths] == [0o600, 0o600]
    until(lambda: not any(map(os.path.exists, paths)))


def test_a_removed_users_task_loses_its_access(site):
    with task(site.user("bob"), "far") as inside:
        site("user", "remove", "bob")

        assert "no longer a user" in inside("jobs", code=3).stderr
        site("cancel", inside.job.id)


def test_without_a_cluster_a_task_finds_its_server_and_brings_it_back(fresh):
    with task(fresh, None) as inside:
        without_login(inside)
        kill(fresh.server_pid)

        assert inside.state(inside.job.id) == "running"
        assert not inside.home.exists()
        assert TOKEN_FILE not in psutil.Process(fresh.server_pid).environ()


def test_any_other_task_starts_no_second_server(site):
    elsewhere = site.folder / "elsewhere"
    line = ["run", "--on", "far", "--env", f"HEADWAY_HOME={elsewhere}", site.command, "jobs"]

    assert "starts none by itself" in site(*line, code=4).stderr
    assert not elsewhere.exists()


@pytest.mark.parametrize(("worker", "submits"), [("own", "submitted"), ("far", "refused")])
def test_slurms_commands_need_only_the_token_and_the_jobs_id(site, worker, submits):
    log = site.folder / f"{worker}.out"
    env = {"XDG_DATA_HOME": str(site.folder / "data")}
    options = ["--export=XDG_DATA_HOME", f"--nodelist={worker}", f"--output={log}"]
    options += ["--error=/dev/null", "--open-mode=append", "--wait"]

    site.alice("slurm", "sbatch", *options, input=WITH_SLURMS_COMMANDS, env=env)

    assert log.read_text().split() == ["RUNNING", worker, submits, "again"]
