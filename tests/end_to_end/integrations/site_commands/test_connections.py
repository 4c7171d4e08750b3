"""How many logins a site's commands cost, and under whose key they run, on a real SSH server."""

import asyncio
import os
import shutil
import signal
import subprocess
from contextlib import contextmanager

import pytest

from headway.model.sites import Credential
from headway.sites import connections, shell
from headway.sites.errors import LoginRefusedError, SiteError
from headway.sites.routes import Route
from tests.end_to_end.driver import UNTIL_RELEASED, until

KEYLESS = Credential("")


async def key_of(site):
    return (await site.run("It", "echo $SITE_KEY")).strip()


async def wait_until(condition):
    return await asyncio.to_thread(until, condition)


def socket_of(master):
    arguments = master.cmdline()
    return arguments[arguments.index("-S") + 1]


@contextmanager
def users_master(far, name="%C"):
    """A connection that the user has opened with key2, as if with a second factor."""
    far.configure("ControlMaster auto", f"ControlPath {far.sshd}/{name}")
    ssh = ["ssh", "-F", far.config]
    master = subprocess.Popen([*ssh, "-NM", "-i", far.sshd / "key2", "site"])
    try:
        until(lambda: not subprocess.run([*ssh, "-qO", "check", "site"], check=False).returncode)
        yield master
    finally:
        master.terminate()
        master.send_signal(signal.SIGCONT)
        master.wait()


def test_each_key_logs_in_once_however_many_commands_start_together(far):
    keys = ["key1", "key2"] * 3

    async def use():
        for _ in range(2):
            assert await asyncio.gather(*(key_of(far.shell(far.key(x))) for x in keys)) == keys

    asyncio.run(use())

    assert far.logins == 2


def test_commands_beyond_max_sessions_wait_and_do_not_log_in(far):
    async def use():
        line = "until [ -e go ]; do sleep 0.1; done; echo $1"
        outputs = asyncio.gather(*(far.shell().run("It", line, n) for n in range(11)))
        await wait_until(lambda: far.logged("no more sessions"))
        (far.folder / "go").touch()
        return await outputs

    assert asyncio.run(use()) == [f"{n}\n" for n in range(11)]
    assert far.logins == 1


@pytest.mark.parametrize(
    "quiet", [(), ("-q",), ("-Cqy",), ("-E", "/dev/null"), ("-oLogLevel=QUIET",)]
)
def test_a_refused_key_is_tried_once_for_all_who_wait(far, monkeypatch, quiet):
    site = far.shell(far.key("host_key"), ssh_args=("-F", str(far.config), *quiet))

    async def use():
        return await asyncio.gather(*(key_of(site) for _ in range(3)), return_exceptions=True)

    async def at_once(_):
        return {}

    monkeypatch.setattr(Route, "settings", at_once)  # So that none comes after the refusal.
    errors = asyncio.run(use())

    assert all(isinstance(x, LoginRefusedError) and "Permission denied" in str(x) for x in errors)
    assert until(lambda: far.logged("[preauth]")) == 1


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("-oUserKnownHostsFile=/dev/null", "Host key verification failed"),
        ("-oNoSuchOption=1", "Bad configuration option"),
        ("-F/no/such/file", "No such file"),
        ("-Z", "unknown option"),
        ("-J", "ssh_args: option -J requires argument"),
        ("127.0.0.1", "ssh_args: '127.0.0.1' is neither an option of ssh nor its value"),
    ],
)
def test_a_wrong_host_key_or_configuration_is_a_refusal(far, argument, cause):
    with pytest.raises(LoginRefusedError, match=cause):
        far.run("true", ssh_args=("-F", str(far.config), argument))


@pytest.mark.parametrize("argument", ["-fNM", "-oForkAfterAuthentication=yes", "-V"])
def test_no_option_detaches_the_connection_or_keeps_it_from_opening(far, argument):
    site = far.shell(ssh_args=("-F", str(far.config), argument))

    async def use():
        assert [await key_of(site) for _ in range(2)] == ["key1"] * 2
        (master,) = far.masters()
        assert master.ppid() == os.getpid()

    asyncio.run(use())

    assert far.logins == 1


def test_a_jump_host_is_passed_once_and_its_refusal_is_heard(far):
    gate = (far.sshd / "ssh_config").read_text().replace("Host site", "Host gate")
    far.config.write_text(far.config.read_text() + gate)
    site = far.shell(ssh_args=("-F", str(far.config), "-J", "gate"), login="site")
    far.configure("Host site", "HostName ::ffff:127.0.0.1", "CheckHostIP no", "Host *")
    far.configure("StrictHostKeyChecking no", "UserKnownHostsFile /dev/null", "LogLevel QUIET")

    with pytest.raises(LoginRefusedError, match="Permission denied") as refusal:
        asyncio.run(key_of(site))
    assert "debug" not in str(refusal.value)

    async def use():
        return [await key_of(site) for _ in range(3)]

    far.configure("Host gate", f"IdentityFile {far.sshd}/key2", "Host *")
    assert asyncio.run(use()) == ["key1"] * 3
    assert far.logins == 2


def test_a_replaced_key_is_used_at_once_and_the_old_connection_closes(far):
    key = shutil.copy(far.sshd / "key1", far.folder / "key")
    site = far.shell(Credential("mine", ssh_key=str(key)))

    async def use():
        assert await key_of(site) == "key1"
        shutil.copy(far.sshd / "key2", key)
        assert await key_of(site) == "key2"
        await wait_until(lambda: len(far.masters()) == 1)

    asyncio.run(use())


@pytest.mark.parametrize("fault", ["killed", "hung", "socket removed", "old"])
def test_a_broken_or_old_connection_is_replaced(far, monkeypatch, fault):
    monkeypatch.setenv("SHELL", "/usr/sbin/nologin")  # As for a service's account.

    async def use():
        await key_of(far.shell())
        (master,) = far.masters()
        socket = socket_of(master)
        if fault == "killed":
            master.kill()
            await wait_until(lambda: not os.path.exists(socket))
        elif fault == "socket removed":
            os.unlink(socket)
        elif fault == "old":
            monkeypatch.setattr(connections, "MAX_AGE_SECONDS", 0)
        else:
            master.suspend()
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(shell, "TIMEOUT_SECONDS", 2)
                with pytest.raises(SiteError, match="did not answer"):
                    await key_of(far.shell())
        assert await key_of(far.shell()) == "key1"
        await wait_until(lambda: master not in far.masters())

    asyncio.run(use())

    assert far.logins == 2


def test_a_command_whose_connection_breaks_may_have_run(far):
    async def use():
        command = asyncio.ensure_future(
            far.shell().run("It", f"touch begun; cat; {UNTIL_RELEASED}")
        )
        await wait_until((far.folder / "begun").exists)
        far.masters()[0].kill()
        await command

    with pytest.raises(SiteError, match="connection was lost") as failure:
        asyncio.run(use())

    assert failure.value.code is None


@pytest.mark.parametrize("cause", ["idle", "removed"])
def test_an_unused_connection_closes_and_leaves_nothing(far, monkeypatch, cause):
    monkeypatch.setenv("TMPDIR", str(far.folder / ("long" * 30)))

    async def use():
        await key_of(far.shell())
        connections.close_all_but({"campus"})
        await key_of(far.shell())
        folder = os.path.dirname(socket_of(*far.masters()))
        assert os.stat(folder).st_mode & 0o077 == 0
        if cause == "idle":
            monkeypatch.setattr(connections, "IDLE_SECONDS", 0)
            await key_of(far.shell(poll=0.01))
        else:
            connections.close_all_but({"another"})
        await wait_until(lambda: not far.masters() and not os.path.exists(folder))

    asyncio.run(use())

    assert far.logins == 1


def test_the_users_own_master_is_borrowed_and_survives_a_timeout(far, monkeypatch):
    site = far.shell(KEYLESS)
    with users_master(far) as master:
        assert asyncio.run(key_of(site)) == "key2"
        with monkeypatch.context() as patch:
            patch.setattr(shell, "TIMEOUT_SECONDS", 1)
            with pytest.raises(SiteError, match=r"did not answer.*may have hung.*ssh -O exit -F"):
                asyncio.run(site.run("It", UNTIL_RELEASED))
        assert asyncio.run(key_of(site)) == "key2"
        assert (master.poll(), far.logins) == (None, 1)

    with pytest.raises(LoginRefusedError, match='open your shared connection: "ssh -fNM -F'):
        asyncio.run(key_of(site))


def test_the_users_master_serves_a_key_only_if_nothing_says_that_it_has_another(far):
    one, two = far.key("key1"), far.key("key2")
    with users_master(far):
        assert asyncio.run(key_of(far.shell(one, credentials=(one,)))) == "key1"
        assert far.logins == 2

        far.configure(f"IdentityFile {two.ssh_key}")
        assert asyncio.run(key_of(far.shell(two, credentials=(two,)))) == "key2"
        assert far.logins == 2

        far.configure(f"IdentityFile {one.ssh_key}")
        assert asyncio.run(key_of(far.shell(one, credentials=(one, two)))) == "key1"


def test_the_users_master_never_serves_another_login_name(far):
    guest = far.shell(Credential("guest", account="nobody"), kind="ssh", hosts=("site",))

    with users_master(far, "%h"), pytest.raises(LoginRefusedError, match="has no %r or %C"):
        asyncio.run(key_of(guest))
