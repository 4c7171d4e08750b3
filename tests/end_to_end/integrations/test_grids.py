"""Grids, needs that differ by row, and git commits, through a real server and its workers."""

import subprocess

from headway import Client


def test_a_grid_multiplies_a_table_on_every_worker(cluster):
    (cluster.folder / "runs.csv").write_text("name\na\nb\n")
    sweep = ["--each-row", "runs.csv", "--grid", "lr=1,2", "--grid", 'x="p,q",$(id)']
    for worker in ("head", "far"):
        result = cluster("run", "--on", worker, *sweep, "--shell", "echo {name} {lr} {x}")
        expected = [f"{name} {lr} {x}" for name in "ab" for lr in "12" for x in ("p,q", "$(id)")]
        assert sorted(result.stdout.splitlines()) == sorted(expected)
    assert cluster.tasks("last")[5]["values"] == {"name": "b", "lr": "1", "x": "$(id)"}


def test_run_gives_each_point_the_input_and_exits_as_for_a_sweep(cluster):
    line = ["run", "--grid", "code=0,7", "--stdin", "-", "--shell", "cat; exit {code}"]
    assert cluster(*line, input="hi\n", code=1).stdout == "hi\nhi\n"


def test_a_point_runs_only_after_the_one_with_its_values(cluster):
    cluster.shell("[ {a}{b} != 1y ]", "--grid", "a=1,2", "--grid", "b=x,y")
    job = cluster.shell(": {a} {b}", "--grid", "b=x,y", "--grid", "a=1,2", "--after-each", "last")
    cluster("wait", job, code=1)
    skipped = [task["values"] for task in cluster.tasks(job) if task["state"] == "skipped"]
    assert skipped == [{"a": "1", "b": "y"}]


def test_a_missing_input_is_found_at_the_end_of_a_million_points(cluster):
    (cluster.folder / "here").touch()
    values = ",".join(map(str, range(1000)))
    axes = ["--grid", "data=here,gone", "--grid", f"a={values}", "--grid", f"b={values}"]
    refused = cluster("submit", *axes, "--input", "{data}", "echo", "{a}", "{b}", code=2)
    assert "--input gone does not exist" in refused.stderr


def test_a_dry_run_shows_the_first_points(cluster):
    with Client(cluster.home) as client:
        plan = client.dry_run(
            ["echo", "{index}", "{a}"], array=range(500_000), grid={"a": [0.5, 1]}
        )
    assert plan.tasks == 1_000_000
    assert plan.commands[:3] == [["echo", "0", "0.5"], ["echo", "0", "1"], ["echo", "1", "0.5"]]


def test_each_row_runs_with_its_own_needs(cluster):
    (cluster.folder / "runs.csv").write_text("n,mb,gpus,time\n2,300,1,5m\n1,200,,1h\n")
    needs = ["--cpus", "{n}", "--memory", "{mb}M", "--gpus", "{gpus}", "--time", "{time}"]
    job = cluster.shell("echo $HEADWAY_CPUS $OMP_NUM_THREADS", "--each-row", "runs.csv", *needs)
    cluster("wait", job)
    assert cluster("logs", job).stdout == "2 2\n1 1\n"
    attempts = [cluster.json("show", f"{job}.{index}")["history"][0] for index in (1, 2)]
    held = [(x["memory"] >> 20, len(x["gpus"]), x["time"]) for x in attempts]
    assert held == [(300, 1, 300), (200, 0, 3600)]


def test_a_job_has_the_commit_and_whether_the_tree_was_changed(cluster):
    def git(*arguments):
        line = ["git", "-c", "user.name=Ada", "-c", "user.email=ada@example.org", *arguments]
        return subprocess.check_output(line, cwd=cluster.folder, text=True).strip()

    assert cluster.json("show", cluster.submit("true"))["git"] is None
    (cluster.folder / "train.py").write_text("a")
    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "first")
    commit = git("rev-parse", "HEAD")
    job = cluster.submit("true")
    (cluster.folder / "train.py").write_text("b")
    batch = cluster("slurm", "sbatch", "--parsable", "--wrap", "true").stdout.strip()
    assert cluster.json("show", job)["git"] == {"commit": commit, "changed": False}
    assert f"{commit[:12]}, with changes" in cluster("show", batch).stdout
