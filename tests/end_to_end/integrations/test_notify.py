"""Being told, by a real server, at a webhook and a mail server on loopback."""

import json
import os
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

from headway import BadInputError, Client
from tests.end_to_end import receivers
from tests.end_to_end.accounts import machine
from tests.end_to_end.driver import UNTIL_RELEASED, alive, kill, until
from tests.end_to_end.lab import Lab
from tests.end_to_end.receivers import HOST, SECRET

TEST = "Headway can reach you"
ODD_NAME = "<b>*a*</b> @everyone [b](c) =?utf-8?q?d?=\nBcc: e@lab.example"


@pytest.fixture(scope="module", autouse=True)
def _no_proxy():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            patch.delenv(name)
        yield


@pytest.fixture(scope="module")
def _site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notify")
    site = Lab(folder / "home", folder)
    site.env["SERVERS_SECRET"] = "private"
    site.open("--name", "w", "--cpus", 2)
    yield site
    site.close()
    assert SECRET not in (site.home / "server.log").read_text()


@pytest.fixture
def site(_site, tmp_path):
    _site.folder = tmp_path
    _site.client = Client(_site.home)
    yield _site
    _site.client.notify.remove()


@pytest.fixture
def hook():
    with receivers.webhook() as hook:
        yield hook


@pytest.fixture
def told(site, hook):
    """The administrator's webhook."""
    site.client.notify.set(hook.url)
    hook.requests.clear()
    hook.messages.clear()
    return hook


def all_sent(site):
    until(lambda: site.client.notify.show().waiting == 0)


def senders(server):
    found = []
    for child in psutil.Process(server).children():
        with suppress(psutil.NoSuchProcess):
            if "headway.worker.deputy" in child.cmdline():
                found.append(child)
    return found


def test_an_address_is_tested_stored_shown_without_its_secret_and_removed(site, hook):
    assert "has no address" in site("notify").stdout
    assert "no address" in site("submit", "--notify", "--wait", "true").stderr

    site("notify", "-", input=f"{hook.url}\n", env={"TZ": "Asia/Tokyo"})
    site("notify", "--test")

    assert hook.titles == [TEST, TEST]
    assert " JST." in hook.messages[1]["message"]
    shown = site("notify").stdout + site("notify", "--json").stdout
    assert "is told by JSON" in shown
    assert SECRET not in shown
    assert "no address" not in site("submit", "--notify", "--dry-run", "true").stderr
    site("notify", "--remove")
    assert "no address" in site("notify", "--test", code=2).stderr


def test_an_address_that_fails_says_why_keeps_its_secret_and_replaces_none(site, told):
    with receivers.webhook() as broken:
        broken.status = 404
        errors = [site("notify", f"{broken.url}&optional=yes", code=3).stderr]
    errors += [
        site("notify", broken.url, code=3).stderr,
        site("notify", f"nothing://{HOST}/{SECRET}", code=2).stderr,
        site("notify", SECRET, code=2).stderr,
        site("notify", told.url, SECRET, code=2).stderr,
    ]
    with pytest.raises(BadInputError, match="line break"):
        site.client.notify.set(f"{told.url}\n{told.url}")

    assert "HTTP status 404" in errors[0]
    assert "connection refused" in errors[1]
    assert SECRET not in "".join(errors)
    site.client.notify.test()
    assert told.titles == [TEST]


def test_a_sweep_is_told_of_once_with_its_first_failure_even_if_the_server_stops(site, told):
    (site.folder / "runs.csv").write_text("lr,code\n0.1,0\n0.2,7\n0.3,8\n")
    site.submit("--wait", "true")
    server = site.server_pid
    told.answering.clear()

    job = site.shell("exit {code}", "--each-row", "runs.csv", "--notify", "--name", "fit")
    site("wait", job, code=1)
    until(lambda: told.requests)
    os.kill(server, signal.SIGTERM)
    told.answering.set()
    until(lambda: not alive(server))

    (message,) = told.messages
    assert message["title"].startswith(f"Job {job} (fit) of ")
    assert message["type"] == "failure"
    _, tally, failure, command = message["message"].splitlines()
    assert (tally, command) == ("Tasks: 1 succeeded, 2 failed.", f"$ headway show {job}")
    assert failure.startswith(f"Task {job}.2 (lr=0.2 code=7) failed on w after ")
    assert failure.endswith("Exit code 7.")
    assert site.client.notify.show().waiting == 0
    assert len(told.requests) == 1


def test_messages_outlast_a_failing_service_and_a_crash_and_many_make_a_digest(site, told):
    told.status = 503
    for _ in range(7):
        site.client.submit(["true"], notify=True).wait()
    until(lambda: site.client.notify.show().problem)
    shown = site("notify").stdout
    assert "HTTP status 503" in shown
    assert "7 messages" in shown

    server = site.server_pid
    left = senders(server)
    kill(server)
    until(lambda: not any(alive(each.pid) for each in left))
    told.status = 200
    all_sent(site)

    assert told.titles == ["7 messages from Headway"]
    assert site.client.notify.show().problem is None


def test_a_service_that_hangs_holds_up_nobody_else_and_its_sender_has_no_secrets(site, told):
    alice = site.user("alice")
    with receivers.webhook() as slow:
        alice("notify", slow.url)
        slow.answering.clear()
        alice.submit("--notify", "true")
        until(lambda: len(slow.requests) == 2)
        (sender,) = senders(site.server_pid)
        assert "SERVERS_SECRET" not in sender.environ()
        assert SECRET not in str([sender.cmdline(), sender.environ()])

        job = site.client.submit(["true"], notify=True)
        told.wait_for(f"Job {job.id} ")
        assert alice.json("notify")["waiting"] == 1

        site("user", "remove", "alice")
    until(lambda: not alive(sender.pid))
    assert site.user("alice").json("notify")["service"] is None


def test_a_jobs_token_can_neither_read_nor_change_the_address(site, told):
    bob = site.user("bob")
    bob("notify", told.url)
    client = Client(bob.home)
    script = f'for x in "" --remove --test {told.url!r}; do {site.command} notify $x; done'
    nowhere = {"HEADWAY_HOME": str(site.folder / "none"), "HOME": str(site.folder)}

    result = client.run(script, shell=True, api_access=True, clean_env=True, env=nowhere)

    assert result.stderr.count(b"A job's token does not allow that") == 4
    assert client.notify.show().service == "JSON"


def test_a_booking_that_begins_and_the_work_that_it_restarts_are_told_of(site, told):
    script = f"echo $$ >> pids; {UNTIL_RELEASED}"
    job = site.shell(script, "--array", "1-2", "--preempt", "restart", "--grace", "0s")
    site.pids(2)

    booking = site("book", "--from", "now", "--for", "1h", "--cpus", 2).stdout.strip()

    told.wait_for(f"Booking {booking} ")
    assert f"It was preempted for {booking}." in told.wait_for(f"Job {job} ")["message"]
    site("cancel", booking)
    site.release()
    site("wait", job)
    all_sent(site)
    assert len(told.messages) == 2


def test_sbatch_mails_the_stored_address_and_a_name_stays_text(site):
    with receivers.mailbox() as box:
        site.client.notify.set(f"{box.url}&format=html")
        mail_options = ("--mail-type=FAIL", "--mail-user=other@lab.example", "--wait")
        site("slurm", "sbatch", *mail_options, "--wrap", "true")
        site("slurm", "sbatch", *mail_options, "-J", ODD_NAME, "--wrap", "exit 3", code=3)
        all_sent(site)

    _, (recipients, mail) = box.mails
    assert (recipients, mail["Bcc"]) == (["ann@lab.example"], None)
    assert mail["Subject"].endswith(" failed")
    assert "&lt;b&gt;*a*&lt;/b&gt;" in mail.get_body(["html"]).get_content()


def test_a_name_is_no_mention_or_markup_in_a_chat(site, hook):
    site.client.notify.set(f"mmost://{HOST}:{hook.server_port}/{SECRET}")

    site.client.submit(["true"], name=ODD_NAME, notify=True).wait()
    all_sent(site)

    text = hook.messages[1]["text"]
    assert "everyone" in text
    assert not any(markup in text for markup in ("@everyone", "<b>", "*a*", "](c)", "\nBcc"))


def test_a_host_that_runs_no_tasks_sends_for_users_only_if_the_administrator_allows(lab, hook):
    alice = lab.open().user("alice")

    assert "notify_without_worker" in alice("notify", hook.url, code=3).stderr
    assert hook.requests == []
    (lab.home / "config.toml").write_text("notify_without_worker = true\n")
    lab("server", "restart")
    alice("notify", hook.url)


@pytest.fixture(scope="module")
def accounts():
    with machine() as site:
        site.allow_sudo()
        port = site.start_sshd(site.root / "etc/ssh/ssh_host_ed25519_key")
        site.admin.open("--run-as-user", "--workdir", site.root / "scratch", "--ssh-port", port)
        yield site


@pytest.mark.parametrize(("name", "has_key"), [("alice", False), ("bob", True)])
def test_a_message_is_sent_with_only_the_rights_of_its_users_account(accounts, hook, name, has_key):
    user = accounts.invite(name)
    if has_key:
        user("authorize", "--yes")

    hook.answering.clear()
    setting = user.spawn("notify", hook.url)
    until(lambda: hook.requests)
    (sender,) = (
        x.pid for x in psutil.net_connections() if x.raddr == (HOST, hook.server_port) and x.pid
    )
    assert psutil.Process(sender).uids().real == user.uid
    hook.answering.set()
    assert setting.communicate()[1].startswith("The address is stored")

    def with_template_of(owner):
        """This service needs TLS, so it is refused for that once it has read the template."""
        path = owner.folder / "card.json"
        write = [*owner.before, "sh", "-c", 'umask 077; cat > "$0"', path]
        card = {"type": "message", "attachments": [{"contentType": "card", "content": {}}]}
        subprocess.run(write, input=json.dumps(card), text=True, check=True)
        url = f"workflows://{HOST}:{hook.server_port}/flow/signature?template={path}"
        return user("notify", url, code=3).stderr

    assert "no TLS connection" in with_template_of(user)
    assert "no TLS connection" not in with_template_of(accounts.admin)
