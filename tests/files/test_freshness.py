import subprocess
import time

import pytest

from headway.files import freshness
from headway.files.freshness import seconds_until_next_tick


@pytest.mark.parametrize("entries", [1000, 1])
@pytest.mark.parametrize(
    ("output", "script", "fresh"),
    [
        ("out/deep/file", "cat out/deep/file; touch out/other", False),
        ("out/deep/file", "cp -p out/deep/file copy; cp -p copy out/deep/file", True),
        ("out/deep/file", "mv older out/deep/file", True),
        ("out/link", "ln -sf deep/file out/link", True),
        ("new", "ln -s older new", True),
        ("out", "ls -R out; touch elsewhere; mkdir -p out/deep", False),
        ("out", "echo more >> out/deep/file", True),
        ("out", "rm out/deep/file", True),
    ],
)
def test_an_output_is_fresh_once_it_is_written(
    tmp_path, monkeypatch, entries, output, script, fresh
):
    monkeypatch.setattr(freshness, "MAX_ENTRIES_STAMPED", entries)
    setup = "touch older; mkdir -p out/deep; echo a > out/deep/file; ln -s deep/file out/link"
    subprocess.run(setup, shell=True, cwd=tmp_path, check=True)
    before = freshness.stamp_of(path := bytes(tmp_path / output))
    time.sleep(seconds_until_next_tick(before.latest_ns) if before else 0)

    subprocess.run(script, shell=True, cwd=tmp_path, check=True)

    assert freshness.is_fresh(path, before) == fresh
