"""A kind of site is one entry in the table, and one adapter."""

import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import headway
from headway.client.site_file import read_sites
from headway.model.errors import BadInputError
from headway.model.site_kinds import SITE_KINDS

PACKAGE = Path(headway.__file__).parent

NEW_ENTRY = """SITE_KINDS = {
    "lsf": SiteKind(
        adapter="headway.sites.lsf:Lsf",
        default_memory="3G",
        config_variables=("LSF_ENVDIR",),
        job_variables=("LSB_.+",),
    ),"""

NEW_ADAPTER = """
from math import inf
from headway.sites.adapter import Adapter, Allocation

class Lsf(Adapter):
    @staticmethod
    def read_allocation(environment):
        return Allocation(cpus=int(environment["LSB_DJOB_NUMPROC"]), memory=None, gpus="", end=inf)

    async def list_pilots(self, ids): ...
    async def submit(self, pilot, folder): ...
    async def cancel(self, report, force): ...
"""

FROM_SITE_FILE_TO_WORKER = """
import re
from types import SimpleNamespace
from headway.cli.workers import start
from headway.client.environment import inherited
from headway.client.site_file import read_sites
from headway.model.home import Home
from headway.model.options import WorkerOptions
from headway.sites import ADAPTERS
from headway.worker.devices.allocation import granted

(site,) = read_sites("sites.toml")
assert site.memory == 3 << 30
assert site.inherited["LSF_ENVDIR"] == "/etc/lsf"
assert "LSB_DJOB_NUMPROC" not in inherited(False, {})

pilot = SimpleNamespace(
    id=7, name="campus-7", site=site, gateway="", user=None, is_check=False,
    credential=site.usable_credentials[0],
)
script = ADAPTERS[site.kind](pilot, "cluster", Home("home")).files(pilot)["pilot.sh"].decode()
option = re.search("--pilot=[^ ]+", script)[0]
identity = start.make_context("start", ["--join=ticket", option]).params["pilot"]
assert granted(WorkerOptions(pilot=identity)).cpus == 6
"""


def test_a_new_kind_needs_only_an_entry_and_an_adapter(tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / "headway")
    table = copy / "model" / "site_kinds.py"
    table.write_text(table.read_text().replace("SITE_KINDS = {", NEW_ENTRY))
    (copy / "sites" / "lsf.py").write_text(NEW_ADAPTER)
    (tmp_path / "sites.toml").write_text('[sites.campus]\nkind = "lsf"\n')
    env = os.environ | {
        "PYTHONPATH": str(tmp_path),
        "LSF_ENVDIR": "/etc/lsf",
        "LSB_DJOB_NUMPROC": "6",
    }

    command = [sys.executable, "-c", FROM_SITE_FILE_TO_WORKER]
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("name", SITE_KINDS)
def test_only_the_table_and_its_adapter_name_a_kind(name):
    allowed = {"headway.model.site_kinds", SITE_KINDS[name].adapter.partition(":")[0]}
    if name == "ssh":
        allowed.add("headway.sites.shell")  # It runs the program of that name, for every kind.
        allowed.add("headway.files.loopback_ssh")  # And this one, to reach users' accounts.
    if name == "slurm":  # For `headway slurm`, which has nothing to do with sites.
        allowed |= {"headway.__main__", "headway.cli.commands"}
    if name == "dask":  # Headway's own Dask, which joins its workers to its server.
        allowed.add("headway.engines.dask.channel")

    naming = set()
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
            # The name may be the whole text, or one alternative in a regular expression.
            if is_text and name in re.split(r"[|()]", node.value):
                naming.add(".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts))

    assert "headway.model.site_kinds" in naming
    assert {module.removesuffix(".__init__") for module in naming} <= allowed


@pytest.mark.parametrize("kind", ['"pbs"', '["slurm"]'])
def test_an_unknown_kind_is_refused_with_the_known_ones(tmp_path, kind):
    (tmp_path / "sites.toml").write_text(f"[sites.campus]\nkind = {kind}\n")

    with pytest.raises(BadInputError, match=r'campus\.kind: it must be "slurm", "htcondor"'):
        read_sites(str(tmp_path / "sites.toml"))
