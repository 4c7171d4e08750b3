import pytest

from headway.model.errors import BadInputError
from headway.model.requests import Rerun, Submission
from headway.server.submission.changes import with_changes


def changed(old, *without, clean_env=False, **changes):
    submission = Submission(**{"argv": ["train"], "cwd": "/work"} | old)
    return with_changes(submission, Rerun(changes, [*without], clean_env))


def test_an_axis_is_replaced_in_its_place_whatever_its_case():
    new = changed({"grid": {"lr": ["1"], "seed": ["2"]}}, grid={"depth": ["4"], "LR": ["3"]})

    assert [*new.grid.items()] == [("LR", ["3"]), ("seed", ["2"]), ("depth", ["4"])]


def test_what_is_taken_away_and_given_again_keeps_nothing_of_the_old():
    assert changed({"grid": {"lr": ["1"]}}, "grid", grid={"seed": ["2"]}).grid == {"seed": ["2"]}


def test_an_amount_and_a_text_with_placeholders_displace_each_other():
    old = {"cpus": 2, "per_task": {"memory": "{gb}G", "time": "{hours}h"}}

    new = changed(old, memory=5, per_task={"cpus": "{n}"})

    assert (new.cpus, new.memory, new.per_task) == (None, 5, {"time": "{hours}h", "cpus": "{n}"})
    assert changed(old, "time").per_task == {"memory": "{gb}G"}


def test_a_table_and_an_array_displace_each_other():
    table = {"columns": ["a"], "rows": [["1"]]}

    assert changed(table, array="1-3") == changed({"array": "1-3"})
    assert changed({"array": "1-3"}, **table) == changed(table)


def test_a_clean_environment_keeps_the_variables_that_were_stated():
    old = {"env": {"INHERITED": "1", "STATED": "2"}, "env_stated": ["STATED"]}

    new = changed(old, clean_env=True, env={"NEW": "3"}, env_stated=["NEW", "STATED"])

    assert (new.env, new.env_stated) == ({"STATED": "2", "NEW": "3"}, ["STATED", "NEW"])


@pytest.mark.parametrize("changes", [{"cpus": 0}, {"colour": "red"}, {"argv": []}, {"env": 1}])
def test_changes_are_checked_as_a_submission_is(changes):
    with pytest.raises(BadInputError, match=next(iter(changes))):
        changed({}, **changes)


@pytest.mark.parametrize("name", ["argv", "cwd", "colour"])
def test_only_an_optional_field_can_be_taken_away(name):
    with pytest.raises(BadInputError, match=name):
        changed({}, name)
