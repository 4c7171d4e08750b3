"""One task's trouble stays its own."""

import os

import pytest


@pytest.mark.contract
def test_a_latin1_script_name_without_its_folder_fails_only_its_task(headway):
    script = headway.folder / os.fsdecode(b"caf\xe9.sh")
    script.write_text("#!/bin/sh\n")
    script.chmod(0o755)

    job = headway.submit("--", b"caf\xe9.sh")
    headway("wait", job, code=None)

    (task,) = headway.tasks(job)
    assert task["failure"] == "start"
    assert task["message"].endswith("Write ./caf\\xe9.sh.")
