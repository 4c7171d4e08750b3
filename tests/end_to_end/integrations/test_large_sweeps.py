"""Sweeps that are large enough to be checked in a fork get the answers that small ones get."""

import pytest

from headway import BadInputError, Client
from headway.model.indexes import Indexes
from headway.server.submission.inputs import MAX_TASKS_PLACED

TASKS = MAX_TASKS_PLACED + 1500


@pytest.fixture
def submit(cluster):
    terms = {"cwd": cluster.folder, "held": True}
    with Client(cluster.home) as client:
        yield lambda **options: client.submit(["true", "{index}"], **terms, **options)
        client.cancel(mine=True)


def test_a_pipeline_of_millions_is_checked_by_its_templates(cluster, submit):
    first = submit(array="1-3000000", output="a/{index}/", stdout="o/{index:stem}")
    second = submit(array="2-3000000:2", after_each=first, input="./a/{index}/part")
    assert cluster.json("show", second.id)["tasks"] == 1_500_000
    with pytest.raises(BadInputError, match="--input b/1 does not exist"):
        submit(array="1-5", after_each=submit(array="1-5", output="a/{index}"), input="b/{index}")


def test_an_input_that_only_the_last_task_lacks_is_refused(submit):
    first = submit(array=f"1-{TASKS}", output="a/{index}")
    submit(array=f"1-{TASKS}", after=first, input="a/{index}")
    with pytest.raises(BadInputError, match=f"--input a/{TASKS + 1} does not exist"):
        submit(array=f"1-{TASKS + 1}", after=first, input="a/{index}")


def test_a_large_table_is_paired_checked_and_run_again(cluster, submit):
    names = [f"sample-{number:0100}" for number in range(TASKS)]
    for file, rows in (("first", names), ("second", names[::-1]), ("twice", [*names, names[0]])):
        (cluster.folder / f"{file}.csv").write_text("\n".join(["name", *rows]))
    first = submit(each_row=cluster.folder / "first.csv", stdout="{name}.log")
    with pytest.warns(UserWarning, match="paired with them by name"):
        second = submit(each_row=cluster.folder / "second.csv", after_each=first)
    cluster("cancel", f"{first.id}.1")
    assert cluster.json("show", f"{second.id}.{TASKS}")["state"] == "skipped"
    with pytest.raises(BadInputError, match=f"Tasks 1 and {TASKS + 1} would overwrite"):
        submit(each_row=cluster.folder / "twice.csv", stdout="{name}.log")
    with pytest.warns(UserWarning, match="may replace"):
        again = first.rerun(held=True)
    assert cluster.json("show", f"{again.id}.{TASKS}")["values"] == {"name": names[-1]}


def test_a_sweep_with_a_time_for_each_task_is_run_again(cluster, submit):
    again = submit(array="1-3", time="{index}m").rerun(held=True)
    assert cluster.json("show", again.id)["time"] == 180


def test_the_queue_lists_tasks_whose_states_alternate(cluster, submit):
    job = submit(array="1-4000")
    job.cancel("1-4000:2")
    with Client(cluster.home) as client:
        (listed,) = client.queue([job.id])
    found = {each.state: [*Indexes.parse(each.indexes)] for each in listed.unstarted_tasks}
    assert found == {"cancelled": [*range(1, 4001, 2)], "paused": [*range(2, 4001, 2)]}
