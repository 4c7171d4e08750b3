"""Asking an attempt to checkpoint, and finding out whether it has.

SIGUSR1 kills a process that does not catch it, so it goes only to the *savers*: the topmost
processes that catch it and are not shells. A shell is a saver only if nothing below it is, since
bash catches every fatal signal once it has an EXIT trap, and still dies of it.

The *wrappers* above the savers are stopped first, and are killed once the savers have exited. So
they never see the exit, and `train; publish` does not publish half a model. Until then they keep
their pipes open, and the savers keep their parents.
"""

import os
import re
import signal
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial

import psutil
from msgspec.structs import replace

from headway.files import freshness
from headway.model.files import Stamp
from headway.model.jobs import Outcome
from headway.worker.processes import trees
from headway.worker.processes.background import BackgroundWork
from headway.worker.processes.job_threads import JobThreads

POLL_SECONDS = 0.02

# Shells, and the programs that run one command and pass the signal on to it.
_SHELLS = rf"{trees.SHELLS}|timeout|uv"
# Programs that catch SIGUSR1 to print statistics, or to change how they work.
_NEVER_SAVE = r"dd|g?make|xargs"
# PyTorch's launcher holds the store through which its ranks talk, so it must not be stopped.
_TORCH_LAUNCHERS = {"torchrun", "torch.distributed.run", "torch.distributed.launch", "accelerate"}
_LAUNCHER_WORDS = 4
_DIED_OF_SIGUSR1 = (-signal.SIGUSR1, 128 + signal.SIGUSR1)

NOT_CAUGHT = "It did not checkpoint: nothing in it catches SIGUSR1."


class CheckpointRequest:
    """One attempt's checkpoint, from the signal until the verdict."""

    def __init__(
        self,
        roots: Collection[int],
        session: int,
        folder: bytes | None,
        threads: JobThreads,
        job: int,
    ) -> None:
        parents = _parents(roots)
        self._folder = folder
        self._threads = threads
        self._job = job
        self._stamp_before: Stamp | None = None
        self._savers, self._shells = _find_savers(parents)
        above = {pid for saver in self._savers for pid in _ancestors(saver, parents)}
        self._launchers = set(filter(_is_torch_launcher, above))
        self.awaited = {
            parents[pid] if parents[pid] in self._launchers else pid for pid in self._savers
        }
        """The processes to wait for: each saver, or the launcher that collects its exit code."""
        self._wrappers = [pid for pid in parents if pid in above and pid not in self.awaited]
        self.stopped = set(self._wrappers) - self._launchers
        self._background = BackgroundWork(session, seconds_ago=0.0, helpers=parents)
        savers = set(self._savers)
        self._unsignalled = {
            pid for pid in parents if savers.isdisjoint((pid, *_ancestors(pid, parents)))
        }
        """The processes that are neither savers nor below one."""
        self._ended_unsignalled = False
        self._codes: dict[int, int] = {}
        self._overran = False
        self._saved = False

    def send(self) -> bool:
        """Stop the wrappers and signal the savers. Returns whether any saver was reached."""
        if self._folder:
            try:
                stamp = partial(freshness.stamp_of, self._folder)
                self._stamp_before = self._threads.call(self._job, stamp)
            except OSError:
                self._folder = None  # Nothing can show that the attempt has written there.
        trees.send_signal(self.stopped, signal.SIGSTOP)
        return trees.send_signal(self._savers, signal.SIGUSR1) > 0

    @property
    def holds_wrappers(self) -> bool:
        return bool(self._wrappers)

    def poll(self) -> None:
        """Kill the wrappers if the savers are done. The deputy then inherits their exit codes."""
        if not self._is_saving():
            # Children first: the death of a parent can make the kernel continue a stopped child.
            trees.send_signal(reversed(self._wrappers), signal.SIGKILL)
            self._wrappers = []

    def on_exit(self, pid: int, status: int) -> None:
        if pid in self.awaited:
            self._codes[pid] = os.waitstatus_to_exitcode(status)
        elif pid in self._wrappers:
            self._wrappers.remove(pid)

    def is_done(self, roots: Collection[int]) -> bool:
        """Whether the saving is over, including what a saver started and left in the background."""
        if not (self._saved or self._wrappers or self._is_saving()):
            self._saved = not self._background.is_running(roots)
        return self._saved

    def on_kill(self, roots: Collection[int]) -> None:
        self._wrappers = []
        self._overran = self._overran or not self.is_done(roots)

    def on_leftovers_terminated(self, pids: Collection[int]) -> None:
        """Record that processes outlasted the savers. One may be the real work, and not saved."""
        self._ended_unsignalled = not self._unsignalled.isdisjoint(pids)

    @property
    def exit_code(self) -> int | None:
        """The savers' exit code, which says more than a killed wrapper's. A signal is negative."""
        return max(self._codes_that_count().values(), key=abs, default=None)

    def apply_verdict(self, outcome: Outcome) -> Outcome:
        """Mark an outcome as checkpointed, or add why it is not.

        A program may save elsewhere than in its folder, so a clean exit is taken at its word.
        """
        has_written = self._has_written()
        if problem := self._problem(has_written):
            return outcome.noting(problem)
        if not has_written:
            outcome = outcome.noting("It exited when asked, and wrote nothing in its folder.")
        return replace(outcome, checkpointed=True)

    def _problem(self, has_written: bool) -> str | None:
        """Why the attempt does not count as checkpointed, if it does not."""
        if self._overran:
            return "It did not checkpoint: it had not exited when its grace time was over."
        for pid, code in self._codes_that_count().items():
            if code in _DIED_OF_SIGUSR1:
                return "It did not checkpoint: it died of SIGUSR1."
            if code < 0:
                return "It did not checkpoint: it was killed while it saved."
            if code and pid in self._launchers:
                return "It may not have checkpointed: a rank failed, which ends the others."
            if code and not has_written:
                return "It did not checkpoint: it failed, and saved nothing in its folder."
            if code == 1:
                return "It may not have checkpointed: it exited with 1, as after an exception."
        if self._ended_unsignalled and not has_written:
            return "It may not have checkpointed: only a part of it catches SIGUSR1."
        return None

    def _codes_that_count(self) -> dict[int, int]:
        """The savers' exit codes.

        A shell that died of the signal is left out if there is another saver: it is only a helper
        with an EXIT trap.
        """
        helpers = {pid for pid in self._shells if self._codes.get(pid) in _DIED_OF_SIGUSR1}
        if helpers == self.awaited:
            return self._codes
        return {pid: code for pid, code in self._codes.items() if pid not in helpers}

    def _is_saving(self) -> bool:
        return any(trees.is_running(pid) for pid in self.awaited if pid not in self._codes)

    def _has_written(self) -> bool:
        if self._folder:
            with suppress(OSError):
                is_fresh = partial(freshness.is_fresh, self._folder, self._stamp_before)
                return self._threads.call(self._job, is_fresh)
        return False


def _parents(roots: Collection[int]) -> dict[int, int]:
    """Each process of a tree, parents first, with its parent. The parent of a root is 0."""
    children = trees.child_lister()
    tree = list(roots)
    parents = dict.fromkeys(tree, 0)
    for pid in tree:
        for child in children(pid):
            if child not in parents:
                parents[child] = pid
                tree.append(child)
    return parents


def _ancestors(pid: int, parents: dict[int, int]) -> Iterator[int]:
    while pid := parents[pid]:
        yield pid


def _find_savers(parents: dict[int, int]) -> tuple[list[int], set[int]]:
    """The savers, and those of them that are shells."""
    executables = {pid: _executable(pid) for pid in parents if _catches_signal(pid)}
    catchers = {pid for pid, name in executables.items() if not re.fullmatch(_NEVER_SAVE, name)}
    programs = {pid for pid in catchers if not re.fullmatch(_SHELLS, executables[pid])}
    above_a_catcher = {above for pid in catchers for above in _ancestors(pid, parents)}
    candidates = programs | (catchers - above_a_catcher)
    savers = [pid for pid in parents if pid in candidates]
    savers = [pid for pid in savers if programs.isdisjoint(_ancestors(pid, parents))]
    return savers, set(savers) - programs


def _catches_signal(pid: int) -> bool:
    caught = trees.status_of(pid).get(b"SigCgt", b"0")
    return bool(int(caught, 16) & (1 << (signal.SIGUSR1 - 1)))


def _executable(pid: int) -> str:
    """The name of a process's executable. For a script, that is its interpreter."""
    with suppress(psutil.Error):
        return os.path.basename(psutil.Process(pid).exe())
    return ""


def _is_torch_launcher(pid: int) -> bool:
    """Whether a process is like `python -u -m torch.distributed.run`. `uv run` is not."""
    with suppress(psutil.Error):
        words = psutil.Process(pid).cmdline()[:_LAUNCHER_WORDS]
        if words and os.path.basename(words[0]).startswith("python"):
            script = next((word for word in words[1:] if not word.startswith("-")), "")
            return os.path.basename(script) in _TORCH_LAUNCHERS
    return False
