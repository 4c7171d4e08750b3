"""`python -m tests.soak MINUTES SEED`. If a promise is broken, it fails and keeps its folder."""

import random
import shutil
import statistics
import sys
import tempfile
import time
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import psutil

import headway
from tests.end_to_end.driver import kill, until
from tests.end_to_end.lab import Lab
from tests.soak.judge import CPUS, Judge
from tests.soak.work import STEADY, User

OPTIONS = {
    STEADY: ["--gpus", 1],
    "b": ["--gpus", 1],
    "c": ["--no-shared-fs", "--cache-size", "20M"],
}
MEAN_CALM_SECONDS = 10
MOST_GROWTH = {"MB": 10, "threads": 4, "open files": 8}


class Chaos:
    """The server is spared for the second half, so that any growth of its own can be seen."""

    def __init__(self, lab, client, chance):
        self.lab, self.client, self.chance = lab, client, chance
        self.kills, self.samples = [], {"the server": [], f"worker {STEADY}": []}
        self.workers = {name: self.start(name) for name in OPTIONS}

    def start(self, name):
        return self.lab.join(name, options=["--cpus", CPUS, *OPTIONS[name]])

    def run(self, seconds):
        began = time.monotonic()
        while (share := (time.monotonic() - began) / seconds) < 1:
            time.sleep(self.chance.expovariate(1 / MEAN_CALM_SECONDS))
            self.client.workers.wait(len(OPTIONS), 90)
            pids = {x.name: x.pid for x in self.client.workers.list().workers}
            pids |= {
                "server": self.lab.server_pid,
                "scheduler": until(lambda: self.lab.cluster["pid"]),
            }
            if share > 0.6:
                for samples, name in zip(self.samples.values(), ("server", STEADY), strict=True):
                    samples.append(measure(pids[name]))
            victim = self.chance.choice(["b", "c", "scheduler", *["server"] * 2 * (share < 0.5)])
            self.kills.append((victim, time.time()))
            kill(pids[victim])
            if victim in self.workers:
                self.workers[victim].wait()
                time.sleep(self.chance.uniform(0, 5))
                self.workers[victim] = self.start(victim)

    def growth(self):
        """Between the first third of the samples and the last."""
        for name, samples in self.samples.items():
            third = max(len(samples) // 3, 1)
            for unit, values in zip(MOST_GROWTH, zip(*samples, strict=True), strict=True):
                first, last = (statistics.median(x) for x in (values[:third], values[-third:]))
                print(f"{name}: from {first:.0f} to {last:.0f} {unit}")
                if last - first > MOST_GROWTH[unit]:
                    yield f"{name} grew from {first:.0f} to {last:.0f} {unit}"


def measure(pid):
    process = psutil.Process(pid)
    return process.memory_info().rss / 1e6, process.num_threads(), process.num_fds()


def soak(root, seconds, seed):
    (folder := root / "work").mkdir()
    with closing(Lab(root / "home", folder).open()) as lab, ThreadPoolExecutor() as pool:
        clients = [headway.Client(home) for home in (lab.home, lab.user("guest").home)]
        users = [User(x, folder, random.Random(f"{seed} {n}")) for n, x in enumerate(clients)]
        chaos = Chaos(lab, clients[0], random.Random(seed))
        striking = pool.submit(chaos.run, seconds)
        for working in [pool.submit(x.work_while, lambda: not striking.done()) for x in users]:
            working.result()
        striking.result()
        for user in users:
            for order in user.orders:
                with suppress(headway.WaitTimeoutError):  # The judge names it.
                    order.job.wait(180)
            until(lambda user=user: all(x.state == "ended" for x in user.bookings[-3:]))

        judge = Judge(folder, users, chaos.kills)
        tasks, runs = sum(map(len, judge.tasks.values())), judge.runs.values()
        again, bookings = sum(len(x) > 1 for x in runs), sum(len(x.bookings) for x in users)
        print(f"{len(judge.orders):,} jobs of {tasks:,} tasks, of which {again} ran again.")
        print(f"{bookings} bookings, and {sum(x.refusals for x in users)} refusals.")
        print(f"Killed: {dict(Counter(victim for victim, _ in chaos.kills))}.")
        verdicts = judge.verdicts() | {"Memory, threads and open files stay flat": chaos.growth()}
        return {promise: [*faults] for promise, faults in verdicts.items()}


def main(minutes, seed):
    warnings.simplefilter("ignore", headway.HeadwayWarning)
    root = Path(tempfile.mkdtemp(prefix="headway-soak-"))
    verdicts = soak(root, 60 * float(minutes), int(seed))
    for promise, faults in verdicts.items():
        print("BROKEN" if faults else "kept  ", promise, *(f"\n    {x}" for x in faults[:10]))
    if any(verdicts.values()):
        sys.exit(f"The state and the journal are in {root}.")
    shutil.rmtree(root)


main(*sys.argv[1:])
