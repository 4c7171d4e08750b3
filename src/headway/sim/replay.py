"""The virtual clock. It feeds the scheduler a workload and carries messages, and decides nothing.

It runs the same loop as the server. At each instant the scheduler hears of all ends, and then of
all arrivals, in one turn.
"""

from collections.abc import Callable, Mapping
from functools import partial
from math import inf
from typing import NamedTuple, NoReturn

from headway.core import events
from headway.core.policies import PLACEMENT_POLICIES, Policies
from headway.core.queries import Job
from headway.core.scheduler import Scheduler
from headway.model.bookings import BookingSpec
from headway.model.commands import Definition
from headway.model.errors import HeadwayError
from headway.model.jobs import JobSpec, Preempt
from headway.model.messages import Grant, Hello, Order, Prefetch, SpareMemory, Started
from headway.runtime.loop import Loop
from headway.sim.machines import Machines, Program
from headway.sim.traces import Kind
from headway.sim.workload import Workload


class _Sweep(NamedTuple):
    """Tasks of one workflow that are submitted as one job."""

    workflow: int
    number: int


class _NullStore:
    """Keeps nothing: a replay is never restarted, and its tasks have no commands."""

    def snapshot(self) -> events.Snapshot:
        return events.Snapshot()

    def jobs_needed_by(self, request: events.Request, in_memory: Mapping[int, Job]) -> list[Job]:
        return []

    def jobs_reported(self, event: events.Reported, in_memory: Mapping[int, Job]) -> list[Job]:
        return []

    def commit(self, changes: events.Changes, definitions: Mapping[int, Definition]) -> None:
        pass

    def complete(self, order: Grant | Prefetch) -> Order:
        return order


class _Host:
    """Holds a turn's orders until its answers have said which program each new job runs."""

    def __init__(self) -> None:
        self.orders: list[tuple[str, Order]] = []
        """The orders of the latest turn."""

    def on_commit(self, changes: events.Changes) -> None:
        pass

    def send(self, orders: list[tuple[str, Order]]) -> None:
        self.orders = orders

    def on_failure(self, error: Exception) -> NoReturn:
        raise error


class Replay:
    def __init__(
        self,
        workload: Workload,
        policies: Policies,
        *,
        keep_stretches: bool = False,
        check: bool = False,
    ) -> None:
        """With `check`, the scheduler's invariants are checked after every turn."""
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
        self._host = _Host()
        store = _NullStore()
        self._loop = Loop(Scheduler(store.snapshot(), self._now, policies), store, self._host)
        self._requests: list[tuple[events.Request, list[Program]]] = []
        """The requests for the next turn, each with the programs that it is made for."""
        self._booking_of_job: dict[int, int] = {}
        """The booking of each job that stands for a reserved lease."""
        self._unsubmitted_sweeps: dict[_Sweep, list[Program]] = {}
        self._job_of_sweep: dict[_Sweep, int] = {}
        self.programs = [Program(record) for record in workload.records]
        """A program for each record, in order of arrival. One that never starts was refused."""

    def run(self, progress: Callable[[int], object] = lambda _: None) -> list[Program]:
        """Replay the whole workload. Whenever jobs end, `progress` is called with their number."""
        machines, programs = self._machines, self.programs
        # A simulated program uses only the memory that it declares, which the calendar counts.
        self._loop.tell(
            events.Reported(x.identity, [Hello(x), SpareMemory(x.offer.memory)])
            for x in machines.profiles
        )
        self._turn_until_quiet()
        arrived = 0
        while arrived < len(programs) or machines.programs:
            next_arrival = programs[arrived].record.submit if arrived < len(programs) else inf
            scheduler_wake = self._loop.scheduler.next_wake()
            now = self._now = min(next_arrival, scheduler_wake, machines.next_wake())
            if now == inf:
                stuck = next(iter(machines.programs.values())).record.id
                raise HeadwayError(f"Internal error: job {stuck} would wait for ever.")
            machines.advance(now)
            while arrived < len(programs) and programs[arrived].record.submit == now:
                self._on_arrival(programs[arrived])
                arrived += 1
            self._submit_sweeps()
            if machines.finished:
                progress(len(machines.finished))
                self._release_finished()
            if self._requests or scheduler_wake <= now or self._has_urgent_reports():
                self._turn_until_quiet()
        return programs

    def _on_arrival(self, program: Program) -> None:
        record = program.record
        if record.step:
            sweep = _Sweep(record.step.workflow, record.step.sweep)
            self._unsubmitted_sweeps.setdefault(sweep, []).append(program)
        elif record.kind is Kind.RESERVED:
            booking = BookingSpec(
                user=record.user,
                shape=self._workload.shape(record),
                start=record.start,
                duration=record.limit,
                force=True,
                movable=True,
            )
            self._requests.append((events.Book(booking), [program]))
        else:
            self._requests.append((events.Submit(self._workload.spec(record)), [program]))

    def _submit_sweeps(self) -> None:
        """Submit each sweep whose dependencies have job ids. The others follow in later turns."""
        if not self._unsubmitted_sweeps:
            return
        for sweep, programs in list(self._unsubmitted_sweeps.items()):
            step = programs[0].record.step
            assert step is not None
            awaited = [_Sweep(sweep.workflow, number) for number in step.after]
            if all(each in self._job_of_sweep for each in awaited):
                del self._unsubmitted_sweeps[sweep]
                spec = self._workload.sweep_spec(
                    [program.record for program in programs],
                    after=tuple(self._job_of_sweep[each] for each in awaited),
                )
                self._requests.append((events.Submit(spec), programs))

    def _release_finished(self) -> None:
        """Forget the programs that have ended. A reserved lease gives back what is left of it."""
        finished, self._machines.finished = self._machines.finished, []
        for job, index in finished:
            del self._machines.programs[job, index]
            if booking := self._booking_of_job.pop(job, None):
                self._requests.append((events.CancelBooking(booking), []))

    def _has_urgent_reports(self) -> bool:
        """A task's start changes no decision, so as on a real worker it is not urgent."""
        for reports in self._machines.reports.values():
            for report in reports:
                if not isinstance(report, Started):
                    return True
        return False

    def _turn_until_quiet(self) -> None:
        """Take turns, with the clock stopped, until nothing more is to be asked or reported."""
        self._turn()
        while self._requests or self._has_urgent_reports():
            self._turn()

    def _turn(self) -> None:
        loop, machines = self._loop, self._machines
        reports, machines.reports = machines.reports, {}
        requests, self._requests = self._requests, []
        loop.tell([events.Reported(worker, theirs) for worker, theirs in reports.items()])
        for request, programs in requests:
            loop.ask(request, partial(self._on_answer, request, programs))
        loop.turn(self._now)
        if self._check:
            loop.scheduler.check_invariants()
        self._submit_sweeps()
        machines.obey(self._host.orders, self._now)
        if machines.next_wake() <= self._now:
            machines.advance(self._now)

    def _on_answer(
        self, request: events.Request, programs: list[Program], answer: events.Answer | HeadwayError
    ) -> None:
        assert not isinstance(answer, HeadwayError), "A turn that fails ends the replay."
        if isinstance(request, events.CancelBooking):
            return  # It is refused only if the booking is over already.
        if not isinstance(answer, events.Accepted):
            programs[0].refusal = answer
        elif isinstance(request, events.Submit):
            self._on_job_accepted(answer.job, request.spec, programs)
        else:
            assert answer.booking is not None
            spec = self._workload.spec(programs[0].record, answer.booking.id)
            self._requests.append((events.Submit(spec), programs))

    def _on_job_accepted(self, job: int, spec: JobSpec, programs: list[Program]) -> None:
        for index, program in enumerate(programs, 1):
            self._machines.programs[job, index] = program
        first = programs[0]
        if step := first.record.step:
            self._job_of_sweep[_Sweep(step.workflow, step.sweep)] = job
        if spec.booking:
            self._booking_of_job[job] = spec.booking
        if spec.preempt is Preempt.CHECKPOINT:
            first.save = self._workload.save_seconds(first.record)
            first.move = self._workload.move_seconds(first.record)
