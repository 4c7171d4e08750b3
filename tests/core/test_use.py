"""What tasks use, from their deputies through the scheduler to the store."""

import pytest
from msgspec.structs import replace

from headway.model.gpus import GpuSpec
from headway.model.measurements import Figures, Measurements
from headway.model.messages import LiveUse
from headway.model.users import Account
from headway.worker.devices.readings import GpuReading
from headway.worker.state.protocol import GpusRead
from tests.virtual_worker import Process

G = 1 << 30


@pytest.mark.parametrize("account", [Account(), Account("v", guest=True)])
@pytest.mark.parametrize("time", [None, 100])
def test_a_neighbour_starts_once_the_task_that_is_over_its_part_has_gone(cluster, account, time):
    worker = cluster.add_worker(cpus=2, gpus=[GpuSpec("A100", 40 * G)])
    greedy = cluster.submit(gpus=0.5, grace=5, stubborn=True)
    worker.read_gpus(lambda _: 39 * G)
    neighbour = cluster.submit(at=1, gpus=0.5, run=50, time=time, account=account)
    cluster.run_until(2)
    assert (greedy.state, neighbour.attempts) == ("running", [])

    worker.read_gpus(lambda _: 39 * G)
    cluster.run_until(100)

    assert [(x.outcome.ended, x.outcome.failure) for x in greedy.attempts] == [(7, "memory")]
    assert [(x.number, x.started) for x in neighbour.attempts] == [(1, 7)]
    assert neighbour.state == "succeeded"
    assert cluster.parts.leases.last_id <= 3


def test_a_task_on_several_nodes_has_their_average_and_their_highest_peak(cluster, monkeypatch):
    for _ in range(3):
        cluster.add_worker(gpus=1)
    outcome = Process.outcome

    def measured(process, now):
        rank = process.spawn.terms.rank
        figures = Figures(cpus=rank, memory=100 * rank, gpus=0.3 if rank else None)
        use = Measurements(mean=figures, peak=figures)
        return replace(outcome(process, now), use=use, peak_memory=figures.memory)

    monkeypatch.setattr(Process, "outcome", measured)
    job = cluster.submit(nodes=3, gpus=1, run=100)
    cluster.run_until(200)

    (attempt,) = cluster.reader.attempts(job.id, 1, 1)
    assert attempt.outcome.use == Measurements(Figures(1, 100, 0.3), Figures(2, 200, 0.3))
    assert attempt.outcome.peak_memory == 200


@pytest.mark.parametrize(("step", "reports"), [(0.01, 20), (0, 4)])
def test_a_worker_reports_changes_every_two_seconds_and_else_with_its_heartbeat(
    cluster, monkeypatch, step, reports
):
    worker = cluster.add_worker(gpus=1)
    heard = []
    receive = cluster.sessions.receive

    def listen(*arguments):
        events = receive(*arguments)
        heard.extend(x for event in events for x in event.side_messages if isinstance(x, LiveUse))
        return events

    monkeypatch.setattr(cluster.sessions, "receive", listen)
    for tick in range(79):
        worker.news.append(GpusRead({"0": GpuReading(busy=step * tick)}))
        cluster.run_for(0.5)

    assert len(heard) == reports
