"""The virtual clock. It feeds the scheduler a workload and carries messages, and decides nothing.

At each instant the scheduler hears of all ends, and then of all arrivals, in one call.
"""

from collections.abc import Callable
from math import inf

from headway.core import events
from headway.core.events import Accepted, Event
from headway.core.planning.policies import PLACEMENT_POLICIES, Policies
from headway.core.scheduler import Scheduler
from headway.model.bookings import BookingSpec
from headway.model.errors import HeadwayError
from headway.model.jobs import Preempt
from headway.model.messages import Hello, Started
from headway.sim.machines import Machines, Program
from headway.sim.traces import Kind
from headway.sim.workload import Workload

_Sweep = tuple[int, int]
"""A workflow, and a sweep of it."""


class Replay:
    def __init__(
        self,
        workload: Workload,
        policies: Policies,
        *,
        keep_stretches: bool = False,
        check: bool = False,
    ) -> None:
        """With `check`, the scheduler's invariants are checked after every call."""
        self._workload = workload
        self._check = check
        self._now = workload.records[0].submit
        settings = workload.settings
        policies = policies._replace(
            placement=PLACEMENT_POLICIES[settings.placement],
            stealing=not settings.no_stealing,
            bandwidth=settings.bandwidth or inf,
        )
        self._machines = Machines(workload.workers, keep_stretches, policies.bandwidth)
        self._scheduler = Scheduler(events.Snapshot(), self._now, policies)
        self._bookings: dict[int, int] = {}
        """The booking of each job that stands for a reserved lease."""
        self._unsubmitted: dict[_Sweep, list[Program]] = {}
        self._sweeps: dict[_Sweep, int] = {}
        """The job of each that has been submitted."""
        self.programs = [Program(record) for record in workload.records]
        """One that never starts was refused."""

    def run(self, progress: Callable[[int], object] = lambda _: None) -> list[Program]:
        """`progress` is told of each job that ends."""
        machines, programs, arrived = self._machines, self.programs, 0
        self._turn([events.Reported(p.identity, [Hello(p)]) for p in machines.profiles], [])
        while arrived < len(programs) or machines.programs:
            first = arrived
            arrival = programs[first].record.submit if first < len(programs) else inf
            alarm = self._scheduler.next_wake()
            now = self._now = min(arrival, alarm, machines.next_wake())
            if now == inf:
                stuck = next(iter(machines.programs.values())).record.id
                raise HeadwayError(
                    f"Job {stuck} would wait for ever, through a fault of Headway's."
                )
            while arrived < len(programs) and programs[arrived].record.submit == now:
                arrived += 1
            machines.advance(now)
            asking, requests = self._arrive(programs[first:arrived])
            if machines.finished:
                progress(len(machines.finished))
                requests += self._wind_up()
            if requests or alarm <= now or self._has_news():
                self._turn(requests, asking)
        return programs

    def _arrive(self, programs: list[Program]) -> tuple[list[list[Program]], list[Event]]:
        """The programs of each request, and the requests."""
        asking = [[program] for program in programs if not program.record.step]
        requests = [self._request(program) for (program,) in asking]
        for program in programs:
            if step := program.record.step:
                self._unsubmitted.setdefault((step.workflow, step.sweep), []).append(program)
        self._submit_sweeps(asking, requests)
        return asking, requests

    def _submit_sweeps(self, asking: list[list[Program]], requests: list[Event]) -> None:
        """Each follows those that it waits for, in the same instant."""
        for (workflow, sweep), programs in list(self._unsubmitted.items()):
            records = [program.record for program in programs]
            assert records[0].step is not None
            after = tuple(self._sweeps.get((workflow, x), 0) for x in records[0].step.after)
            if all(after):
                asking.append(self._unsubmitted.pop((workflow, sweep)))
                requests.append(events.Submit(self._workload.sweep_spec(records, after)))

    def _request(self, program: Program) -> Event:
        record, workload = program.record, self._workload
        if record.kind is not Kind.RESERVED:
            return events.Submit(workload.spec(record))
        shape = workload.shape(record)
        spec = BookingSpec(record.user, shape, record.start, duration=record.limit, force=True)
        return events.Book(spec)

    def _wind_up(self) -> list[Event]:
        """A reserved lease that ends early gives its booking back."""
        finished, self._machines.finished = self._machines.finished, []
        for task in finished:
            del self._machines.programs[task]
        bookings = (self._bookings.pop(job, 0) for job, _ in finished)
        return [events.CancelBooking(id) for id in bookings if id]

    def _has_news(self) -> bool:
        """Word of a start can change no decision now, so it waits for company, as it does live."""
        reports = self._machines.reports.values()
        return any(not isinstance(report, Started) for theirs in reports for report in theirs)

    def _turn(self, requests: list[Event], asking: list[list[Program]]) -> None:
        machines, workload = self._machines, self._workload
        while True:
            reports, machines.reports = machines.reports, {}
            happened: list[Event] = [events.Reported(*item) for item in reports.items()]
            actions = self._scheduler.handle(happened + requests, self._now)
            if self._check:
                self._scheduler.check_invariants()
            asked, requests, booked = requests, [], []
            for programs, request, answer in zip(asking, asked, actions.answers, strict=False):
                if isinstance(answer, HeadwayError):
                    programs[0].refusal = str(answer).partition("\n")[0]
                elif answer.booking:
                    spec = workload.spec(programs[0].record, answer.booking.id)
                    requests.append(events.Submit(spec))
                    booked.append(programs)
                else:
                    self._admit(programs, request, answer)
            self._submit_sweeps(booked, requests)
            machines.obey(((send.worker, send.order) for send in actions.orders), self._now)
            if machines.next_wake() <= self._now:
                machines.advance(self._now)
            if not (requests or self._has_news()):
                return
            asking = booked

    def _admit(self, programs: list[Program], request: Event, answer: Accepted) -> None:
        assert isinstance(request, events.Submit)
        for index, program in enumerate(programs, 1):
            self._machines.programs[answer.job, index] = program
        if step := program.record.step:
            self._sweeps[step.workflow, step.sweep] = answer.job
        if request.spec.booking:
            self._bookings[answer.job] = request.spec.booking
        if request.spec.preempt is Preempt.CHECKPOINT:
            program.save = self._workload.save_seconds(program.record)
            program.move = self._workload.move_seconds(program.record)
