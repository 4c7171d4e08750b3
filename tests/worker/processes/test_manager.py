"""An unforeseen error in handling one attempt fails that attempt, and spares its neighbour."""

import os
import select
import time

import pytest
from msgspec import msgpack

from headway.model.commands import Command
from headway.model.home import Home
from headway.model.jobs import Failure, Outcome
from headway.model.messages import AttemptKey, Grant, Profile, Terms
from headway.model.resources import Needs, Offer
from headway.worker.config import WorkerConfig
from headway.worker.failures import encodable
from headway.worker.output.capture import LogFile
from headway.worker.output.logs import Logs
from headway.worker.processes import checkpointing, environment, manager, memory, trees
from headway.worker.processes.attempt import Attempt
from headway.worker.processes.launch import Launcher
from headway.worker.state.events import Exited, SignalKind, Spawn
from headway.worker.steps.manager import StepManager
from tests.end_to_end.driver import alive, until

NEIGHBOUR = AttemptKey(1, 0, 1)
VICTIM = AttemptKey(2, 0, 1)


class Bench:
    def __init__(self, folder):
        self.folder = folder
        profile = Profile("identity", "bench", "host", os.getpid(), Offer(cpus=2, memory=100))
        config = WorkerConfig(profile, "cluster", str(folder), str(folder))
        logs = Logs(Home(folder), str(folder))
        self.processes = manager.ProcessManager(config, "mark", logs, select.epoll(), time.time)
        self.processes.observer = StepManager(self.processes, profile, select.epoll())
        self._outcomes = {}

    def spawn(self, key, script):
        terms = Terms(lease=1, job=key.job, needs=Needs(), width=1, gpus=(), time=None, grace=1)
        command = Command((b"/bin/sh", b"-c", script.encode()), os.fsencode(self.folder))
        self.processes.spawn(Spawn(key, Grant(terms, command=command), 0, terms, ()))
        until(lambda: self._record(self.processes.run_due(0)) or not self.processes._launching)

    def outcome(self, key):
        until(lambda: self._record(self.processes.reap()) or key in self._outcomes, seconds=10)
        return self._outcomes[key]

    def _record(self, events):
        self._outcomes |= {x.key: x.outcome for x in events if isinstance(x, Exited)}


@pytest.fixture
def bench(tmp_path, monkeypatch):
    """A manager with one task, which must outlast the test and succeed."""
    # The manager takes every child of its process for a task's, and pytest has others.
    monkeypatch.setattr(trees, "own_children", list)
    wait4 = os.wait4

    def wait_for_a_task(pid, options):
        if pid != -1:
            return wait4(pid, options)
        results = (wait4(root, options) for root in bench.processes._roots._owners)
        return next((result for result in results if result[0]), (0, 0, None))

    monkeypatch.setattr(os, "wait4", wait_for_a_task)
    bench = Bench(tmp_path)
    bench.spawn(NEIGHBOUR, "until [ -e release ]; do sleep 0.01; done")
    yield bench
    (tmp_path / "release").touch()
    assert bench.outcome(NEIGHBOUR).succeeded


def broken(*arguments, **keywords):
    raise ValueError("a secret")


def assert_failed(outcome, failure, caplog):
    assert outcome.failure is failure
    assert "Internal error" in outcome.message
    assert "a secret" not in outcome.message
    assert "ValueError: a secret" in caplog.text


@pytest.mark.parametrize(
    ("owner", "name", "failure"),
    [
        (environment, "of_job", Failure.START),
        (Launcher, "_outputs", Failure.START),
        (LogFile, "write", Failure.FILES),
        (LogFile, "close", Failure.FILES),
        (Attempt, "outcome", Failure.SIGNAL),
    ],
)
def test_a_command_that_would_succeed_fails(bench, caplog, owner, name, failure):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, broken)
        bench.spawn(VICTIM, "head -c 5000 /dev/zero")
        assert_failed(bench.outcome(VICTIM), failure, caplog)


@pytest.mark.parametrize(
    ("owner", "name"), [(memory, "held_by"), (checkpointing, "CheckpointRequest")]
)
def test_a_running_command_is_killed_with_its_children(bench, caplog, monkeypatch, owner, name):
    bench.spawn(VICTIM, "sleep 600 & echo $! > new; mv new child; wait")
    until((bench.folder / "child").exists)
    monkeypatch.setattr(owner, name, broken)

    bench.processes.measure({VICTIM: 0})
    bench.processes.signal(VICTIM, SignalKind.CHECKPOINT)

    assert_failed(bench.outcome(VICTIM), Failure.SIGNAL, caplog)
    until(lambda: not alive(int((bench.folder / "child").read_text())), seconds=10)


def test_a_message_with_a_name_that_is_not_utf8_can_be_sent():
    outcome = encodable(Outcome(0, 1, message="é " + os.fsdecode(b"caf\xe9")))

    assert msgpack.decode(msgpack.encode(outcome), type=Outcome).message == "é caf\\udce9"
