"""`authorize`, with real accounts and a real sshd, and with no sudo rule."""

import json
import os
import pty
import socket
import subprocess
from contextlib import contextmanager

import psutil
import pytest

from tests.end_to_end.accounts import machine
from tests.end_to_end.driver import UNTIL_RELEASED, alive, kill, until
from tests.end_to_end.test_processes import ESCAPES

NOISE = r"echo Welcome; printf 'no newline \0\377'; echo 'module: not found' >&2"
OWN_KEY = b"ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIA== caf\xe9@laptop"


@pytest.fixture(scope="module")
def site():
    with machine() as site:
        site.port = site.start_sshd(site.root / "etc/ssh/ssh_host_ed25519_key")
        site.options = ["--cpus", 2, "--workdir", site.root / "scratch", "--ssh-port", site.port]
        site.admin.open("--name", "home", *site.options).join("far", options=site.options)
        site.alice, site.bob = site.invite("alice"), site.invite("bob")
        as_owner(site.alice, "cat > .bashrc", NOISE.encode())
        as_owner(site.alice, "mkdir -m 700 .ssh; cat > .ssh/authorized_keys", OWN_KEY)
        yield site


@pytest.fixture
def alice(site):
    for name in ("pids", "release"):
        (site.alice.folder / name).unlink(missing_ok=True)
    site.alice("authorize")
    return site.alice


def as_owner(user, script, input=b"", check=True):
    line = [*user.before, "sh", "-ec", script]
    return subprocess.run(line, input=input, env=user.env, check=check, capture_output=True)


def authorized_keys(user):
    path = user.folder / ".ssh/authorized_keys"
    return path.read_bytes().splitlines() if path.exists() else []


def copies_of_key(site, account):
    """The files of all accounts that have the secret part of a key."""
    key = (site.admin.home / f"accounts/{account}.key").read_text()
    found = subprocess.run(
        ["grep", "-rlF", "--exclude-dir=venv", "--", key.splitlines()[3], site.root],
        capture_output=True,
        text=True,
    )
    return found.stdout.split()


@contextmanager
def worker(site, name, *options):
    process = site.admin.join(name, options=[*site.options, *options])
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


@contextmanager
def pool(site, account):
    """An SSH site on this machine. What is yielded applies it, given its `shared_account`."""
    admin = site.admin
    as_owner(admin, "[ -e pool-key ] || ssh-keygen -qt ed25519 -N '' -f pool-key")
    public = (admin.folder / "pool-key.pub").read_bytes()
    as_owner(site.of(account), "mkdir -p .ssh; cat > .ssh/authorized_keys", public)
    ssh_args = ["-F/dev/null", f"-p{site.port}", "-oNoHostAuthenticationForLocalhost=yes"]
    host = "127.0.0.1" if account == "headway" else f"{account}@127.0.0.1"

    def apply(shared, code=0):
        (admin.folder / "sites.toml").write_text(
            f"[sites.pool]\nkind = 'ssh'\nhosts = ['{host}']\nssh_args = {ssh_args}\n"
            f"workdir = '{site.root}/scratch'\nshared_account = {shared}\n"
            "credentials = [{name = 'a', ssh_key = 'pool-key'}]"
        )
        return admin("site", "apply", "sites.toml", code=code)

    try:
        yield apply
    finally:
        admin("site", "remove", "pool", code=None)
        # Until a listing shows that they are gone, pilots keep `authorize` from being accepted.
        until(lambda: all(pilot["ended"] for pilot in admin.json("pilot", "list")))


def test_login_offers_it_and_nothing_runs_until_it_is_accepted(site):
    bob, url = site.of("bob"), site.bob.env["HEADWAY_URL"]
    token = {"HEADWAY_TOKEN": site.bob.env["HEADWAY_TOKEN"]}

    def log_in(answer):
        ours, theirs = pty.openpty()
        with open(ours, "wb", 0) as keyboard, open(theirs, "rb") as terminal:
            keyboard.write(answer)
            return bob("login", url, env=token, stdin=terminal).stderr

    assert "run `headway authorize` as bob" in bob("login", url, env=token, input="").stderr
    assert "can run any command and use any file as bob" in log_in(b"\n")
    assert '"headway authorize"' in bob("submit", "--cwd", "/tmp", "id", code=3).stderr
    assert authorized_keys(bob) == []

    assert "Your jobs now run as bob" in log_in(b"y\n")

    assert bob("run", "id", "-un").stdout == "bob\n"
    assert "authorize" not in log_in(b"")
    assert "bob (authorized)" in bob("user", "list").stdout
    bob("authorize", "--undo")


@pytest.mark.parametrize("worker", ["home", "far"])
def test_a_task_has_its_owners_account_though_her_shell_is_noisy(site, alice, worker):
    script = f"id -un; id -Gn; touch made-on-{worker}"

    alice("run", "--on", worker, "--stdout", "out", "--shell", script)

    assert alice("logs", "last").stdout == "alice\nalice lab data\n"
    assert {(alice.folder / x).stat().st_uid for x in (f"made-on-{worker}", "out")} == {alice.uid}
    key = site.admin.home / "accounts/alice.key"
    assert "denied" in alice("run", "--on", worker, "cat", key, code=1).stderr
    assert site.admin("run", "--on", worker, "id", "-un").stdout == "headway\n"


def test_it_adds_one_restricted_line_however_often_it_is_run(site, alice):
    alice("authorize")

    own, added = authorized_keys(alice)

    assert own == OWN_KEY
    assert added.startswith(b'restrict,from="127.0.0.1,::1",command="')
    assert b'/venv/bin/python -I -m headway.worker.deputy" ssh-ed25519 ' in added
    options = "-F /dev/null -oBatchMode=yes -oNoHostAuthenticationForLocalhost=yes"
    ssh = f"ssh {options} -i state/accounts/alice.key -p {site.port} alice@127.0.0.1"
    as_owner(site.admin, f"{ssh} touch by-key", check=False)
    assert not (alice.folder / "by-key").exists()
    assert b"Permission denied" in as_owner(site.admin, f"{ssh} -b 127.0.0.2", check=False).stderr


def test_inputs_and_outputs_move_under_her_account(site, alice):
    as_owner(alice, f"umask 77; echo mine > in; ln -sf {site.admin.ticket} key")
    run = ("run", "--on", "bare", "--sandbox")

    with worker(site, "bare", "--no-shared-fs"):
        alice(*run, "--input", "in", "--output", "back", "--shell", "id -un | cat in - > back")
        refused = alice(*run, "--input", "key", "cat", "key", code=125)

    assert alice.lines("back") == ["mine", "alice"]
    assert (alice.folder / "back").stat().st_uid == alice.uid
    assert "Permission denied" in refused.stderr


def test_cancelling_reaches_the_whole_tree(alice):
    job = alice.shell(f"{ESCAPES} wait", "--grace", "0.5s")
    pids = alice.pids(3)
    assert {psutil.Process(pid).uids().real for pid in pids} == {alice.uid}

    alice("cancel", job)
    alice("wait", job, code=1)

    assert not any(map(alive, pids))


@pytest.mark.parametrize("worker", ["home", "far"])
def test_a_task_started_through_ssh_outlives_its_worker(site, alice, worker):
    script = f"echo $$ > pids; echo before; {UNTIL_RELEASED}; id -un | tee kept-{worker}"
    options = ("--on", worker, "--no-rerun", "--output", f"kept-{worker}")
    job = alice.shell(script, *options)
    (pid,) = alice.pids(1)
    assert any(x.name().startswith("sshd") for x in psutil.Process(pid).parents())

    kill(site.admin.workers[worker]["pid"])
    alice.release()
    alice("wait", job)

    assert alice("logs", job).stdout == "before\nalice\n"
    assert site.admin.history(job) == [(worker, None)]


def test_a_task_outlives_its_ssh_connection(site, alice):
    job = alice.shell(f"echo $$ > pids; {UNTIL_RELEASED}; echo after", "--on", "far", "--no-rerun")
    alice.pids(1)
    started = psutil.Process(site.admin.workers["far"]["pid"]).children(recursive=True)
    connections = [process for process in started if process.name() == "ssh"]

    for process in connections:
        kill(process.pid)
    alice.release()
    alice("wait", job)

    assert connections
    assert alice("logs", job).stdout == "after\n"


def test_a_restarted_server_still_has_her_key(site, alice):
    options = ("--on", "far", "--no-rerun", "--stdout", "across")
    job = alice.shell(f"echo $$ > pids; {UNTIL_RELEASED}; id -un", *options)
    alice.pids(1)

    site.admin("server", "restart")
    alice.release()
    site.admin("wait", job)

    assert alice.lines("across") == ["alice"]
    assert site.admin.history(job) == [("far", None)]
    assert alice("run", "--on", "home", "id", "-un").stdout == "alice\n"


def test_a_task_whose_deputy_is_killed_runs_again(site, alice):
    script = "[ $HEADWAY_ATTEMPT = 2 ] || { echo $$ > pids; exec sleep 600; }"

    job = alice.shell(script, "--on", "far")
    alice.until_running(job)
    kill(psutil.Process(*alice.pids(1)).ppid())
    alice("wait", job)

    assert site.admin.history(job) == [("far", "lost"), ("far", None)]
    assert not alive(*alice.pids(1))


def test_a_key_goes_only_to_a_worker_that_is_given_her_work_and_leaves_with_it(site, alice):
    def is_on_spare():
        return any("spare" in path for path in copies_of_key(site, "alice"))

    with worker(site, "spare"):
        alice("run", "--on", "home", "true")
        assert not is_on_spare()
        alice("run", "--on", "spare", "true")
        assert is_on_spare()

    assert not is_on_spare()
    assert all(path.endswith("/accounts/alice.key") for path in copies_of_key(site, "alice"))


def test_it_can_be_undone_and_her_waiting_job_then_waits_for_it(site, alice):
    alice("run", "--on", "far", "true")
    earlier = site.admin.submit("--not-before", "+1h", "true")
    job = alice.submit("--on", "far", "--after-any", earlier, "id", "-un")

    alice("authorize", "--undo")

    assert authorized_keys(alice) == [OWN_KEY]
    until(lambda: not [*site.root.glob("*/*/accounts/alice.key")])
    site.admin("cancel", earlier)
    until(lambda: '"headway authorize"' in alice("why", job).stdout)
    alice("authorize")
    alice("wait", job)
    assert alice("logs", job).stdout == "alice\n"


def test_it_can_be_undone_without_the_server(site, alice):
    assert "every key of Headway's" in site.of("alice")("authorize", "--undo").stderr

    assert authorized_keys(alice) == [OWN_KEY]


def test_nobody_gets_an_account_that_is_not_theirs(site, alice):
    assert "is alice's" in site.admin("user", "add", "eve", "--account", "alice", code=3).stderr
    claimant = site.invite("bob", "claimant", "outsider")
    confirm = "import headway; headway.Client()._transport.exchange('{}', '/users/claimant/key')"
    python = site.root / "venv/bin/python"

    assert "this is another" in claimant("authorize", code=3).stderr
    as_owner(claimant, f'{python} -c "{confirm.format("POST")}"')
    confirmed = as_owner(claimant, f'{python} -c "{confirm.format("PUT")}"', check=False)

    assert b"sshd refuses the key" in confirmed.stderr
    claimant("submit", "--cwd", "/tmp", "true", code=3)
    assert authorized_keys(claimant) == []
    site.admin("user", "remove", "claimant")
    for account, reason in (("root", "as root"), ("headway", "Headway's own account")):
        assert reason in site.invite("bob", f"as-{account}", account)("authorize", code=3).stderr


def test_a_key_that_sshd_refuses_is_taken_out_again(site):
    as_owner(site.bob, "chmod 777 .")
    told = site.bob("authorize", code=3).stderr
    as_owner(site.bob, "chmod 700 .")

    assert "nobody else can write ~" in told
    assert authorized_keys(site.bob) == []


def test_a_removed_users_key_is_deleted(site):
    site.invite("outsider", "visitor")("authorize")

    assert "authorize --undo" in site.admin("user", "remove", "visitor").stderr

    successor = site.invite("bob", "visitor", "outsider")
    assert '"headway authorize"' in successor("submit", "--cwd", "/tmp", "id", code=3).stderr
    site.admin("user", "remove", "visitor")


def test_the_servers_account_never_has_both_keys_and_other_peoples_tasks(site, alice):
    admin = site.admin
    for verb, name in (("add", "carol"), ("set", "bob")):
        told = admin("user", verb, name, "--shared-account", code=3).stderr
        assert "holds the keys to the accounts of alice" in told

    alice("authorize", "--undo")
    admin("user", "set", "bob", "--shared-account")
    assert site.bob("run", "--cwd", "/tmp", "--on", "far", "id", "-un").stdout == "headway\n"
    site.bob("run", "--cwd", "/tmp", "false", code=1)
    assert "those of bob run as headway" in alice("authorize", code=3).stderr
    assert authorized_keys(alice) == [OWN_KEY]

    admin("user", "set", "bob", "--own-account")
    alice("authorize")
    site.bob("submit", "--cwd", "/tmp", "id", code=3)
    site.bob("retry", "last")
    until(lambda: '"headway authorize"' in site.bob("why", "last").stdout)
    site.bob("cancel", "last")


def test_no_key_is_made_while_a_removed_users_task_runs_under_the_servers_account(site, alice):
    alice("authorize", "--undo")
    site.invite("outsider", "leaver")
    site.admin("user", "set", "leaver", "--shared-account")
    token = {"HEADWAY_TOKEN": site.admin("user", "token", "leaver").stdout.strip()}
    job = site.bob.submit("--cwd", "/tmp", "sleep", 600, env=token)
    until(lambda: site.admin.state(job) == "running")

    site.admin("user", "remove", "leaver")

    assert f"read its key: {job}." in alice("authorize", code=3).stderr
    site.admin("cancel", job)
    site.admin("wait", job, code=1)
    alice("authorize")


def test_a_site_on_the_servers_account_serves_users_who_have_no_key(site, alice):
    admin = site.admin
    alice("authorize", "--undo")
    with pool(site, "headway") as apply:
        apply("true")
        assert "the pilots of pool run them as headway" in alice("authorize", code=3).stderr
        assert site.bob("run", "--cwd", "/tmp", "id", "-un").stdout == "headway\n"
        assert admin.tasks(site.bob.json("show", "last")["id"])[0]["worker"].startswith("pool-")

    site.bob("submit", "--cwd", "/tmp", "id", code=3)


def test_a_worker_sends_nothing_to_a_port_where_the_machines_sshd_is_not(site, alice):
    other_port = site.start_sshd(site.root / "other_host_key")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        ports = {"no sshd answers": closed.getsockname()[1], "none of the keys": other_port}
        for cause, port in ports.items():
            with worker(site, f"port-{port}", "--ssh-port", port):
                told = alice("submit", "--on", f"port-{port}", "true", code=None)
                if told.returncode == 0:  # The worker's answer came after the job was accepted.
                    until(lambda: "SSH port" in alice("why", "last").stdout)
                    told.stderr = alice("why", "last").stdout
                    alice("cancel", "last")
            assert cause in told.stderr

    assert "Accepted" not in (site.root / f"sshd-{other_port}.log").read_text()


def test_a_pilot_runs_her_task_only_on_a_shared_site_and_never_has_her_key(site, alice):
    with pool(site, "headway") as apply:
        assert "holds the keys" in apply("true", code=3).stderr
    pilots_before = site.admin.json("pilot", "list", "--all")

    with pool(site, "outsider") as apply:
        apply("false")
        run = ("--on", "pool", "--output", "who", "--shell", "id -un > who")
        assert "shared_account = true" in alice("submit", *run).stderr
        assert site.admin.json("pilot", "list", "--all") == pilots_before

        apply("true")
        alice("wait", "last")
        assert {os.stat(x).st_uid for x in copies_of_key(site, "alice")} == {site.admin.uid}

    assert (alice.lines("who"), (alice.folder / "who").stat().st_uid) == (["outsider"], alice.uid)


@pytest.mark.parametrize("worker", ["home", "far"])
def test_her_task_reaches_the_server_with_no_login_and_without_its_socket(site, alice, worker):
    submit = (
        "import sys, headway; sys.stdout.buffer.write(headway.Client().run("
        "sys.argv[2:], on=sys.argv[1], api_access=True, clean_env=True).stdout)"
    )
    python, status = site.root / "venv/bin/python", f"{alice.command} server status --json"

    answer = as_owner(alice, f"{python} -c '{submit}' {worker} {status}").stdout

    assert json.loads(answer)["user"] == "alice"


@pytest.mark.parametrize("worker", ["home", "far"])
def test_the_copy_of_a_users_script_and_its_token_are_theirs_alone(alice, worker):
    script = 'stat -c "%U %a" "${0%/*}"; id -un; echo "$0"; '
    script += 'srun stat -c "%U %a" "$HEADWAY_JOB_TOKEN_FILE"'
    alice("slurm", "sbatch", "--wait", "-w", worker, "-o", f"{worker}.out", "--wrap", script)
    folder, account, path, token = alice.lines(f"{worker}.out")
    assert (folder, token) == (f"{account} 700", f"{account} 600")
    until(lambda: not os.path.exists(os.path.dirname(path)))
