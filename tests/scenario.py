"""Random requests and faults for a cluster in memory. A seed replays them."""

import random
from contextlib import contextmanager, suppress
from itertools import islice

from headway import text
from headway.core import events
from headway.core.policies import IdlePolicy
from headway.core.queries import Stage
from headway.core.reasons import story
from headway.core.reasons.refusals import RefusalError
from headway.model.errors import UnavailableError
from headway.model.gpus import GpuSpec
from headway.model.jobs import Condition, EndWarning
from headway.model.users import Account, Allowance
from tests.cluster import GB, MB

MODES = ["auto", "auto", "auto", "pause", "checkpoint", "restart", "never"]
ENDED_BY_USER = story.CancelRequested | story.SomeCancelled | story.RequeueRequested

SMALL_GPU, LARGE_GPU = GpuSpec("Tesla T4", 16 * GB), GpuSpec("NVIDIA A100", 40 * GB)
GPU_NEEDS = [
    {"gpus": 1},
    {"gpus": 2},
    {"gpus": 0.25},
    {"gpus": 0.6},
    {"gpu_memory": 10 * GB},
    {"gpus": 1, "models": ["a100"]},
]


class Scenario:
    def __init__(self, cluster, seed, fallible=True, modes=MODES, files=False, plain=False):
        """Unless it is `fallible`, no task fails or passes its limit.

        If it is `plain`, no job has any of the rarer terms. Else, with an odd seed or one in three,
        the tasks of many jobs differ in their needs.
        """
        self.mixed = not plain and (seed % 2 == 1 or seed % 3 == 0)
        self.files, self.plain = files, plain
        cluster.upload_seconds = random.Random(seed).choice([0, 0.01, 3]) * files
        self.cluster, self.random, self.jobs, self.bookings = cluster, random.Random(seed), [], []
        self.fallible, self.modes = fallible, modes
        self.promises = [self.book, self.change_booking, self.promise, self.promise]
        self.promises.append(self.work_in_booking)
        queue = self.random.choice(["fair", "fair", "easy", "fcfs", "conservative"])
        idle = IdlePolicy(release_after=10 if seed % 8 == 2 else None)
        cluster.use(queue, idle=idle, dependants_per_turn=0 if seed % 3 else 250)
        for name in "abc"[: self.random.randint(1, 3)]:
            self.add_worker(name)

    def add_worker(self, name, **more):
        more["traits"] = more.get("traits", {}) | {"no_shared_fs": self.files and name != "b"}
        gpus = [SMALL_GPU, LARGE_GPU] if name in "ax" else [LARGE_GPU] * 2
        worker = self.cluster.add_worker(
            cpus=4, memory=8 * GB, gpus=gpus, name=name, licence=1, **more
        )
        worker.has_spare(8 * GB)  # As a real worker does, so that there are quick starts.
        return worker

    def visitor(self):
        """A worker that will leave by itself, and may fail all that it is given."""
        pick = self.random.choice
        traits = {
            "joined": True,
            "boot": pick("12"),
            "idle_timeout": pick([None, 5]),
            "priority": pick([0, 1]),
        }
        worker = self.add_worker(pick("xy"), lifetime=pick([8, 70, 200]), traits=traits)
        worker.broken = self.random.random() < 0.3

    def use_gpus_by_hand(self):
        gpus = self.random.choice([(), (), ("0",), ("0", "1")])
        self.random.choice(self.cluster.workers).used_by_hand(*gpus, by=self.random.choice("uw"))

    def change_bandwidth(self):
        link = self.random.choice(self.cluster.workers).link
        link.bandwidth = self.random.choice([10, 100, 1000]) * MB

    def administer(self):
        order = self.random.choice([events.DrainWorker, events.ResumeWorker, events.ResumeWorker])
        with suppress(RefusalError, UnavailableError):
            self.cluster.ask(order(self.random.choice("abcxy")))
        for worker in list(self.cluster.workers):
            if worker.router.leaving and not worker.processes:
                worker.kill()

    def submit(self, **stated):
        pick, fallible = self.random.choice, self.fallible
        seconds, bad = pick([0.01, 0.2, 3, 40]), pick([0, 0, 3, 7]) * fallible
        terms = {
            "tasks": pick([1, 1, 3, 40 if seconds < 1 else 5]),
            "run": lambda index, _: seconds * (1 + index % 3) / 2,
            "code": lambda index, attempt: int(bad and (index + attempt) % bad == 0),
            "stubborn": pick([False, True]),
            "user": pick(["u", "v"]),
            "cpus": pick([1, 1, 2, 4]),
            "memory": pick([0, 0, GB, 5 * GB]),
            **pick([{}] * 6 + GPU_NEEDS),
            "resources": pick([(), (), (), (("licence", 1),)]),
            "time": pick([None, None, 61, 2 if fallible else 500]),
            "nodes": pick([1, 1, 1, 1, 2]),
            "preempt": pick(self.modes),
            "grace": pick([0.0, 2.0]),
            "priority": pick([0, 0, 1]),
            "retries": pick([0, 0, 2]),
            "no_rerun": self.random.random() < 0.15,
            "max_parallel": pick([None, None, 2]),
            "max_failures": pick([None, None, 2]),
        }
        for kind in ("after", "after_any", "after_each"):
            if self.jobs and self.random.random() < 0.2:
                terms[kind] = [pick(self.jobs)]
        if not self.plain:
            terms |= self.rarer_terms(in_booking="in_" in stated)
        if self.files:
            size, own = pick([0.1, 5, 300]), pick([0.1, 20])
            shared = {pick("pq"): size}
            terms["inputs"] = pick([None, shared, lambda index: shared | {f"own{index}": own}])
        terms |= stated
        if terms["user"] == "v" and not terms.get("inputs"):  # So that workers have two deputies.
            terms["account"] = Account("v", guest=True)
        if terms["time"] is None and (terms["preempt"] == "never" or "deadline" in terms):
            terms["time"] = 61
        terms["no_rerun"] &= terms["preempt"] not in ("restart", "checkpoint")
        if self.mixed and self.random.random() < 0.6:
            terms |= self.own_needs(terms)
        with self.refusable():
            self.jobs.append(self.cluster.submit(**terms))

    def own_needs(self, terms):
        """Rows that differ and, where tasks may fail, some that run out of memory."""
        pick, time = self.random.choice, terms["time"]
        is_booked = "in_" in terms
        needs_limit = terms["preempt"] == "never" or "deadline" in terms
        sizes = [0, terms["memory"]] if is_booked else [0, GB, 2 * GB, 5 * GB]
        grows = self.fallible and not (is_booked or terms["no_rerun"]) and pick([False, True])
        own_gpus = [{"models": (), "gpu_memory": 0} | each for each in GPU_NEEDS[:3]]
        rows = [
            {
                "cpus": pick([1, terms["cpus"]] if is_booked else [1, 1, 2, 4]),
                "memory": pick(sizes[1:] if grows else sizes),
                "time": pick([time, time and 2 * time, time if needs_limit else pick([None, 70])]),
                **pick([{}] * 6 + ([] if is_booked else own_gpus)),
            }
            for _ in range(pick([2, 3, 5]))
        ]
        more = {"rows": rows, "tasks": max(terms["tasks"], pick([2, 3]))}
        if grows:
            more["max_memory"] = pick([5, 6, 100]) * GB
            more["uses"] = lambda index: [0, 3 * GB // 2, 3 * GB, 7 * GB, 9 * GB][index % 5]
        return more

    def rarer_terms(self, in_booking):
        pick = self.random.choice
        terms = {
            "exclusive": self.random.random() < (0.03 if in_booking else 0.12),
            "first_node_only": self.random.random() < 0.5,
            "numbered": self.random.random() < 0.3,
            "not_on": pick([()] * 8 + [("x",), ("x", "c")]),
            "singleton": self.random.random() < 0.15,
            "name": pick(["job", "other"]),
            "warning": pick([None] * 4 + [EndWarning(10, 5.0)]),
        }
        if not self.fallible:  # A job must then not be skipped, nor be left paused.
            conditions, kinds = ["after", "after_any", "after_start"], ["after_start"]
        else:
            conditions, kinds = list(Condition), ["after_start", "after_failure"]
            terms["held"] = self.random.random() < 0.05
        if self.jobs and self.random.random() < 0.15:
            terms[pick(kinds)] = [pick(self.jobs[-6:])]
        if self.jobs and self.random.random() < 0.15:
            terms["after_tasks"] = [(pick(self.jobs[-6:]), pick([1, 1, 3]), pick(conditions))]
        return terms

    def promise(self):
        pick, now = self.random.choice, self.cluster.wall_time
        kinds = [
            {"deadline": now + pick([70, 150, 400, 3000])},
            {"deadline": now + pick([150, 400, 3000]), "not_before": now + pick([0, 20])},
            {"immediate": True, "tasks": pick([1, 1, 2])},
            {"not_before": now + 15},
        ]
        if self.bookings:
            booking = pick(self.bookings[-3:])
            kinds += [{"in_": booking, "user": booking.spec.user, "cpus": 1, "memory": 0}] * 2
        self.submit(**pick(kinds), force=pick([False, True]))

    def work_in_booking(self):
        """A job that fits in one of the latest bookings, and more often than not has a deadline."""
        pick, now = self.random.choice, self.cluster.wall_time
        standing = [x for x in self.bookings[-3:] if x.end > now + 20 and x.ended is None]
        if not standing:
            self.book(duration=pick([150, 400]))
            return
        booking = pick(standing)
        held = booking.nodes[0].needs
        terms = {
            "cpus": self.random.randint(1, held.cpus),
            "memory": pick([0, min(held.memory, GB)]),
            "gpus": pick([0, 0.25, held.gpus]) if held.gpus else 0,
            "gpu_memory": 0,
            "models": (),
            "nodes": pick([1, len(booking.nodes)]),
            "resources": (),
        }
        if self.random.random() < 0.65:
            seconds = pick([0.05, 3, 18])
            terms |= {"time": 20, "run": seconds, "tasks": pick([1, 1, 3, 8])}
            terms["deadline"] = max(booking.start, now) + pick([25, 70, 150, 3000])
        self.submit(in_=booking, user=booking.spec.user, force=pick([False, True]), **terms)

    def book(self, duration=None):
        pick, now = self.random.choice, self.cluster.wall_time
        terms = {
            "cpus": pick([1, 2, 4]),
            "memory": pick([0, 0, 4 * GB]),
            "nodes": pick([1, 1, 2]),
            **pick([{}, {}, {"gpus": 1}, *GPU_NEEDS]),
        }
        if terms.get("gpus") and self.random.random() < 0.6:
            terms |= {"cpus": 1, "memory": 0, "unstated": ("cpus", "memory")}
        if terms.get("gpus") == terms["nodes"] == 1 and self.random.random() < 0.3:
            terms |= {"on": ("a",), "gpu_ids": (pick("01"),)}
        with self.refusable():
            booking = self.cluster.book(
                user=pick(["u", "v"]),
                start=pick([None, now, now + 1, now + 10, now + 90]),
                duration=duration or pick([3, 20, 100]),
                force=pick([False, True]),
                movable="gpu_ids" not in terms and self.random.random() < 0.8,
                allowance=Allowance(cpu_time=pick([None, None, 500])),
                **terms,
            )
            self.bookings.append(booking)

    def change_booking(self):
        if not self.bookings:
            return
        pick, now = self.random.choice, self.cluster.wall_time
        booking, force = pick(self.bookings[-3:]), pick([False, True])
        changes = [
            booking.cancel,
            booking.keep_alive,
            lambda: booking.extend(15, force=force),
            lambda: booking.rebook(end=now + pick([1, 12, 150]), force=force),
            lambda: booking.rebook(duration=pick([2, 15, 120]), force=force),
            lambda: booking.rebook(start=now + pick([0, 5, 60]), force=force),
            lambda: booking.rebook(earliest=True, on=(pick("abc"),), force=force),
        ]
        with self.refusable():
            pick(changes)()

    @contextmanager
    def refusable(self):
        """Allow a refusal, which must change nothing, or a failed commit, which must add no job."""
        self.cluster.settle()
        before, last_job = self.calendar(), self.cluster.parts.jobs.last_id
        try:
            yield
        except RefusalError as refused:
            self.check_refusal(refused.reason, before)
        except UnavailableError:
            assert self.cluster.parts.jobs.last_id == last_job

    def check_refusal(self, reason, calendar_before):
        assert str(text.error_for(reason)).endswith(".")
        assert self.fallible or self.calendar() == calendar_before

    def calendar(self):
        parts = self.cluster.parts
        calendar = parts.calendar
        free = {w: (x.free.times, x.free.amounts) for w, x in calendar.timelines.items()}
        leases = sorted((id, x.places, x.width, x.schedule) for id, x in calendar.leases.items())
        reservations = sorted(calendar.reservations.items())
        last_ids = [x.last_id for x in (parts.jobs, parts.leases, parts.bookings, parts.pilots)]
        return repr((free, leases, reservations, last_ids, parts.bookings.by_id))

    def check_bookings_had_their_room(self):
        """From the processes' own records: nothing foreign ran in what a booking held."""
        for worker in self.cluster.workers:
            nodes = [
                (booking, node)
                for booking in self.bookings
                for node in booking.nodes
                if node.worker == worker.profile.name and booking.ended > booking.start
            ]
            moments = {t for run in worker.history for t in run[:2]} | {b.start for b, _ in nodes}
            for time in (moment + 0.01 for moment in moments):
                active = {b.id: node for b, node in nodes if b.start <= time < b.ended - 0.002}
                foreign = [
                    run
                    for run in worker.history
                    if run.start <= time < run.end and self.booking_of(run.job) not in active
                ]
                asked = (b.spec.without_extras(x.needs) for b, x in nodes if b.id in active)
                cpus = sum(each.cpus for each in (*foreign, *asked))
                shares = [(gpu, run.gpu_share) for run in foreign for gpu in run.gpus]
                shares += [(x.device, x.amount) for node in active.values() for x in node.devices]
                assert cpus <= worker.profile.offer.cpus, (time, active, foreign)
                for gpu in worker.profile.offer.gpus:
                    assert sum(n for id, n in shares if id == gpu) <= 1000, (time, active, foreign)

    def booking_of(self, job):
        return self.cluster.specs[job].booking

    def request(self):
        if not self.jobs:
            return
        pick, job = self.random.choice, self.random.choice(self.jobs[-6:])
        requests = [
            lambda: job.cancel(pick([None, 1, 2, 20])),
            job.pause,
            job.resume,
            job.resume,
            lambda: job.update(time=pick([None, 1, 200]), memory=pick([None, GB, 7 * GB])),
            lambda: job.update(priority=pick([-1, 2]), max_parallel=pick([None, 1, 8])),
            lambda: job.retry(pick([None, None, 2]), cancelled=pick([False, True])),
            lambda: job.update(gpu_memory=pick([GB, 12 * GB, 30 * GB])),
            job.hold,
            lambda: job.cancel_some(pick([None, "2-30:2", "1,3-4"]), pick([False, True])),
            lambda: job.requeue(pick([None, 1, 2])),
            lambda: job.signal(10, pick([None, 1])),
            *[lambda: pick([job.update, job.retry])(max_memory=pick([2, 8]) * GB)] * self.mixed,
        ]
        # A shorter limit makes tasks fail, and a retry is not covered by a promise.
        with self.refusable():
            pick(requests if self.fallible else requests[:4] + requests[5:6])()

    def server_fault(self):
        if self.fallible and self.random.random() < 0.2:
            self.cluster.step_clock(self.random.choice([-50, 50]))
        elif self.random.random() < 0.5:
            self.cluster.crash_before_sending = True
        else:
            self.cluster.restart_server()

    def store_fault(self):
        self.cluster.store.failures = self.random.choice([1, 1, 3])

    def resident(self):
        return self.random.choice([x for x in self.cluster.workers if not x.profile.joined])

    def crash(self):
        """A worker's process dies, or one that has died is started again."""
        worker = self.resident()
        worker.come_back() if worker.is_down else worker.crash()

    def crash_briefly(self):
        worker = self.resident()
        worker.crash()
        self.cluster.run_for(self.random.choice([0, 0.5, 9]))
        worker.come_back()
        self.cluster.run_for(1)

    def crash_for_long(self):
        """While it has no worker, no deputy runs a task that starts elsewhere."""
        cluster, worker = self.cluster, self.resident()

        def check(key):
            orphans = [x for x in worker.processes if x[:2] == key[:2] and x.attempt < key.attempt]
            assert not orphans, (key, orphans)

        cluster.run_for(1)
        worker.crash()
        cluster.on_start = check
        cluster.run_for(self.random.choice([12, 14, 16, 30, 100]))
        cluster.on_start = lambda key: None
        worker.come_back()

    def find_gpus(self):
        worker = self.resident()
        if len(worker.profile.offer.gpus) < 6 and not (worker.frozen or worker.is_down):
            worker.find_gpus(GpuSpec("A100", 40 * GB))

    def restart_worker(self):
        with suppress(RefusalError, UnavailableError):
            self.cluster.ask(events.RestartWorker(self.resident().profile.name))

    def deputy_fault(self):
        deputies = [x for worker in self.cluster.workers for x in worker.deputies.values()]
        if deputies:
            deputy = self.random.choice([x for x in deputies if x.processes] or deputies)
            if self.random.random() < 0.5:
                deputy.kill()
            else:
                deputy.frozen = not deputy.frozen

    def overdraw_gpus(self):
        """The tasks of one job in two take all of their GPUs' memory, as neighbours come."""
        parity = self.random.choice([0, 1])
        for _ in range(3):
            for worker in [x for x in self.cluster.workers if not x.frozen]:
                worker.read_gpus(lambda key: 100 * GB if key.job % 2 == parity else 0)
            self.submit()
            self.cluster.run_for(2)

    def worker_fault(self):
        worker = self.resident()
        fault = self.random.choice(["kill", "freeze", "disconnect", "connect", "connect"])
        if fault == "kill":
            worker.kill()
            self.add_worker(worker.profile.name)
        elif fault == "freeze":
            worker.frozen = not worker.frozen
        else:
            getattr(worker, fault)()

    def cut(self):
        """Some of the workers are cut off for long, while requests and other faults go on."""
        cluster, pick = self.cluster, self.random.choice
        workers = [
            x for x in cluster.workers if not x.profile.joined and self.random.random() < 0.6
        ]
        self.submit(run=pick([20, 150, 150]), time=pick([None, 200]), tasks=pick([1, 3]))
        cluster.run_for(pick([0, 1]))
        for worker in workers:
            worker.cut()
            if self.random.random() < 0.5:
                worker.disconnect()
        for _ in range(3):
            cluster.run_for(pick([0, 16, 30, 100]))
            pick([self.submit, self.request, self.server_fault, self.book, lambda: None])()
        self.random.shuffle(workers)
        for worker in workers:
            self.check_return(worker)

    def check_return(self, worker):
        """It keeps each attempt whose task has not been sent out again, and its results count."""
        cluster, jobs = self.cluster, {job.id: job for job in self.jobs}
        delays, cluster.delays = cluster.delays, lambda: [0.0]
        cluster.store.failures, cluster.crash_before_sending, worker.frozen = 0, False, False
        for deputy in worker.deputies.values():
            deputy.frozen = False
        if worker.is_down:
            worker.come_back()
        cluster.run_for(3)

        def is_latest(key):
            job = jobs[key.job]
            is_plain = job.stored.nodes == 1 and not job.events(ENDED_BY_USER)
            return is_plain and job.stored.tasks.attempt(key.task) == key.attempt

        running = [x for x in worker.processes if is_latest(x)]
        succeeded = [x for x in worker.succeeded if is_latest(x)]
        timeline = cluster.parts.calendar.timelines.get(worker.profile.identity)
        is_promised = bool(timeline and timeline.reservations)
        worker.mend()
        for key in running:
            records = (x for x in jobs[key.job].attempts if (x.index, x.number) == key[1:])
            is_kept = any(not x.outcome or x.outcome.failure != "lost" for x in records)
            assert is_kept or is_promised, key
        for key in succeeded:
            tasks = jobs[key.job].stored.tasks
            assert tasks.is_current(*key[1:]) or tasks.stage(key.task) is Stage.SUCCEEDED, key
        cluster.delays = delays

    def unreliable_network(self):
        choices = [[0.0]] * 12 + [[0.03]] * 4 + [[], [0.0, 0.5], [2.0]]
        self.cluster.delays = lambda: self.random.choice(choices)

    def play(self, steps):
        for _ in range(60):
            self.random.choice(steps)()
            self.cluster.run_for(self.random.choice([0, 0, 0.02, 0.3, 2, 2, 30]))
            for job in self.jobs[-4:]:
                assert text.explain(job.why()).endswith(".")
            self.check_survey()

    def check_survey(self):
        """It gives the same kind of cause as a question about one task does."""
        queries = self.cluster.queries
        survey = queries.survey()
        for job in [*queries.jobs.values()][-4:]:
            for index in islice(job.tasks.find([Stage.READY]), 3):
                assert survey.cause(job, index).code == queries.explain(job, index).cause.code

    def calm_down(self):
        self.cluster.store.failures = 0
        self.cluster.delays = lambda: [0.0]
        for worker in self.cluster.workers:
            worker.frozen = False
            for deputy in worker.deputies.values():
                deputy.frozen = False
            if worker.is_down:
                worker.come_back()
            worker.used_by_hand()
            if not worker.peer:
                worker.connect()
        self.cluster.run_for(100)
        for name in "abc":
            with suppress(RefusalError):
                self.cluster.ask(events.ResumeWorker(name))
        if sum(not worker.profile.joined for worker in self.cluster.workers) == 1:
            self.add_worker("b")  # Two nodes may have been accepted while there was no worker.
        for job in self.jobs:
            with suppress(RefusalError):
                job.resume()
        for _ in range(100):
            self.cluster.run_for(100)
            if not (self.cluster.queries.jobs or self.cluster.queries.bookings):
                break
        stuck = [(job.id, job.why()) for job in self.jobs if not job.state.finished]
        assert not stuck, stuck
        assert not any(worker.processes for worker in self.cluster.workers)
