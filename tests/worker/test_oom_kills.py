import pytest

from headway.model.jobs import Failure, Outcome
from headway.worker.processes import oom_kills

KILLED = Outcome(0, 1, signal=9, failure=Failure.SIGNAL)
KILLED_UNDER_A_SHELL = Outcome(0, 1, exit_code=137, failure=Failure.EXIT)


@pytest.fixture(autouse=True)
def five_kills_so_far(monkeypatch, tmp_path):
    (vmstat := tmp_path / "vmstat").write_text("pgfault 7\noom_kill 5\nnuma_hit 9\n")
    monkeypatch.setattr(oom_kills, "VMSTAT", vmstat)


@pytest.mark.parametrize("outcome", [KILLED, KILLED_UNDER_A_SHELL])
def test_a_sigkill_is_for_memory_only_if_the_kernel_has_killed_something_since(outcome):
    verdict = oom_kills.apply_verdict(outcome, count_at_start=4)

    assert (verdict.failure, verdict.out_of_memory) == (Failure.MEMORY, True)
    assert oom_kills.apply_verdict(outcome, count_at_start=5) == outcome


def test_a_task_that_ends_in_any_other_way_is_not_the_one_that_was_killed():
    for outcome in (Outcome(0, 1, 0), Outcome(0, 1, signal=15, failure=Failure.SIGNAL)):
        assert oom_kills.apply_verdict(outcome, count_at_start=4) == outcome
