"""The same scripts and commands on a real Slurm and on Headway, each with two nodes.

A case is a script in `slurm_cases`. It must succeed on both, and print the same once ids, times,
hosts and paths are replaced. Cases run together, but those in `alone` have the cluster to
themselves. With HEADWAY_TEST_TRANSCRIPTS set to a folder, what they print is also kept there.
"""

import os
import re
import signal
import socket
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from itertools import count
from pathlib import Path

import pytest

from headway import Client
from tests import sites
from tests.end_to_end.driver import until
from tests.end_to_end.lab import Lab

FOLDER = Path(__file__).with_name("slurm_cases")
AT_ONCE = {"slow": 10, "together": 5, "alone": 1}
"""By folder. Slow cases mostly wait for a clock."""
CASES = [
    str(path.relative_to(FOLDER).with_suffix(""))
    for kind in AT_ONCE
    for path in sorted(FOLDER.glob(f"{kind}/*.sh"))
]
CASE_SECONDS = 600
CPUS = 32
FIRST_ID = 70_000
"""Both count from here, so that ids are of one width, and unlike any other number."""

DELIBERATE = [
    # Snakemake compares whole states.
    (r"CANCELLED by \d+", "CANCELLED"),
    (r"CANCELLED\+", " CANCELLED"),
]
"""What Slurm prints, and what Headway prints in its place on purpose."""

pytestmark = pytest.mark.timeout(len(CASES) * CASE_SECONDS)


class System:
    """One of the two clusters. Its cases wait by reading one listing, which it keeps fresh."""

    def __init__(self, folder, env):
        self._folder = folder
        self._env = env | {"QUEUE": str(folder / "queue"), "LC_ALL": "C"}
        self._closed = threading.Event()
        self._pools = {kind: ThreadPoolExecutor(threads) for kind, threads in AT_ONCE.items()}
        self._lister = threading.Thread(target=self._keep_listing)
        self._lister.start()

    def close(self):
        self._closed.set()
        self._lister.join()
        for pool in self._pools.values():
            pool.shutdown()

    def command(self, *words, check=True):
        options = {"stdout": subprocess.PIPE, "text": True, "timeout": CASE_SECONDS}
        return subprocess.run(words, env=self._env, check=check, **options).stdout

    def start(self, cases):
        """For each case, a future of its exit code and of what it printed."""
        futures = {}
        for case in cases:
            kind = Path(case).parent.name
            after = list(futures.values()) if kind == "alone" else None
            futures[case] = self._pools[kind].submit(self._run, case, after)
        return futures

    def _keep_listing(self):
        while not self._closed.wait(0.7):
            listing = self.command("squeue", "-h", "-t", "all", "-o", "%F %i %T", check=False)
            (new := self._folder / "queue.new").write_text(listing)
            new.replace(self._env["QUEUE"])

    def _run(self, case, alone_after):
        if alone_after is not None:
            wait(alone_after)
            self.command("scancel", "--me")
            until(lambda: not self.command("squeue", "-h"), CASE_SECONDS)
        (folder := self._folder / case).mkdir(parents=True)
        with tempfile.TemporaryFile("w+") as output:
            process = subprocess.Popen(
                ["bash", "-c", 'source "$0/helpers.sh"; source "$0/$1.sh"', FOLDER, case],
                env=self._env,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            end = time.monotonic() + CASE_SECONDS
            while process.poll() is None:
                if self._closed.wait(0.2) or time.monotonic() > end:
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
            output.seek(0)
            return process.returncode, normalised(output.read(), folder)


def normalised(text, folder):
    """Each id keeps its width, and its identity."""
    numbers, names = count(1), {}

    def name_of(match):
        if match[0] not in names:
            names[match[0]] = f"ID{next(numbers):03}"
        return names[match[0]]

    text = text.replace(str(folder), "FOLDER")
    text = re.sub(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d", "YYYY-MM-DDTHH:MM:SS", text)
    text = re.sub(r"(?m)^\w{3} \w{3} [ \d]\d \d\d:\d\d:\d\d \d{4}$", "DATE", text)
    text = re.sub(r"(?<![1-9])7\d{4}(?!\d)", name_of, text)
    text = text.replace("n[2,1]", "n[1-2]")  # Either may be a job's first node.
    hosts = "|".join(map(re.escape, (socket.gethostname(), "localhost")))
    return re.sub(rf"\b({hosts}|127\.0\.0\.\d+)\b", "HOST", text)


def own_environment():
    """Without the variables of any job in which the tests run."""
    return {x: os.environ[x] for x in ("PATH", "HOME", "USER", "TZ") if x in os.environ}


@contextmanager
def real_slurm(folder):
    settings = {
        "SITE_ACCOUNTING": "1",
        "SITE_EAGER": "1",
        "SITE_CPUS": str(CPUS),
        "SITE_NAME": "headway",
        "SITE_SETTINGS": f"FirstJobId={FIRST_ID}\nMessageTimeout=60\nMinJobAge=3600",
    }
    with sites.running("slurm", **settings) as (_, env):
        variables = own_environment() | {"SLURM_CONF": env["SLURM_CONF"]}
        with closing(System(folder, variables)) as system:
            system.command("scontrol", "update", "PartitionName=main", "MaxTime=UNLIMITED")
            system.command("scontrol", "delete", "PartitionName=closed")
            yield system


@contextmanager
def headway(folder):
    with closing(Lab(folder / "home", folder)) as lab:
        lab.env["XDG_DATA_HOME"] = str(folder / "data")
        lab.open()
        lab.join("n1", "n2", options=["--cpus", CPUS, "--memory", f"{2 * CPUS}G", "--gpus", 1])
        with Client(lab.home) as client:
            taken = client.submit(["true"], array=f"1-{FIRST_ID}", numbered=True, held=True)
            taken.cancel()
            taken.wait()
            client.prune(0)
        env = own_environment() | {x: lab.env[x] for x in ("HEADWAY_HOME", "XDG_DATA_HOME")}
        env["PATH"] = f"{lab('slurm', 'path').stdout.strip()}:{env['PATH']}"
        with closing(System(folder, env)) as system:
            yield system


@pytest.fixture(scope="module")
def results(request, tmp_path_factory):
    """By system, a future for each case that is selected."""
    if reason := sites.lacking():
        (pytest.fail if os.environ.get("HEADWAY_TEST_AS_ROOT") else pytest.skip)(reason)
    mine = (item for item in request.session.items if item.path == request.path)
    cases = sorted((item.callspec.params["case"] for item in mine), key=CASES.index)
    found = {}
    with ExitStack() as stack:
        for name, started in (("slurm", real_slurm), ("headway", headway)):
            found[name] = stack.enter_context(started(tmp_path_factory.mktemp(name))).start(cases)
        yield found


@pytest.mark.parametrize("case", CASES)
def test_headway_does_what_slurm_does(results, case):
    (slurm_code, expected), (code, printed) = (x[case].result() for x in results.values())
    if folder := os.environ.get("HEADWAY_TEST_TRANSCRIPTS"):
        for name, text in zip(results, (expected, printed), strict=True):
            Path(folder, f"{Path(case).name}.{name}").write_text(text)

    assert slurm_code == 0, f"The case fails on Slurm itself:\n{expected}"
    for pattern, replacement in DELIBERATE:
        expected = re.sub(pattern, replacement, expected)
    assert printed.splitlines() == expected.splitlines()
    assert code == 0
