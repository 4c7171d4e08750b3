from headway.server.views.gpu_time import GpuTime
from headway.store.ledger import Charge

ANN = ("ann",)


def charge(ended, used=None, booked=False):
    """Of one GPU, from the time 0."""
    return Charge("ann", booked, 0, ended, 0, ended, 0 if used is None else ended, used or 0)


def test_the_counters_begin_with_the_server_and_follow_a_task_that_runs():
    counters = GpuTime(since=100)

    assert counters.totals([charge(200, used=100)]) == ({ANN: 100}, {ANN: 100}, {ANN: 50})
    counters.add_ended([charge(400, used=200), charge(400, booked=True)])
    assert counters.totals([]) == ({ANN: 300}, {ANN: 300}, {ANN: 150})


def test_no_counter_falls_when_a_tasks_figures_are_lost():
    counters = GpuTime(since=0)
    assert counters.totals([charge(50)]) == ({ANN: 50}, {}, {})
    counters.totals([charge(100, used=80)])

    assert counters.totals([charge(200)]) == ({ANN: 200}, {ANN: 100}, {ANN: 80})
