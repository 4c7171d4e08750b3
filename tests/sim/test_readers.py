import csv
import gzip
import io

import pytest

from headway.model.errors import BadInputError
from headway.sim.readers import read_trace
from headway.sim.traces import Kind
from headway.sim.workload import Settings, Workload
from tests.sim.samples import SACCT, lease, lwf, nodes, sacct_with_gpus, swf, workflow

SWF = swf((0, 50, 2, 100), (5, 500, 1, 100))
LWF = lwf(nodes(2), lease(1, nodes(1), "1:00:00"))
FLOW = workflow(("a", 5, "x", "y", ""), ("b1", 1, "y", "", "a"), ("b2", 2, "", "", "a"), x=7, y=9)
BOMB = '<!DOCTYPE x [\n<!ENTITY a "aaaa">]>\n<lease-workload name="&a;"/>'
OUTSIDE = '<!DOCTYPE x [<!ENTITY a SYSTEM "other.txt">]><lease-workload>&a;</lease-workload>'


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "trace"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_trace(str(path))

    return read


@pytest.mark.parametrize("text", [SWF, LWF, SACCT, FLOW], ids=["swf", "lwf", "sacct", "wfformat"])
@pytest.mark.parametrize(
    "save",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.encode("utf-16"),
        lambda text: f"\n{text}\n\n",
    ],
)
def test_a_trace_reads_the_same_however_it_was_saved(read, text, save):
    assert read(text).records
    assert read(save(text)) == read(text)


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("trace", [SWF, SACCT.replace("a|b", "a,;b")], ids=["swf", "sacct"])
def test_a_trace_reads_the_same_after_a_spreadsheet_has_saved_it(read, trace, separator):
    rows = [
        x.split("|") if "|" in x else [x] if ";" in x else x.split() for x in trace.splitlines()
    ]
    saved, width = io.StringIO(), len(rows[-1])
    csv.writer(saved, delimiter=separator).writerows(
        x + [""] * (width - len(x)) for x in [*rows, []]
    )

    assert read(saved.getvalue().encode("utf-8-sig")) == read(trace)


def test_swf_cuts_runs_to_their_limit_and_counts_what_it_drops(read):
    trace = read(swf((0, 500, 1, 100), (-1, 5, 1, 9), (0, 0, 1, 9), (0, 5, -1, 9), (0, 5, 1, -1)))

    assert [(record.run, record.limit, record.user) for record in trace.records] == [
        (100, 100, "7")
    ]
    assert trace.dropped == dict.fromkeys(
        ["no submit time", "no run time", "no CPUs", "no time limit"], 1
    )


def test_swf_with_no_limits_at_all_uses_run_times(read):
    assert read(swf((0, 50, 1, -1))).records[0].limit == 50


@pytest.mark.parametrize("status", range(-1, 6))
def test_swf_drops_the_records_of_partial_executions_and_no_others(read, status):
    trace = read(swf((0, 50, 1, 100)).replace(" 1 7 ", f" {status} 7 "))

    assert trace.dropped == ({"a partial execution": 1} if status in (2, 3, 4) else {})


@pytest.mark.parametrize(("waits", "cpus"), [((0, 0), 8), ((0, 100), 4), ((-1, -1), 4)])
def test_swf_without_a_header_had_as_many_cpus_as_were_in_use_at_once(read, waits, cpus):
    text = "".join(f"1 0 {wait} 100 4 -1 -1 4 200 -1 1 {'-1 ' * 7}\n" for wait in waits)

    assert Workload([read(text)], Settings()).cpus == cpus


def test_sacct_gives_gpus_and_waits_and_says_what_it_leaves_unread(read):
    amounts = ["gres/gpu:a100=2,gres/gpu=2", "gres/gpu:a=1,gres/gpu:b=2", "gres/gpumem=8G,mem=1G"]

    trace = read(sacct_with_gpus(*((9, 9 + n, f"cpu=1,{x}") for n, x in enumerate(amounts))))

    assert [(job.gpus, job.waited) for job in trace.records] == [(2, 0), (3, 3600), (0, 7200)]
    assert trace.unused_columns == ["Partition"]


@pytest.mark.parametrize("line", [b"\n", b";\n", b"\0"])
def test_a_small_file_that_unpacks_to_nothing_but_lines_is_refused_as_it_is_read(read, line):
    endless = gzip.compress(line * 11_000_000) + b"What follows would be a damaged gzip file."

    with pytest.raises(BadInputError, match=r"blank space|limit of 10,000,000 lines"):
        read(endless)


def test_sacct_keeps_finished_jobs(read):
    trace = read(SACCT + SACCT.splitlines(keepends=True)[0])

    jobs = [(x.id, x.user, x.run, x.limit, x.cpus) for x in trace.records]
    assert jobs == [("10_1", "ann", 3600, 86_400, 4), ("11", "bob", 30, None, 2)]
    assert trace.dropped == {"a job step": 1, "no run time": 1, "not finished": 1}


def test_lwf_has_four_kinds_of_lease(read):
    exact, deadline = '<exact time="1:02:00:00.5"/>', '<deadline time="99:00:00"/>'
    forms = [{}, {"start": "<now/>"}, {"start": exact}, {"start": exact, "more": deadline}]
    cores = '<node-set numnodes="1"><res type="CPU">' + '<instance amount="100"/>' * 2
    cores += "</res></node-set>"

    trace = read(lwf(nodes(2), *(lease(1, cores, "0:01:00", preemptible="NO", **x) for x in forms)))

    assert [record.kind for record in trace.records] == list(Kind)
    last = trace.records[-1]
    assert (last.start, last.deadline, last.cpus, last.preemptible) == (93_600.5, 356_400, 2, False)


def test_wfformat_makes_a_sweep_of_tasks_that_are_alike(read):
    a, b1, b2 = read(FLOW).records

    assert (a.run, a.inputs, a.step.outputs) == (5, (("x", 7),), (("y", 9),))
    assert (b1.step.sweep, b1.step.after) == (b2.step.sweep, (a.step.sweep,))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SWF + "3 1 2\n", "line 4: it has 3 fields"),
        (swf((0, "nan", 1, 9)), "line 2: field 4, its run time, cannot be 'nan'"),
        (swf((0, 5, 1.5, 9)), "line 2: field 5, its CPUs"),
        (SACCT.replace("|00:30|", "|half|"), "line 4: its elapsed cannot be .half."),
        (SACCT.replace("Submit", "Queued"), "line 1: the header has no submit"),
        (SACCT + "14|f\n", "line 7: it has 2 fields"),
        (LWF.replace("1:00:00", "an hour"), "line 5: 'an hour' is not a time"),
        (LWF.replace('"true"', '"maybe"'), "line 5: preemptible is true or false"),
        (LWF.replace("<duration", "<length"), "line 5: <lease> has no <duration>"),
        (LWF.replace('numnodes="2"', 'numnodes="9999999"'), "line 3: <nodes> must have between"),
        (LWF.replace("<start>", "<start><exakt/>"), "line 5: <start> holds"),
        (LWF[:-20], "line 6: it is not valid XML"),
        (BOMB, "line 2: it declares the entity 'a'"),
        (OUTSIDE, "line 1: it declares the entity"),
        (gzip.compress(SWF.encode(), mtime=0)[:-9], "damaged gzip"),
        (FLOW[:-9], "not valid JSON"),
        ('{"workflow": {"tasks": []}}', "not a run in WfFormat 1.5"),
        (FLOW.replace('Seconds": 5', 'Seconds": -5'), "runtimeInSeconds"),
        (workflow(("a", 1, "x", "", "")), "names a file 'x', which has no size"),
        (workflow(("a", 1, "", "", "z")), "names a task 'z'"),
        (workflow(("a", 1, "", "", ""), ("a", 1, "", "", "")), "two tasks 'a'"),
        (workflow(("a", 1, "", "", "b"), ("b", 1, "", "", "a")), "waits for itself"),
        ('{"schemaVersion": "1.4", "workflow": {"tasks": []}}', "it is in WfFormat 1.4"),
        ("JobID    JobName \n----- ----- \n101   sim \n", "line 1: .* fixed-width .* --parsable2"),
        ("101        4   sim  COMPLETED  0:0\n", "fixed-width"),
        (SACCT.partition("\n")[2], "line 1: sacct's header is missing"),
        (SACCT.partition("\n")[2].replace("|", ","), "sacct's header is missing"),
        (SWF + "1 " * 600_000, "line 4: it is longer than the limit"),
        (SWF.encode("utf-16-le"), "line 1: it has a NUL character"),
        ("name,lr\n", "is not a trace that Headway reads"),
        ("", "is empty"),
    ],
)
def test_a_fault_is_named_with_its_line(read, content, message):
    with pytest.raises(BadInputError, match=message):
        read(content)
