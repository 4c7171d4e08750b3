"""Slurm's ways to write options, ids, times, sizes, hosts and file names.

The expected values are those that Slurm 22.05 gives.
"""

from datetime import datetime

import pytest

from headway_slurm import features, hostlist, patterns, units
from headway_slurm.arrays import parse_array
from headway_slurm.errors import SlurmError, UsageError
from headway_slurm.getopt import parse
from headway_slurm.ids import JobId, parse_id, parse_ids
from headway_slurm.options import SBATCH
from headway_slurm.record import Record
from headway_slurm.times import format_time, parse_time

NOW = datetime(2027, 3, 10, 13, 30)


@pytest.mark.parametrize(
    ("line", "options", "operands"),
    [
        ("-n1 -c 2 a -n3", {"ntasks": "1", "cpus-per-task": "2"}, ["a", "-n3"]),
        ("--mem=4G --time 5 --part=a=b", {"mem": "4G", "time": "5", "partition": "a=b"}, []),
        ("-HWJx", {"hold": "", "wait": "", "job-name": "x"}, []),
        ("--exclusive a", {"exclusive": ""}, ["a"]),
        ("--nice=5 -koff", {"nice": "5", "no-kill": "off"}, []),
        ("--tasks-per-node 2 -J --x", {"ntasks-per-node": "2", "job-name": "--x"}, []),
        ("--cpus=8 --share", {"cpus-per-task": "8", "oversubscribe": ""}, []),
        ("-- -n1", {}, ["-n1"]),
    ],
)
def test_options_are_read_as_getopt_long_does(line, options, operands):
    parsed = parse(line.split(), SBATCH)

    assert (parsed.last(), parsed.operands) == (options, operands)


def test_options_may_follow_operands_where_a_command_allows_it():
    parsed = parse(["7", "-J", "a", "8", "-Jb"], SBATCH, permute=True)

    assert (parsed.all("job-name"), parsed.operands) == (["a", "b"], ["7", "8"])


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("--foo", "unrecognized option '--foo'"),
        ("--mail=3", "option '--mail=3' is ambiguous; possibilities: '--mail-type' '--mail-user'"),
        ("-Y", "invalid option -- 'Y'"),
        ("--time", "option '--time' requires an argument"),
        ("-t", "option requires an argument -- 't'"),
        ("--hold=3", "option '--hold' doesn't allow an argument"),
    ],
)
def test_a_bad_option_gets_the_message_of_getopt_long(word, message):
    with pytest.raises(UsageError) as error:
        parse([word], SBATCH)

    assert str(error.value) == message


@pytest.mark.parametrize("option", [x for x in SBATCH if x.refusal], ids=lambda x: x.name)
def test_an_option_that_cannot_be_honoured_is_refused_by_its_name(option):
    with pytest.raises(SlurmError, match=f"^--{option.name} is not supported by Headway: "):
        parse([f"--{option.name}", "x"], SBATCH)


def test_ids():
    assert parse_ids("7,7_3,7_[1-5:2,8%2],7.0,7_3.batch,7_*") == [
        JobId(7),
        JobId(7, (range(3, 4),)),
        JobId(7, (range(1, 6, 2), range(8, 9))),
        JobId(7, None, "0"),
        JobId(7, (range(3, 4),), "batch"),
        JobId(7),
    ]


def test_time_limits_are_whole_minutes():
    texts = ["5", "0:10", "1:90:00", "0-6", "1-0:30", "3-24:00:01", "00:00", "UNLIMITED"]

    assert [*map(units.parse_limit, texts)] == [300, 60, 9000, 21600, 88200, 345660, None, None]


def test_durations_are_written_for_squeue_or_sacct():
    assert [units.format_duration(x) for x in (7, 3907, 90000)] == ["0:07", "1:05:07", "1-01:00:00"]
    assert units.format_duration(307, padded=True) == "00:05:07"


def test_sizes_are_megabytes():
    texts = ["14000", "573M", "4g", "16GB", "1K", "1T", "0"]

    assert [*map(units.parse_megabytes, texts)] == [14000, 573, 4096, 16384, 1, 1 << 20, 0]


def test_counts_for_nodes():
    assert units.format_counts([2, 2, 2, 1]) == "2(x3),1"
    assert units.parse_counts("2(x3),1") == [2, 2, 2, 1]


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("16:00", "2027-03-10T16:00:00"),
        ("9:15", "2027-03-11T09:15:00"),
        ("1:31 PM", "2027-03-10T13:31:00"),
        ("midnight", "2027-03-11T00:00:00"),
        ("teatime", "2027-03-10T16:00:00"),
        ("tomorrow", "2027-03-11T00:00:00"),
        ("now+60", "2027-03-10T13:31:00"),
        ("now+1hour", "2027-03-10T14:30:00"),
        ("2027-06-20T12:34", "2027-06-20T12:34:00"),
        ("06/20/28", "2028-06-20T00:00:00"),
        ("01/20-08:00", "2028-01-20T08:00:00"),
    ],
)
def test_times(text, moment):
    assert format_time(parse_time(text, NOW)) == moment


def test_host_lists():
    hosts = "n1 n2 n3 a01 a02 a09 a10 b n5 n9 n10 c1d2 c1d3".split()  # noqa: SIM905
    text = "n[1-3],a[01-02,09-10],b,n[5,9-10],c1d[2-3]"

    assert (hostlist.compress(hosts), hostlist.expand(text)) == (text, hosts)
    assert hostlist.compress(["10.0.0.1", "10.0.0.2"]) == "10.0.0.1,10.0.0.2"


@pytest.mark.parametrize(
    ("pattern", "name"),
    [("%x-%4j_%3x%%j.%q%", "a-0007_a%j.%q%"), (r"b\%j", "b%j"), (r"c\\%j", r"c\%j")],
)
def test_file_name_patterns(pattern, name):
    assert patterns.expand(pattern, {"j": 7, "x": "a"}) == name


@pytest.mark.parametrize(
    ("text", "indexes", "limit", "variables"),
    [
        ("3-9:3%2", "3-9:3", 2, ["3", "3", "9", "3"]),
        ("6,1,5,5-6", "6,1,5,5-6", None, ["3", "1", "6", "1"]),
        ("[0-4%0]", "0-4", None, ["5", "0", "4", "1"]),
    ],
)
def test_arrays(text, indexes, limit, variables):
    array = parse_array(text)

    assert (array.indexes, array.limit, [*array.variables().values()]) == (
        indexes,
        limit,
        variables,
    )


def test_constraints_become_alternatives():
    assert features.alternatives("(a|b)&c") == [{"a", "c"}, {"b", "c"}]
    assert features.alternatives("a,b|[c]") == [{"a", "b"}, {"c"}]


@pytest.mark.parametrize(
    ("read", "texts"),
    [
        (parse_id, ["", "x", "7_", "7_[3-1]", "7_[1-5:0]", "-1"]),
        (units.parse_limit, ["", "1h", "1:2:3:4", "1.5", "-5"]),
        (units.parse_megabytes, ["", "1.5G", "4GiB", "-1"]),
        (units.parse_signal, ["", "0", "FOO", "999"]),
        (parse_time, ["", "x", "25:00", "2027-02-30", "now+1year", "now+" + "9" * 30]),
        (hostlist.expand, ["n[", "n[3-1]", "n[a]", "n[1-999999999]"]),
        (features.alternatives, ["a|", "(a", "a)", "(a]", "a b"]),
    ],
)
def test_bad_text_is_a_value_error(read, texts):
    for text in texts:
        with pytest.raises(ValueError):  # noqa: PT011
            read(text)


def test_a_record_survives_as_annotations_among_others():
    record = Record(comment="null", batch=True, tasks=3, layout="2,1", nice=-4)

    assert Record.of(record.annotations() | {"tasks": "x"}) == record
    assert Record.of({"slurm.tasks": "x"}) == Record()
