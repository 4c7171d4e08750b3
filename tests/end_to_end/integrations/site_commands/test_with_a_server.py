"""A server whose shell and whose login node would both steer Slurm, if they could."""

import pytest

from tests.end_to_end.driver import UNTIL_RELEASED, kill, until

STEERING = {"SBATCH_GRES": "gpu:1", "SCANCEL_PARTITION": "closed", "SQUEUE_USERS": "nobody"}


@pytest.fixture
def lab(slurm):
    with slurm.borrower() as borrower:
        yield borrower


def start_a_pilot(lab, **terms):
    """Return the variables that the pilot's set-up saw."""
    lab.open().apply(poll="1s", setup=f"env > {lab.folder}/seen", **terms)
    lab.shell(f"echo $$ >> pids; {UNTIL_RELEASED}")
    lab.pids(1)
    assert lab.site.run("squeue", "--noheader", "--format=%b") == "N/A\n"
    return lab.lines("seen")


def test_the_servers_shell_neither_steers_slurm_nor_reaches_a_pilot(lab):
    lab.env |= STEERING | {"API_KEY": "secret", "LICENCE": "wanted"}

    seen = start_a_pilot(lab, pass_env=["LICENCE"])
    lab("site", "remove", "campus")

    until(lambda: lab.site.queue() == [])
    assert "LICENCE=wanted" in seen
    assert "API_KEY=secret" not in seen


def test_a_noisy_login_node_is_logged_in_to_once_by_each_server(lab, far):
    exports = "".join(f"export {name}={value}\n" for name, value in STEERING.items())
    (far.home / ".bashrc").write_text(f"{exports}printf 'Quota: 42'")
    credentials = [{"name": "key1", "ssh_key": far.sshd / "key1"}]

    start_a_pilot(lab, login="site", ssh_args=["-F", far.config], credentials=credentials)
    assert far.logins == 1

    kill(lab.server_pid)
    until(lambda: not far.masters())

    lab("site", "remove", "campus")
    until(lambda: lab.site.queue() == [] and not far.masters())
    assert far.logins == 2


def test_a_later_server_that_lacks_a_variable_removes_pilots_and_sends_none(lab):
    lab.env["SBATCH_ACCOUNT"] = "grant"
    start_a_pilot(lab, pass_env=["SBATCH_ACCOUNT"])
    kill(lab.server_pid)
    del lab.env["SBATCH_ACCOUNT"]

    refusal = lab("site", "check", "campus", code=None).stderr
    assert "the server has no variable SBATCH_ACCOUNT" in refusal
    assert len(lab.site.queue()) == 1

    lab("site", "remove", "campus")
    until(lambda: lab.site.queue() == [])


def test_a_variable_that_the_server_lacks_cannot_be_passed_on(lab):
    refusal = lab.open().apply(pass_env=["LICENCE"], code=2).stderr

    assert "the server has no variable LICENCE" in refusal
