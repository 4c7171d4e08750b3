from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import pairwise
from math import inf

import psutil

from tests.soak.work import STEADY

CPUS = 2
DOWNTIME_SECONDS = 15
"""After a kill of the server or the engine, for so long nothing may be able to start."""


@dataclass
class Run:
    attempt: int
    worker: str
    gpu: str
    start: float
    end: float = inf


class Judge:
    """Each check yields the ways in which its promise was broken. `kills` are victims and times."""

    def __init__(self, folder, users, kills):
        self.folder, self.users, self.kills = folder, users, kills
        self.orders = {order.job.id: order for user in users for order in user.orders}
        self.tasks = {id: order.job.tasks() for id, order in self.orders.items()}
        self.runs, self.pids = defaultdict(list), {}
        for line in (folder / "journal").read_text().splitlines():
            event, job, index, attempt, worker, gpu, pid, time = line.split()
            runs, self.pids[int(pid)] = self.runs[int(job), int(index)], float(time)
            if event == "start":
                runs.append(Run(int(attempt), worker, gpu, float(time)))
            elif event == "end":
                next(x for x in runs if x.attempt == int(attempt)).end = float(time)
        self.runs = dict(self.runs)

    def verdicts(self):
        return {
            "Accepted means stored, with the right results and logs": self.results(),
            "Only a lost deputy or machine, or a silence, repeats a task": self.repeats(),
            "No task starts before what it waits for has ended": self.order(),
            "Only the latest attempt's outputs count, and arrive whole": self.files(),
            "No resource is given twice": self.resources(),
            "Bookings are kept": self.bookings(),
            "Deadlines are kept": self.deadlines(),
            "Every wait has a reason": self.reasons(),
            "No stray processes": self.strays(),
        }

    def results(self):
        yield from (
            f"job {id} ran, and was never accepted" for id, _ in self.runs if id not in self.orders
        )
        for id, order in self.orders.items():
            if order.cancelled:
                yield from [f"job {id} was not cancelled"] * (order.job.state != "cancelled")
                continue
            said = []
            for task in self.tasks[id]:
                last = self.runs.get((id, task.index), [None])[-1]
                if order.terms.get("no_rerun") and self.was_lost_with_its_deputy(task):
                    said = None
                elif not last or last.end == inf or last.attempt != task.attempts:
                    yield f"{id}.{task.index} is {task.state} ({task.message}) after {last}"
                elif (task.state == "failed") != (task.index in order.fails):
                    yield f"{id}.{task.index} is {task.state}: {task.message}"
                elif said is not None:
                    said.append(f"{id} {task.index} {last.attempt} {last.worker}")
            if said is not None and order.job.logs().decode().splitlines() != said:
                yield f"job {id} has the wrong log"

    def repeats(self):
        for (id, index), runs in self.runs.items():
            for old, new in pairwise(runs):
                killed = self.was_killed([old.worker], old.start - 1, new.start)
                if not killed or self.orders[id].terms.get("no_rerun"):
                    yield f"{id}.{index} ran as {old}, and again as {new}"

    def order(self):
        for (id, index), runs in self.runs.items():
            terms = self.orders[id].terms
            parents = [(x.id, index) for x in [terms.get("after_each")] if x]
            parents += [
                (x.id, y.index) for x in [terms.get("after")] if x for y in self.tasks[x.id]
            ]
            if any(self.runs[parent][-1].end > runs[0].start for parent in parents):
                yield f"{id}.{index} started too soon"

    def files(self):
        numbers = "".join(f"{number + 1}\n" for number in range(200_000))
        for id, order in self.orders.items():
            for task in self.tasks[id] if order.files else ():
                wanted = f"{id} {task.index} {task.attempts} {task.worker}\n{numbers}"
                for name in ("made", "copied"):
                    path = self.folder / order.files / f"{name}{task.index}"
                    if not path.exists() or path.read_text() != wanted:
                        yield f"{path} is not what {id}.{task.index} made last"
        yield from (f"{path} was left" for path in self.folder.glob(".headway-*"))

    def resources(self):
        """A task that may have been paused holds no CPU that can be seen."""
        changes = []
        for (id, _), runs in self.runs.items():
            for run in (x for x in runs if x.end < inf):
                held = [(run.worker, "a CPU", CPUS)] * bool(self.orders[id].terms["time"])
                held += [(run.worker, f"GPU {run.gpu}", 1)] * (run.gpu != "-")
                changes += [(at, by, x) for x in held for at, by in ((run.start, 1), (run.end, -1))]
        used = Counter()
        for at, by, resource in sorted(changes):
            used[resource] += by
            if used[resource] > resource[2]:
                yield f"{resource[1]} of {resource[0]} was given twice at {at}"

    def bookings(self):
        for booking in (x for user in self.users for x in user.bookings):
            info, own = booking.show(), []
            start, end = info.start.timestamp(), info.end.timestamp()
            for (id, _), runs in self.runs.items():
                there = [x for x in runs if (x.worker, x.gpu) == (STEADY, info.workers[0].gpus[0])]
                there = [run for run in there if run.start < end and start < run.end]
                if self.orders[id].booking is booking:
                    own += there
                elif there:
                    yield f"job {id} was on the GPU of {info.id}"
            down = self.was_killed(
                ["server", "server restart", "scheduler"], start - DOWNTIME_SECONDS, end
            )
            if not (down or (own and info.promise == "met")):
                yield f"{info.id} was {info.promise}, and its job ran as {own}"

    def deadlines(self):
        for id, order in self.orders.items():
            if "deadline" in order.terms:
                info, end = (
                    order.job.show(),
                    max(self.runs[id, x.index][-1].end for x in self.tasks[id]),
                )
                in_time = end <= info.deadline.timestamp()
                if in_time != (info.promise == "met") or (order.terms["on"] and not in_time):
                    yield f"job {id} ended at {end}, for {info.deadline}, and is {info.promise}"

    def reasons(self):
        reasons = [reason for user in self.users for reason in user.reasons]
        yield from ["no reason was asked for"] * (not reasons)
        yield from (f"the reason {x!r}" for x in reasons if not x.endswith((".", ")")))

    def strays(self):
        """An id may have been given to a later process."""
        for process in psutil.process_iter(["create_time", "status"]):
            noted = self.pids.get(process.pid, -inf)
            if process.info["create_time"] < noted + 2 and process.info["status"] != "zombie":
                yield f"process {process.pid} is still there"

    def was_lost_with_its_deputy(self, task):
        if task.failure != "lost":
            return False
        return self.was_killed([task.worker], task.started.timestamp() - 30, task.ended.timestamp())

    def was_killed(self, victims, since, until):
        return any(victim in victims and since <= at <= until for victim, at in self.kills)
