"""Grids and per-task needs, from a request to the job that the scheduler gets."""

import os
import random
import re
from datetime import UTC, datetime, timedelta
from itertools import product

import pytest

from headway.model.commands import Expander
from headway.model.errors import BadInputError
from headway.model.indexes import Indexes
from headway.model.requests import Submission
from headway.model.users import Account, Caller
from headway.server.submission import groups
from headway.server.submission.collisions import collisions
from headway.server.submission.grid_pairing import GridSweep, pair_grids
from headway.server.submission.grid_paths import all_differ
from headway.server.submission.intake import parse_submission

GIGABYTE = 1 << 30
HUNDRED = ",".join(map(str, range(1, 101)))


def parse(argv=None, table=None, per_task=None, terms=None, array=None, **axes):
    """A table is a header and rows, parted by spaces. By default, the command uses every axis."""
    header, *rows = [line.split(",") for line in table.split()] if table else [None]
    submission = Submission(
        argv=argv or ["echo", *(f"{{{name}}}" for name in axes)],
        cwd="/work",
        array=array,
        columns=header,
        rows=rows or None,
        grid={name: text.split(",") if text else [] for name, text in axes.items()},
        per_task=per_task or {},
        **terms or {},
    )
    return parse_submission(submission, Caller("ada", Account()), int, "/checkpoints")


def commands(spec, definition):
    expander = Expander(definition.command)
    tasks = zip(Indexes.parse(spec.indexes), definition.rows, strict=True)
    return [b" ".join(expander.argv(index, row)[1:]).decode() for index, row in tasks]


def groups_of_tasks(spec):
    positions = range(len(Indexes.parse(spec.indexes)))
    return [spec.groups[spec.grouping.group_at(position)] for position in positions]


def test_the_last_axis_varies_fastest():
    assert commands(*parse(a="1,2", b="x,y,z")) == ["1 x", "1 y", "1 z", "2 x", "2 y", "2 z"]


def test_a_table_is_the_outermost_loop_and_index_numbers_the_tasks():
    job = parse(["echo", "{index}", "{name}", "{a}"], table="name p q", a="1,2")
    assert commands(*job) == ["1 p 1", "2 p 2", "3 q 1", "4 q 2"]
    assert job[1].table == [[b"p"], [b"q"]]


def test_with_an_array_index_is_the_arrays_own():
    spec, definition = parse(["echo", "{index}", "{a}"], array="0,7", a="x,y")
    assert commands(spec, definition) == ["0 x", "0 y", "7 x", "7 y"]
    assert spec.indexes == "1-4"


def test_a_million_points_store_no_rows():
    spec, definition = parse(a=HUNDRED, b=HUNDRED, c=HUNDRED)
    assert (spec.indexes, definition.table) == ("1-1000000", [])
    assert definition.rows[123_456] == [b"13", b"35", b"57"]


def test_each_command_of_a_file_gets_the_axes_and_keeps_its_other_braces():
    scripts = {"shell": True, "scripts": True}
    job = parse(["{line}"], table="line f:{a}:{index}:{line}", terms=scripts, a="1,2")
    assert commands(*job) == ["-c f:1:{index}:{line}", "-c f:2:{index}:{line}"]
    with pytest.raises(BadInputError, match="Command 2 does not use --grid a"):
        parse(["{line}"], table="line f:{a} g", terms=scripts, a="1,2")


@pytest.mark.parametrize(
    ("given", "told"),
    [
        ({"a": "1,2,1"}, "has '1' more than once"),
        ({"a": ""}, "has no values"),
        ({"a": "\0"}, "NUL byte"),
        ({"a": "1", "A": "2"}, "letter case does not count"),
        ({"index": "1"}, "{index} is Headway's own"),
        ({"a:b": "1"}, "cannot name an axis"),
        ({"lr": "1", "table": "LR 1"}, "has a column LR"),
        ({"a": "1", "argv": ["true"]}, "does not use --grid a"),
        ({"a": "1", "argv": ["echo", "${a}"]}, "does not use --grid a"),
        ({"a": "1", "terms": {"literal": ["a"]}}, "does not use --grid a"),
        ({"a": "1", "argv": ["true"], "terms": {"stdout": "{a}"}}, "does not use --grid a"),
        ({"a": "1", "terms": {"console": True}}, "not for a sweep"),
        ({"a": "1", "terms": {"placeholders": False}}, "Without placeholders"),
        (dict.fromkeys("abcd", HUNDRED), "has 100,000,000 tasks"),
        ({"a": HUNDRED, "array": "1-100001"}, "has 10,000,100 tasks"),
        ({"a": ",".join(map(str, range(10_001)))}, "may have 10,000 values"),
        ({f"a{number}": "1" for number in range(101)}, "has 101 axes"),
    ],
)
def test_a_grid_that_would_not_run_as_meant_is_refused(given, told):
    with pytest.raises(BadInputError, match=re.escape(told)):
        parse(**given)


@pytest.mark.parametrize(
    "use",
    [
        {"terms": {"env": {"A": "{a}"}, "env_stated": ["A"]}},
        {"terms": {"stdin": "{a}.txt"}},
        {"terms": {"inputs": ["{a}.txt"]}},
        {"per_task": {"cpus": "{a}"}},
    ],
)
def test_an_axis_may_reach_a_task_by_other_ways_than_its_command(use):
    assert parse(["true"], a="1,2", **use)[0].indexes == "1-2"


def first_collision(terms, **sweep):
    spec, definition = parse(terms=terms, **sweep)
    return next(collisions(definition.command, Indexes.parse(spec.indexes), definition.rows), None)


@pytest.mark.parametrize(
    ("terms", "sweep", "told"),
    [
        ({"stdout": "{b}"}, {"a": "1,2", "b": "1,2"}, r"Tasks 1 and 3 .* Put \{a\} in"),
        ({"stdout": "{index}"}, {"array": "1-2", "a": "1,2"}, r"Put \{a\} in"),
        ({"stdout": "{a}{b}"}, {"a": "1,11", "b": "1,11"}, "Tasks 2 and 3 .* file, 111"),
        ({"outputs": ["{a:stem}"]}, {"a": "p/x,q/x"}, "Tasks 1 and 2"),
        ({"stdout": "{a}-{b}", "stderr": "{b}-{a}"}, {"a": "1,2", "b": "1,2"}, "Tasks 2 and 3"),
    ],
)
def test_points_that_would_write_one_file_are_found(terms, sweep, told):
    assert re.search(told, str(first_collision(terms, **sweep).error))


@pytest.mark.parametrize("name", ["./out/{a}-{b}", "{b}/{index}", "{index}_{a}", "/x/{a}/{b}"])
def test_usual_names_are_known_to_differ_from_the_axes_alone(name):
    terms = {"stdout": f"{name}.out", "stderr": f"{name}.err"}
    _, definition = parse(terms=terms, a="1e-3,1e-30,1", b="org/small,org/large")
    assert all_differ([*Expander(definition.command).redirects.values()], definition.rows)


def test_paths_that_are_said_to_differ_do():
    chance = random.Random(0)
    parts = ["{a}", "{b}", "{a}", "{b}", "{a:name}", "{index}", "-", "/", ".", "1"]
    values = ["1", "11", "-", "1-", "-1", ".", "", "1/1", "1/", "./1"]
    proved = 0
    for _ in range(3000):
        names = ["".join(chance.choices(parts, k=chance.randint(1, 5))) for _ in range(2)]
        axes = {name: ",".join(chance.sample(values, 2)) for name in "ab"}
        _, definition = parse(terms={"outputs": names[: chance.randint(1, 2)]}, **axes)
        templates = Expander(definition.command).output_templates
        if all_differ(templates, definition.rows):
            proved += 1
            writers = {}
            for (index, row), template in product(enumerate(definition.rows, 1), templates):
                path = os.path.normpath(os.path.join(b"/work", template.expand(index, row)))
                assert writers.setdefault(path, index) == index, (names, axes)
    assert proved > 50


def partners(theirs, ours):
    jobs = (parse(**sweep) for sweep in (ours, theirs))
    pairing = pair_grids(*(GridSweep.of(x.command, spec.indexes, x.table) for spec, x in jobs), 8)
    if pairing is None:
        return None
    listed, their_indexes = tuple(pairing.partners), Indexes.parse(pairing.partners.theirs)
    assert listed == tuple(map(pairing.partners.of, range(1, len(listed) + 1)))
    for index in their_indexes:
        waiting = [own for own, partner in enumerate(listed, 1) if partner == index]
        assert pairing.partners.waiting_for(index) == waiting
    assert pairing.partners.select(bytes(their_indexes)) == bytes(listed)
    return listed


@pytest.mark.parametrize(
    ("theirs", "ours", "expected"),
    [
        ({"a": "1,2", "b": "x,y"}, {"a": "1,2", "b": "x,y"}, None),
        ({"a": "1,2", "b": "x,y"}, {"B": "x,y", "a": "1,2"}, (1, 3, 2, 4)),
        ({"a": "1,2", "b": "x,y"}, {"a": "2", "b": "x,y"}, (3, 4)),
        ({"a": "1,2"}, {"a": "1,2", "b": "x,y"}, (1, 1, 2, 2)),
        ({"a": "1,2", "b": "x"}, {"a": "2,1"}, (2, 1)),
        ({"a": "1,2", "b": "x,y"}, {"table": "b,a y,2 x,1"}, (4, 1)),
        ({"table": "a,b 1,x 2,y 2,x 1,y"}, {"a": "1,2", "b": "x,y"}, (1, 4, 3, 2)),
        ({"table": "name p q"}, {"table": "name q p", "a": "1,2"}, (2, 2, 1, 1)),
        (
            {"table": "name,f p,p.fq q,q.fq", "a": "1,2"},
            {"table": "name,f q,q.bam", "a": "2"},
            (4,),
        ),
        ({"array": "5,9"}, {"array": "5,9", "a": "1,2"}, (5, 5, 9, 9)),
        ({"array": "0-1", "a": "1,2"}, {"array": "1", "a": "1,2"}, (3, 4)),
        ({"array": "1-2"}, {"a": "x,y"}, None),
        ({"a": "1,2,3"}, {"b": "x,y", "a": "3,1,2"}, (3, 1, 2, 3, 1, 2)),
        ({"a": "1,2,3", "b": "x,y"}, {"a": "1,3", "b": "y"}, (2, 6)),
        ({"table": "a,b 1,x 1,y", "c": "5,6"}, {"c": "6,5", "a": "1", "b": "y,x"}, (4, 2, 3, 1)),
        ({"a": "x,y"}, {"array": "1-2"}, None),
    ],
)
def test_a_point_waits_for_the_task_with_its_values(theirs, ours, expected):
    assert partners(theirs, ours) == expected


@pytest.mark.parametrize(
    ("theirs", "ours", "told"),
    [
        ({"a": "1,2"}, {"a": "1,3"}, "no task with a='3'"),
        ({"a": "1,2"}, {"b": "1,2"}, "differ only in a"),
        ({"a": "1,2", "b": "x,y"}, {"a": "1,2"}, "differ only in b"),
        ({"array": "1-2", "a": "1,2"}, {"array": "1-2"}, "several tasks for each index"),
        ({"array": "1-3"}, {"a": "1,2"}, "another number of tasks"),
    ],
)
def test_points_without_one_partner_each_are_refused(theirs, ours, told):
    with pytest.raises(BadInputError, match=told):
        partners(theirs, ours)


def test_rows_that_need_the_same_are_one_group():
    per_task = {"memory": "{mem}", "cpus": "{cpus}"}
    spec, _ = parse(table="mem,cpus 1G,2 2G,1 1024M,2.0", per_task=per_task)
    needs = [(x.needs.memory // GIGABYTE, x.needs.cpus) for x in groups_of_tasks(spec)]
    assert needs == [(1, 2), (2, 1), (1, 2)]
    assert len(spec.groups) == 2


def test_a_grids_groups_depend_only_on_the_axes_that_its_needs_name():
    spec, _ = parse(a=HUNDRED, gb="1,2", c=HUNDRED, n="3,4", per_task={"memory": "{gb}G"})
    assert len(spec.grouping.table) == 2
    per_task = {"memory": "{gb}G", "cpus": "{n}"}
    spec, definition = parse(table="n 1 2", a="x,y,z", gb="1,2", c="p,q", per_task=per_task)
    needs = [(x.needs.cpus, x.needs.memory // GIGABYTE) for x in groups_of_tasks(spec)]
    assert needs == [(int(row[0]), int(row[2])) for row in definition.rows]
    assert len(spec.grouping.table) == 4


@pytest.mark.parametrize(
    ("sweep", "cpus"),
    [
        ({"array": "2,5"}, [2, 5]),
        ({"array": "2,5", "a": "x,y"}, [2, 2, 5, 5]),
        ({"a": "x,y"}, [1, 2]),
    ],
)
def test_needs_may_come_from_the_index(sweep, cpus):
    spec, _ = parse(per_task={"cpus": "{index}"}, **sweep)
    assert [group.needs.cpus for group in groups_of_tasks(spec)] == cpus


def test_a_blank_cell_leaves_the_option_out():
    per_task = {"memory": "{n}G", "cpus": "{n}", "gpus": "{n}", "time": "{n}h"}
    spec, _ = parse(table="name,n a,2 b,", per_task=per_task, terms={"gpu_model": ["a100"]})
    full, blank = groups_of_tasks(spec)
    assert (full.needs.gpus, full.needs.each_gpu.models, full.time) == (2, ("a100",), 7200)
    assert blank == parse(["true"])[0].groups[0]
    assert spec.time is None


@pytest.mark.parametrize(
    ("cells", "times", "longest"), [("1m 2m", [60, 120], 120), ("1m 60s", [None], 60)]
)
def test_the_jobs_time_is_the_longest(cells, times, longest):
    spec, _ = parse(table=f"t {cells}", per_task={"time": "{t}"})
    assert ([group.time for group in spec.groups], spec.time) == (times, longest)


@pytest.mark.parametrize(
    ("given", "told"),
    [
        ({"table": "m 1G 4", "per_task": {"memory": "{m}"}}, "Row 2 (m='4'): --memory: '4' has no"),
        ({"table": "n 1 0", "per_task": {"cpus": "{n}"}}, "Row 2 (n='0'): --cpus must be more"),
        ({"table": "n 1 x", "a": "1,2", "per_task": {"cpus": "{n}"}}, "Row 2 (n='x')"),
        ({"g": "1,1.5", "per_task": {"gpus": "{g}"}}, "Task 2 (g='1.5'): --gpus: A task has whole"),
        ({"table": "mem 1G", "per_task": {"memory": "{mme}"}}, "{mme} is not a placeholder"),
        ({"per_task": {"time": "{t}"}}, "--time {t} has no placeholder of a sweep"),
        ({"a": "1", "per_task": {"cpus": "{a}"}, "terms": {"cpus": 1}}, "also in `per_task`"),
        (
            {
                "table": "name,t a,1h b,",
                "per_task": {"time": "{t}"},
                "terms": {"deadline": datetime.now(UTC) + timedelta(days=1)},
            },
            "Row 2 (t=''): --time is blank, and --deadline needs it",
        ),
    ],
)
def test_a_bad_need_is_refused_with_its_row_and_value(given, told):
    with pytest.raises(BadInputError, match=re.escape(told)):
        parse(**given)


def test_too_many_different_needs_are_refused(monkeypatch):
    monkeypatch.setattr(groups, "MAX_TASK_GROUPS", 10)
    assert len(parse(array="1-10", per_task={"memory": "{index}M"})[0].groups) == 10
    with pytest.raises(BadInputError, match="more than 10 different needs"):
        parse(array="1-1000000", per_task={"memory": "{index}M"})
    with pytest.raises(BadInputError, match="for 10,000,000 rows or points"):
        parse(array="1-10000000", per_task={"memory": "{index}M"})
