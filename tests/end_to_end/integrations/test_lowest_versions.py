"""Headway with the lowest version that `pyproject.toml` allows of each of its dependencies."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.client.workbooks import write_xlsx
from tests.end_to_end import receivers
from tests.end_to_end.driver import until
from tests.end_to_end.lab import Lab

PROJECT = Path(__file__).parents[3]
UV = Path(sys.executable).with_name("uv")
SNAKEFILE = """
rule count:
    output: "count"
    shell: "echo $HEADWAY_WORKER > {output}"
"""
MAP = """
import headway
with headway.Executor() as executor:
    print(*executor.map(lambda n: n * n, [2, 3]))
"""


def install(programs, *packages):
    """Indirect dependencies get their latest versions, as they would with a user."""
    options = ["--quiet", "--compile-bytecode", "--resolution=lowest-direct"]
    python = f"--python={programs / 'python'}"
    subprocess.run([UV, "pip", "install", *options, python, *packages], cwd=PROJECT, check=True)


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lowest")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    install(folder / "bin", ".")
    return folder / "bin"


@pytest.fixture(scope="module")
def lab(programs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    lab = Lab(folder / "home", folder)
    lab.command = str(programs / "headway")
    lab.env = {name: x for name, x in lab.env.items() if not name.lower().endswith("_proxy")}
    lab.env["PATH"] = f"{programs}:{os.defpath}"
    try:
        lab.open().join("far")
        yield lab
    finally:
        lab.close()


def run(lab, *command):
    return subprocess.check_output(command, cwd=lab.folder, env=lab.env, text=True, timeout=120)


def test_a_sweep_over_a_workbook_runs_on_a_joined_worker_and_is_reported(lab):
    write_xlsx(lab.folder / "samples.xlsx", samples=[["sample"], ["liver"], ["lung"]])
    with receivers.webhook() as hook:
        lab("notify", hook.url)
        hook.messages.clear()
        job = lab.shell("echo {sample} $HEADWAY_WORKER", "--each-row", "samples.xlsx", "--notify")
        lab("wait", job)
        until(lambda: hook.messages)

    assert lab("logs", job).stdout == "liver far\nlung far\n"
    assert "succeeded" in lab("jobs").stdout


def test_a_function_runs(lab):
    assert run(lab, "python", "-c", MAP) == "4 9\n"


# The tests below install more packages, which could hide from those above one that Headway lacks.


def test_the_processes_on_a_gpu_are_read_with_old_and_new_drivers(programs):
    install(programs, "pytest>=8.3", "pytest-timeout>=2.3", "hypothesis>=6.100")
    tests = "tests/worker/devices/test_watch.py::test_readings_come_once_for_each_poll"

    subprocess.run([programs / "pytest", "-pno:cacheprovider", tests], cwd=PROJECT, check=True)


def test_a_workflow_runs(lab, programs):
    install(programs, ".[snakemake]")
    (lab.folder / "Snakefile").write_text(SNAKEFILE)

    run(lab, "snakemake", "--executor=headway", "--jobs=1")

    assert lab.lines("count") == ["far"]
