"""A deputy's steps, with real processes and a clock that the test moves."""

import os
import select
import signal
import time

import pytest

from headway.model.commands import Command
from headway.model.home import Home
from headway.model.messages import AttemptKey, Grant, Profile, StepCall, Terms
from headway.model.resources import Needs, Offer
from headway.model.steps import (
    ABANDONED_SECONDS,
    Attach,
    Done,
    Exec,
    Gone,
    KeepAlive,
    Read,
    Refused,
    Terminal,
    Write,
    Written,
)
from headway.worker.config import WorkerConfig
from headway.worker.output.logs import Logs
from headway.worker.processes import trees
from headway.worker.processes.manager import ProcessManager
from headway.worker.state.events import Exited, SignalKind, Spawn
from headway.worker.steps.manager import StepManager
from tests.end_to_end.driver import alive, until

TASK = AttemptKey(1, 0, 1)
TERMINAL = Terminal(24, 80)


class Deputy:
    def __init__(self, folder):
        self.folder = folder
        profile = Profile("identity", "bench", "host", os.getpid(), Offer(cpus=2, memory=100))
        config = WorkerConfig(profile, "cluster", str(folder), str(folder))
        logs = Logs(Home(folder), str(folder))
        self.poller = select.epoll()
        self.processes = ProcessManager(config, "mark", logs, select.epoll(), time.time)
        self.steps = self.processes.observer = StepManager(self.processes, profile, self.poller)
        self.server_is_reachable = True
        self.outcome = None
        self._results = {}
        self._skipped = 0

    def start_task(self, *argv, **options):
        terms = Terms(lease=1, job=TASK.job, needs=Needs(), width=1, gpus=(), time=None, grace=1)
        command = Command(tuple(map(os.fsencode, argv)), os.fsencode(self.folder), **options)
        self.processes.spawn(Spawn(TASK, Grant(terms, command=command), 0, terms, ()))
        self.run_until(lambda: self.processes.keys or self.outcome)

    def start_step(self, script, terminal=None):
        """Start it in a task that only waits, and return its pid."""
        self.start_task("/bin/sleep", "600")
        argv = [b"/bin/sh", b"-c", f"echo $$ > pid; {script}".encode()]
        assert self.ask(Exec(argv, {}, False, None, terminal)) == Done()
        pid = self.folder / "pid"
        return int(until(lambda: pid.exists() and pid.read_text()))

    def send(self, request, step="step"):
        """Return a function that gives the result, once there is one."""
        id = os.urandom(8).hex()
        self.turn(StepCall(id, TASK, "", step, request))
        return lambda: self._results.get(id)

    def ask(self, request, step="step"):
        return self.run_until(self.send(request, step))

    def turn(self, *calls):
        for event in (*self.processes.run_due(time.monotonic()), *self.processes.reap()):
            if isinstance(event, Exited):
                self.outcome = event.outcome
        ready = [descriptor for descriptor, _ in self.poller.poll(0)]
        now = time.monotonic() + self._skipped
        replies = self.steps.turn(list(calls), ready, now, self.server_is_reachable)
        self._results |= {reply.id: reply.result for reply in replies}

    def run_until(self, condition):
        return until(lambda: self.turn() or condition())

    def skip(self, seconds):
        self._skipped += seconds
        self.turn()


@pytest.fixture
def deputy(tmp_path, monkeypatch):
    # The manager takes every child of its process for a task's, and pytest has others.
    monkeypatch.setattr(trees, "own_children", list)
    wait4 = os.wait4

    def wait_for_a_task(_, options):
        results = (wait4(root, options) for root in deputy.processes._roots._owners)
        return next((result for result in results if result[0]), (0, 0, None))

    monkeypatch.setattr(os, "wait4", wait_for_a_task)
    deputy = Deputy(tmp_path)
    yield deputy
    deputy.processes.signal(TASK, SignalKind.KILL)
    deputy.run_until(lambda: deputy.outcome)
    deputy.server_is_reachable = True
    deputy.turn()
    deputy.skip(ABANDONED_SECONDS)
    assert not deputy.steps.is_in_use


def test_a_step_is_killed_once_its_caller_has_been_silent_for_too_long(deputy):
    pid = deputy.start_step("exec sleep 600")
    for _ in range(3):
        deputy.skip(ABANDONED_SECONDS / 2)
        assert deputy.ask(KeepAlive()) == Done()

    deputy.skip(ABANDONED_SECONDS)

    until(lambda: not alive(pid))
    assert deputy.ask(KeepAlive()) == Gone()
    assert deputy.outcome is None


@pytest.mark.parametrize("cause", ["outage", "pause"])
def test_silence_does_not_count_while_the_server_is_away_or_the_task_is_paused(deputy, cause):
    def cut_off(is_cut_off):
        if cause == "outage":
            deputy.server_is_reachable = not is_cut_off
        else:
            deputy.processes.signal(TASK, SignalKind.STOP if is_cut_off else SignalKind.CONTINUE)

    pid = deputy.start_step("exec sleep 600")
    cut_off(True)
    deputy.skip(10 * ABANDONED_SECONDS)
    cut_off(False)
    deputy.skip(10 * ABANDONED_SECONDS)  # The deputy may have slept until this moment.
    deputy.skip(ABANDONED_SECONDS / 2)
    assert deputy.steps.is_in_use
    assert alive(pid)

    deputy.skip(ABANDONED_SECONDS / 2)

    until(lambda: not alive(pid))


def test_a_task_whose_console_is_abandoned_is_killed_before_its_input_ends(deputy):
    deputy.start_task("/bin/cat", console=True)

    deputy.skip(ABANDONED_SECONDS)

    assert deputy.run_until(lambda: deputy.outcome).signal == signal.SIGKILL


def test_a_task_that_has_all_its_input_needs_no_caller(deputy):
    deputy.start_task("/bin/sh", "-c", "until [ -e release ]; do sleep 0.01; done", console=True)
    deputy.ask(Attach())
    deputy.ask(Write(0, b"all", is_last=True))

    deputy.skip(ABANDONED_SECONDS)

    (deputy.folder / "release").touch()
    assert deputy.run_until(lambda: deputy.outcome).succeeded


def test_a_console_has_one_caller_who_may_ask_for_it_again(deputy):
    deputy.start_task("/bin/cat", console=True)

    assert deputy.ask(Attach()) == deputy.ask(Attach()) == Done()
    assert isinstance(deputy.ask(Attach(), step="other"), Refused)


def test_a_console_that_nobody_took_is_given_up_in_a_turn_so_that_the_worker_is_told(deputy):
    deputy.start_task("/bin/cat", console=True)
    deputy.processes.signal(TASK, SignalKind.KILL)
    (deputy.outcome,) = (exit.outcome for exit in until(deputy.processes.reap))

    assert deputy.steps.is_in_use
    deputy.turn()
    assert not deputy.steps.is_in_use


def test_a_terminal_gets_the_end_of_its_input_though_it_is_full_and_in_mid_line(deputy):
    script = "stty -echo; touch quiet; until [ -e release ]; do sleep 0.01; done; wc -c"
    deputy.start_step(script, TERMINAL)
    until((deputy.folder / "quiet").exists)
    data = b"x\n" * 100_000 + b"no newline"
    written = deputy.send(Write(0, data, is_last=True))
    assert written() is None

    (deputy.folder / "release").touch()

    while written() is None:
        select.select([deputy.poller], [], [], 1)
        deputy.turn()
    assert written() == Written(len(data), is_closed=True)
    deputy.run_until(lambda: deputy.ask(Read(0)).is_last)
    assert deputy.ask(Read(0)).chunks == [("stdout", b"%d\r\n" % len(data))]


def test_a_terminal_that_its_command_has_closed_neither_hangs_up_nor_keeps_the_loop_busy(deputy):
    pid = deputy.start_step("exec <&- >&- 2>&-; touch closed; exec sleep 600", TERMINAL)
    until((deputy.folder / "closed").exists)

    assert deputy.ask(Write(0, b"x\n" * 500_000, is_last=True)).is_closed

    deputy.turn()
    assert not deputy.poller.poll(0)
    assert alive(pid)
