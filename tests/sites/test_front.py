"""Headway's own `sbatch` never stands in for a site's."""

import asyncio
import os
import subprocess
import sys

import pytest

from headway.model.home import Home
from headway.model.sites import Credential, PilotTerms, Site
from headway.sites.errors import SiteError
from headway.sites.slurm import Slurm

LOGIN_NODE = """[ "$1" = -G ] && exit
if [ "$1" = -NT ]; then until [ "$1" = -S ]; do shift; done; touch "$2"; exec sleep 600; fi
for last; do :; done; PATH="$FAR_PATH" HOME="$FAR_HOME" exec sh -c "$last"
"""


@pytest.fixture(scope="module")
def front(tmp_path_factory):
    env = os.environ | {"XDG_DATA_HOME": str(tmp_path_factory.mktemp("data") / "a b*")}
    command = [sys.executable, "-m", "headway", "slurm", "path"]
    return subprocess.check_output(command, env=env, text=True).strip()


@pytest.fixture
def real(tmp_path, monkeypatch):
    """A folder of stand-ins for a site's commands, which note their names and their PATH."""
    (folder := tmp_path / "real").mkdir()
    note = f'echo "${{0##*/}} $PATH" >> {tmp_path}/calls; echo 7'
    for name, line in dict.fromkeys(("sbatch", "squeue", "scancel", "headway"), note).items():
        program(folder / name, line)
    monkeypatch.setenv("HEADWAY_HOME", str(tmp_path / "never"))
    return folder


def program(path, line):
    path.write_text(f"#!/bin/sh\n{line}\n")
    path.chmod(0o755)


def calls(tmp_path):
    return [line.split(" ", 1) for line in (tmp_path / "calls").read_text().splitlines()]


def adapter_and_pilot(tmp_path, **terms):
    site = Site(name="campus", kind="slurm", **terms)
    pilot = PilotTerms(id=1, site=site, credential=Credential(""), gateway=site.login or "")
    return Slurm(pilot, "cluster", Home(tmp_path / "home")), pilot


@pytest.mark.parametrize("where", ["server", "site file", "site's env", "login node"])
def test_the_sites_own_commands_are_called_wherever_ours_come_first(
    tmp_path, monkeypatch, front, real, where
):
    path = f"{front}:{real}:{os.defpath}:{front}/"
    terms = {
        "server": {},
        "site file": {"inherited": {"PATH": path}},
        "site's env": {"env": {"PATH": path}},
        "login node": {"login": "far", "pass_env": ("FAR_PATH", "FAR_HOME")},
    }[where]
    if where == "server":
        monkeypatch.setenv("PATH", path)
    if where == "login node":
        program(real / "ssh", LOGIN_NODE)
        monkeypatch.setenv("PATH", f"{real}:{os.defpath}")
        monkeypatch.setenv("FAR_PATH", path)
        monkeypatch.setenv("FAR_HOME", str(tmp_path))
    adapter, pilot = adapter_and_pilot(tmp_path, **terms)

    async def use():
        assert await adapter.submit(pilot, await adapter.write(pilot, adapter.files(pilot))) == "7"
        await adapter.list_pilots([1])
        await adapter.shell.run("scancel", "scancel 7")

    asyncio.run(use())

    assert [name for name, _ in calls(tmp_path)] == ["sbatch", "squeue", "scancel"]
    assert all(str(real) in seen and front not in seen for _, seen in calls(tmp_path))


def test_a_pilots_worker_does_not_get_the_folder_from_its_set_up(tmp_path, front, real):
    adapter, pilot = adapter_and_pilot(tmp_path, setup=(f"PATH='{front}':{real}:$PATH",))
    program(tmp_path / "pilot.sh", adapter.files(pilot)["pilot.sh"].decode())

    subprocess.run(["./pilot.sh"], cwd=tmp_path, env={"HOME": str(tmp_path)}, check=True)

    ((name, path),) = calls(tmp_path)
    assert name == "headway"
    assert path.startswith(f"{real}:")


def test_a_link_to_one_of_ours_fails_and_says_why(tmp_path, front, real):
    (real / "squeue").unlink()
    (real / "squeue").symlink_to(f"{front}/squeue")
    adapter, _ = adapter_and_pilot(tmp_path, env={"PATH": f"{real}:{os.defpath}"})

    with pytest.raises(SiteError, match="Headway's") as failure:
        asyncio.run(adapter.list_pilots([]))

    assert failure.value.is_permanent
    assert not (tmp_path / "never").exists()
