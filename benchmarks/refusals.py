"""How many deadlines are refused that an exact solver, OR-Tools' CP-SAT, could have kept.

Each calendar gets 30 random requests, one after another. A refusal is needless if the solver finds
a plan for it together with all that Headway had accepted. The solver also answers the same requests
by itself, accepting each one that it can.

`python -m benchmarks.refusals GPUs 100 120` runs one kind of calendar on a range of seeds.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from math import gcd
from random import Random
from time import process_time
from typing import Any, NamedTuple

from msgspec.structs import replace

from benchmarks.harness import Figure
from headway.core import events
from headway.core.scheduler import Scheduler
from headway.model.bookings import BookingSpec
from headway.model.jobs import JobSpec, Preempt, TaskGroup
from headway.model.messages import Hello, Profile
from headway.model.resources import Needs, Offer, Shape, gpu_needs

REQUESTS = 30
SEEDS, SEEDS_OF_VARIANTS = 40, 6
GRACE_SECONDS = 10
GB = 1 << 30
SOLVER_LIMIT = 1.0
"""In CP-SAT's deterministic seconds. A refusal that it cannot judge by then counts as needless."""


class Request(NamedTuple):
    """Its times are in seconds, on whole minutes. Its `span` includes the grace time."""

    number: int
    start: int
    span: int
    due: int
    cpus: int
    gigabytes: int = 0
    gpus: float = 0
    """One GPU, or a part of one."""
    tasks: int = 1
    after: int | None = None
    """The request that it waits for, if that was accepted."""
    on: int | None = None

    @property
    def needs(self) -> Needs:
        return replace(gpu_needs(self.gpus, 0, ()), cpus=self.cpus, memory=self.gigabytes * GB)


class Worker(NamedTuple):
    cpus: int = 4
    gigabytes: int = 16
    gpus: int = 0


class Kind(NamedTuple):
    """A kind of calendar. `vary` changes each plain request."""

    vary: Callable[[Random, Request], Request] = lambda _, request: request
    workers: tuple[Worker, ...] = (Worker(),) * 3
    bookings: int = 0
    running: int = 0
    """Tasks with `--preempt never` that have begun."""
    preempt: Preempt = Preempt.NEVER
    busy: bool = False
    """Whether every CPU runs a task that can be paused."""


def _as_sweep(random: Random, request: Request) -> Request:
    tasks = random.choice([1, 2, 3, 6])
    return request._replace(tasks=tasks, span=request.span // 2)


def _after_another(random: Random, request: Request) -> Request:
    if request.number == 0 or random.random() < 0.6:
        return request
    return request._replace(after=random.randrange(request.number), due=request.due + 7200)


def _to_the_minute(random: Random, request: Request) -> Request:
    """Odd sizes and lengths, and slack in proportion to the length."""
    span, start = random.randint(10, 240) * 60, random.randint(1, 400) * 60
    due = start + int(span * random.uniform(1.1, 4)) // 60 * 60
    return Request(request.number, start, span, due, cpus=random.randint(1, 4))


KINDS = {
    "CPUs": Kind(),
    "odd sizes": Kind(_to_the_minute),
    "memory": Kind(lambda random, x: x._replace(gigabytes=random.choice([1, 4, 6, 12]))),
    "GPUs": Kind(
        lambda random, x: x._replace(gpus=random.choice([0, 0.25, 0.5, 1, 1])),
        workers=(Worker(cpus=8, gpus=2), Worker(gpus=1)),
    ),
    "unlike workers": Kind(workers=(Worker(cpus=2), Worker(cpus=4), Worker(cpus=6))),
    "bookings": Kind(bookings=5),
    "running tasks": Kind(running=4),
    "sweeps": Kind(_as_sweep),
    "dependencies": Kind(_after_another),
    "pauses": Kind(preempt=Preempt.AUTO, busy=True),
}


def _request(random: Random, number: int) -> Request:
    start, length, slack = (600 * random.randint(*x) for x in ((1, 30), (3, 18), (1, 20)))
    cpus = random.choice([1, 2, 2, 4])
    return Request(number, start, length, start + length + slack, cpus)


class Headway:
    """A scheduler whose clock stands still."""

    def __init__(self, kind: Kind) -> None:
        self._kind = kind
        self._scheduler = Scheduler(events.Snapshot(), 0.0)
        self._jobs: dict[int | None, int] = {}
        for number, worker in enumerate(kind.workers):
            name = f"w{number}"
            offer = Offer(worker.cpus, worker.gigabytes * GB, tuple(map(str, range(worker.gpus))))
            profile = Profile(identity=name, name=name, host=name, pid=0, offer=offer)
            self._scheduler.handle([events.Reported(name, [Hello(profile)])], 0.0)

    def fill_with_work(self) -> None:
        tasks = sum(worker.cpus for worker in self._kind.workers)
        self._ask(events.Submit(JobSpec(user="u", name="busy", indexes=f"1-{tasks}")))

    def book(self, request: Request) -> bool:
        shape = Shape(((request.needs, 1),))
        spec = BookingSpec("u", shape, start=request.start, duration=request.span, movable=True)
        return isinstance(self._ask(events.Book(spec)), events.Accepted)

    def submit(self, request: Request) -> bool:
        """A request for one worker starts at once, and any other has a deadline."""
        spec = JobSpec(
            user="u",
            name="job",
            indexes=f"1-{request.tasks}",
            groups=(TaskGroup(request.needs),),
            time=request.span - GRACE_SECONDS,
            grace=GRACE_SECONDS,
            preempt=self._kind.preempt,
            after=(self._jobs[request.after],) if request.after in self._jobs else (),
        )
        if request.on is None:
            spec = replace(spec, not_before=request.start, deadline=request.due)
        else:
            spec = replace(spec, on=(f"w{request.on}",))
        if isinstance(answer := self._ask(events.Submit(spec)), events.Accepted):
            self._jobs[request.number] = answer.job
        return isinstance(answer, events.Accepted)

    def _ask(self, request: events.Request) -> events.Answer:
        return self._scheduler.handle([request], 0.0).answers[0]


@cache
def has_plan(workers: tuple[Worker, ...], requests: tuple[Request, ...]) -> bool | None:
    """Whether CP-SAT can run each task in one piece. None if it reaches its limit."""
    from ortools.sat.python import cp_model

    model = cp_model.CpModel()
    uses: defaultdict[tuple[object, int], list[tuple[Any, int]]] = defaultdict(list)
    """By each resource and its capacity: the intervals that use it, and how much."""
    times: dict[int | None, list[tuple[Any, Any]]] = {}
    all_cpus = sum(worker.cpus for worker in workers)
    unit = gcd(*(time for x in requests for time in (x.start, x.span, x.due)))
    for each in requests:
        request = each._replace(
            start=each.start // unit, span=each.span // unit, due=each.due // unit
        )
        own = times[request.number] = []
        for _ in range(request.tasks):
            start = model.new_int_var(request.start, request.due - request.span, "")
            for _, end in times.get(request.after, ()):
                model.add(end <= start)
            if own:  # The tasks are alike, so their order is free to fix.
                model.add(own[-1][0] <= start)
            own.append((start, start + request.span))
            # This sum follows from the workers' own limits, and shortens the proofs.
            anywhere = model.new_fixed_size_interval_var(start, request.span, "")
            uses["all CPUs", all_cpus].append((anywhere, request.cpus))
            choices = []
            for place in _places(workers, request):
                choices.append(chosen := model.new_bool_var(""))
                there = model.new_optional_fixed_size_interval_var(start, request.span, chosen, "")
                for resource, amount in place.items():
                    uses[resource].append((there, amount))
            model.add_exactly_one(choices)
    for (_, capacity), users in uses.items():
        model.add_cumulative(*zip(*users, strict=True), capacity)
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    solver.parameters.max_deterministic_time = SOLVER_LIMIT
    status = solver.solve(model)
    assert status != cp_model.MODEL_INVALID, model.validate()
    return None if status == cp_model.UNKNOWN else bool(status != cp_model.INFEASIBLE)


def _places(
    workers: tuple[Worker, ...], request: Request
) -> Iterator[dict[tuple[object, int], int]]:
    """For each worker, or each of its GPUs, what a task would take there."""
    for number, worker in enumerate(workers):
        if request.on in (None, number):
            place: dict[tuple[object, int], int] = {
                (("CPUs", number), worker.cpus): request.cpus,
                (("memory", number), worker.gigabytes): request.gigabytes,
            }
            if not request.gpus:
                yield place
                continue
            for gpu in range(worker.gpus):
                yield place | {(("GPU", number, gpu), 100): round(100 * request.gpus)}


def _prepare(headway: Headway, kind: Kind, random: Random) -> tuple[Request, ...]:
    """Put on the calendar what is there before any deadline."""
    fixed = []
    for number in range(kind.running):
        span, on = _request(random, 0).span, number % len(kind.workers)
        fixed.append(Request(REQUESTS + number, 0, span, span, cpus=2, on=on))
        assert headway.submit(fixed[-1])
    for number in range(kind.bookings):
        booking = _request(random, 2 * REQUESTS + number)
        if headway.book(booking := booking._replace(due=booking.start + booking.span)):
            fixed.append(booking)
    if kind.busy:
        headway.fill_with_work()
    return tuple(fixed)


def measure(name: str, seeds: range) -> Iterator[Figure]:
    kind, counts, times = KINDS[name], Counter[str](), []
    for seed in seeds:
        random, headway = Random(seed), Headway(kind)
        ours = theirs = _prepare(headway, kind, random)
        for number in range(REQUESTS):
            request = kind.vary(random, _request(random, number))
            began = process_time()
            if headway.submit(request):
                ours += (request,)
                counts["ours"] += 1
            else:
                times.append(process_time() - began)
                verdict = has_plan(kind.workers, (*ours, request))
                counts[{True: "needless", False: "right", None: "undecided"}[verdict]] += 1
            if has_plan(kind.workers, (*theirs, request)):
                theirs += (request,)
                counts["theirs"] += 1
    needless, times = counts["needless"] + counts["undecided"], sorted(times) or [0.0]
    refused = needless + counts["right"]
    detail = (
        f"{needless} of {refused}, {counts['undecided']} of them undecided; a refusal takes "
        f"{times[len(times) // 2] * 1000:.0f} ms, and at most {times[-1] * 1000:.0f} ms"
    )
    yield Figure(f"Needless refusals: {name}", 100 * needless / max(refused, 1), "%", 25, detail)
    yield Figure(
        f"Accepted, against CP-SAT: {name}",
        100 * counts["ours"] / counts["theirs"],
        "%",
        detail=f"{counts['ours']} against {counts['theirs']}",
        at_least=98,
    )


def beside_a_solver() -> Iterator[Figure]:
    for name in KINDS:
        yield from measure(name, range(SEEDS if name == "CPUs" else SEEDS_OF_VARIANTS))


if __name__ == "__main__":
    for figure in measure(sys.argv[1], range(int(sys.argv[2]), int(sys.argv[3]))):
        print(figure)
