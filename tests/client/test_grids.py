from fractions import Fraction
from itertools import count
from pathlib import Path

import pytest

from headway.client.grids import axes
from headway.client.submission import build_submission
from headway.model.errors import BadInputError, HeadwayWarning
from headway.model.limits import MAX_GRID_VALUES


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        ("1e-3,1e-4", ["1e-3", "1e-4"]),
        ("007", ["007"]),
        (" a , b c ", ["a", "b c"]),
        ("x=1,x=2", ["x=1", "x=2"]),
        ('"a,b",c', ["a,b", "c"]),
        ("'a,b' , ' c '", ["a,b", " c "]),
        ('"",a,""""', ["", "a", '"']),
        ("it's,5\"", ["it's", '5"']),
        ("[64,64],[128,[1,2]]", ["[64,64]", "[128,[1,2]]"]),
        ('f(1,2),{"a":1,"b":2},:)', ["f(1,2)", '{"a":1,"b":2}', ":)"]),
        ("é,\n日本\n", ["é", "日本"]),
    ],
)
def test_commas_part_values_except_in_brackets_and_quotes(typed, values):
    assert axes({"x": typed}) == {"x": values}


@pytest.mark.parametrize(
    ("given", "told"),
    [
        ("", "A value is empty"),
        ("a,", "A value is empty"),
        ("a,,b", "A value is empty"),
        ("[a,b", "lacks a closing ]"),
        ('"a,b', "unclear where"),
        ('"a"b,c', "unclear where"),
        ("a\\,b", "unclear where"),
        (3, r"Write \[3\]"),
        (b"ab", "not a list"),
        ([None], "not text, a path or a number"),
        ([[1, 2]], "not text, a path or a number"),
    ],
)
def test_values_that_could_mean_two_things_are_refused(given, told):
    with pytest.raises(BadInputError, match=told):
        axes({"x": given})


def test_python_values_are_written_as_they_print_and_never_split():
    given = [1, 0.5, True, Fraction(1, 3), Path("a/b"), b"c", "d,e", ""]
    assert axes({"x": given}) == {"x": ["1", "0.5", "True", "1/3", "a/b", "c", "d,e", ""]}


def test_an_endless_axis_is_cut_just_past_the_limit():
    assert len(axes({"x": count()})["x"]) == MAX_GRID_VALUES + 1


def test_a_range_draws_a_warning():
    with pytest.warns(HeadwayWarning, match="--array 1-10"):
        assert axes({"seed": "1..10"}) == {"seed": ["1..10"]}


@pytest.mark.parametrize("stray", ["seed=1,2", "1e-4", ",2"])
def test_a_stray_axis_or_value_is_not_taken_for_the_command(stray):
    with pytest.raises(BadInputError, match=f"would begin at '{stray}'"):
        build_submission([stray, "--", "train", "{lr}"], {"grid": {"lr": "1"}})


def test_a_table_is_read_for_the_columns_of_needs_and_not_for_the_axes(tmp_path):
    (tmp_path / "runs.csv").write_text("Runs of May\nname,gb\na,1\n")
    options = {"each_row": tmp_path / "runs.csv", "grid": {"lr": [1]}, "memory": "{gb}G"}
    with pytest.warns(HeadwayWarning, match="line 2 is the header"):
        submission = build_submission(["echo", "{lr}"], options)
    assert (submission.columns, submission.rows) == (["name", "gb"], [["a", "1"]])
    assert (submission.memory, submission.per_task) == (None, {"memory": "{gb}G"})


def test_a_table_that_only_repeats_the_grid_draws_a_warning():
    with pytest.warns(HeadwayWarning, match="no value of the table"):
        build_submission(["echo", "{lr}"], {"each_line": ["a", "b"], "grid": {"lr": [1]}})


def test_an_array_whose_index_is_not_used_draws_a_warning():
    with pytest.warns(HeadwayWarning, match="is not the array's index"):
        build_submission(["echo", "{lr}"], {"array": "0-9", "grid": {"lr": [1]}})
