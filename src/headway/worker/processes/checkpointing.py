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

import psutil
from msgspec.structs import replace

from headway.files import freshness
from headway.model.files import Stamp
from headway.model.jobs import Outcome
from headway.worker.processes import trees
from headway.worker.processes.background import Background

POLL_SECONDS = 0.02

# With the programs that run one command, and pass the signal on to it.
_SHELLS = r"(a|ba|da|k|mk|z|c|tc|bsd-c|fi)?sh[-.0-9]*|busybox|timeout|uv"
# These catch SIGUSR1 to print statistics, or to change how they work.
_NEVER_SAVE = r"dd|g?make|xargs"
# PyTorch's launcher holds the store through which its ranks talk, so it must not be stopped.
_TORCH_LAUNCHERS = {"torchrun", "torch.distributed.run", "torch.distributed.launch", "accelerate"}
_LAUNCHER_WORDS = 4
_DIED_OF_IT = (-signal.SIGUSR1, 128 + signal.SIGUSR1)

NOT_CAUGHT = "It did not checkpoint: nothing in it catches SIGUSR1."


class Request:
    """One attempt's checkpoint, from the signal until the verdict."""

    def __init__(self, roots: Collection[int], session: int, folder: bytes | None) -> None:
        parents = _parents(roots)
        self._folder = folder
        self._before: Stamp | None = None
        self._savers, self._shells = _find_savers(parents)
        above = {pid for saver in self._savers for pid in _ancestors(saver, parents)}
        self._launchers = set(filter(_is_torch_launcher, above))
        self.awaited = {
            parents[pid] if parents[pid] in self._launchers else pid for pid in self._savers
        }
        """Those whose exit ends it: each saver, or the launcher that collects its exit code."""
        self._wrappers = [pid for pid in parents if pid in above and pid not in self.awaited]
        self.stopped = set(self._wrappers) - self._launchers
        self._background = Background(session, seconds_ago=0.0, helpers=parents)
        savers = set(self._savers)
        self._unasked = {x for x in parents if savers.isdisjoint((x, *_ancestors(x, parents)))}
        self._ended_unasked = False
        self._codes: dict[int, int] = {}
        self._overran = False
        self._saved = False

    def send(self) -> bool:
        """Says whether anything catches the signal."""
        with suppress(OSError):
            self._before = freshness.stamp_of(self._folder) if self._folder else None
        trees.send_signal(self.stopped, signal.SIGSTOP)
        return trees.send_signal(self._savers, signal.SIGUSR1) > 0

    @property
    def holds_wrappers(self) -> bool:
        return bool(self._wrappers)

    def poll(self) -> None:
        """Kill the wrappers if the savers are done. The worker then inherits their exit codes."""
        if not self._is_saving():
            # Children first: the death of a parent can make the kernel continue a stopped child.
            trees.send_signal(reversed(self._wrappers), signal.SIGKILL)
            self._wrappers = []

    def note_exit(self, pid: int, status: int) -> None:
        if pid in self.awaited:
            self._codes[pid] = os.waitstatus_to_exitcode(status)
        elif pid in self._wrappers:
            self._wrappers.remove(pid)

    def is_done(self, roots: Collection[int]) -> bool:
        """What a saver starts after the signal, and leaves behind, is a part of its saving."""
        if not (self._saved or self._wrappers or self._is_saving()):
            self._saved = not self._background.goes_on(roots)
        return self._saved

    def note_kill(self, roots: Collection[int]) -> None:
        self._wrappers = []
        self._overran = self._overran or not self.is_done(roots)

    def note_ending(self, pids: Collection[int]) -> None:
        """These have outlasted the savers. One may be the real work, and the savers helpers."""
        self._ended_unasked = not self._unasked.isdisjoint(pids)

    @property
    def exit_code(self) -> int | None:
        """The savers', which says more than a killed wrapper's. A signal's number is negated."""
        return max(self._codes_that_count().values(), key=abs, default=None)

    def judge(self, outcome: Outcome) -> Outcome:
        """A program may save elsewhere than in its folder, so a clean exit is taken at its word."""
        has_written = self._has_written()
        if problem := self._problem(has_written):
            return outcome.noting(problem)
        if not has_written:
            outcome = outcome.noting("It exited when asked, and wrote nothing in its folder.")
        return replace(outcome, checkpointed=True)

    def _problem(self, has_written: bool) -> str | None:
        """Why it does not count as a checkpoint, if it does not."""
        if self._overran:
            return "It did not checkpoint: it had not exited when its --grace was over."
        for pid, code in self._codes_that_count().items():
            if code in _DIED_OF_IT:
                return "It did not checkpoint: it died of SIGUSR1."
            if code < 0:
                return "It did not checkpoint: it was killed while it saved."
            if code and pid in self._launchers:
                return "It may not have checkpointed: a rank failed, which ends the others."
            if code and not has_written:
                return "It did not checkpoint: it failed, and saved nothing in its folder."
            if code == 1:
                return "It may not have checkpointed: it exited with 1, as after an exception."
        if self._ended_unasked and not has_written:
            return "It may not have checkpointed: only a part of it catches SIGUSR1."
        return None

    def _codes_that_count(self) -> dict[int, int]:
        """Beside a real saver, a shell that died of the signal is a helper with an EXIT trap."""
        helpers = {pid for pid in self._shells if self._codes.get(pid) in _DIED_OF_IT}
        if helpers == self.awaited:
            return self._codes
        return {pid: code for pid, code in self._codes.items() if pid not in helpers}

    def _is_saving(self) -> bool:
        return any(_is_running(pid) for pid in self.awaited if pid not in self._codes)

    def _has_written(self) -> bool:
        with suppress(OSError):
            return self._folder is not None and freshness.is_fresh(self._folder, self._before)
        return False


def _parents(roots: Collection[int]) -> dict[int, int]:
    """Each process of a tree, parents first, with its parent. That of a root is 0."""
    children, tree = trees.child_lister(), list(roots)
    parents = dict.fromkeys(tree, 0)
    for pid in tree:
        tree += (found := [child for child in children(pid) if child not in parents])
        parents.update(dict.fromkeys(found, pid))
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
    return bool(int(caught, 16) & 1 << (signal.SIGUSR1 - 1))


def _executable(pid: int) -> str:
    """Not the process's name, which for a script is the script's."""
    with suppress(psutil.Error):
        return os.path.basename(psutil.Process(pid).exe())
    return ""


def _is_torch_launcher(pid: int) -> bool:
    """As in `python -u -m torch.distributed.run`, and not in `uv run torchrun`."""
    with suppress(psutil.Error):
        program, *arguments = [*psutil.Process(pid).cmdline()[:_LAUNCHER_WORDS], ""]
        script = next(word for word in arguments if not word.startswith("-"))
        is_python = os.path.basename(program).startswith("python")
        return is_python and os.path.basename(script) in _TORCH_LAUNCHERS
    return False


def _is_running(pid: int) -> bool:
    """A process whose first thread has exited shows as a zombie, while its others go on."""
    status = trees.status_of(pid)
    return bool(status) and (status[b"State"] not in (b"Z", b"X") or status[b"Threads"] != b"1")
