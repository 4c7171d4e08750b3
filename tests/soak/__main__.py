"""`python -m tests.soak MINUTES SEED`. If a promise is broken, it fails and keeps its folder."""

import os
import random
import shutil
import signal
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
from headway.worker.handover import HandoverFile
from tests.end_to_end.driver import kill, kill_together, until
from tests.end_to_end.hung_mount import own_mounts
from tests.end_to_end.lab import Lab
from tests.soak.judge import CPUS, Judge
from tests.soak.work import HUNG, STEADY, User

OPTIONS = {
    STEADY: ["--gpus", 1],
    "b": ["--gpus", 1],
    "c": ["--no-shared-fs", "--cache-size", "20M"],
}
COSTLY = ["deputy", "machine", "silence"]
FAULTS = ["worker", "worker", "worker and supervisor", "worker restart", "deputy", "machine"]
MEAN_CALM_SECONDS = 10
SILENT_SECONDS = 85
"""Long enough for a worker to be given up, as behind a cut."""
MOST_GROWTH = {"MB": 10, "threads": 4, "open files": 8}


class Chaos:
    """The server is spared for the second half, so that any growth of its own can be seen."""

    def __init__(self, lab, client, chance, enter):
        self.enter = enter
        self.lab, self.client, self.chance = lab, client, chance
        self.kills, self.samples = [], {"the server": [], f"worker {STEADY}": []}
        self.struck = Counter()
        self.workers = {name: self.start(name) for name in OPTIONS}

    def start(self, name):
        return self.lab.join(name, options=["--cpus", CPUS, *OPTIONS[name]], before=self.enter)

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
            victims = [*FAULTS, "scheduler", *["server", "server restart"] * (share < 0.5)]
            if share > 0.3 and not self.struck["silence"]:
                victims = ["silence"]
            self.strike(self.chance.choice(victims), self.chance.choice("bc"), pids)

    def strike(self, victim, name, pids):
        """Only a lost deputy, a lost machine or a long silence may cost a rerun."""
        self.kills.append((name if victim in COSTLY else victim, time.time()))
        self.struck[victim] += 1
        if victim == "worker":
            kill(pids[name])
        elif victim == "worker and supervisor":
            kill_together([self.workers[name].pid, pids[name]])
        elif victim == "worker restart":
            self.lab("worker", "restart", name)
        elif victim == "server restart":
            self.lab("server", "restart")
        elif victim == "silence":
            os.kill(pids[name], signal.SIGSTOP)
            time.sleep(SILENT_SECONDS)
            os.kill(pids[name], signal.SIGCONT)
        elif victim == "deputy":
            kill_together([process.pid for process in self.deputies_of(name)], wait=False)
        elif victim == "machine":
            deputies = [x for each in self.deputies_of(name) for x in (each, *each.children(True))]
            # A process that waits for the hung mount may not die.
            kill_together([x.pid for x in deputies], wait=False)
            kill_together([self.workers[name].pid, pids[name]])
        else:
            kill(pids[victim])
        if victim in ("worker and supervisor", "machine"):
            self.workers[name].wait()
            time.sleep(self.chance.uniform(0, 5))
            self.workers[name] = self.start(name)
        elif victim == "worker":
            until(lambda: self.lab.workers[name]["pid"] != pids[name])

    def deputies_of(self, name):
        """With their guards. Those that were adopted descend from no worker."""
        (file,) = self.lab.home.parent.glob(f"headway-*-{name}/worker.handover")
        names = {f"@headway-deputy-{x.id}" for x in HandoverFile(str(file)).read().deputies}
        listening = (x for x in psutil.net_connections("unix") if x.laddr in names and x.pid)
        return [psutil.Process(pid) for pid in {each.pid for each in listening}]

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
    (root / HUNG).mkdir()
    (root / "home").mkdir()
    (root / "home/config.toml").write_text('[logs]\nmax_size = "2M"\n')
    with (
        own_mounts() as mounts,
        closing(Lab(root / "home", folder).open()) as lab,
        ThreadPoolExecutor() as pool,
    ):
        mounts.hang(root / HUNG)
        clients = [headway.Client(home) for home in (lab.home, lab.user("guest").home)]
        users = [User(x, folder, random.Random(f"{seed} {n}")) for n, x in enumerate(clients)]
        chaos = Chaos(lab, clients[0], random.Random(seed), mounts.enter(folder))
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
        print(f"Struck: {dict(chaos.struck)}.")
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
