"""Typing the commands of docs/recipes.md into a shell, as a reader would."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from tests.end_to_end.driver import COMMAND

PROJECT = Path(__file__).parents[2]
BIN = PROJECT / ".venv/integrations/bin"


def blocks(title):
    """The blocks of shell commands under a heading, in order."""
    page = (PROJECT / "docs/recipes.md").read_text()
    section = page.split(f"\n## {title}\n")[1].partition("\n## ")[0]
    return re.findall(r"(?s)```sh\n(.*?)```", section)


def enter_examples(headway, folder):
    """Go to a new copy of `examples`, with PyTorch and Jupyter on the PATH."""
    headway.folder = shutil.copytree(PROJECT / "examples", folder)
    headway.env["PATH"] = f"{BIN}:{Path(COMMAND).parent}:{os.environ['PATH']}"


def start(headway, block):
    """Start a shell that stops at the first command that fails, in a process group of its own."""
    return subprocess.Popen(
        ["bash", "-e", "-c", block],
        cwd=headway.folder,
        env=headway.env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        process_group=0,
    )


def run(headway, block):
    """Run a block to its end, and return all that it printed."""
    shell = start(headway, block)
    output, _ = shell.communicate()
    assert shell.returncode == 0, output
    return output
