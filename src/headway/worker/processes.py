"""The processes of every running attempt: starting, signalling, measuring and reaping them.

An attempt has exited only when all of its processes have. Its *roots* are those that are the
worker's own children: the command, and each orphan that the worker has adopted from it. Only the
worker reaps them, so their ids cannot pass to a stranger while they are listed here.
"""

import os
import resource
import select
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from math import inf

from headway.model.jobs import Failure, Outcome, Stream
from headway.model.messages import Probe, Probed, Profile
from headway.worker import trees
from headway.worker.capture import Capture
from headway.worker.events import Event, Exited, Key, Lingering, Measured, Sign, Spawn, Spawned
from headway.worker.launch import Launcher, LaunchError
from headway.worker.premises import Premises
from headway.worker.probes import Looker

WATCH_AFTER_SECONDS = 0.005
"""Pipes are left alone for so long. A task that is over by then wakes the worker only once."""
SPILL_AFTER_SECONDS = 0.1
"""Output is held back no longer than this, so that it can be followed."""

_NUMBERS = {
    # A stopped process acts on SIGTERM only once it is continued.
    Sign.TERMINATE: (signal.SIGTERM, signal.SIGCONT),
    Sign.CHECKPOINT: (signal.SIGCONT,),
    Sign.KILL: (signal.SIGKILL,),
    Sign.STOP: (signal.SIGSTOP,),
    Sign.CONTINUE: (signal.SIGCONT,),
}
_STOP_ROUNDS = 10
_FILES_PER_TASK = 6
_SPARE_FILES = 256


class _Attempt:
    def __init__(self, spawn: Spawn, started: float) -> None:
        self.key = spawn.key
        self.started = started
        self.captures: dict[Stream, Capture] = {}
        self.pid = 0
        self.roots: set[int] = set()
        self.seen: set[int] = set()
        self.status: int | None = None
        self.peak_memory = 0
        self.killed = False


class Processes:
    def __init__(
        self,
        profile: Profile,
        premises: Premises,
        poller: select.epoll,
        wall_time: Callable[[], float],
    ) -> None:
        self._profile = profile
        self._premises = premises
        self._wall_time = wall_time
        self._poller = poller
        self._stdin = os.open(os.devnull, os.O_RDONLY)
        self._looker = Looker(poller)
        self._launcher: Launcher | None = None
        self._attempts: dict[Key, _Attempt] = {}
        self._roots: dict[int, _Attempt] = {}
        self._strays: dict[int, set[Key]] = {}
        """Orphans that left no clue, each with the attempts that it may have come from."""
        self._young: dict[_Attempt, float] = {}
        """Attempts whose pipes are not yet watched, each with the time when they will be."""
        self._holding: dict[Capture, float] = {}
        self._pipes: dict[int, Capture] = {}

    @property
    def keys(self) -> list[Key]:
        return list(self._attempts)

    def probe(self, probe: Probe) -> list[Probed]:
        self._looker.look(probe)
        return []

    def spawn(self, spawn: Spawn) -> Event:
        command, attempt = spawn.grant.command, _Attempt(spawn, self._wall_time())
        assert command is not None
        if self._launcher is None or self._launcher.command != command:
            self._launcher = Launcher(command, self._profile, self._premises)
        try:
            attempt.pid = self._launcher.launch(spawn, self._stdin, attempt.captures)
        except LaunchError as error:
            for capture in attempt.captures.values():
                capture.close()
            outcome = Outcome(
                attempt.started, self._wall_time(), None, None, Failure.START, str(error)
            )
            return Exited(spawn.key, outcome)
        finally:
            for capture in attempt.captures.values():
                os.close(capture.inlet)
        self._young[attempt] = time.monotonic() + WATCH_AFTER_SECONDS
        self._attempts[spawn.key] = attempt
        self._add_root(attempt, attempt.pid)
        return Spawned(spawn.key, attempt.started)

    def read(self, descriptor: int, now: float) -> list[Event | Probed] | None:
        if (capture := self._pipes.get(descriptor)) is None:
            return [*self._looker.take()] if descriptor == self._looker.descriptor else None
        if capture.pump() == 0:
            self._unwatch(capture)
        elif capture.held:
            self._holding.setdefault(capture, now + SPILL_AFTER_SECONDS)
        return []

    def tend(self, now: float) -> float:
        """Do what is due, and return when to do so next."""
        return min(self._watch_pipes(now), self._spill(now))

    def _watch_pipes(self, now: float) -> float:
        for attempt, due in list(self._young.items()):
            if due > now:
                return due
            del self._young[attempt]
            for capture in attempt.captures.values():
                self._pipes[capture.pipe] = capture
                self._poller.register(capture.pipe, select.EPOLLIN)
        return inf

    def _spill(self, now: float) -> float:
        for capture, due in list(self._holding.items()):
            if due > now:
                return due
            capture.spill()
            del self._holding[capture]
        return inf

    def signal(self, key: Key, sign: Sign) -> None:
        if (attempt := self._attempts.get(key)) is None:
            return
        attempt.killed |= sign is Sign.KILL
        if sign is Sign.CHECKPOINT and attempt.status is None:
            trees.send_signal([attempt.pid], signal.SIGUSR1)
        signalled: set[int] = set()
        # A process may fork between being found and being stopped, so stopping looks again.
        for _ in range(_STOP_ROUNDS if sign is Sign.STOP else 1):
            self._adopt_orphans()
            tree = [p for p in self._tree(attempt, trees.child_lister()) if p not in signalled]
            if not tree:
                break
            for number in _NUMBERS[sign]:
                trees.send_signal(tree, number)
            signalled.update(tree)

    def measure(self, limits: dict[Key, int]) -> list[Event]:
        """Measure these attempts, exactly where that could set a peak or pass a limit."""
        self._adopt_orphans()
        children = trees.child_lister()
        events: list[Event] = []
        for key, limit in limits.items():
            attempt = self._attempts[key]
            matters = min(attempt.peak_memory, limit or attempt.peak_memory)
            memory = trees.memory_of(self._tree(attempt, children), exact_above=matters)
            attempt.peak_memory = max(attempt.peak_memory, memory)
            events.append(Measured(key, memory))
        return events

    def reap(self) -> list[Event]:
        bereaved: dict[Key, _Attempt] = {}
        with suppress(ChildProcessError):
            while (waited := os.wait4(-1, os.WNOHANG))[0]:
                pid, status, usage = waited
                self._strays.pop(pid, None)
                if attempt := self._roots.pop(pid, None):
                    attempt.roots.remove(pid)
                    bereaved[attempt.key] = attempt
                    _note_peak(attempt, usage.ru_maxrss)
                    if pid == attempt.pid and attempt.status is None:
                        attempt.status = status
        self._adopt_orphans()
        events: list[Event] = []
        for attempt in bereaved.values():
            if not attempt.roots:
                self._inherit_strays(attempt)
            if not attempt.roots:
                events.append(Exited(attempt.key, self._close(attempt)))
            elif attempt.killed:
                self.signal(attempt.key, Sign.KILL)
            elif attempt.status is not None:
                events.append(Lingering(attempt.key))
        return events

    def close(self) -> None:
        """What still runs is the guard's to end."""

    def _tree(self, attempt: _Attempt, children: trees.ChildLister) -> list[int]:
        tree = trees.with_descendants(attempt.roots, children)
        attempt.seen = set(tree)
        return tree

    def _add_root(self, attempt: _Attempt, pid: int) -> None:
        self._roots[pid] = attempt
        attempt.roots.add(pid)

    def _adopt_orphans(self) -> None:
        for pid in trees.own_children():
            if pid not in self._roots and pid not in self._strays:
                if attempt := self._origin(pid):
                    self._add_root(attempt, pid)
                else:
                    self._strays[pid] = set(self._attempts)

    def _origin(self, pid: int) -> _Attempt | None:
        """The attempt that an orphan came from, by its session, its mark, or its output."""
        if len(self._attempts) == 1 and not self._strays:
            return next(iter(self._attempts.values()))
        session, mark = os.getsid(pid), trees.mark_on(pid)
        pipes = set()
        for descriptor in (1, 2):
            with suppress(OSError):
                pipes.add(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
        for attempt in self._attempts.values():
            if (
                session == attempt.pid
                or pid in attempt.seen
                or mark == trees.mark_of(self._profile.identity, attempt.key)
                or any(
                    f"pipe:[{os.fstat(c.pipe).st_ino}]" in pipes for c in attempt.captures.values()
                )
            ):
                return attempt
        return None

    def _inherit_strays(self, attempt: _Attempt) -> None:
        """A stray falls to the last of its possible parents, so it never ends too early."""
        for pid, suspects in list(self._strays.items()):
            suspects.discard(attempt.key)
            if not suspects:
                del self._strays[pid]
                self._add_root(attempt, pid)

    def _close(self, attempt: _Attempt) -> Outcome:
        assert attempt.status is not None
        del self._attempts[attempt.key]
        held, problem = {}, None
        unread = self._young.pop(attempt, None) is not None
        for stream, capture in attempt.captures.items():
            if unread:
                capture.drain()
            elif capture.pipe in self._pipes:
                capture.drain()
                self._unwatch(capture)
            self._holding.pop(capture, None)
            capture.close()
            held[stream], problem = capture.held, problem or capture.problem
        code = os.waitstatus_to_exitcode(attempt.status)
        return Outcome(
            attempt.started,
            self._wall_time(),
            exit_code=code if code >= 0 else None,
            signal=-code if code < 0 else None,
            failure=None if code == 0 else Failure.EXIT if code > 0 else Failure.SIGNAL,
            message=problem,
            peak_memory=attempt.peak_memory or None,
            stdout=held.get(Stream.STDOUT, b""),
            stderr=held.get(Stream.STDERR, b""),
        )

    def _unwatch(self, capture: Capture) -> None:
        del self._pipes[capture.pipe]
        self._poller.unregister(capture.pipe)


def _note_peak(attempt: _Attempt, kibibytes: int) -> None:
    # A child's peak begins at its parent's size, so it says something only above that.
    if kibibytes > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss + 1024:
        attempt.peak_memory = max(attempt.peak_memory, kibibytes << 10)


def allow_open_files(cpus: int) -> None:
    count = cpus * _FILES_PER_TASK + _SPARE_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < count:  # Tasks inherit the limit, so it is raised no further than it must be.
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(count, hard), hard))
