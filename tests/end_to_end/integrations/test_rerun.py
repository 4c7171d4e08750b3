"""Submitting a job again: what it keeps, what can be changed, and what is left out."""

import subprocess
from datetime import timedelta

import click
import pytest

from headway import Client, HeadwayWarning
from headway.cli.rerunning import rerun as rerun_command
from headway.client.reruns import fields_of
from headway.model.requests import Rerun
from headway.model.views import Receipt
from tests.end_to_end.driver import until
from tests.end_to_end.test_release import unpack

LATER = ("--not-before", "+1h")
OWN_TO_A_JOB = {"id", "submitted", "story", "reason", "reason_parts"}


def rerun(headway, *arguments, **options):
    return int(headway("rerun", *arguments, **options).stdout)


def terms(headway, job):
    return {name: x for name, x in headway.json("show", job).items() if name not in OWN_TO_A_JOB}


def test_every_option_of_a_job_can_be_taken_away():
    options = {x.name for x in rerun_command.params if isinstance(x, click.Option) and not x.hidden}

    assert {name for name in options if not fields_of(name)} == {
        *("as_json", "dry_run", "wait"),
        *("encoding", "sheet", "section"),
        *("cwd", "env", "clean_env"),
    }


def test_a_rerun_has_the_terms_that_the_job_has_by_now(cluster):
    first = cluster.submit(*LATER, "true")
    job = cluster.submit(
        *(*LATER, "--after", "last", "--array", "2-8:3", "--name", "fit", "--gpus", 0.5),
        *("--memory", "1G", "--time", "1h", "--retries", 2, "--on", "head", "--output", "o{index}"),
        *("--", "echo", "{index}"),
    )
    cluster("update", job, "--memory", "1500M", "--time", "2h", "--priority", 3)

    again = cluster("rerun", job)
    bare = rerun(cluster, job, "--no-after", "--no-memory", "--no-output", "--retries", 0)

    assert terms(cluster, int(again.stdout)) == terms(cluster, job)
    assert f"It has --after {first}" in again.stderr
    assert f"may replace job {job}'s o{{index}}" in again.stderr
    assert terms(cluster, bare) == terms(cluster, job) | {
        "after": [],
        "memory": None,
        "outputs": [],
        "sandbox": False,
        "retries": 0,
        "reason_code": terms(cluster, bare)["reason_code"],
    }


def test_it_runs_in_the_old_folder_with_the_old_environment_and_its_own_number(cluster):
    script = 'echo "$SECRET $A $B {word}"; cat'
    (cluster.folder / "words").write_text("word\none\ntwo\n")
    job = cluster.submit(
        *("--each-row", "words", "--env", "A=a", "--stdout", "{job}-{word}", "--stdin", "-"),
        *("--wait", "--shell", script),
        env={"SECRET": "old"},
        input="typed\n",
    )

    new = rerun(cluster, job, "--env", "B=b", "--wait", env={"SECRET": "new"}, cwd="/")
    clean = rerun(cluster, new, "--clean-env", "--wait")

    assert cluster.lines(f"{job}-two") == ["old a  two", "typed"]
    assert cluster.lines(f"{new}-two") == ["old a b two", "typed"]
    assert cluster.lines(f"{clean}-one") == [" a b one", "typed"]


def test_a_dry_run_shows_a_new_axis_table_or_command_and_stores_nothing(cluster):
    job = cluster.submit(*LATER, "--grid", "lr=1,2", "--grid", "seed=7", "echo", "{lr}", "{seed}")
    (cluster.folder / "runs.csv").write_text("Runs of May\n\nlr,seed\n5,6\n")

    def commands(*changes):
        return cluster("rerun", job, "--dry-run", *changes).stdout.splitlines()

    assert commands("--grid", "lr=3,4") == ["echo 3 7", "echo 4 7"]
    assert commands("--no-grid", "--each-row", "runs.csv") == ["echo 5 6"]
    assert commands("--", "eval", "-s{seed}", "{lr}") == ["eval -s7 1", "eval -s7 2"]
    assert "takes one job" in cluster("rerun", job, job, code=2).stderr
    assert cluster.json("show", "last")["id"] == job


@pytest.mark.parametrize(
    ("sweep", "change", "name"),
    [
        (["--grid", "lr=1,2", "echo", "{lr}"], "--no-grid", "lr"),
        (["--grid", "lr=1,2", "--env", "LR={lr}", "true"], "--no-grid", "lr"),
        (["--array", "1-2", "--stdout", "out{index}", "true"], "--no-array", "index"),
        (["--each-command", "lines", "--grid", "lr=1,2"], "--no-grid", "lr"),
    ],
)
def test_a_placeholder_is_not_left_without_its_values(cluster, sweep, change, name):
    (cluster.folder / "lines").write_text("echo {lr}\n")
    job = cluster.submit(*LATER, *sweep)

    assert f"filled in {{{name}}}" in cluster("rerun", job, change, code=2).stderr


def test_the_lines_of_each_command_are_replaced_only_by_a_command(cluster):
    (cluster.folder / "lines").write_text("echo a {lr}\necho b {lr}\n")
    (cluster.folder / "files").write_text("data.txt\n")
    job = cluster.submit(*LATER, "--each-command", "lines", "--grid", "lr=1")

    def commands(*changes):
        return cluster("rerun", job, "--dry-run", *changes).stdout.splitlines()

    for change in (["--each-line", "files"], ["--array", "1-2"], ["--no-each-command"]):
        assert "has no command but" in cluster("rerun", job, *change, code=2).stderr
    assert commands("--", "echo", "{lr} x") == ["echo '1 x'"]
    assert commands("--each-line", "files", "--", "wc", "{line}", "{lr}") == ["wc data.txt 1"]
    assert commands("--grid", "lr=2") == ["bash -c 'echo a 2'", "bash -c 'echo b 2'"]


def test_what_was_meant_for_its_moment_is_left_out_and_the_user_is_told(cluster):
    client = Client(cluster.home)
    booking = client.book("+1h", for_="1h")
    urgent = client.submit(["true"], now=True, force=True)
    booked = client.submit(["true"], in_=booking, held=True)
    soon = timedelta(seconds=5)
    promised = client.submit(["true"], deadline=soon, time=0.5, grace=0)
    booking.cancel()
    until(lambda: "passed" in cluster("rerun", promised.id, "--dry-run", code=None).stderr)

    for job, words in (
        (urgent, ["--now", "--force"]),
        (booked, [booking.id, "hold"]),
        (promised, ["--deadline"]),
    ):
        with pytest.warns(HeadwayWarning) as caught:
            new = job.rerun(time="1m")
        assert all(x in str(y.message) for x, y in zip(words, caught, strict=True))
        assert new.wait().state == "succeeded"
        details = new.show()
        assert not any((details.now, details.force, details.booking, details.deadline))


def test_it_keeps_its_snapshot_and_commit_unless_told_otherwise(cluster):
    def commit(text):
        (cluster.folder / "code").write_text(text)
        identity = ["-c", "user.name=Ann", "-c", "user.email=ann@example.org"]
        for arguments in (["init"], ["add", "code"], ["commit", "-m", text], ["rev-parse", "HEAD"]):
            said = subprocess.check_output(["git", *identity, *arguments], cwd=cluster.folder)
        return said.decode().strip()

    def ran(*arguments):
        job = rerun(cluster, *arguments, "--wait", cwd="/")
        details = cluster.json("show", job)
        return cluster("logs", job).stdout, details["git"]["commit"], bool(details["snapshot"])

    first = commit("old")
    job = cluster.submit("--snapshot", "--wait", "cat", "code")
    second = commit("new")

    assert ran(job) == ran("last") == ("old", first, True)
    assert ran(job, "--snapshot") == ("new", second, True)
    assert ran(job, "--no-snapshot") == ("new", second, False)


def test_a_job_whose_input_is_gone_needs_another(cluster):
    cluster("run", "--stdin", "-", "cat", input="typed")
    job = cluster.json("show", "last")["id"]

    assert "--stdin FILE" in cluster("rerun", job, code=3).stderr
    new = rerun(cluster, job, "--stdin", "-", "--wait", input="anew")
    assert cluster("logs", new).stdout == "anew"


def test_a_batch_array_gets_numbers_and_files_of_its_own(cluster):
    script = "#!/bin/sh\necho $SLURM_ARRAY_JOB_ID $SLURM_ARRAY_TASK_ID $SLURM_JOB_NAME\n"
    job = int(cluster("slurm", "sbatch", "--parsable", "-a1-2", "-Jfit", input=script).stdout)

    new = rerun(cluster, job, "--wait")

    assert new == job + 2
    assert cluster.lines(f"slurm-{new}_2.out") == [f"{new} 2 fit"]
    assert "SLURM_*" in cluster("rerun", job, "--cpus", 2, "--dry-run").stderr
    assert "stored script" in cluster("rerun", job, "--", "true", code=2).stderr


def test_only_its_owner_reruns_a_job_and_a_key_does_so_once(cluster):
    ann, bob = cluster.user("ann"), cluster.user("bob")
    job = ann.submit("true")
    for other in (bob, cluster):
        other("rerun", job, code=3)
        other("rerun", job, "--dry-run", code=3)

    call = Client(ann.home)._transport.call
    first, second = (call("POST", f"/jobs/{job}/rerun", Receipt, Rerun(key="k")) for _ in range(2))

    assert first.id == second.id == job + 1


@pytest.mark.parametrize("format", [1, 2])
def test_the_jobs_of_an_earlier_format_are_rerun(lab, format):
    unpack(format, lab.home)
    owner = Client(lab.home).job(1).show().user
    if owner != lab.json("server", "status")["user"]:
        pytest.skip(f"only {owner} may rerun these jobs")

    plain, sweep = rerun(lab, 1, "--wait"), rerun(lab, 2, "--retries", 1, "--wait")

    assert lab("logs", plain, "--both").stdout == lab("logs", 1, "--both").stdout
    assert lab("logs", sweep).stdout == "one\ntwo\n"
    new, old = terms(lab, rerun(lab, 6)), terms(lab, 6)
    for time in ("not_before", "deadline"):
        assert new.pop(time)[:19] == old.pop(time)[:19]
    assert new == old
