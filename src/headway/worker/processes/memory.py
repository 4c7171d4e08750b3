"""The memory that a tree of processes holds.

Pages that are backed by a file do not count, since the kernel can drop them: a library, or a data
set that is read through `mmap`. Pages of shared memory and of tmpfs do count.
"""

from headway.worker.processes import trees


def held_by(pids: list[int], exact_above: int) -> int:
    """The bytes that these processes hold together.

    Counting shared pages once is slow, and can only lower the sum. So it is done only when there
    are several processes, and the quick sum is above `exact_above`.
    """
    sizes = {pid: _resident(pid) for pid in pids}
    total = sum(sizes.values())
    if len(sizes) < 2 or total <= exact_above:
        return total
    return sum(_proportional(pid, resident) for pid, resident in sizes.items())


def _resident(pid: int) -> int:
    status = trees.status_of(pid)
    return _bytes(status, b"RssAnon") + _bytes(status, b"RssShmem")


def _proportional(pid: int, resident: int) -> int:
    """A process's memory, with shared pages divided among their users.

    Before Linux 5.3, the figure includes pages that are backed by files.
    """
    rollup = trees.status_of(pid, "smaps_rollup")
    if not rollup:  # The process has just exited, or is not ours to look into.
        return _resident(pid)
    return min(_bytes(rollup, b"Pss") - _bytes(rollup, b"Pss_File"), resident)


def _bytes(fields: dict[bytes, bytes], name: bytes) -> int:
    return int(fields.get(name, 0)) << 10
