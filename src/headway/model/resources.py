"""What a task needs, and what a worker offers."""

from msgspec import Struct

from headway.model.units import format_size, plural


class Needs(Struct, frozen=True, omit_defaults=True):
    """What one task holds while it runs. A `memory` of 0 is undeclared, and has no limit."""

    cpus: int = 1
    memory: int = 0
    gpus: int = 0
    resources: tuple[tuple[str, int], ...] = ()

    def amounts(self) -> dict[str, int]:
        """The amount of each kind that is needed at all."""
        amounts = {"cpus": self.cpus, "memory": self.memory, "gpus": self.gpus}
        return {kind: n for kind, n in (*amounts.items(), *self.resources) if n}


class Offer(Struct, frozen=True):
    """A worker's resources. GPUs have the ids that CUDA_VISIBLE_DEVICES knows them by."""

    cpus: int
    memory: int
    gpus: tuple[str, ...] = ()
    resources: dict[str, int] = {}

    def amounts(self) -> dict[str, int]:
        return {"cpus": self.cpus, "memory": self.memory, "gpus": len(self.gpus), **self.resources}


def describe_amount(kind: str, amount: int) -> str:
    """Write `2 CPUs`, `4G of memory` or `1 of licence`."""
    if kind in ("cpus", "gpus"):
        return plural(amount, kind[:3].upper())
    return f"{format_size(amount) if kind == 'memory' else amount} of {kind}"


def describe_amounts(amounts: dict[str, int]) -> str:
    return ", ".join(describe_amount(kind, amount) for kind, amount in amounts.items())
