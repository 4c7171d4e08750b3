import re

import pytest

from headway.model.commands import Command, Expander
from headway.model.errors import BadInputError
from headway.model.indexes import Indexes
from headway.model.jobs import Stream
from headway.server.submission.collisions import collisions
from headway.server.submission.placeholders import check_placeholders

COLUMNS = ("name", "learning rate")


def command(word=b"true", columns=COLUMNS, **fields):
    return Command((word,), b"/work", columns=columns, **fields)


@pytest.mark.parametrize(
    ("given", "told"),
    [
        (command(b"res-{sample}.txt"), "which has {name}, {learning rate} and {index}."),
        (command(b"{nmae}"), "Did you mean {name}?"),
        (command(b"{sample:stem}"), "add --literal sample"),
        (command(b"{sample.id}"), "add --literal sample.id"),
        (command(b"{sample id}"), "add --literal 'sample id'"),
        (command(columns=None, stdout=b"o-{jobid}"), "Write {job}."),
        (command(b"{ name }"), "Did you mean {name}?"),
        (command(b"{learning rat}"), "Did you mean {learning rate}?"),
        (command(b"{line}", columns=()), "which has {index}."),
        (command(b"{job}"), "$HEADWAY_JOB_ID"),
        (command(stdout=b"{sample}.log"), "{sample} is not"),
        (command(outputs=(b"{sample}.bam",)), "{sample} is not"),
        (command(env={b"A": b"{sample}"}, env_stated=(b"A",)), "{sample} is not"),
        (command(columns=None, stdout=b"o-%j.log"), "Write {job}."),
        (command(columns=None, stderr=b"%A_%a.err"), "Write {job}."),
        (command(outputs=(b"{name}-%03a",)), "Write {index}."),
        (command(columns=None, stdout=b"%x.out"), "Write the job's name."),
    ],
)
def test_a_placeholder_that_would_not_be_filled_is_refused(given, told):
    with pytest.raises(BadInputError, match=re.escape(told)):
        check_placeholders(given)


@pytest.mark.parametrize(
    "text",
    [
        b"${x} %{http_code} {3} {2,3} {print $1} {print} {next} {} {n++}",
        b'{a,b} {a..z} {"a": 1} {loss:.3f} {{.Names}} {print name}',
    ],
)
def test_other_programs_braces_reach_the_command(text):
    check_placeholders(given := command(text))

    assert Expander(given).argv(1, [b"a", b"1"]) == [text]


def test_a_literal_word_is_text_even_if_it_names_a_column():
    given = command(b"{total} {name} {index}", stdout=b"%j{job}", literal=("total", "Name", "%j"))

    check_placeholders(given)

    assert Expander(given).argv(1, [b"a", b"1"]) == [b"{total} {name} 1"]


def test_a_value_in_a_variable_does_not_reach_arithmetic_as_a_command():
    variable = {"env": {b"N": b"{name}"}, "env_stated": (b"N",)}
    expander = Expander(command(b"echo $((N + 1))", shell=True, **variable))

    assert expander.argv(1, [b"2", b""])[2] == b"echo $((N + 1))"
    assert b"was not started" in expander.argv(1, [b"a[$(id)]", b""])[2]


def test_only_variables_that_were_given_have_placeholders():
    given = command(env={b"A": b"{name}", b"PS1": b"{name}{host}"}, env_stated=(b"A",))

    check_placeholders(given)

    assert Expander(given).variables(1, [b"a", b"1"]) == {b"A": b"a"}


@pytest.mark.parametrize(
    ("columns", "path"),
    [(None, b"caf%C3%A9-7-{index}"), ((), b"caf%C3%A9-7-1"), (("Job",), b"caf%C3%A9-x-1")],
)
def test_job_is_the_jobs_number_unless_a_column_has_that_name(columns, path):
    check_placeholders(given := command(columns=columns, stdout=b"caf%C3%A9-{job}-{index}"))

    assert Expander(given.numbered(7)).redirect(Stream.STDOUT, 1, [b"x"], "w") == b"/work/" + path


@pytest.mark.parametrize(
    ("files", "tasks"),
    [
        ({"outputs": (b"{a}.bam",)}, [(1, 3)]),
        ({"outputs": (b"{b:stem}",)}, [(1, 2)]),
        ({"outputs": (b"{index}/../all",)}, [(1, 2)]),
        ({"stdout": b"{index}", "outputs": (b"/work/{c}",)}, [(2, 3)]),
        ({"stdout": b"{index}", "stderr": b"./{index}", "outputs": (b"{index}",)}, []),
        ({"stdout": b"/dev/null", "outputs": (b"{a}/", b"all/")}, []),
    ],
)
def test_two_tasks_that_write_one_file_are_found(files, tasks):
    rows = [[b"x", b"f.1", b"p"], [b"y", b"f.2", b"q"], [b"x", b"g.1", b"2"]]

    found = collisions(command(columns=("a", "b", "c"), **files), Indexes.parse("1-3"), rows)

    assert [(each.first, each.second) for each in found] == tasks
