"""What tasks use, from their deputies through the scheduler to the store."""

from msgspec.structs import replace

from headway.model.measurements import Figures, Measurements
from tests.virtual_worker import Process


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
