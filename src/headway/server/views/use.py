"""Building what users see of what tasks use: live figures while they run, and stored ones after."""

from msgspec.structs import asdict

from headway.core.queries import Job, Queries, RunningTask
from headway.model.jobs import Attempt
from headway.model.measurements import UNMEASURED, Figures, Measurements, average
from headway.model.resources import Needs
from headway.model.views import FiguresInfo, UseInfo
from headway.server.background.live_use import LiveFigures
from headway.store.reader import Reader

ATTEMPTS_AVERAGED = 1000
"""A sweep's figures take in no more of its ended attempts, so that `show` stays quick."""


class JobUse:
    """What one job's attempts use, at the moment of a request."""

    def __init__(self, queries: Queries, live: LiveFigures, job: Job, now: float) -> None:
        self._job = job.id
        self._running: dict[tuple[int, int], tuple[Measurements, float]] = {}
        """By index and attempt, with the time for which each has run."""
        self._granted: dict[tuple[int, int], Needs] = {}
        self._time: dict[tuple[int, int], float | None] = {}
        self._gpu_memory: dict[tuple[int, int], int] = {}
        for task in queries.timelines.running_tasks_of(job, now):
            id = (task.key.task, task.key.attempt)
            self._running[id] = (live_use_of(task, live), max(now - task.started, 0.0))
            self._granted[id] = task.place.granted
            self._time[id] = task.time
            if task.place.gpus:
                gpu = queries.workers[task.place.worker].profile.offer.spec_of(task.place.gpus[0])
                self._gpu_memory[id] = task.place.granted.each_gpu.memory_on(gpu)

    def of_attempt(self, attempt: Attempt) -> UseInfo:
        if attempt.outcome:
            return _use_info(attempt.outcome.use or UNMEASURED)
        return _use_info(self.of_running(attempt.index, attempt.number))

    def of_running(self, index: int, attempt: int) -> Measurements:
        use, _ = self._running.get((index, attempt), (UNMEASURED, 0.0))
        return use

    def granted_to(self, index: int, attempt: int) -> Needs | None:
        """The needs of an attempt that runs, which may have been updated since its start."""
        return self._granted.get((index, attempt))

    def of_all_tasks(self, reader: Reader) -> UseInfo:
        ended = reader.use_of_attempts(self._job, ATTEMPTS_AVERAGED)
        return _use_info(average([*self._running.values(), *ended]))

    def needs_of(self, attempt: Attempt) -> Needs:
        return self.granted_to(attempt.index, attempt.number) or attempt.needs

    def time_of(self, attempt: Attempt) -> float | None:
        """Its time limit, which may have been updated too."""
        return self._time.get((attempt.index, attempt.number), attempt.time)

    def gpu_memory_of(self, attempt: Attempt) -> int | None:
        """The memory that a running attempt has of each of its GPUs, if that is known."""
        return self._gpu_memory.get((attempt.index, attempt.number)) or None


def live_use_of(task: RunningTask, live: LiveFigures) -> Measurements:
    """For a task on several nodes, what is typical of one."""
    return average([(live.of_attempt(worker, task.key), 1.0) for worker in task.workers])


def figures_info(figures: Figures) -> FiguresInfo:
    return FiguresInfo(**asdict(figures))


def _use_info(use: Measurements) -> UseInfo:
    return UseInfo(
        now=figures_info(use.now), mean=figures_info(use.mean), peak=figures_info(use.peak)
    )
