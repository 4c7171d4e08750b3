"""Values, results and the versions of scripts, from real tasks on three workers."""

import csv
import hashlib
import json
import os
from pathlib import Path

from headway import Client
from tests.end_to_end.driver import PYTHON, UNTIL_RELEASED, until

TRAIN = """
import json, os, sys
loss = float(sys.argv[1]) * 2
with open(os.environ["HEADWAY_RESULT"] + ".tmp", "w") as file:
    json.dump({"loss": loss, "val": {"acc": -loss}}, file)
os.replace(file.name, os.environ["HEADWAY_RESULT"])
sys.exit(loss == 6)
"""


def writing(text):
    return f"echo '{text}' > $HEADWAY_RESULT"


def column(output, place):
    return [line.split()[place] for line in output.splitlines()]


def test_a_sweep_ends_in_a_sorted_table(cluster):
    (cluster.folder / "train.py").write_text(TRAIN)
    sweep = ("--grid", "lr=nan,3,1e-3,x,0.5", "--", PYTHON, "train.py", "{lr}")
    submitted = cluster("submit", "--wait", *sweep, code=1)
    job = int(submitted.stdout)
    assert f"Task {job}.2 (lr=3) failed on" in submitted.stderr
    assert "Warning" not in submitted.stderr
    assert f"Task {job}.4 (lr=x) failed on" in cluster("show", job).stdout

    table = cluster("tasks", job, "--sort", "loss").stdout
    assert column(table, 2) == ["lr", "1e-3", "0.5", "3", "nan", "x"]
    assert column(table, 3) == ["loss", "0.002", "1", "6", "NaN", "-"]
    assert max(map(len, table.splitlines())) <= 100
    failed = cluster("tasks", job, "--state", "failed", "--sort", "-index", "--csv").stdout
    rows = csv.DictReader(failed.splitlines())
    assert [(x["lr"], x["val.acc"]) for x in rows] == [("x", ""), ("3", "-6.0")]
    assert "lr, loss, val.acc" in cluster("tasks", job, "--sort", "los", code=2).stderr

    worst, *_ = cluster.json("tasks", job, "--sort", "-loss")
    digest = hashlib.sha256(TRAIN.encode()).hexdigest()[:12]
    assert worst["values"] == {"lr": "3"}
    assert worst["result"] == {"loss": 6, "val": {"acc": -6}}
    assert worst["scripts"] == {"train.py": digest}
    shown = cluster("show", f"{job}.2").stdout
    for text in ("Values   lr = 3", f"train.py ({digest[:8]})", "val.acc = -6.0"):
        assert text in shown


def test_a_sweep_can_be_sorted_before_it_has_a_result(cluster):
    job = cluster.submit("--not-before", "+1h", "--grid", "lr=1,2", "echo", "{lr}")
    assert column(cluster("tasks", job, "--sort", "loss").stdout, 2) == ["lr", "1", "2"]


def test_a_sweep_of_one_task_is_shown_with_its_values(cluster):
    job = cluster.submit("--not-before", "+1h", "--grid", "lr=3e-4", "echo", "{lr}")
    assert "Values   lr = 3e-4" in cluster("show", job).stdout


def test_values_that_are_not_in_the_command_line_are_not_crowded_out(cluster):
    (cluster.folder / "runs.csv").write_text("name,depth\na,1\nb,2\n")
    result = json.dumps({f"metric{n}": n for n in range(20)})
    sweep = ("--each-row", "runs.csv", "--env", "D={depth}", "--grid", "gb=1,2")
    job = cluster.shell(writing(result), *sweep, "--time", "{gb}h", "--wait")
    assert cluster("tasks", job).stdout.split()[2:6] == ["name", "depth", "gb", "metric0"]


def test_each_attempt_has_its_own_result_and_a_bad_one_is_reported(cluster):
    first = writing('{"try": 1}') + "; exit 1"
    script = f"case {{index}}.$HEADWAY_ATTEMPT in 1.1) {first};; [23].1) {writing('oops')};; esac"
    sweep = ("--array", "1-3", "--retries", 1, "--shell", script)
    said = cluster("run", *sweep).stderr
    job = cluster.json("show", "last")["id"]
    for text in (said, cluster("wait", job).stderr, cluster("tasks", job).stderr):
        assert f"Task {job}.2 and 1 other left no usable result" in text
        assert "it is not JSON at line 1" in text
    assert "$HEADWAY_RESULT was ignored" in cluster.tasks(job)[2]["message"]
    retried = cluster.json("show", f"{job}.1")
    assert [attempt["result"] for attempt in retried["history"]] == [{"try": 1}, None]
    assert retried["result"] is None


def test_a_script_that_changes_is_reported_until_every_task_has_run_the_last(cluster):
    script = cluster.folder / "run.sh"
    script.write_text('echo "$1" >> data.txt; [ "$1" != 2 ] || mv next.sh run.sh\n')
    (cluster.folder / "next.sh").write_text("true\n")
    digests = [hashlib.sha256(x).hexdigest()[:8] for x in (script.read_bytes(), b"true\n")]
    sweep = ("--array", "1-5", "--max-parallel", 1, "--", "sh", "run.sh", "{index}", "data.txt")
    job = cluster.submit(*sweep)
    expected = (
        f"Warning: The tasks of job {job} ran 2 versions of run.sh:\n"
        f"  {digests[0]}  2 tasks: 1-2\n  {digests[1]}  3 tasks: 3-5\n"
    )
    for command in ("wait", "tasks", "show"):
        assert expected in cluster(command, job).stderr
    assert column(cluster("tasks", job).stdout, 2)[:4] == ["VERSION", *digests[:1], *digests]

    with Client(cluster.home) as client:
        for index in (1, 2):
            client.job(job).requeue(index)
    assert "Warning" not in cluster("wait", job).stderr


def test_scripts_that_differ_by_row_are_no_alarm(cluster):
    for name in "ab":
        (cluster.folder / f"{name}.sh").write_text(f"echo {name}\n")
    said = cluster("submit", "--wait", "--grid", "name=a,b", "--", "sh", "{name}.sh").stderr
    assert "Warning" not in said
    assert [list(task["scripts"]) for task in cluster.tasks("last")] == [["a.sh"], ["b.sh"]]


def test_the_first_nodes_result_stands_and_else_anothers(cluster):
    write = 'echo "{\\"rank\\": $HEADWAY_NODE_RANK}" > $HEADWAY_RESULT'
    cluster("run", "--nodes", 3, "--shell", write)
    assert cluster.tasks("last")[0]["result"] == {"rank": 0}
    cluster("run", "--nodes", 3, "--shell", f"[ $HEADWAY_NODE_RANK != 1 ] || {write}")
    assert cluster.tasks("last")[0]["result"] == {"rank": 1}


def test_a_step_writes_its_tasks_result_whatever_its_caller_passes_on(cluster):
    job = cluster.shell(UNTIL_RELEASED, "--on", "far")
    cluster.until_running(job)
    with Client(cluster.home) as client:
        command = ["sh", "-c", writing('{"by": "step"}') + "; touch release"]
        with client.job(job).exec(command, env={"HEADWAY_RESULT": "elsewhere"}):
            client.job(job).wait()
    assert cluster.tasks(job)[0]["result"] == {"by": "step"}


def test_a_sandbox_has_a_result_and_no_file_is_left(cluster):
    script = f"{writing('{}')}; touch $HEADWAY_RESULT.draft; echo $HEADWAY_RESULT"
    inherited = {"HEADWAY_RESULT": str(cluster.folder / "parents.json")}
    run = cluster("run", "--sandbox", "--on", "far", "--shell", script, env=inherited)
    assert cluster.tasks("last")[0]["result"] == {}
    assert not (cluster.folder / "parents.json").exists()
    until(lambda: not os.listdir(Path(run.stdout.strip()).parent))


def test_other_users_see_only_the_values_in_the_command_and_no_result(cluster):
    alice, bob = cluster.user("alice"), cluster.user("bob")
    (cluster.folder / "sheet.csv").write_text("sample,patient,file\ns1,secret,/secret/a.fq\n")
    script = "echo {sample} {file:name}; echo '{\"note\": \"sec''ret\"}' > $HEADWAY_RESULT; exit 1"
    job = alice.submit("--wait", "--each-row", "sheet.csv", "--shell", script, code=1)
    views = [("tasks", job, "--csv"), ("tasks", job, "--json"), ("show", job, "--json")]
    for view in (*views, ("show", f"{job}.1")):
        assert alice(*view).stdout.count("secret") >= 3
        assert "secret" not in bob(*view).stdout
    assert bob.tasks(job)[0]["values"] == {"sample": "s1"}
    assert cluster.tasks(job)[0]["result"] == {"note": "secret"}

    (cluster.folder / "sheet.csv").write_text("sample,patient\ns1,ann\ns2,ben\n")
    job = alice.submit("--each-row", "sheet.csv", "echo", "{sample}")

    def pair(user, option, text, code):
        dry_run = ("submit", "--dry-run", "--after-each", job, option, "-", "echo", "{index}")
        return user(*dry_run, input=text, code=code).stderr

    right, wrong = "patient,n\nben,x\nann,x\n", "patient,n\nbob,x\namy,x\n"
    assert "paired with them by patient" in pair(alice, "--each-row", right, 0)
    assert pair(bob, "--each-row", right, 2) == pair(bob, "--each-row", wrong, 2)
    assert "only its owner sees" in pair(bob, "--each-line", "ben\nann\n", 2)
    assert "paired with them by sample" in pair(bob, "--each-row", "sample,n\ns2,x\ns1,x\n", 0)


def test_a_table_of_many_pages_has_each_task_once(cluster):
    job = cluster.submit("--array", "0-36000:3", "--not-before", "+1h", "true")
    with Client(cluster.home) as client:
        client.job(job).cancel("0-2999,9000-30000:6")
    cancelled = {*range(0, 3000, 3), *range(9000, 30001, 6)}
    every = range(0, 36001, 3)
    waiting = [index for index in every if index not in cancelled]

    def listed(*options):
        return [*map(int, column(cluster("tasks", job, *options).stdout, 0)[1:])]

    assert listed() == [*every]
    assert listed("--state", "waiting", "--sort", "-index") == waiting[::-1]
    assert listed("--state", "failed", "--sort", "loss") == []
