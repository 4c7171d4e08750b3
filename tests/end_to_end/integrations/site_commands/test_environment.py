"""Which variables a site's commands get, here and on the far side of `ssh`."""

import asyncio
import os
import pwd

import pytest

from headway.model.errors import BadInputError
from headway.model.sites import Credential, Site
from headway.sites.environment import check_pass_env, for_ssh
from headway.sites.shell import Shell

STEERING = {
    "SBATCH_GRES": "gpu:1",
    "SBATCH_WAIT": "1",
    "SCANCEL_PARTITION": "other",
    "SQUEUE_NAMES": "other",
    "SSH_AUTH_SOCK": "/agent",
}


def parse(output):
    return dict(each.split("=", 1) for each in output.split("\0")[:-1])


def here(folder, **terms):
    shell = Shell(Site(name="campus", kind="slurm", **terms), "", Credential(""), str(folder))
    return parse(asyncio.run(shell.run("env", "env -0")))


def there(far, **terms):
    return parse(far.run("env -0", **terms))


def test_only_listed_variables_of_the_server_are_passed_on(tmp_path, monkeypatch):
    dropped = STEERING | {"_CONDOR_SCHEDD_HOST": "x", "API_KEY": "x", "SLURM_CLUSTERS": "x"}
    kept = {"KRB5CCNAME": "KCM:", "LC_TIME": "C", "LD_LIBRARY_PATH": "/lib", "SLURM_CONF": "/a"}
    for name, value in (dropped | kept).items():
        monkeypatch.setenv(name, value)

    seen = here(tmp_path)

    assert not seen.keys() & dropped.keys()
    assert kept.items() <= seen.items()
    assert for_ssh(Site(name="campus", kind="slurm")).keys() & dropped.keys() == {"SSH_AUTH_SOCK"}


def test_a_server_with_no_environment_still_names_its_account(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    user = pwd.getpwuid(os.getuid())

    seen = here(tmp_path, inherited={"SLURM_CONF": "/a"})

    assert (seen["HOME"], seen["USER"], seen["SLURM_CONF"]) == (user.pw_dir, user.pw_name, "/a")


def test_stated_variables_arrive_whole_and_in_no_commands_arguments(far, monkeypatch):
    secret = "s3cr3t\n'$x\\!\n"
    monkeypatch.setenv("API_KEY", secret)
    terms = {"pass_env": ("API_KEY", "SINCE_UNSET"), "env": {"SBATCH_QOS": "long"}}

    for seen in (here(far.folder, **terms), there(far, **terms)):
        assert (seen["API_KEY"], seen["SBATCH_QOS"]) == (secret, "long")
        assert "SINCE_UNSET" not in seen
    assert "s3cr3t" not in far.run("cat /proc/[0-9]*/cmdline 2>&1; :", **terms)


def test_a_name_that_the_server_lacks_is_refused():
    with pytest.raises(BadInputError, match=r"campus\.pass_env: the server has no variable NONE"):
        check_pass_env(Site(name="campus", kind="slurm", pass_env=("NONE",)))


def test_a_login_may_choose_the_account_to_charge_and_no_other_option(far):
    exports = STEERING | {"SBATCH_ACCOUNT": "grant", "MODULEPATH": "/modules"}
    (far.home / ".bashrc").write_text("".join(f"export {k}={v}\n" for k, v in exports.items()))

    assert there(far).keys() & exports.keys() == {"SBATCH_ACCOUNT", "MODULEPATH"}


def test_the_applying_shells_variables_fill_in_only_what_a_login_lacks(far):
    conf = str(far.config)
    inherited = {"SLURM_CONF": conf, "SLURM_CLUSTERS": "gpu", "PATH": "/opt/slurm/bin:."}
    own_path = there(far)["PATH"]

    seen = there(far, inherited=inherited)
    assert (seen["SLURM_CONF"], seen["SLURM_CLUSTERS"]) == (conf, "gpu")
    assert seen["PATH"] == f"{own_path}:/opt/slurm/bin"

    assert "SLURM_CONF" not in there(far, inherited={"SLURM_CONF": "/only/on/the/server"})

    (far.home / ".bashrc").write_text("export SLURM_CONF=/own SLURM_CLUSTERS=own")
    seen = there(far, inherited=inherited, env={"SLURM_CLUSTERS": "stated"})
    assert (seen["SLURM_CONF"], seen["SLURM_CLUSTERS"]) == ("/own", "stated")


def test_set_env_of_the_users_configuration_still_applies(far):
    far.configure(r'SetEnv "SITE_NOTE=a \"b\" \\c" SITE_NOTE_TOO=d')

    seen = there(far)

    assert (seen["SITE_NOTE"], seen["SITE_NOTE_TOO"]) == ('a "b" \\c', "d")
