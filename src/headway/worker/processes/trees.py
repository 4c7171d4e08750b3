"""Finding the processes that descend from others, without root or cgroups.

A deputy is a *subreaper*: a descendant that loses its parent becomes the deputy's child instead of
init's, whatever session it has moved to. So no process can leave the deputy's tree, and the only
question is which attempt an orphan came from.
"""

import ctypes
import os
import re
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache

import psutil

from headway.model.messages import AttemptKey

MARK = "HEADWAY_MARK"
"""The variable that tells, of any process, which worker, deputy and attempt it descends from."""

SHELLS = r"(a|ba|da|k|mk|z|c|tc|bsd-c|fi)?sh[-.0-9]*|busybox"
"""A pattern for the names of their programs."""

_PR_SET_CHILD_SUBREAPER = 36
_KERNEL_LISTS_CHILDREN = os.path.exists(f"/proc/self/task/{os.getpid()}/children")
_KILL_INTERVAL_SECONDS = 0.01
_KILL_SECONDS = 5.0
_STOP_INTERVAL_SECONDS = 0.001
_STOP_SECONDS = 0.5
_PAGE_BYTES = 4096
_DAEMONS = {"headway.server", "headway.engines.local", "headway.worker.deputy"}

ChildLister = Callable[[int], list[int]]


def deputy_mark(identity: str, deputy: str) -> str:
    return f"{identity}/{deputy}"


def mark_of(deputy_mark: str, key: AttemptKey) -> str:
    return f"{deputy_mark}/{key.job}.{key.task}.{key.attempt}"


def become_subreaper() -> None:
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "Cannot become a subreaper, which needs Linux 3.4")


def child_lister() -> ChildLister:
    """A function from a process to its children, good for one look at the tree."""
    if _KERNEL_LISTS_CHILDREN:
        return _listed_children
    children = defaultdict(list)
    for process in psutil.process_iter(["ppid"]):
        children[process.info["ppid"]].append(process.pid)
    return children.__getitem__


def own_children() -> list[int]:
    """The children of this process's main thread, which include all its adopted orphans."""
    pid = os.getpid()
    if not _KERNEL_LISTS_CHILDREN:
        return child_lister()(pid)
    try:
        return _read_children(_children_file(pid))
    except OSError:
        return []


@cache
def _children_file(pid: int) -> int:
    """It is read at every task's end, and opening it would cost more than reading it."""
    return os.open(f"/proc/{pid}/task/{pid}/children", os.O_RDONLY)


def reap_orphans(but: int) -> list[int]:
    """Reap the children that have exited, except `but`, and return those that are left."""
    return [pid for pid in own_children() if pid == but or not os.waitpid(pid, os.WNOHANG)[0]]


def is_daemon(pid: int) -> bool:
    """Whether a process is a Headway server, its local worker or a deputy."""
    try:
        return not _DAEMONS.isdisjoint(psutil.Process(pid).cmdline())
    except psutil.Error:
        return False


def is_shell(pid: int) -> bool:
    try:
        return bool(re.fullmatch(SHELLS, psutil.Process(pid).name()))
    except psutil.Error:
        return False


def with_descendants(roots: Iterable[int], children: ChildLister) -> list[int]:
    """The given processes and all below them, parents first."""
    tree = list(roots)
    for pid in tree:
        tree += children(pid)
    return tree


def send_signal(pids: Iterable[int], number: int) -> int:
    """Signal each process, and return how many were reached."""
    reached = 0
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
            reached += 1
    return reached


def stop_shells(tree: Iterable[int]) -> None:
    """Stop the shells that control jobs on a terminal, parents first, and wait a moment for each.

    A shell that has been sent SIGSTOP may yet see its foreground job stop, and take the terminal.
    """
    give_up_at = time.monotonic() + _STOP_SECONDS
    for pid in filter(_controls_jobs, tree):
        send_signal([pid], signal.SIGSTOP)
        while status_of(pid).get(b"State") in (b"R", b"S") and time.monotonic() < give_up_at:
            time.sleep(_STOP_INTERVAL_SECONDS)


def _controls_jobs(pid: int) -> bool:
    """Whether a process leads a group on a terminal whose foreground is another group."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
    except OSError:
        return False
    group, foreground = int(fields[2]), int(fields[5])
    return group == pid and foreground not in (-1, group)


def mark_on(pid: int) -> str | None:
    try:
        return psutil.Process(pid).environ().get(MARK)
    except psutil.Error:
        return None


def kill_descendants() -> None:
    """Kill all that is below this subreaper, and reap it."""
    _kill_all(lambda: with_descendants([os.getpid()], child_lister())[1:])
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def kill_tree(root: int) -> None:
    """Kill a subreaper that may be stopped, after all that is below it."""
    send_signal([root], signal.SIGSTOP)
    _kill_all(lambda: with_descendants([root], child_lister())[1:])
    send_signal([root], signal.SIGKILL)


def _kill_all(find: Callable[[], list[int]]) -> None:
    """Kill the processes that `find` lists, until it lists no living one.

    One that waits for a hung mount may not die for hours. It will run no more of its code, so it is
    waited for only a while.
    """
    give_up_at = time.monotonic() + _KILL_SECONDS
    while send_signal(filter(is_running, find()), signal.SIGKILL):
        if time.monotonic() > give_up_at:
            return
        time.sleep(_KILL_INTERVAL_SECONDS)


def is_running(pid: int) -> bool:
    status = status_of(pid)
    if not status:
        return False
    # A process whose first thread has exited shows as a zombie, while its other threads go on.
    return status[b"State"] not in (b"Z", b"X") or status[b"Threads"] != b"1"


def kill_marked(prefix: str) -> None:
    """Kill what is left of a deputy that died with its guard, given its mark or its worker's."""

    def find() -> list[int]:
        roots = [pid for pid in psutil.pids() if (mark_on(pid) or "").startswith(f"{prefix}/")]
        return with_descendants(roots, child_lister())

    _kill_all(find)


def status_of(pid: int, file: str = "status") -> dict[bytes, bytes]:
    """The first word of each field of a file under /proc/PID, or nothing if it cannot be read."""
    try:
        with open(f"/proc/{pid}/{file}", "rb") as lines:
            return dict(re.findall(rb"(?m)^(\w+):[ \t]+(\S+)", lines.read()))
    except OSError:
        return {}


def reset_signals() -> None:
    """Keep what this process inherited from reaching its tasks: blocked and ignored signals.

    A handler, unlike SIG_IGN, ends at exec.
    """
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def _listed_children(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    return [child for thread in threads for child in _thread_children(pid, int(thread))]


def _thread_children(pid: int, thread: int) -> list[int]:
    try:
        file = os.open(f"/proc/{pid}/task/{thread}/children", os.O_RDONLY)
        try:
            return _read_children(file)
        finally:
            os.close(file)
    except OSError:
        return []


def _read_children(file: int) -> list[int]:
    listing = b""
    while part := os.pread(file, _PAGE_BYTES, len(listing)):
        listing += part
    return list(map(int, listing.split()))
