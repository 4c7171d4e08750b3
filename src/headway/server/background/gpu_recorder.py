"""Averages what workers say of their GPUs over each five minutes, and stores that."""

import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from statistics import fmean

from headway.core.events import Reported
from headway.model.errors import UnavailableError
from headway.model.measurements import Figures
from headway.model.messages import LiveUse
from headway.server.driver import Driver
from headway.store.gpu_use import SLOT_SECONDS, GpuUseTable


class GpuRecorder:
    """The present slot is only in memory, so a server that stops loses it."""

    def __init__(self, table: GpuUseTable) -> None:
        self._table = table
        self._slot = 0
        self._samples: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
        """Those of the present slot, by a worker's name and a GPU's id."""

    def listen_to(self, driver: Driver) -> None:
        def on_reports(event: Reported) -> None:
            for message in event.side_messages:
                if not isinstance(message, LiveUse):
                    continue
                if worker := driver.queries.workers.get(event.worker):
                    offered = worker.profile.offer.gpus
                    gpus = {id: each for id, each in message.gpus.items() if id in offered}
                    self.record(worker.name, gpus, time.time())

        driver.report_hooks.append(on_reports)

    def record(self, worker: str, gpus: Mapping[str, Figures], now: float) -> None:
        slot = int(now // SLOT_SECONDS)
        if slot != self._slot:
            self._store_slot()
            self._slot = slot
        for gpu, figures in gpus.items():
            if figures.gpus is not None:
                self._samples[worker, gpu].append(min(figures.gpus, 1.0))

    def percents(self, worker: str, gpu: str, slots: range) -> bytearray:
        """How busy a GPU was in each of these slots, or `UNKNOWN`."""
        percents = self._table.read(worker, gpu, slots)
        samples = self._samples.get((worker, gpu))
        if samples and self._slot in slots:
            percents[slots.index(self._slot)] = _percent(samples)
        return percents

    def _store_slot(self) -> None:
        percents = {key: _percent(samples) for key, samples in self._samples.items()}
        self._samples.clear()
        if percents:
            with suppress(UnavailableError):  # A full disk leaves a gap in the chart.
                self._table.write(self._slot, percents)


def _percent(samples: list[float]) -> int:
    return round(100 * fmean(samples))
