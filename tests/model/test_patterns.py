import pytest

from headway.model.commands import Command, Expander, interpreter_of
from headway.model.environment import with_defaults, without_defaults
from headway.model.jobs import Stream


@pytest.mark.parametrize(
    ("pattern", "index", "worker", "path"),
    [
        (b"{job:05}_{index:01}", 10, "w", b"/w/00007_10"),
        (b"{number}", 10, "w", b"/w/9"),
        (b"{number}", 15, "w", b"/w/7"),
        (b"{{job}}{{{job}}}$%j\xff", 5, "w", b"/w/{job}{7}$%j\xff"),
        (b"{worker}/out", 5, "gpu1.lab", b"/w/gpu1.lab/out"),
        (b"{worker}/out", 5, "../etc", b"/w/_etc/out"),
    ],
)
def test_a_pattern_is_filled_in(pattern, index, worker, path):
    command = Command((b"x",), b"/w", stdout=pattern, placeholders=False, numbered_indexes="5-15:5")
    assert Expander(command.numbered(7)).redirect(Stream.STDOUT, index, (), worker) == path


@pytest.mark.parametrize(
    ("script", "interpreter"),
    [
        (b"#!/bin/sh", [b"/bin/sh"]),
        (b"#! /bin/bash -l \t\necho", [b"/bin/bash", b"-l"]),
        (b"#!/usr/bin/env -S python -u\n", [b"/usr/bin/env", b"-S python -u"]),
        (b"#!\n/bin/sh", []),
        (b"\n#!/bin/sh", []),
    ],
)
def test_a_scripts_first_line_is_read_as_linux_reads_it(script, interpreter):
    assert interpreter_of(script) == interpreter


def test_defaults_that_are_added_in_two_rounds_are_all_removed():
    env = with_defaults(with_defaults({"A": "own"}, {"A": "1", "B": "2"}), {"C": "3"})
    assert without_defaults(env) == {"A": "own"}
