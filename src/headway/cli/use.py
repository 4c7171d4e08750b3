"""What tasks use, and which part of which GPU they have, in words."""

from collections.abc import Callable

from headway.model.units import format_size
from headway.model.views import AttemptInfo, FiguresInfo, UseInfo


def percent(busy: float | None) -> str | None:
    """As `top` does, with 100% for one CPU or GPU."""
    return None if busy is None else f"{busy:.0%}"


def size(memory: int | None) -> str | None:
    return None if memory is None else format_size(memory)


def use_fields(use: UseInfo, of_many: bool = False) -> dict[str, str]:
    """A line for each figure, by its label."""
    moments = {"now": use.now, "on average": use.mean, "at its peak": use.peak}
    if of_many:
        moments = {"a task now": use.now, "a task on average": use.mean, "at most": use.peak}

    def line(write: Callable[[FiguresInfo], str | None]) -> str:
        return ", ".join(f"{text} {when}" for when, x in moments.items() if (text := write(x)))

    return {
        "CPU use": line(lambda x: percent(x.cpus)),
        "Memory": line(lambda x: size(x.memory)),
        "GPU use": line(lambda x: percent(x.gpus)),
        "GPU mem": line(lambda x: size(x.gpu_memory)),
    }


def gpu_fields(attempt: AttemptInfo) -> dict[str, str]:
    """Which GPUs an attempt has, and a warning if it is over its part of one."""
    ids = ", ".join(attempt.gpus)
    if not (attempt.gpu_share and attempt.gpu_share < 1):
        return {"GPUs": ids}
    fields = {"GPUs": f"{attempt.gpu_share:g} of GPU {ids}"}
    if attempt.gpu_memory:
        fields["GPUs"] += f", which is {format_size(attempt.gpu_memory)}"
        if (attempt.use.now.gpu_memory or 0) > attempt.gpu_memory:
            fields["Warning"] = (
                "It is over its part, and is ended if another task shares that GPU. "
                "`update --gpu-memory` gives it more."
            )
    return fields
