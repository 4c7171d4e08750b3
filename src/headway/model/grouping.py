"""Which of a job's task groups each of its tasks is in."""

from msgspec import Struct

MAX_TASK_GROUPS = 100_000


class Axis(Struct, frozen=True, array_like=True):
    """A setting with `size` values, which takes its next one every `stride` tasks."""

    stride: int
    size: int


class Grouping(Struct, frozen=True, omit_defaults=True):
    """A table of group numbers, with an entry for each combination of values on some axes.

    A job's tasks are the product of its table's rows and its grid's settings. Only those on which
    needs depend are axes here, so the table's size does not depend on the other settings. The last
    axis varies fastest in the table. With no axes, every task is in the first group.
    """

    axes: tuple[Axis, ...] = ()
    table: tuple[int, ...] = (0,)

    def group_at(self, position: int) -> int:
        """The number of a task's group. `position` counts the job's tasks from 0."""
        entry = 0
        for axis in self.axes:
            entry = entry * axis.size + position // axis.stride % axis.size
        return self.table[entry]
