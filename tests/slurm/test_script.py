"""Reading a batch script, and the order in which the sources of options count."""

import pytest

from headway import HeadwayWarning
from headway_slurm import script
from headway_slurm.errors import SlurmError
from headway_slurm.getopt import parse
from headway_slurm.options import SBATCH, SBATCH_VARIABLES
from headway_slurm.values import as_arguments, merge

pytestmark = pytest.mark.filterwarnings("error")


def directives(text, **how):
    return dict(script.directives(b"#!/bin/sh\n" + text.encode(errors="surrogateescape"), **how))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("#SBATCH -J a # it's -t 5 \udce9", {"job-name": "a"}),
        ("#SBATCH -J a#b", {"job-name": "a"}),
        ("""#SBATCH -J 'a "#b' --comment="it's" """, {"job-name": 'a "#b', "comment": "it's"}),
        (r'#SBATCH --comment="a\"b" -J y\#z', {"comment": 'a"b', "job-name": "y#z"}),
        ("#SBATCH -J $USER -o ~/a", {"job-name": "$USER", "output": "~/a"}),
        ("#SBATCH --mem=1g \\\n#SBATCH -n 2 \\", {"mem": "1g", "ntasks": "2"}),
        ("#SBATCH -J\n#SBATCH a", {"job-name": "a"}),
        ("\n  \n\t# x\n#SBATCH\n#SBATCH\t-t 5\n#SBATCH-n2", {"time": "5", "ntasks": "2"}),
        (" #SBATCH -J a\n# SBATCH -J b\n##SBATCH -J c\n#sbatch -J d", {}),
        ("#SBATCH --constraint= --wrap=x", {"constraint": ""}),
        ("#SBATCH -n1\nsbatch <<E\n#SBATCH -n2\nE", {"ntasks": "1"}),
    ],
)
def test_directives_are_read_as_slurm_does(text, options):
    assert directives(text) == options


def test_a_directive_after_the_first_command_is_ignored_with_a_warning():
    with pytest.warns(HeadwayWarning, match="Line 4 is ignored: directives end at line 3"):
        assert directives("#SBATCH -n1\nset -e\n#SBATCH -n2") == {"ntasks": "1"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#SBATCH -J a b", "Invalid directive found in batch script: b"),
        ('#SBATCH -J "a b', 'line 2: Unmatched `"`'),
        ("#SBATCH \N{EN DASH}J a", r"the character '\\u2013'"),
        ("#SBATCH -n1\n#SBATCH hetjob\n#SBATCH -n2", "#SBATCH hetjob is not supported"),
        ("#PBS -t 1-9", "#PBS is not supported"),
    ],
)
def test_a_bad_directive_is_named(text, message):
    with pytest.raises(SlurmError, match=message):
        directives(text)


def test_another_systems_directives_can_be_ignored():
    assert directives("#PBS -t 1-9", ignore_pbs=True) == {}
    with pytest.warns(HeadwayWarning, match="not #BSUB"):
        assert directives("#BSUB -n 4\n#SBATCH -n2") == {"ntasks": "2"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b" \n", "only whitespace"),
        (b"\n#!/bin/sh\n", "must start with #!"),
        (b"\xef\xbb\xbf#!/bin/sh\n", "byte order mark"),
        (b"#!/bin/sh\r\ntrue\r\n", "DOS line breaks"),
        (b"#!/bin/sh\rtrue\r", "Mac line breaks"),
        (b"#!/bin/sh\n\0", "NULL character"),
    ],
)
def test_what_slurm_does_not_take_for_a_script_is_refused(tmp_path, content, message):
    (tmp_path / "job").write_bytes(content)

    with pytest.raises(SlurmError, match=message):
        script.read(str(tmp_path / "job"))


def test_a_script_may_be_on_the_path(tmp_path, monkeypatch):
    (tmp_path / "on-path.sh").write_bytes(b"#!/bin/sh\n")
    monkeypatch.setenv("PATH", str(tmp_path))

    assert script.read("on-path.sh") == b"#!/bin/sh\n"
    with pytest.raises(SlurmError, match=r"Unable to open file \./on-path.sh"):
        script.read("./on-path.sh")


def test_input_variables_stand_for_options():
    env = {"SBATCH_TIMELIMIT": "5", "SBATCH_WAIT": "", "SBATCH_REQUEUE": "0", "SBATCH_QOS": ""}
    env |= {"SBATCH_EXCLUSIVE": "user", "SBATCH_GPUS_PER_NODE": "1"}

    options = parse(as_arguments(env, SBATCH_VARIABLES, SBATCH), SBATCH).last()

    assert options == {"time": "5", "wait": "", "exclusive": "user", "gpus-per-node": "1"}


def test_a_later_source_replaces_another_way_to_say_the_same():
    earlier = [("mem", "1G"), ("no-requeue", ""), ("time", "5")]
    later = [("mem-per-cpu", "9"), ("requeue", "")]

    assert merge(earlier, later) == {"time": "5", "mem-per-cpu": "9", "requeue": ""}
    with pytest.raises(SlurmError, match="mutually exclusive"):
        merge([*earlier, *later])
