"""A cluster in memory, on a virtual clock: the real scheduler, sessions, store and worker machines.

Only processes, files and the network are imitated. Every invariant is checked after every event.
"""

import sqlite3
from collections import Counter, defaultdict
from contextlib import closing
from functools import cache
from math import inf

import pytest
from msgspec.structs import replace

from headway.core import events
from headway.core.pilots.credentials import CREDENTIAL_POLICIES
from headway.core.policies import QUEUE_POLICIES, Policies
from headway.core.reasons.refusals import RefusalError
from headway.core.scheduler import Scheduler
from headway.model.bookings import BookingSpec
from headway.model.commands import Command, Definition
from headway.model.errors import UnavailableError
from headway.model.files import Reads
from headway.model.grouping import Axis, Grouping
from headway.model.indexes import Indexes
from headway.model.jobs import Condition, JobSpec, Preempt, Recipient, TaskDependency, TaskGroup
from headway.model.limits import MAX_NUMBER
from headway.model.messages import Profile
from headway.model.resources import Offer, Shape, gpu_needs
from headway.model.users import Allowance
from headway.runtime.loop import Loop
from headway.runtime.sessions import Sessions
from headway.store.loop_store import LoopStore
from headway.store.migrations import MIGRATIONS
from headway.store.reader import Reader
from headway.store.writer import Writer
from tests.virtual_worker import FOLDER, MB, Worker, named

GB = 1 << 30
MAX_STEPS_AT_ONCE = 10_000
"""More steps than this, with no time passing, mean that the cluster is in a loop."""
RETRY_STORING_SECONDS = 1.0
ANY = Allowance()
DEFINITION = Definition(Command((b"true",), b"/"), "true")


class Job:
    def __init__(self, cluster, accepted):
        self.cluster, self.id, self.warnings = cluster, accepted.job, accepted.warnings

    @property
    def stored(self):
        return self.cluster.reader.job(self.id)

    @property
    def state(self):
        return self.stored.state

    @property
    def counts(self):
        return {state: count for state, count in self.stored.counts().items() if count}

    @property
    def attempts(self):
        return list(self.cluster.reader.attempts(self.id, 0, MAX_NUMBER))

    @property
    def started(self):
        return self.stored.progress.started

    @property
    def ended(self):
        return self.stored.progress.ended

    @property
    def runs(self):
        """How often each task's command was started."""
        starts = self.cluster.starts.items()
        return Counter({index: len(at) for (job, index), at in starts if job == self.id})

    @property
    def promise(self):
        return self.stored.progress.promise

    @property
    def stretches(self):
        """The times for which its processes really ran, of those that have stopped or ended."""
        history = (run for worker in self.cluster.workers for run in worker.history)
        return sorted(run[:2] for run in history if run.job == self.id)

    @property
    def story(self):
        return [note.event for note in self.cluster.notes if note.job == self.id]

    def events(self, kind):
        return [event for event in self.story if isinstance(event, kind)]

    def placement(self, attempt):
        return self.cluster.placements[attempt.job, attempt.index, attempt.number]

    def remarks(self, attempt):
        return self.cluster.remarks[attempt.job, attempt.index, attempt.number]

    def why(self, index=None):
        queries = self.cluster.queries
        return queries.explain(queries.jobs.get(self.id) or self.stored, index)

    def cancel(self, index=None):
        return self.cluster.ask(events.Cancel(self.id, index))

    def cancel_some(self, indexes=None, waiting=False):
        chosen = indexes and Indexes.parse(indexes)
        return self.cluster.ask(events.CancelSome(self.id, chosen, waiting))

    def hold(self):
        return self.cluster.ask(events.Hold(self.id))

    def requeue(self, index=None):
        return self.cluster.ask(events.Requeue(self.id, index))

    def signal(self, number, index=None, to="command"):
        return self.cluster.ask(events.SendSignal(self.id, index, number, Recipient(to)))

    def pause(self):
        return self.cluster.ask(events.Pause(self.id))

    def resume(self):
        return self.cluster.ask(events.Resume(self.id))

    def update(self, **terms):
        return self.cluster.ask(events.Update(self.id, events.Amendment(**terms)))

    def retry(self, index=None, cancelled=False, **terms):
        return self.cluster.ask(events.Retry(self.id, index, events.Amendment(**terms), cancelled))


class Booking:
    def __init__(self, cluster, accepted):
        self.cluster, self.id, self.warnings = cluster, accepted.booking.id, accepted.warnings

    def __getattr__(self, name):
        return getattr(self.cluster.reader.booking(self.id), name)

    def extend(self, by, **terms):
        return self.cluster.ask(events.Extend(self.id, by, **terms))

    def rebook(self, **terms):
        return self.cluster.ask(events.Rebook(self.id, **terms))

    def keep_alive(self):
        return self.cluster.ask(events.KeepAlive(self.id))

    def cancel(self):
        return self.cluster.ask(events.CancelBooking(self.id))


class FailingStore(LoopStore):
    """It refuses its next `failures` commits, as a full disk would."""

    failures = 0

    def commit(self, changes, definitions):
        if self.failures:
            self.failures -= 1
            raise UnavailableError("The disk is full.")
        super().commit(changes, definitions)


class Cluster:
    def __init__(self):
        database = sqlite3.connect(":memory:", isolation_level=None)
        database.deserialize(_empty_state())
        self.database = database
        self.reader, self.writer = Reader(database, "memory"), Writer(database, "memory")
        self.store = FailingStore(self.reader, self.writer, lambda job, command: b"")
        self.now = 0.0
        self.workers = []
        self.starts = defaultdict(list)
        self.specs = {}
        self.notes, self.placements, self.remarks = [], {}, {}
        self.counts = Counter()
        """How many tasks were preempted in each way, or stolen."""
        self.saved = defaultdict(float)
        self.policies, self.credential_policies = Policies(), CREDENTIAL_POLICIES
        self.clock_error = 0.0
        """How far the server's wall clock is from the true time."""
        self.bandwidth = 100 * MB
        self.upload_seconds = 0.0
        self.frames_down = 0
        self.delays = lambda: [0.0]
        """For each frame, after how long each copy of it arrives."""
        self.on_start = lambda key: None
        """Called as each attempt's command starts."""
        self.crash_before_sending = False
        self._behaviours = {}
        self._uses = {}
        self._inputs = {}
        self._in_flight = []
        self._count = 0
        self.restart_server()

    @property
    def wall_time(self):
        return self.now + self.clock_error

    @property
    def scheduler(self):
        return self.loop.scheduler

    @property
    def queries(self):
        return self.scheduler.queries

    @property
    def parts(self):
        """The scheduler's private parts, for what no query shows."""
        return self.scheduler._parts

    def use(self, queue="fair", credentials=CREDENTIAL_POLICIES, **policies):
        self.credential_policies = credentials
        self.policies = Policies(QUEUE_POLICIES[queue], **policies)
        self.restart_server()

    def step_clock(self, by):
        self.clock_error += by
        self.loop.step_clock(by)
        self._serve()
        self.run_for(0)

    def restart_server(self, reconnect=True):
        self.sessions = Sessions(*self.writer.begin_generation(0, 0))
        scheduler = Scheduler(
            self.store.snapshot(), self.wall_time, self.policies, self.credential_policies
        )
        scheduler.check_invariants()
        self.loop = Loop(scheduler, self.store, self)
        self._posted, self._reopen_at = False, inf
        for worker in self.workers:
            worker.connect() if reconnect else worker.disconnect()

    def add_worker(
        self, cpus=1, memory=16 * GB, gpus=0, name=None, lifetime=inf, traits=None, **resources
    ):
        """`gpus` is a number, or the `GpuSpec` of each."""
        specs = {} if isinstance(gpus, int) else {str(id): x for id, x in enumerate(gpus)}
        offer = Offer(cpus, memory, tuple(specs or map(str, range(gpus))), resources, specs)
        identity = self.new_peer()
        name = name or f"w{len(self.workers) + 1}"
        worker = Worker(self, Profile(identity, name, name, 0, offer, **traits or {}), lifetime)
        self.workers.append(worker)
        worker.connect()
        self.run_for(0)
        return worker

    def join(self, name, cpus=1, gpus=0, lifetime=inf, **traits):
        """Add a worker on another machine."""
        traits["joined"] = True
        return self.add_worker(cpus, gpus=gpus, name=name, lifetime=lifetime, traits=traits)

    def submit(self, *, at=None, run=1e9, code=0, stubborn=False, tasks=1, user="u", **terms):
        """`run` and `code` are values, or functions of a task's index and attempt.

        `inputs` has the megabytes of each file by its name, or is a function of the index.
        `rows` has needs and time limits, which its tasks take in turn.
        `uses` is the memory that a task really takes at its start, or a function of the index.
        """
        if at is not None:
            self.run_until(at)
        rows = terms.pop("rows", [{}])[:tasks]
        terms |= _groups(terms, rows)
        terms["preempt"] = Preempt(terms.get("preempt", "auto"))
        if "in_" in terms:
            terms["booking"] = terms.pop("in_").id
        for kind in ("after", "after_any", "after_each", "after_failure", "after_start"):
            terms[kind] = tuple(job.id for job in terms.get(kind, ()))
        tasks_awaited = terms.get("after_tasks", ())
        terms["after_tasks"] = tuple(
            TaskDependency(x.id, i, Condition(c)) for x, i, c in tasks_awaited
        )
        terms = {"indexes": f"1-{tasks}", "grace": 0.0} | terms
        id = self.parts.jobs.last_id + 1
        self._behaviours[id] = (run, code, stubborn)
        self._uses[id] = terms.pop("uses", 0)
        if inputs := terms.pop("inputs", None):
            files = [named(inputs(x + 1) if callable(inputs) else inputs) for x in range(tasks)]
            self._inputs[id] = files
            columns = zip(
                *(each.items() for each in files[: None if callable(inputs) else 1]), strict=True
            )
            reads = tuple(Reads(False, *zip(*column, strict=True)) for column in columns)
            terms |= {"portable": FOLDER, "declares_files": True, "reads": reads}
        spec = JobSpec(user=user, name=terms.pop("name", "job"), **terms)
        job = Job(self, self.ask(events.Submit(spec)))
        self.specs[job.id] = spec
        return job

    def book(self, *, at=None, user="u", nodes=1, on=(), prefer=(), allowance=ANY, **terms):
        if at is not None:
            self.run_until(at)
        shape = Shape(((_needs(terms), nodes),), on, prefer=prefer)
        return Booking(
            self, self.ask(events.Book(BookingSpec(user, shape, account=user, **terms), allowance))
        )

    def ask(self, request):
        answers = []
        definition = DEFINITION if isinstance(request, events.Submit) else None
        self.loop.ask(request, answers.append, definition)
        self._serve()
        self.run_for(0)
        (answer,) = answers
        if isinstance(answer, UnavailableError):
            raise answer
        if not isinstance(answer, events.Accepted):
            raise RefusalError(answer)
        return answer

    def settle(self):
        """Let the scheduler do all that it would at this moment without any news."""
        for _ in range(2):
            self._serve()
            self.run_for(0)

    def run_for(self, seconds):
        self.run_until(self.now + seconds)

    def run_until(self, time):
        steps_at_once = 0
        while steps_at_once < MAX_STEPS_AT_ONCE:
            server = min(self.scheduler.next_wake() - self.clock_error, self.sessions.next_wake())
            wakes = [(-inf if self._posted else server, self._serve)]
            wakes += [(worker.next_wake(), worker.turn) for worker in self.workers]
            wakes += [(frame[0], self._deliver) for frame in self._in_flight[:1]]
            wakes.append((self._reopen_at, self._reopen_sessions))
            due, step = min(wakes, key=lambda wake: wake[0])
            if due > time:
                self.now = time
                return
            if due > self.now:
                self.now, steps_at_once = due, 0
            steps_at_once += 1
            step()
        raise AssertionError(f"The cluster is spinning at {self.now}.")

    def behaviour(self, key):
        return [v(key.task, key.attempt) if callable(v) else v for v in self._behaviours[key.job]]

    def memory_used(self, key):
        uses = self._uses[key.job]
        return uses(key.task) if callable(uses) else uses

    def inputs(self, job, index):
        return self._inputs[job][index - 1] if job in self._inputs else {}

    def new_peer(self):
        self._count += 1
        return f"id{self._count}"

    def post(self, happened):
        self.loop.tell(happened)
        self._posted = True

    def carry(self, worker, peer, frame, up):
        if worker.is_cut:
            return
        self._in_flight += [(self.now + delay, worker, peer, frame, up) for delay in self.delays()]
        self._in_flight.sort(key=lambda item: item[0])

    def _deliver(self):
        _, worker, peer, frame, up = self._in_flight.pop(0)
        if up:
            self.post(self.sessions.receive(worker.peer or peer, frame, self.now))
        elif worker.peer:
            worker.inbox.append(frame)

    def _serve(self):
        self.loop.tell(self.sessions.expire(self.now))
        self._posted = False
        if not self.loop.turn(self.wall_time):
            self.scheduler.check_invariants()

    def _reopen_sessions(self):
        self._reopen_at = inf
        for worker in self.workers:
            if worker.peer and worker.peer not in self.sessions.peers:
                self.post(self.sessions.open(worker.peer, self.now))

    # The cluster is its loop's host.

    def on_commit(self, changes):
        self.notes += changes.history.notes
        for update in changes.history.attempts:
            key = update.attempt.job, update.attempt.index, update.attempt.number
            self.placements[key] = update.placement or self.placements.get(key)
            self.remarks[key] = update.remarks
        for kind, tasks in changes.history.counts:
            self.counts[kind] += tasks

    def send(self, orders):
        self.scheduler.check_invariants()
        if self.crash_before_sending:
            self.crash_before_sending = False
            self.restart_server()
            return
        for peer, frame in self.sessions.frames(orders, self.wall_time, self.now):
            self.frames_down += 1
            self.carry(next(w for w in self.workers if w.peer == peer), peer, frame, up=False)

    def on_failure(self, error):
        """As the server does, except that a fault of the scheduler's own fails the test."""
        if not isinstance(error, UnavailableError):
            raise error
        for peer in self.sessions.peers:
            self.sessions.close(peer)
        self._reopen_at = self.now + RETRY_STORING_SECONDS
        return error


@cache
def _empty_state():
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
        for step in MIGRATIONS:
            step(database) if callable(step) else database.executescript(step)
        return database.serialize()


def refusal(request, *arguments, **terms):
    """Make a request that must be refused, and return the reason."""
    with pytest.raises(RefusalError) as raised:
        request(*arguments, **terms)
    return raised.value.reason


def _groups(terms, rows):
    """Take a job's needs out of its terms, and give it groups for these rows instead."""
    times = [row.get("time", terms.get("time")) for row in rows]
    differ = len(set(times)) > 1
    each = [
        TaskGroup(_needs(terms | row), time if differ else None)
        for row, time in zip(rows, times, strict=True)
    ]
    _needs(terms)
    numbers = {group: number for number, group in enumerate(dict.fromkeys(each))}
    grouping = Grouping((Axis(1, len(rows)),), tuple(numbers[group] for group in each))
    longest = max(times) if all(times) else None
    return {"groups": tuple(numbers), "grouping": grouping, "time": longest}


def _needs(terms):
    gpus = gpu_needs(terms.pop("gpus", None), terms.pop("gpu_memory", 0), terms.pop("models", ()))
    return replace(gpus, **{k: terms.pop(k) for k in ("cpus", "memory", "resources") if k in terms})
