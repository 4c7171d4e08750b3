"""`--run-as-user`, with real accounts and real sudo, under the rule that is in the docs."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.end_to_end.accounts import machine
from tests.end_to_end.driver import UNTIL_RELEASED, alive, kill, until
from tests.end_to_end.public import SYSTEM_PYTHON
from tests.end_to_end.test_processes import ESCAPES


@pytest.fixture(scope="module")
def site():
    with machine() as site:
        site.allow_sudo()
        site.options = ["--run-as-user", "--cpus", 2, "--workdir", site.root / "scratch"]
        site.admin.open("--name", "home", *site.options).join("far", options=site.options)
        site.alice, site.bob = site.invite("alice"), site.invite("bob")
        yield site


@pytest.fixture
def alice(site):
    for name in ("pids", "release"):
        (site.alice.folder / name).unlink(missing_ok=True)
    return site.alice


@pytest.mark.parametrize("worker", ["home", "far"])
def test_a_command_has_its_owners_account_groups_and_private_files(site, alice, worker):
    tool = alice.folder / "env" / "tool"
    tool.parent.mkdir(exist_ok=True)
    tool.write_text(
        f"#!/bin/sh\nid -un; id -Gn; echo $HOME; touch made {site.root}/data/{worker}; seq 2000 >&2"
    )
    shutil.chown(tool, alice.uid)
    tool.chmod(0o700)

    alice(
        "run",
        "--on",
        worker,
        "--stdout",
        "out",
        "tool",
        env={"PATH": f"{tool.parent}:{os.defpath}"},
    )

    assert alice("logs", "last").stdout == f"alice\nalice lab data\n{alice.folder}\n"
    assert len(alice("logs", "last", "--stderr").stdout.split()) == 2000
    assert {(alice.folder / name).stat().st_uid for name in ("made", "out")} == {alice.uid}
    assert "denied" in site.bob("run", "--on", worker, "ls", alice.folder, code=2).stderr
    assert site.admin("run", "--on", worker, "id", "-un").stdout == "headway\n"


@pytest.mark.parametrize("worker", ["home", "far"])
def test_a_snapshot_is_stored_and_used_under_its_owners_account(site, alice, worker):
    project = alice.folder / f"project-{worker}"
    alice("run", "--shell", f"mkdir {project}; echo 'print(1)' > {project}/model.py")
    line = f"{SYSTEM_PYTHON} -c 'import sys; sys.path[0] = \"{project}\"; import model' > out"
    gate = alice.shell(UNTIL_RELEASED)
    job = alice.shell(line, "--snapshot", "--cwd", project, "--on", worker, "--after", gate)
    (project / "model.py").write_text("print(2)")
    alice.release()
    alice("wait", job)

    assert (project / "out").read_text() == "1\n"
    (objects,) = project.glob(".headway-snapshots-*/*/objects")
    assert {(x.stat().st_uid, x.stat().st_mode & 0o77) for x in objects.iterdir()} == {
        (alice.uid, 0)
    }
    assert (project / "out").stat().st_uid == alice.uid


def test_a_sweep_runs_each_task_with_its_own_row(alice):
    lines = "".join(f"line {number}\n" for number in range(300))

    assert alice("run", "--each-line", "-", "echo", "{line}", input=lines).stdout == lines


def test_a_deputy_survives_a_script_name_that_is_not_utf8(alice):
    (alice.folder / os.fsdecode(b"caf\xe9.sh")).touch()

    assert "Write ./caf\\xe9.sh." in alice("run", "--", b"caf\xe9.sh", code=None).stderr


def test_pausing_limits_and_cancelling_reach_the_whole_tree(alice):
    job = alice.shell(f"{ESCAPES} wait", "--grace", "0.5s")
    processes = [psutil.Process(pid) for pid in alice.pids(3)]
    assert {process.uids().real for process in processes} == {alice.uid}

    alice("pause", job)
    until(lambda: {process.status() for process in processes} == {psutil.STATUS_STOPPED})
    alice("resume", job)
    until(lambda: psutil.STATUS_STOPPED not in {process.status() for process in processes})
    alice("cancel", job)
    alice("wait", job, code=1)
    assert not any(alive(process.pid) for process in processes)

    hog = [SYSTEM_PYTHON, "-c", "import time; x = b'x' * (200 << 20); time.sleep(600)"]
    assert "memory limit of 100M" in alice("run", "--memory", "100M", "--", *hog, code=137).stderr
    assert "time limit of 500ms" in alice("run", "--time", "0.5s", "sleep", 600, code=143).stderr


@pytest.mark.parametrize(
    "victim", ["deputy", "deputy and its guard", pytest.param("stopped", marks=pytest.mark.slow)]
)
def test_a_task_whose_deputy_is_lost_leaves_nothing_and_runs_again(site, alice, victim):
    escapes = ESCAPES.replace("env -i", "env")
    first = f"echo $PPID > deputy; {escapes} wait"
    job = alice.shell(f"if [ $HEADWAY_ATTEMPT = 1 ]; then {first}; fi", "--on", "home")
    pids, (deputy,) = alice.pids(3), alice.pids(1, "deputy")
    alice.until_running(job)
    guard, sudo = psutil.Process(deputy).parents()[:2]

    victims = [psutil.Process(deputy), guard][: 1 + ("guard" in victim)]
    for process in victims:
        process.suspend()
    for process in victims if victim != "stopped" else ():
        process.kill()
    alice("wait", job)

    assert site.admin.history(job) == [("home", "lost"), ("home", None)]
    until(lambda: not any(map(alive, [*pids, deputy, guard.pid, sudo.pid])))


def test_a_task_started_through_sudo_outlives_its_worker(site, alice):
    job = alice.shell(f"echo $$ > pids; {UNTIL_RELEASED}; id -un", "--on", "home", "--no-rerun")
    alice.pids(1)

    kill(site.admin.workers["home"]["pid"])
    alice.release()
    alice("wait", job)

    assert alice("logs", job).stdout == "alice\n"


def test_a_checkpoint_is_kept_in_the_owners_folder(alice):
    script = "echo $HEADWAY_CHECKPOINT_DIR; touch $HEADWAY_CHECKPOINT_DIR/state"

    folder = alice("run", "--preempt", "checkpoint", "--shell", script).stdout

    assert folder.startswith(f"{alice.folder}/.headway-checkpoints/")
    assert alice.json("show", "last")["checkpoint_dir"] == folder.strip()
    assert Path(folder.strip(), "state").exists()
    alice("prune", "--older-than", "0s")
    assert not (alice.folder / ".headway-checkpoints").exists()


@pytest.mark.parametrize("worker", ["home", "far"])
def test_a_deputy_waits_for_background_work_and_asks_for_a_checkpoint(alice, worker):
    save = f"echo asked >> pids; {UNTIL_RELEASED}; echo saved; exit"
    saves = f"trap '{save}' USR1; sleep 600 & echo $! >> pids; wait"
    script = f"if [ $HEADWAY_ATTEMPT = 1 ]; then {saves}; fi; (sleep 1.3; echo late) &"
    options = ("--on", worker, "--preempt", "checkpoint", "--time", "1h", "--retries", 1)

    job = alice.shell(script, *options, "--stdout", "log")
    alice.pids(1)
    alice.run_out_of_time(job)
    until(lambda: "asked" in alice.lines("pids"))
    alice("update", job, "--time", "1h")  # For the second attempt.
    alice.release()
    alice("wait", job)

    assert alice.lines("log") == ["saved", "late"]
    assert alice("logs", "last", "--attempt", 1).stdout == "saved\n"


@pytest.mark.parametrize(
    ("claimed", "reason"),
    [
        ("root", "no command is run as root"),
        ("ghost", "there is no account ghost"),
        ("headway", "Headway's own account"),
        ("outsider", "no sudo rule lets headway run"),
    ],
)
def test_some_accounts_run_nothing(site, claimed, reason):
    user = site.invite("outsider", f"as-{claimed}", claimed)

    assert reason in user("submit", "--cwd", "/tmp", "true", code=3).stderr
    assert user.json("jobs", "--user", f"as-{claimed}") == []


def test_a_worker_that_is_root_runs_nothing_as_root(fresh):
    if os.geteuid():
        pytest.skip("this needs root")
    fresh("server", "start", "--run-as-user")
    assert "no command is run as root" in fresh("submit", "touch", "ran", code=3).stderr
    fresh("server", "stop")

    fresh("server", "start", "--run-as-user", "--no-shared-fs")
    assert "no command is run as root" in fresh("run", "--sandbox", "true", code=125).stderr


def test_a_user_cannot_have_the_server_or_a_worker_read_the_ticket(site, alice):
    ticket = site.admin.ticket
    token = json.loads(ticket.read_text())["key"].splitlines()[1]

    assert "denied" in alice("run", "cat", ticket, code=1).stderr
    alice("cluster", "ticket", "mine", code=3)
    alice("run", "--stdout", ticket, "true", code=125)
    assert alice("logs", "last").stdout == ""
    alice("run", "--stderr", "link", "--shell", f"rm link; ln -s {ticket} link; false", code=1)
    assert token not in alice("logs", "last", "--stderr").stdout + alice("show", "last").stdout
    assert token not in site.admin("logs", alice.json("show", "last")["id"], "--stderr").stdout

    assert token in ticket.read_text()


def test_a_sandboxs_output_is_written_by_the_server_as_its_owner(site, alice):
    options = [*site.options, "--no-shared-fs"]
    worker = site.admin.join("bare", options=options)
    run = ("run", "--on", "bare", "--sandbox", "--stdout")

    alice(*run, "result", "--shell", "id -un; stat -c '%U %a' .")
    alice(*run, site.admin.home / "config.toml", "echo", "run_as_user = false", code=125)
    worker.terminate()

    assert (alice.lines("result"), (alice.folder / "result").stat().st_uid) == (
        ["alice", "alice 700"],
        alice.uid,
    )
    assert "Permission denied" in alice.tasks("last")[0]["message"]
    assert not (site.admin.home / "config.toml").exists()


def test_inputs_and_outputs_move_with_their_owners_rights_and_no_more(site, alice):
    ticket, root = site.admin.ticket, f"own={site.admin.folder}"
    worker = site.admin.join("mover", options=[*site.options, "--no-shared-fs", "--root", root])
    run = ("run", "--on", "mover", "--sandbox")
    alice("run", "--shell", f"umask 77; echo mine > in; ln -s {ticket} key; ln -s ../bob theirs")
    site.admin(*run, "--input", ticket.name, "true")  # It is now in the worker's cache.

    alice(*run, "--input", "in", "--output", "back/", "--shell", "stat -c %U in | cat in - >back/x")
    refused = alice(*run, "--input", "key", "cat", "key", code=125)
    rooted = alice(*run, "--input", f"own:{ticket.name}", "true", code=125)
    alice(*run, "--output", "theirs/x", "touch", "theirs/x", code=125)
    worker.terminate()

    assert alice.lines("back/x") == ["mine", "alice"]
    assert {(alice.folder / x).stat().st_uid for x in ("back", "back/x")} == {alice.uid}
    assert "Permission denied" in refused.stderr
    assert "Permission denied" in rooted.stderr
    assert not (site.bob.folder / "x").exists()


def test_a_folder_that_its_owner_cannot_enter_is_refused_even_with_cwd(site, alice):
    assert "cannot be entered" in alice("submit", "--cwd", site.bob.folder, "true", code=3).stderr


def test_a_deputy_that_its_account_stops_is_replaced_and_not_waited_for(site, alice):
    alice("run", "--stdout", "out", "echo", "said")
    server = psutil.Process(site.admin.server_pid)

    def stop_her_deputy():
        """The server dismisses its deputies twice a minute, so there may be none."""
        alice("logs", "last")
        with suppress(psutil.NoSuchProcess):
            for sudo in (x for x in server.children() if x.name() == "sudo"):
                for deputy in (x for x in sudo.children() if x.uids().real == alice.uid):
                    deputy.suspend()
                    return sudo, deputy
        return None

    sudo, deputy = until(stop_her_deputy)

    assert alice("logs", "last").stdout == "said\n"
    until(lambda: not alive(deputy.pid) and not alive(sudo.pid))


def test_a_worker_without_the_option_runs_only_the_administrators_commands(site, alice):
    worker = site.admin.join("plain")

    result = alice("submit", "--on", "plain", "--cwd", "/tmp", "cat", site.admin.ticket, code=3)
    site.admin("run", "--on", "plain", "true")
    worker.terminate()

    assert "On plain, Headway may not use the account alice" in result.stderr


def test_an_account_that_has_sudo_is_shared_with_nobody(site):
    assert "through sudo" in site.admin("user", "add", "eve", "--shared-account", code=3).stderr
    assert "through sudo" in site.admin("user", "set", "bob", "--shared-account", code=3).stderr


def test_a_ticket_that_others_can_read_is_refused(site):
    copy = shutil.copy(site.admin.ticket, site.root / "scratch")
    os.chmod(copy, 0o644)

    told = site.admin("worker", "start", "--join", copy, "--run-as-user", code=3).stderr

    assert "chmod 600" in told


def test_a_task_runs_on_through_a_crash_of_the_server(site, alice):
    job = alice.shell(f"echo $$ > pids; {UNTIL_RELEASED}; id -un", "--on", "far")
    alice.pids(1)

    kill(site.admin.server_pid)
    alice.release()
    site.admin("wait", job)

    assert alice("logs", job).stdout == "alice\n"
    assert site.admin.json("server", "status")["run_as_user"]
