"""An installation that other accounts can run, which the tests' own may not be."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

PROJECT = Path(__file__).parents[2]
SYSTEM_PYTHON = "/usr/bin/python3"
_ONLY_FOR_TESTS = (
    "mypy*",
    "pip",
    "hypothesis",
    "playwright",
    "snakemake*",
    "schemathesis",
    "hyperqueue",
    "pulp",
    "sqlalchemy",
    "faker",
    "*headway*.pth",
)


def install(venv):
    """From the system's Python. If that is of our version, copying is quickest."""
    python = venv / "bin/python"
    subprocess.run([SYSTEM_PYTHON, "-m", "venv", "--without-pip", venv], check=True, umask=0o22)
    (packages,) = venv.glob("lib/*/site-packages")
    ours = Path(sysconfig.get_path("purelib"))
    if packages.parent.name == ours.parent.name:
        skipped = shutil.ignore_patterns(*_ONLY_FOR_TESTS)
        shutil.copytree(ours, packages, ignore=skipped, dirs_exist_ok=True)
        for package in ("headway", "headway_slurm"):
            shutil.copytree(PROJECT / "src" / package, packages / package, dirs_exist_ok=True)
        command = venv / "bin/headway"
        command.write_text(f"#!{python}3\nfrom headway.__main__ import main\nmain()\n")
        command.chmod(0o755)
        subprocess.run(["chmod", "-R", "a+rX", venv], check=True)
    else:
        add_packages(f"{python}3", "--compile-bytecode", PROJECT)


def add_packages(python, *arguments):
    install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--link-mode=copy"]
    options = ["--python", python, "-c", PROJECT / "constraints.txt"]
    subprocess.run([*install, *options, *arguments], check=True, umask=0o22)
