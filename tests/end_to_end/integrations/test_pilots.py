"""Pilots on a real Slurm, a real HTCondor and a real SSH server."""

import json
import os
import shutil
import signal
import socket
import time
from datetime import datetime

import psutil
import pytest

from headway import Client
from tests.end_to_end.driver import UNTIL_RELEASED, kill, until
from tests.end_to_end.lab import with_mounts
from tests.stand_ins.credentials import proxy

HERE = ("--host", "127.0.0.1")
ON_EACH = pytest.mark.parametrize("kind", ["slurm", "htcondor", "ssh"])
NOTE_AND_WAIT = f"echo $$ >> pids; {UNTIL_RELEASED}"


@pytest.fixture
def kind():
    return "slurm"


@pytest.fixture
def lab(request, kind):
    with request.getfixturevalue(kind).borrower() as borrower:
        yield borrower


def stand_in_for(lab, program, script):
    """Put a script before one of the site's commands. It reaches the real one as "$REAL"."""
    (path := lab.folder / "bin" / program).parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\nREAL=/usr/bin/{program} HERE={lab.folder}\n{script}\n")
    path.chmod(0o755)
    lab.env["PATH"] = f"{path.parent}:{lab.env['PATH']}"


@ON_EACH
def test_two_users_sweeps_run_under_their_own_credentials_and_the_pilots_leave(lab):
    credentials = [{"name": f"key{n}", **lab.site.credential(n, lab.folder)} for n in (1, 2)]
    setup = f"({lab.site.whoami}) > {lab.folder}/who.$$"
    lab.apply(
        *HERE, credential_policy="per-user", credentials=credentials, max_pilots=2, setup=setup
    )
    assert (lab.workers, lab.pilots()) == ({}, [])
    users = {name: lab.user(name) for name in ("ann", "bob")}

    # One of a task's ancestors is the process that ran the set-up.
    climb = "p=$$; until [ -e who.$p ]; do p=$(cut -d' ' -f4 /proc/$p/stat) || exit; done"
    script = f"{climb}; echo $HEADWAY_WORKER $(cat who.$p)"
    jobs = {name: user.shell(script, "--array", "1-6") for name, user in users.items()}
    lab("wait", *jobs.values())
    lab.until_all_have_left()

    pilots, keys = {x["worker"]: x for x in lab.pilots("ended")}, set()
    for name, job in jobs.items():
        said = [line.split() for line in lab("logs", job).stdout.splitlines()]
        assert len(said) == 6
        assert {(pilots[x]["user"], pilots[x]["credential"]) for x, _ in said} == {
            (name, said[0][1])
        }
        keys |= {key for _, key in said}
    assert keys == {"key1", "key2"}
    assert "It was idle for 2s." in {pilot["reason"] for pilot in pilots.values()}
    assert not list(lab.home.glob("pilots/*"))


@ON_EACH
def test_a_pilot_offers_its_grant_and_cancelling_it_loses_no_task(lab, kind):
    lab.apply(*HERE, cpus=2, memory="1G", gpus=int(kind != "ssh"), lifetime="10m", max_pilots=1)
    job = lab.shell(NOTE_AND_WAIT, "--array", "1-2", "--time", "5m")
    tasks, (pilot,) = lab.pids(2), lab.pilots("running")
    worker = lab.workers[pilot["worker"]]
    assert (worker["cpus"], worker["memory"], len(worker["gpus"])) == (2, 1 << 30, kind != "ssh")
    assert 500 < datetime.fromisoformat(worker["until"]).timestamp() - time.time() < 600

    if kind == "ssh":  # Where cgroups end a job, one of its tasks may get the signal first.
        os.kill(tasks[0], signal.SIGTERM)
    lab.site.cancel(pilot)
    lab.pids(4)
    lab.release()
    lab("wait", job)

    for index in (1, 2):
        assert lab.history(job, index) == [("campus-1", "lost"), ("campus-2", None)]
    lab("site", "remove", "campus")
    assert (lab.site.queue(), lab.json("site", "list")) == ([], [])


@ON_EACH
def test_a_check_reports_each_step_or_what_the_pilot_said(lab):
    lab.apply(*HERE, setup=["true", "echo no such module >&2; (exit 7)"])
    failed = lab("site", "check", "campus", code=1).stderr
    lab.apply()
    steps = lab("site", "check", "campus").stdout

    assert "no such module. Line 2 of setup failed with status 7." in failed
    for step in ("Its files are in", "knows it as", "joined as campus-2", f"shares {lab.folder}"):
        assert step in steps


def test_a_batch_systems_refusal_is_quoted_and_backed_off_from(lab):
    lab.apply(*HERE, submit_args=["--partition=none"])
    assert "invalid partition specified: none" in lab("site", "check", "campus", code=1).stderr

    job = lab.submit("true")
    until(lambda: "campus is backing off. sbatch failed" in lab.json("why", job)["reason"])
    lab.apply(cpus=64)
    until(lambda: "never start it (PartitionConfig)" in lab("site", "list").stdout)
    lab.apply(submit_args=["--partition=closed"])
    until(lambda: "queued. Slurm says PENDING (PartitionDown)" in lab.json("why", job)["reason"])

    kill(lab.server_pid)
    lab("server", "stop")
    assert lab.site.queue() == []


@pytest.mark.parametrize("kind", ["ssh"])
def test_a_wrong_key_a_host_that_is_down_and_a_key_that_is_lost(lab):
    lab.apply(*HERE, credentials=[{"name": "wrong", "ssh_key": lab.site.folder / "host_key"}])
    assert "Permission denied (publickey)" in lab("site", "check", "campus", code=1).stderr

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = f"ssh://127.0.0.1:{closed.getsockname()[1]}"
        key = shutil.copy(lab.site.folder / "key1", lab.folder)
        keys = [{"name": "a", "ssh_key": key}, {"name": "b", **lab.site.credential(2, None)}]
        lab.apply(hosts=[down, "site"], credentials=keys)
        lab("run", "rm", key)
        lab.until_all_have_left()

    first, *_ = lab.pilots("failed")[1:]
    assert "Connection refused" in first["reason"]
    assert not [*lab.site.folder.glob("home/.headway-pilots/*")]


def test_slurm_through_a_login_node_with_odd_text_and_no_secret_in_sight(lab, ssh):
    odd = lab.folder / 'it\'s %j $(touch hit); `touch hit` "x"'
    odd.mkdir()
    (odd / "proxy").write_bytes(proxy(time.time() + 86_400))
    login = {key: ssh.terms[key] for key in ("ssh_args", "credentials")}
    login["credentials"][0]["x509_proxy"] = odd / "proxy"
    places = {"folder": odd, "workdir": odd, "roots": {"data": odd}}
    conf = {"SLURM_CONF": lab.env.pop("SLURM_CONF")}
    lab.apply(*HERE, login="site", env=conf, submit_args=[f"--comment={odd}"], **login, **places)

    script = f'cmp "$X509_USER_PROXY" "$HEADWAY_ROOT_DATA/proxy" && {{ {NOTE_AND_WAIT}; }}'
    job = lab.shell(script)
    lab.pids(1)
    (script,) = odd.glob("*/pilot.sh")
    ticket = json.loads(script.with_name("ticket").read_text())
    (listed,) = (each for each in lab.json("cluster", "tickets") if each["pilot"])
    in_sight = script.read_text() + str([x.info for x in psutil.process_iter(["cmdline"])])
    assert lab.site.run("squeue", "--noheader", "--format=%k") == f"{odd}\n"
    assert script.with_name("ticket").stat().st_mode & 0o077 == 0
    lab.release()
    lab("wait", job)
    lab.until_all_have_left()

    assert ticket["key"].split("\n")[1] not in in_sight
    assert (listed["id"], listed["pilot"], len(listed["workers"])) == (ticket["id"], 1, 1)
    assert not [each for each in lab.json("cluster", "tickets") if each["pilot"]]
    assert [path.name for path in odd.iterdir()] == ["proxy"]
    assert not [*lab.folder.rglob("hit"), *ssh.folder.rglob("hit")]


def test_a_pilot_is_found_after_a_crash_in_mid_submit(lab):
    stand_in_for(lab, "sbatch", '$REAL "$@" > $HERE/id; kill -9 $(cat $HERE/server)')
    lab.apply(*HERE, max_pilots=1)
    (lab.folder / "server").write_text(str(server := lab.server_pid))

    job = lab.submit("true")
    until(lambda: not psutil.pid_exists(server) or psutil.Process(server).status() == "zombie")
    lab("wait", job)

    assert [pilot["batch_id"] for pilot in lab.pilots()] == lab.lines("id")
    assert list(lab.workers) in ([], ["campus-1"])


def test_a_batch_system_that_is_down_is_not_an_empty_queue(lab):
    down = "if [ -e $HERE/down ]; then echo Unable to contact slurm controller >&2; exit 1; fi"
    stand_in_for(lab, "squeue", f'{down}; exec $REAL "$@"')
    lab.apply(*HERE, submit_args=["--partition=closed"])
    lab.submit("true")
    (pilot,) = until(lambda: lab.pilots("queued"))

    (lab.folder / "down").touch()
    until(lambda: lab.json("site", "list")[0]["state"] == "unreachable")
    assert [(x["id"], x["state"]) for x in lab.pilots()] == [(1, "queued")]

    (lab.folder / "down").unlink()
    lab.site.run("scontrol", "update", f"job={pilot['batch_id']}", "partition=main")
    lab("wait", "last")
    assert lab.history("last") == [("campus-1", None)]


def test_a_pilot_follows_a_killed_server_to_another_login_node(lab):
    lab.apply()
    job = lab.shell(f"{NOTE_AND_WAIT}; echo done")
    lab.pids(1)
    kill(lab.server_pid)
    os.utime(lab.home / "server.json", (0, 0))  # As if a minute had passed.
    lab.release()

    port = json.loads((lab.home / "cluster.json").read_text())["port"]
    with socket.socket() as taken:
        until(
            lambda: (
                port not in [x.laddr.port for x in psutil.net_connections() if x.status == "LISTEN"]
            )
        )
        taken.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        taken.bind(("127.0.0.1", port))
        taken.listen()
        lab.before = with_mounts("hostname localhost")
        lab("wait", job)

    assert (lab.history(job), lab("logs", job).stdout) == ([("campus-1", None)], "done\n")
    assert lab.cluster["address"].startswith("tls://localhost:")
    assert list(lab.workers) in ([], ["campus-1"])


@pytest.mark.parametrize("kind", ["ssh"])
def test_a_task_in_a_pilot_reaches_the_server_with_its_jobs_token(lab):
    lab.apply()
    unshared = {"HEADWAY_HOME": str(lab.folder / "not-shared")}

    with Client(lab.home) as client:
        command = [lab.command, "show", "last", "--json"]
        result = client.run(command, cwd=lab.folder, env=unshared, api_access=True, clean_env=True)

    assert json.loads(result.stdout)["id"] == result.job.id
