"""`--max-memory`, and what is shown of a job whose rows differ, through a real server."""

import json
import sys

from headway import Client

# It waits to be killed unless its limit leaves room for what it takes.
HOG = """
import os, sys, time
held = b"x" * (int(sys.argv[1]) << 20)
if int(os.environ["HEADWAY_ATTEMPT"]) < int(sys.argv[2]):
    time.sleep(60)
"""


def test_a_task_goes_again_with_twice_the_memory_until_it_has_enough(cluster):
    (cluster.folder / "hog.py").write_text(HOG)
    with Client(cluster.home) as client:
        command = [sys.executable, "hog.py", "130", "3"]
        job = client.submit(command, memory="50M", max_memory="100M", cwd=cluster.folder)
        failed = cluster("wait", job.id, code=1)
        assert "It had reached its maximum memory" in failed.stderr

        cluster("retry", job.id, "--max-memory", "1G")
        cluster("wait", job.id)

    history = json.loads(cluster("show", f"{job.id}.1", "--json").stdout)["history"]
    had = [(attempt["memory"] >> 20, attempt["failure"]) for attempt in history]
    assert had == [(50, "memory"), (100, "memory"), (200, None)]
    shown = cluster("show", job.id).stdout
    assert "Ran out of memory at 50M, and goes again with 100M" in shown
    assert "Retrying 1 task with maximum memory 1G" in shown


def test_show_gives_the_range_of_each_need_and_a_refusal_names_the_row(cluster):
    (cluster.folder / "rows.csv").write_text("cpus,memory,time,huge\n1,100M,1m,1\n2,1G,,9999\n")
    sweep = ["submit", "--each-row", "rows.csv", "--not-before", "+1h"]
    needs = ["--cpus", "{cpus}", "--memory", "{memory}", "--time", "{time}"]
    job = cluster(*sweep, *needs, "true").stdout.strip()

    shown = cluster("show", job).stdout
    cluster("cancel", job)

    assert "at most 2 CPUs, 1G of memory\n" in shown
    assert "--cpus 1 to 2, --memory 100M to 1G, --time 1m to no limit" in shown
    for options in ([], ["--dry-run"]):
        refused = cluster(*sweep, *options, "--cpus", "{huge}", "true", code=3).stderr
        assert "Task 2 (cpus=2 memory=1G time= huge=9999) needs 9,999 CPUs" in refused
