"""How long the scheduler takes to answer for a promise, on a large and busy calendar."""

import random
import statistics
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from tempfile import TemporaryDirectory
from time import perf_counter

from benchmarks.harness import Figure, server
from benchmarks.one_machine import sweep_against_xargs
from headway.core import events
from headway.core.scheduler import Scheduler, collect_garbage_seldom
from headway.model.bookings import BookingSpec
from headway.model.commands import Command, Definition
from headway.model.jobs import JobSpec, Preempt, TaskGroup
from headway.model.messages import Hello, Profile
from headway.model.resources import Needs, Offer, Shape
from headway.store.database import open_database
from headway.store.reader import Reader
from headway.store.writer import Writer

WORKERS = 1000
CPUS = 9
BOOKINGS = 1000
HOUR = 3600.0
ROUNDS = 15
DEFINITION = Definition(command=Command((b"true",), b"/"), summary="true")


class BusyCluster:
    """Every CPU runs a task of one of five users, in every mode, and there are bookings ahead."""

    def __init__(self, reader: Reader, writer: Writer) -> None:
        self.reader = reader
        self.writer = writer
        self.random = random.Random(1)
        self.now = 0.0
        self.scheduler = Scheduler(events.Snapshot(), self.now)
        offer = Offer(cpus=CPUS, memory=64 << 30, gpus=("0", "1"))
        names = [f"w{number}" for number in range(WORKERS)]
        profiles = [Profile(identity=x, name=x, host=x, pid=0, offer=offer) for x in names]
        self.handle(events.Reported(x.identity, [Hello(x)]) for x in profiles)
        for number in range(WORKERS * CPUS // 20):
            self.ask(self.job(20, gpus=int(number < WORKERS * 2 // 20), **self.terms()))
        while len(self.scheduler.queries.bookings) < BOOKINGS:
            self.ask(self.booking(cpus=4, gpus=1, start=self.random.uniform(1, 100) * HOUR))

    @property
    def leases(self) -> int:
        """How many leases and reservations are stored."""
        snapshot = self.reader.snapshot()
        return len(snapshot.leases) + len(snapshot.reservations)

    def terms(self) -> dict[str, object]:
        mode = self.random.choice([Preempt.AUTO] * 4 + list(Preempt))
        timed = mode is Preempt.NEVER or self.random.random() < 0.5
        return {"preempt": mode, "time": self.random.uniform(4, 48) * HOUR if timed else None}

    def user(self) -> str:
        return f"user{self.random.randrange(5)}"

    def job(self, tasks: int, cpus: int = 1, gpus: int = 0, **terms: object) -> events.Submit:
        group = TaskGroup(Needs(cpus=cpus, memory=1 << 30, gpus=gpus))
        spec = JobSpec(user=self.user(), name="job", indexes=f"1-{tasks}", groups=(group,), **terms)
        return events.Submit(spec)

    def booking(self, cpus: int, gpus: int, start: float | None, nodes: int = 1) -> events.Book:
        shape = Shape(nodes=((Needs(cpus=cpus, gpus=gpus), nodes),))
        spec = BookingSpec(
            user=self.user(), shape=shape, start=start, duration=2 * HOUR, movable=True
        )
        return events.Book(spec)

    def ask(self, request: events.Request) -> events.Answer:
        return self.handle([request])[0]

    def handle(self, happened: Iterable[events.Event]) -> list[events.Answer]:
        """Decide and commit, as the server does before it answers."""
        self.now += 0.1
        actions = self.scheduler.handle(happened, self.now)
        new = (x.job for x in actions.answers if isinstance(x, events.Accepted))
        defined = actions.changes.respecified.intersection(new)
        self.writer.commit(actions.changes, dict.fromkeys(defined, DEFINITION))
        return actions.answers

    def time(self, name: str, request: Callable[[], events.Request], at_most: float) -> Figure:
        """The slowest of several requests. What is accepted is withdrawn again."""
        times, refused = [], 0
        for _ in range(ROUNDS):
            began = perf_counter()
            answer = self.ask(request())
            times.append(perf_counter() - began)
            if not isinstance(answer, events.Accepted):
                refused += 1
            elif answer.booking:
                self.ask(events.CancelBooking(answer.booking.id))
            else:
                self.ask(events.Cancel(answer.job))
        detail = f"median {statistics.median(times) * 1000:.0f} ms; {refused} of {ROUNDS} refused"
        return Figure(name, max(times) * 1000, "ms", at_most, detail)


def planning() -> Iterator[Figure]:
    collect_garbage_seldom()
    with TemporaryDirectory() as folder, closing(open_database(path := f"{folder}/db")) as database:
        yield from _requests(BusyCluster(Reader(database, path), Writer(database, path)))


def _requests(cluster: BusyCluster) -> Iterator[Figure]:
    book, job = cluster.booking, cluster.job
    yield Figure(f"Leases on {WORKERS:,} workers", cluster.leases, "leases")
    yield cluster.time("A booking that preempts", lambda: book(8, 2, HOUR), 100)
    yield cluster.time("A booking at the earliest time", lambda: book(CPUS, 2, None), 100)
    yield cluster.time("A booking of 16 nodes", lambda: book(4, 1, HOUR, nodes=16), 100)
    yield cluster.time("A booking that is refused", lambda: book(CPUS, 2, cluster.now + 1), 100)
    for name, tasks, cpus, hours, at_most in (
        ("A task with a deadline", 1, 4, 2, 100),
        ("A task with a deadline that is refused", 1, 4, 0.1, 100),
        ("10,000 tasks with a deadline", 10_000, 1, 2, 2000),
        ("10,000 tasks with a deadline that is refused", 10_000, 1, 0.2, 2000),
    ):
        terms = {
            "tasks": tasks,
            "cpus": cpus,
            "time": 600.0,
            "deadline": cluster.now + hours * HOUR,
        }
        yield cluster.time(name, lambda terms=terms: job(**terms), at_most)
    for _ in range(100):
        cluster.handle([job(1, 2, **cluster.terms()) for _ in range(1000)])
    yield cluster.time("A submission behind 100,000 waiting jobs", lambda: job(1), 100)


def throughput_with_a_booking() -> Iterator[Figure]:
    with server("--cpus", 2) as headway:
        headway("book", "--cpus", 2, "--from", "+1h", "--for", "1h")
        name = "5,000 x /bin/true with a booking ahead, against xargs -P2"
        yield sweep_against_xargs(headway, name, "/bin/true", 1.5)
