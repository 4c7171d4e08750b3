"""The folder that `headway slurm path` prints."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from headway_slurm import COMMANDS, VERSION, folder
from headway_slurm.errors import SlurmError


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


def test_the_commands_work_where_pythons_path_has_a_space(tmp_path, monkeypatch):
    (tmp_path / "it's mine").symlink_to(sys.prefix)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "it's mine/bin/python"))

    path = Path(folder.prepare())

    assert set(os.listdir(path)) == {*COMMANDS, folder.MARK, folder.BASH_ENV}
    assert subprocess.check_output([path / "sbatch", "-V"], text=True) == f"{VERSION}\n"


def test_a_command_that_was_changed_is_written_again():
    command = Path(folder.prepare()) / "srun"
    right = command.read_bytes()
    command.write_text("old")

    folder.prepare()

    assert command.read_bytes() == right


def test_without_a_home_it_uses_a_temporary_folder_but_only_a_private_one(tmp_path):
    (tmp_path / "data").touch()
    private = tmp_path / f"headway-slurm-{os.geteuid()}"

    assert Path(folder.prepare()).is_relative_to(private)
    private.chmod(0o777)
    with pytest.raises(SlurmError, match="Set XDG_DATA_HOME"):
        folder.prepare()
