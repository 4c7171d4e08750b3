"""Listing and cancelling jobs by range, by name and by owner."""

import pytest

from headway import BadInputError, Client
from tests.end_to_end.driver import UNTIL_RELEASED, until


def waiting(client, *names, **options):
    return [client.submit(["true"], name=x, not_before="+1h", **options).id for x in names]


def listed(headway, *arguments):
    return [job["id"] for job in headway.json("jobs", *arguments)]


def test_jobs_are_listed_by_range_and_by_name(cluster):
    a, b, c, d = waiting(Client(cluster.home), "fit-a", "fit-b", "eval[1]", "fit-c")

    assert listed(cluster, f"{b}-{c}", "last", f"{a}-{b}") == [a, b, c, d]
    assert listed(cluster, f"{c}-1000000000000") == [c, d]
    assert listed(cluster, "--name", "fit-*", "--mine") == [a, b, d]
    assert listed(cluster, "--name", "fit-[!a]", f"{a}-{c}") == [b]
    assert listed(cluster, "--name", "eval[1]") == [c]
    assert "No job matches" in cluster("jobs", "--name", "fit").stderr
    assert "--name" in cluster("jobs", "fit-a", code=2).stderr


def test_a_range_passes_over_gaps_and_finished_jobs_and_says_what_it_cancelled(cluster):
    client = Client(cluster.home)
    first, *ids = waiting(client, *"abcdefghijklmn")
    client.job(ids[3]).cancel()

    said = cluster("cancel", f"{ids[0]}-1000000000").stderr

    assert said == f"Cancelled 12 tasks of 12 jobs: {ids[0]}-{ids[2]} {ids[4]}-{ids[-1]}.\n"
    assert [job.id for job in client.jobs(finished=0)] == [first]
    assert cluster.json("cancel", f"{ids[0]}-{ids[-1]}") == []


def test_a_range_of_tasks_is_cancelled(cluster):
    client = Client(cluster.home)
    (job,) = waiting(client, "sweep", array="1-9")

    assert cluster.json("cancel", f"{job}.7-1000000000000")["tasks"] == 3
    assert [x["tasks"] for x in cluster.json("cancel", f"{job}.1", f"{job}.3-4")] == [1, 2]
    assert [task.index for task in client.job(job).tasks("waiting")] == [2, 5, 6]


def test_nothing_starts_while_jobs_are_cancelled_together(cluster):
    client = Client(cluster.home)
    running = cluster.shell(UNTIL_RELEASED, "--cpus", 2, "--on", "head")
    until(lambda: client.job(running).state == "running")
    queued = cluster.submit("--on", "head", "true")
    dependants = [cluster.submit(option, running, "true") for option in ("--after", "--after-any")]

    receipts = cluster.json("cancel", running, queued, *dependants)

    assert [receipt["id"] for receipt in receipts] == [running, queued, *dependants]
    for job in client.jobs(ids=[queued, *dependants]):
        assert (job.state, job.started) == ("cancelled", None)


def test_a_mistake_or_an_empty_choice_cancels_nothing(cluster):
    client = Client(cluster.home)
    (job,) = waiting(client, "kept")

    for arguments in ([], [job, job + 99], [job, f"{job}.5"], ["--name", "", "--mine"], ["9-1"]):
        cluster("cancel", *arguments, code=2)
    with pytest.raises(BadInputError):
        client.cancel()
    assert client.cancel([], mine=True) == client.cancel(range(job, job)) == []
    assert client.cancel(name="kept", state="running") == []

    assert [receipt.id for receipt in client.cancel(name="k*", state="waiting")] == [job]


def test_other_users_jobs_are_cancelled_only_if_the_administrator_names_the_user(cluster):
    ann, bob = cluster.user("ann"), cluster.user("bob")
    anns, bobs, own = (x.submit("--not-before", "+1h", "true") for x in (ann, bob, cluster))

    assert listed(ann, "--mine") == [anns]
    ann("cancel", "--user", "bob", code=3)
    ann("cancel", anns, bobs, code=3)
    assert "passes over 2 jobs of other users" in cluster("cancel", f"{anns}-{own}").stderr
    assert cluster.json("cancel", "--mine") == []
    assert [x["id"] for x in ann.json("cancel", "--name", "*")] == [anns]
    assert [x["id"] for x in cluster.json("cancel", "--user", "bob")] == [bobs]
