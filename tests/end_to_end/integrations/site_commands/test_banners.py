"""Whatever a login prints, and whichever shell it has, a command's result is its own."""

import asyncio
import subprocess

import pytest

from headway.model.home import Home
from headway.model.sites import Credential, Phase, PilotTerms, Site
from headway.sites import process
from headway.sites.errors import SiteError
from headway.sites.shell import Shell
from headway.sites.ssh import Ssh
from tests import sites
from tests.end_to_end.driver import until

BOTH = r"say() { printf '%b' $1; printf '%b' $1 >&2; }; "
NOISES = {
    "no newline": BOTH + "say Welcome",
    "any bytes": BOTH + r"say '\0377\0000\033[2J\r\0303'",
    "at logout": BOTH + r"""sh -c "$BASH_EXECUTION_STRING"; say 'a\nb\nc\nd\ne'; exit 0""",
    "in the background": BOTH + "(while say tick; do sleep 0.01; done) &",
    "a trace": "set -xv; export SHELLOPTS",
}
ODD = ["", "a b", "it's", "''", '"', "\\", "\\\\'", "!x", "a!!", "$(id)", "`id`", "*", "~", "\té"]


@pytest.mark.parametrize("noise", NOISES)
def test_output_and_errors_are_the_commands_own(far, noise):
    (far.home / ".bashrc").write_text(NOISES[noise])
    shell = far.shell()

    async def use():
        assert await shell.run("It", "printf a; sleep 0.1; cat", stdin=b"b\n\nc") == "ab\n\nc"
        await shell.run("It", "echo output; echo the cause >&2; exit 3")

    with pytest.raises(SiteError) as failure:
        asyncio.run(use())

    assert (str(failure.value), failure.value.code) == ("It on site failed: the cause.", 3)


@pytest.mark.parametrize("login_shell", ["bash", "dash", "tcsh", "zsh", "fish"])
def test_any_login_shell_passes_on_any_text(far, login_shell):
    subprocess.run([sites.SCRIPTS / "apt.sh", login_shell], check=True)
    switch = f'unset SSH_CLIENT; exec {login_shell} -c "$BASH_EXECUTION_STRING"'
    (far.home / ".bashrc").write_text(f"printf Welcome; {switch}")

    output = far.run("""printf '%s\\n' "$@" "$ODD" """, *ODD, env={"ODD": "".join(ODD)})

    assert output.split("\n") == [*ODD, "".join(ODD), ""]


@pytest.mark.parametrize("code", [0, 1])
def test_a_login_that_runs_nothing_is_no_empty_answer(far, code):
    (far.home / ".bashrc").write_text(f"echo Your account is closed; exit {code}")

    with pytest.raises(SiteError, match=r"gave no result\. Your account is closed"):
        far.run("true")


def test_a_login_that_never_stops_printing_is_cut_off(far, monkeypatch):
    monkeypatch.setattr(process, "MAX_OUTPUT_BYTES", 1 << 20)
    (far.home / ".bashrc").write_text("yes")

    with pytest.raises(SiteError, match="printed over 1 MiB"):
        far.run("true")


def test_an_ssh_pilots_path_pid_and_log_survive_a_banner(far):
    (far.home / ".bashrc").write_text("printf 'Quota: 42'")
    site = far.site(kind="ssh", hosts=("site",), folder=str(far.folder))
    pilot = PilotTerms(id=1, site=site, gateway="site", credential=far.key("key1"))
    adapter = Ssh(pilot, "cluster", Home(far.folder))
    folder = far.folder / adapter.tag(1)

    async def use():
        files = adapter.files(pilot) | {"pilot.sh": b"echo Started; exec sleep 600"}
        assert await adapter.write(pilot, files) == str(folder)
        id = await adapter.submit(pilot, str(folder))
        assert id == f"site:{(folder / 'pid').read_text().strip()}"
        (report,) = await adapter.list_pilots([1])
        assert (report.batch_id, report.phase) == (id, Phase.RUNNING)
        until((folder / "log").read_text)
        await adapter.cancel(report, force=True)
        assert await adapter.clear(1, report) == "Started."

    asyncio.run(use())


@pytest.mark.parametrize(
    "data", [b"", b"\n", b"a", b"a\n\n", b"\0\xff\r\n.", b"0.\n" * 100_000], ids=len
)
def test_output_comes_back_exactly(tmp_path, data):
    shell = Shell(Site(name="campus", kind="slurm"), "", Credential(""), str(tmp_path))

    assert asyncio.run(shell.run("cat", "cat", stdin=data)) == data.decode(errors="replace")
