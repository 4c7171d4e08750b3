import pytest

from headway.model.jobs import Preempt
from tests.sim.samples import swf

LONG_AND_SHORT = swf((0, 5000, 4, 9000), (100, 20, 4, 9000))


def test_under_preempt_auto_a_short_job_runs_at_once(replay):
    summary, jobs = replay(LONG_AND_SHORT, preempt=Preempt.AUTO)

    assert [job.runs for job in jobs.values()] == [[(0, 100), (120, 5020)], [(100, 120)]]
    assert summary.mean_wait == 10


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"preempt": Preempt.AUTO, "no_quick_start": True},
        {"preempt": Preempt.AUTO, "policy": "easy"},
    ],
)
def test_otherwise_it_waits(replay, settings):
    _, jobs = replay(LONG_AND_SHORT, **settings)

    assert [job.start for job in jobs.values()] == [0, 5000]
