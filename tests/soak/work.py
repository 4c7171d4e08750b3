import random
import time
from dataclasses import dataclass, field
from datetime import timedelta

import headway

STEADY = "a"
"""The worker that is never killed. What is promised on it must be kept, come what may."""
HUNG = "hung"
"""A folder beside the users', which hangs on every worker."""

# It notes its start and its end. A task in a sandbox finds the journal too, on this one machine.
TASK = """me="$HEADWAY_JOB_ID $HEADWAY_TASK_INDEX $HEADWAY_ATTEMPT $HEADWAY_WORKER"
note() { echo "$1 $me ${CUDA_VISIBLE_DEVICES:--} $2 $(date +%s.%N)" >> "$JOURNAL"; }
note start $$; echo "$me"; eval "$WORK"; status=$?; note end $$; exit $status"""
ESCAPE = "setsid sleep 3333 & note child $!; sleep 3333"


@dataclass
class Order:
    """A job that was accepted, and what was asked of it."""

    job: headway.Job
    terms: dict
    fails: frozenset = frozenset()
    cancelled: bool = False
    booking: object = None
    files: str = ""


@dataclass
class User:
    client: headway.Client
    folder: object
    chance: random.Random
    orders: list = field(default_factory=list)
    bookings: list = field(default_factory=list)
    reasons: list = field(default_factory=list)
    refusals: int = 0

    def work_while(self, wanted):
        kinds = [self.sweep, self.chain, self.pipeline, self.gpus, self.deadline, self.cancel]
        kinds += [self.book, self.untimed, self.once, self.flood, self.hang]
        while wanted():
            if len(unfinished := [x.job for x in self.orders[-20:] if not x.job.done()]) > 5:
                self.reasons.append(self.chance.choice(unfinished).why().reason)
                time.sleep(0.3)
                continue
            try:
                self.chance.choice(kinds)()
            except headway.RefusedError:
                self.refusals += 1

    def submit(self, work, tasks=1, **terms):
        terms = {"time": 20, "grace": 1, "preempt": "never", "array": f"1-{tasks}"} | terms
        env = {"JOURNAL": str(self.folder / "journal"), "WORK": work}
        job = self.client.submit(TASK, shell=True, env=env, cwd=self.folder, **terms)
        self.orders.append(order := Order(job, terms))
        return order

    def sweep(self):
        tasks, work = self.chance.randint(20, 200), "[ $((HEADWAY_TASK_INDEX % 17)) != 0 ]"
        self.submit(work, tasks, sandbox=True).fails = frozenset(range(17, tasks + 1, 17))

    def chain(self):
        first = self.submit("sleep 0.2", 4)
        self.submit("true", 1, after=self.submit("sleep 0.1", 4, after_each=first.job).job)

    def pipeline(self):
        name = f"files/{self.chance.getrandbits(48):x}"
        made, copied = f"{name}/made$HEADWAY_TASK_INDEX", f"{name}/copied$HEADWAY_TASK_INDEX"
        first = self.submit(f'(echo "$me"; seq 200000) > {made}', 3, output=f"{name}/made{{index}}")
        files = {"input": f"{name}/made{{index}}", "output": f"{name}/copied{{index}}"}
        self.submit(f"cp {made} {copied}", 3, after_each=first.job, **files)
        first.files = name

    def gpus(self):
        self.submit("sleep 0.3", 3, gpus=1)

    def untimed(self):
        self.submit("sleep 1.5", 2, time=None, preempt="pause")

    def once(self):
        self.submit("sleep 0.5", 3, no_rerun=True)

    def deadline(self):
        on = self.chance.choice([STEADY, None])
        self.submit("sleep 0.2", 2, deadline=timedelta(seconds=120), on=on)

    def book(self):
        booking = self.client.book(timedelta(seconds=25), for_=12, gpus=1, on=STEADY, force=True)
        self.bookings.append(booking)
        self.submit("sleep 0.3", gpus=1, time=5, in_=booking).booking = booking

    def cancel(self, work=ESCAPE):
        order = self.submit(work, 2, time=None, preempt="pause")
        time.sleep(self.chance.random())
        order.job.cancel()
        order.cancelled = True

    def flood(self):
        self.cancel("yes $(seq -s, 99) | while read line; do echo $line; done")

    def hang(self):
        job = self.client.submit([str(self.folder.parent / HUNG / "program")], cwd=self.folder)
        time.sleep(self.chance.random())
        job.cancel()
        self.orders.append(Order(job, {}, cancelled=True))
