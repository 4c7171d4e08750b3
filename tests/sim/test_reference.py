"""The simulator against the results of others, in ../shared/data."""

import json
from math import inf

import pytest

from headway.core.policies import Policies
from headway.sim import results, study
from headway.sim.readers import read_trace
from headway.sim.replay import Replay
from headway.sim.workload import Settings, Workload

TOLERANCES = {"fcfs": 0, "easy": 0.01, "conservative": 0.05}
TRACES = ["KTH-SP2", "SDSC-BLUE-30days", "NASA-iPSC", "Lublin-256"]
CASES = [
    pytest.param(trace, policy, marks=() if trace.startswith("SDSC") else pytest.mark.slow)
    for policy in TOLERANCES
    for trace in TRACES
    if (trace, policy) != ("Lublin-256", "conservative")
]
DIGITS = {"mean_wait": 3, "max_wait": 0, "mean_bounded_slowdown": 4}


def workload_of(path):
    return Workload([read_trace(str(path))], Settings())


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("trace", "policy"), CASES)
def test_a_batch_trace_gives_the_reference_figures(shared_data, trace, policy):
    reference = json.loads((shared_data / "traces/reference.json").read_text())[trace]
    workload = workload_of(shared_data / f"traces/{trace}.swf")

    summary = study.run(workload, policy).summary

    assert (summary.jobs, workload.cpus) == (reference["jobs"], reference["cpus"])
    found = {name: round(getattr(summary, name), digits) for name, digits in DIGITS.items()}
    assert found == pytest.approx(reference[policy], rel=TOLERANCES[policy], abs=0)


@pytest.fixture
def scenarios(shared_data):
    """For each: what Haizea did with each lease, and what became of it here."""
    outcomes = json.loads((shared_data / "leases/haizea-outcomes.json").read_text())
    assert len(outcomes) == len(list(shared_data.glob("leases/*.lwf")))
    pairs = {}
    for name, leases in outcomes.items():
        replay = Replay(workload_of(shared_data / f"leases/{name}.lwf"), Policies(), check=True)
        ours = {program.record.id: program for program in replay.run()}
        pairs[name] = [(lease, ours[str(lease["id"])]) for lease in leases]
    return pairs


def test_the_same_leases_are_accepted_as_by_haizea_and_none_is_late(scenarios):
    for name, pairs in scenarios.items():
        for theirs, ours in pairs:
            assert (ours.end < inf) == theirs["accepted"], (name, theirs)
            assert not results.is_broken(ours), (name, theirs)


def test_a_preempted_lease_runs_at_the_same_times_as_under_haizea(scenarios):
    for theirs, ours in scenarios["preemption"]:
        assert ours.runs == [tuple(run) for run in theirs["runs"]]


def test_slurms_accounting_is_read_without_its_steps(shared_data):
    steps = read_trace(str(shared_data / "sacct/with-steps.txt"))
    site = study.run(workload_of(shared_data / "sacct/phillips.txt"), "easy").summary

    assert [(x.id, x.cpus, x.run, x.limit) for x in steps.records] == [
        ("43974388", 2, 12_805, 5 * 86_400),
        ("43977780", 1, 17, 60),
    ]
    assert (site.jobs, site.dropped_by_reason) == (4024, {"no run time": 261})
