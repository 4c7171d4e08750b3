import csv
import re
from pathlib import Path

import pytest

from tests.sim.samples import lease, lwf, nodes, sacct_with_gpus

LAB = Path(__file__).parents[2] / "examples" / "lab.swf"
FIELDS = {"jobs", "dropped", "refused", "broken_promises", "makespan", "utilization"}


def test_policies_are_compared_without_a_server(fresh):
    policies = ["--policy", "easy", "--policy", "fair"]

    easy, fair = fresh.json("simulate", LAB, *policies, "--schedule", "out.csv")
    table = fresh("simulate", LAB, *policies).stdout

    assert fair["mean_bounded_slowdown"] < easy["mean_bounded_slowdown"]
    assert fresh.json("simulate", LAB) == fair
    assert fair.keys() >= FIELDS
    assert [line.split()[0] for line in table.splitlines()] == ["POLICY", "easy", "fair"]
    assert len(fresh.lines("out.easy.csv")) == len(fresh.lines("out.fair.csv")) == 1 + fair["jobs"]
    assert not fresh.home.exists()


def test_more_nodes_shorten_the_waits(fresh):
    small, large = (fresh.json("simulate", LAB, "--cluster", size) for size in ("4x8", "6x8"))

    assert large["mean_wait"] < small["mean_wait"]


def test_jobs_wait_for_gpus_and_the_recorded_waits_are_shown_beside(fresh):
    jobs = [(9, 9, "cpu=1,gres/gpu=2"), (9, 12, "cpu=3,gres/gpu=2"), (15, 15, "cpu=8")]
    (fresh.folder / "history").write_text(sacct_with_gpus(*jobs))

    def longest_wait(*options):
        return fresh.json("simulate", "history", *options)["max_wait"]

    result = fresh("simulate", "history", "--report", "out.html")
    assert "8 CPUs and 2 GPUs. Columns that were not used: Partition." in result.stderr
    assert result.stdout.splitlines()[-1].split()[:3] == ["recorded", "1h", "3h"]
    assert "recorded at the site" in (fresh.folder / "out.html").read_text()
    assert fresh.json("simulate", "history")["recorded"]["mean_wait"] == 3600
    assert longest_wait() == longest_wait("--cluster", "1x8x3") == 3600
    assert longest_wait("--cluster", "2x4x2") == longest_wait("--cluster", "2x4") == 0
    assert "GPUs were not simulated" in fresh("simulate", "history", "--cluster", "2x4").stderr
    assert fresh.json("simulate", "history", "--cluster", "2x4x0")["dropped"] == 2


def test_the_names_in_a_trace_stay_text_in_the_schedule_and_the_report(fresh):
    names = ["=1+1", "&lt;/script&gt;&lt;b&gt;"]
    leases = [lease(names[0], nodes(1), "0:00:01.25"), lease(names[1], nodes(1), "0:01:00")]
    (fresh.folder / "<i>.lwf").write_text(lwf(nodes(2), *leases, lease(3, nodes(3), "0:01:00")))

    fresh("simulate", "<i>.lwf", "--schedule", "out.csv", "--report", "out.html")

    assert list(csv.reader(fresh.lines("out.csv"))) == [
        ["id", "submit", "start", "end", "state"],
        ["'=1+1", "0", "0", "1.25", "succeeded"],
        ["</script><b>", "0", "0", "60", "succeeded"],
        ["3", "0", "", "", "refused"],
    ]
    page = (fresh.folder / "out.html").read_text()
    assert "\\u003cb\\u003e" in page
    assert not re.search(r"<[bi]>|https?:|src=|href=", page)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["missing.swf"], "Cannot read missing.swf"),
        ([LAB, "--cluster", "16"], "Write it like 16x32"),
        ([LAB, "--bandwidth", "0M"], "more than 0"),
        ([LAB, "--report", "no/such/folder.html"], "Cannot write"),
        ([LAB, "--schedule", LAB], "would be overwritten"),
    ],
)
def test_bad_input_is_refused_before_any_work(fresh, options, message):
    assert message in fresh("simulate", *options, code=2).stderr
