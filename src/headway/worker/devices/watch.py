"""Watching a worker's GPUs: who uses them, what is wrong with them, and which have come back."""

import logging
import select
from collections.abc import Collection, Iterable
from math import inf

import psutil

from headway.model.messages import GpuHolder, GpuProblems
from headway.model.options import WorkerOptions
from headway.model.resources import Offer
from headway.worker.devices import choice, holders
from headway.worker.devices.inquiry import Inquiry
from headway.worker.devices.monitor import NO_LIBRARY, has_library
from headway.worker.devices.readings import GpuProcess, GpuReading, Origin
from headway.worker.devices.survey import NO_ANSWER, Client, Device
from headway.worker.processes import trees

POLL_SECONDS = 2.0
SILENT_SECONDS = 10.0
"""A GPU that has owed an answer for this long counts as not watched."""

_ANYONE = GpuProcess(0, origin=Origin.UNSEEN)
"""It stands for the processes of a GPU that does not list them."""

logger = logging.getLogger(__name__)


class GpuWatch:
    """It is false if there is nothing that it could watch. No method waits for the driver."""

    def __init__(
        self,
        offer: Offer,
        options: WorkerOptions,
        poller: select.epoll,
        errors: tuple[str, ...] = (),
    ) -> None:
        """`errors` say why GPUs were left out of the offer, until the driver is asked again."""
        self.inquiry = Inquiry(offer.gpus, poller)
        self._survey = self.inquiry.survey
        self._offer = offer
        self._options = choice.resolved(options)
        self._last_in_use: dict[str, float] = {}
        self._strangers: dict[str, list[Client]] = {}
        self._seen: set[str] = set()
        self._faults: dict[str, str] = {}
        self._poll_at = inf
        self._round: dict[str, GpuReading] | None = None
        """The readings that have come since the last poll, until they are handed on."""
        self._readings: dict[str, GpuReading] = {}
        self.problems = GpuProblems()
        self.possible_offer = offer
        """What the worker could offer now, which is never less than it does."""
        if offer.rocm or not has_library():
            reason = "Headway can ask only NVIDIA's driver" if offer.rocm else NO_LIBRARY
            self.problems = GpuProblems(unwatched=dict.fromkeys(offer.gpus, reason))
        elif offer.gpus or choice.most_gpus(self._options):
            self._set_problems(GpuProblems(errors=errors))
            self._poll_at = 0.0

    def __bool__(self) -> bool:
        return self._poll_at < inf

    def next_wake(self) -> float:
        return self._poll_at

    @property
    def holders(self) -> dict[str, GpuHolder]:
        """What keeps tasks from each GPU that is to be withheld."""
        used = {id: holders.describe(each) for id, each in self._strangers.items() if each}
        return used | {id: GpuHolder(f"a fault: {fault}") for id, fault in self._faults.items()}

    def exchange(
        self, ready: Collection[int], now: float, in_use: Iterable[str], roots: Collection[int]
    ) -> bool:
        """Take what the driver has said, and ask again if that is due. Returns whether it did any.

        Tasks run on the GPUs that are `in_use`, and descend from the processes in `roots`.
        """
        self._last_in_use |= dict.fromkeys(in_use, now)
        if self.inquiry.has_news(ready):
            looked_at = self.inquiry.take_news()
            for id in self._offer.gpus:
                if (device := self._survey.find(id)) and device.key in looked_at:
                    self._on_look(id, device, roots)
        elif now < self._poll_at:
            return False
        # Until every device has answered, a slow one cannot be told from one that is missing.
        asked_at = self.inquiry.owed_since()
        if self._poll_at and (asked_at == inf or now >= asked_at + SILENT_SECONDS):
            self._review(now)
        if self._round is not None and (asked_at == inf or now >= self._poll_at):
            self._readings, self._round = self._round, None
        if now >= self._poll_at:
            self._poll_at = now + POLL_SECONDS
            self._round = {}
            self.inquiry.poll(now, is_anything_wrong=bool(self._faults or self.problems.errors))
        return True

    def take_readings(self) -> dict[str, GpuReading]:
        """Once after each poll, a fresh reading of each GPU that has answered. Else nothing."""
        readings, self._readings = self._readings, {}
        return readings

    def _on_look(self, id: str, device: Device, roots: Collection[int]) -> None:
        self._seen.add(id)
        if device.fault:
            self._faults[id] = device.fault
            return
        self._faults.pop(id, None)
        processes = (_ANYONE,) if device.unwatched else self._sort_out(id, device, roots)
        if self._round is not None:
            self._round[id] = GpuReading(device.busy, device.memory, processes)

    def _sort_out(self, id: str, device: Device, roots: Collection[int]) -> tuple[GpuProcess, ...]:
        """Note the strangers on a GPU, and return all its processes."""
        runs_a_task = self._last_in_use.get(id, -inf) >= device.at
        ours: set[int] = set()
        if runs_a_task and device.clients:
            ours = set(trees.with_descendants(roots, trees.child_lister()))
        earlier = self._strangers.get(id, ()) if runs_a_task else device.clients
        processes = []
        strangers = []
        for client in device.clients:
            origin = holders.origin_of(client, ours, earlier)
            processes.append(GpuProcess(client.pid, client.memory, client.busy, origin))
            is_ours = runs_a_task and (client.pid in ours or origin is not Origin.HOST)
            if not (is_ours or holders.is_harmless(client, self._options.gpu_ignore)):
                strangers.append(client)
        self._strangers[id] = strangers
        return tuple(processes)

    def _review(self, now: float) -> None:
        unwatched = {}
        for id in self._offer.gpus:
            device = self._survey.find(id)
            if now >= self.inquiry.owed_since(id) + SILENT_SECONDS:
                unwatched[id] = NO_ANSWER
            elif device is None and id in self._seen and not self._survey.error:
                self._faults[id] = "the driver no longer lists it"
            elif device is None:
                unwatched[id] = self._survey.error or "the driver does not know it"
            elif device.unwatched:
                unwatched[id] = device.unwatched
        for id in unwatched:  # An error does not show that a GPU has come free.
            self._strangers[id] = list(filter(_is_alive, self._strangers.get(id, ())))
        errors = choice.why_missing(self._offer, self._options, self._survey)
        self._set_problems(GpuProblems(unwatched, errors))
        if not self._survey.error:
            self.possible_offer = choice.enlarge(self._offer, self._options, self._survey)

    def _set_problems(self, problems: GpuProblems) -> None:
        for error in problems.errors:
            if error not in self.problems.errors:
                logger.warning("Warning: %s. The worker keeps looking.", error)
        for id, reason in problems.unwatched.items():
            if reason != self.problems.unwatched.get(id):
                logger.warning("Warning: GPU %s is not watched: %s.", id, reason)
        self.problems = problems


def _is_alive(client: Client) -> bool:
    return client.program is not None and psutil.pid_exists(client.pid)
