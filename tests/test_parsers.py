"""Every parser of ours, on seeded mutations of good input, gives a value or a clear error."""

import csv
import io
import warnings
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headway.client.site_file import read_sites
from headway.client.sweeps import read_commands, read_lines, read_rows
from headway.model.errors import BadInputError, HeadwayWarning
from headway.model.indexes import Indexes
from headway.model.names import parse_booking, parse_reference
from headway.model.shell import ShellTemplate
from headway.model.templates import Template
from headway.model.times import parse_time
from headway.model.units import parse_duration, parse_size
from headway.sim import study
from headway.sim.readers import read_trace
from headway.sim.workload import Settings, Workload
from tests.sim.samples import SACCT, lease, lwf, nodes, swf, workflow

NOW = datetime(2027, 3, 27, 12, tzinfo=UTC)
AWKWARD = [
    *"\0\t\n\r \"'\\{}[]<>&$`,;|:=-+./#0179eE",
    *("9" * 30, "9" * 5000, "-1", "1e999", "nan", "true", "[]", "{}", '""', "T25:61"),
    *("\ufeff", "\udcff", "\u00a0", "\N{ARABIC-INDIC DIGIT THREE}", "\N{SUPERSCRIPT TWO}"),
]
SITES = """[sites.a]
kind = "slurm"
max_pilots = 8
memory = "2G"
login = "gate"
setup = ["module load x"]
env = { A = "b" }
credentials = [{ name = "x", account = "y", ssh_key = "~/k" }]
[sites.b]
kind = "ssh"
hosts = ["h"]
roots = { data = "/d" }
"""
TABLES = [
    "# notes\n#name\tlr\tx\n#q2\na\t1\nb\t2\t3\nTotal\t3\n",
    'name        lr\nJohn Smith  1\n"a b"       2\n',
    '"name" "lr"\n"1" "a" 0.1\n"2" "b" 0.2\n',
    "[Header],\nk,v\n[Data],\nname,lr\na,1\n",
]
TIMED = {"start": '<exact time="0:10:00"/>', "more": '<deadline time="2:00:00"/>'}
TRACES = [
    swf((0, 50, 2, 100), (5, 500, 1, 100)),
    SACCT,
    lwf(nodes(2), lease(1, nodes(1), "1:00:00"), lease(2, nodes(2), "0:10:00", **TIMED)),
    workflow(("a", 5, "x", "y", ""), ("b", 1, "y", "", "a"), x=7, y=9),
]


@st.composite
def mutations(draw, samples):
    text = draw(st.sampled_from(samples))
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(text)))
        end = start + draw(st.sampled_from([0, 1, 1, 2, 5, 40]))
        new = draw(st.sampled_from(AWKWARD) | st.text(max_size=2) | st.just(text[start:end] * 2))
        text = text[:start] + new + text[end:]
    return text


@contextmanager
def at_worst_refused():
    try:
        with warnings.catch_warnings(action="ignore", category=HeadwayWarning):
            yield
    except BadInputError as error:
        message = str(error)
    else:
        return
    assert message.endswith((".", "?"))


def expand(kind):
    return lambda text: kind(text.encode(errors="surrogateescape"), ["a"]).expand(1, [b"x/y.z"])


def simulate(path):
    study.run(Workload([read_trace(path)], Settings(bandwidth=1 << 20)), "fair")


@pytest.mark.parametrize(
    ("parse", "samples"),
    [
        (lambda x: parse_time(x, NOW), ["+2h", "thu 14:00", "9:30pm", "2027-03-28T02:30+01:00"]),
        (parse_duration, ["1h30m", "2-12:00:00", "0.5s"]),
        (parse_size, ["4GiB", "1.5T"]),
        (lambda x: len(Indexes.parse(x)), ["0-99:2,200", "5,1-9"]),
        (parse_reference, ["last.12", "7"]),
        (parse_booking, ["b3"]),
        (expand(Template), ["x{a:stem}-{index}{b}"]),
        (expand(ShellTemplate), ["echo '{a}' \"$(x {a:dir})\" $(({index})) <<E\n{a}\nE"]),
    ],
    ids=["time", "duration", "size", "range", "job", "booking", "template", "script"],
)
@settings(max_examples=200)
@given(st.data())
def test_what_is_typed(parse, samples, data):
    with at_worst_refused():
        parse(data.draw(mutations(samples)))


@pytest.mark.parametrize(
    ("read", "samples"),
    [
        (read_rows, ['name,lr\na,0.1\n"b, c",2\n', "sep=;\nA title\n\nx;y;\n1,5;2;\n"]),
        (lambda path: read_rows(path, ["name", "lr"]), TABLES),
        (read_rows, TABLES),
        (read_lines, ["a\nb c\n"]),
        (read_commands, ["# c\na \\\n b\n"]),
        (read_sites, [SITES]),
        *((simulate, [trace]) for trace in TRACES),
    ],
    ids=[
        "rows",
        "wanted rows",
        "any rows",
        "lines",
        "commands",
        "sites",
        "swf",
        "sacct",
        "lwf",
        "wfformat",
    ],
)
@settings(max_examples=200)
@given(st.data())
def test_what_is_saved(tmp_path, read, samples, data):
    encoding = data.draw(st.sampled_from(["utf-8"] * 4 + ["utf-16"]))
    errors = "surrogateescape" if encoding == "utf-8" else "surrogatepass"
    (tmp_path / "file").write_bytes(data.draw(mutations(samples)).encode(encoding, errors))

    with at_worst_refused():
        read(str(tmp_path / "file"))


CELLS = st.text("ab01 ,;\t|\"'=é\n", max_size=6)


@given(
    st.lists(st.tuples(st.integers().map(str), CELLS, CELLS), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"]),
)
def test_any_table_comes_back_as_a_spreadsheet_had_it(tmp_path, rows, by, end, quoting, encoding):
    text, columns = io.StringIO(), ["seed", "name", "note"]
    csv.writer(text, delimiter=by, lineterminator=end, quoting=quoting).writerows([columns, *rows])
    (tmp_path / "file").write_bytes(text.getvalue().encode(encoding))

    with warnings.catch_warnings(action="ignore", category=HeadwayWarning):
        table = read_rows(tmp_path / "file", ["seed"], encoding=encoding)

    def as_read(cell):
        is_quoted = quoting == csv.QUOTE_ALL or any(x in cell for x in (by, '"', "\n"))
        return cell if is_quoted else cell.strip()

    assert table == (columns, [[*map(as_read, row)] for row in rows])
