"""Which of a job's task groups each of its tasks is in."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple, TypeVar

from msgspec import Struct

MAX_TASK_GROUPS = 100_000
MAX_TASK_GROUPS_PROMISED = 1_000
MAX_GROUPS_PROMISED_TIMES_WORKERS = 100_000
"""Each group of a job with a deadline, or that starts now, is planned on its own on all workers."""

_Numbers = TypeVar("_Numbers", bytearray, list[int])


class GroupId(NamedTuple):
    """A task that runs out of memory leaves its group for one that has more."""

    number: int = 0
    """Its place in `JobSpec.groups`."""
    raised_memory: int = 0
    """What its tasks get instead of the memory that they asked for, if `--max-memory` allows."""


FIRST_GROUP = GroupId()


class Axis(Struct, frozen=True, array_like=True):
    """A setting with `size` values, which takes its next one every `stride` tasks."""

    stride: int
    size: int


class Grouping(Struct, frozen=True, omit_defaults=True):
    """A table of group numbers, with an entry for each combination of values on some axes.

    A job's tasks are the product of its table's rows and its grid's settings. Only those on which
    needs depend are axes here, so the table's size does not depend on the other settings. The last
    axis varies fastest, in the job and in the table. With no axes, all tasks are in one group.
    """

    axes: tuple[Axis, ...] = ()
    table: tuple[int, ...] = (0,)

    def group_at(self, position: int) -> int:
        """The number of a task's group. `position` counts the job's tasks from 0."""
        entry = 0
        for axis in self.axes:
            entry = entry * axis.size + position // axis.stride % axis.size
        return self.table[entry]

    def first_position(self, number: int) -> int:
        """Where the first task of a group is."""
        return self._position_of(self.table.index(number))

    def longest_free_axis(self, tasks: int) -> Axis:
        """The longest of the job's loops, or of runs of them, along which no task changes group."""
        strides = [axis.stride * axis.size for axis in self.axes] + [1]
        spans = [tasks] + [axis.stride for axis in self.axes]
        free = (Axis(x, ceil(span / x)) for x, span in zip(strides, spans, strict=True))
        return max(free, key=lambda axis: axis.size)

    def _position_of(self, entry: int) -> int:
        position = 0
        for axis in reversed(self.axes):
            entry, value = divmod(entry, axis.size)
            position += value * axis.stride
        return position

    def spread(self, table: _Numbers, tasks: int) -> _Numbers:
        """For each of a job's tasks, its entry in a copy of the table."""
        return _tile(self.axes, table, tasks)


def _tile(axes: Sequence[Axis], entries: _Numbers, length: int) -> _Numbers:
    if not axes:
        return entries * length
    axis, period = axes[0], entries
    if axis.stride > 1:
        step, period = len(entries) // axis.size, entries[:0]
        for start in range(0, len(entries), step):
            period += _tile(axes[1:], entries[start : start + step], axis.stride)
    tiled = period * ceil(length / len(period))
    del tiled[length:]
    return tiled
