"""What tasks and GPUs use now, as their workers last said. It is kept only in memory."""

import time
from typing import NamedTuple

from headway.core.events import Changes, Reported
from headway.model.measurements import UNKNOWN, UNMEASURED, Figures, Measurements
from headway.model.messages import HEARTBEAT_SECONDS, AttemptKey, LiveUse
from headway.server.driver import Driver

STALE_SECONDS = 2.5 * HEARTBEAT_SECONDS


class _Report(NamedTuple):
    at: float
    attempts: dict[AttemptKey, Measurements]
    gpus: dict[str, Figures]


class LiveFigures:
    """Figures are looked up under the worker that sent them, so none can speak for another."""

    def __init__(self, driver: Driver) -> None:
        self._reports: dict[str, _Report] = {}
        driver.report_hooks.append(self._on_reports)
        driver.after_commit.append(self._forget_departed)

    def of_attempt(self, worker: str, key: AttemptKey) -> Measurements:
        report = self._recent(worker)
        return report.attempts.get(key, UNMEASURED) if report else UNMEASURED

    def of_gpu(self, worker: str, gpu: str) -> Figures:
        report = self._recent(worker)
        return report.gpus.get(gpu, UNKNOWN) if report else UNKNOWN

    def _recent(self, worker: str) -> _Report | None:
        report = self._reports.get(worker)
        return report if report and time.monotonic() < report.at + STALE_SECONDS else None

    def _on_reports(self, event: Reported) -> None:
        for each in event.side_messages:
            if isinstance(each, LiveUse):
                report = _Report(time.monotonic(), dict(each.attempts), each.gpus)
                self._reports[event.worker] = report

    def _forget_departed(self, changes: Changes) -> None:
        for worker, record in changes.workers.items():
            if record is None:
                self._reports.pop(worker, None)
