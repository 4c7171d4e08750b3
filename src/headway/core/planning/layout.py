"""How one worker's resources are laid out as a vector: CPUs, memory, named kinds, each GPU."""

from headway.core.planning.timeline import Vector
from headway.model.resources import Needs, Offer

CPUS, MEMORY = 0, 1


class Layout:
    __slots__ = ("_first_gpu", "_gpus", "_named", "_zeros", "capacity")

    def __init__(self, offer: Offer) -> None:
        self._named = {name: place for place, name in enumerate(offer.resources, MEMORY + 1)}
        self._first_gpu = MEMORY + 1 + len(offer.resources)
        self._gpus = offer.gpus
        self.capacity = (
            offer.cpus,
            offer.memory,
            *offer.resources.values(),
            *[1] * len(offer.gpus),
        )
        self._zeros = (0,) * (len(self.capacity) - 2)

    def vector(self, needs: Needs, width: int = 1, gpus: tuple[str, ...] = ()) -> Vector:
        """What `width` tasks with these needs hold, on these GPUs."""
        plain = (needs.cpus * width, needs.memory * width)
        if not (needs.resources or gpus):
            return plain + self._zeros
        named = dict(needs.resources)
        return (
            *plain,
            *(named.get(name, 0) * width for name in self._named),
            *(int(gpu in gpus) for gpu in self._gpus),
        )

    def slots(self, free: Vector, needs: Needs) -> int:
        """How many tasks with these needs fit side by side."""
        slots = free[CPUS] // needs.cpus
        if needs.memory:
            slots = min(slots, free[MEMORY] // needs.memory)
        if needs.gpus:
            slots = min(slots, sum(free[self._first_gpu :]) // needs.gpus)
        for name, amount in needs.resources:
            slots = min(slots, free[self._named[name]] // amount if name in self._named else 0)
        return slots

    def pick_gpus(self, free: Vector, count: int) -> tuple[str, ...]:
        """The first `count` free GPUs, or all of them if there are fewer."""
        if not count:
            return ()
        units = zip(self._gpus, free[self._first_gpu :], strict=True)
        return tuple(gpu for gpu, unit in units if unit)[:count]

    def claim(self, free: Vector, needs: Needs) -> Vector:
        """As much of one task's needs as is free."""
        return tuple(map(min, free, self.vector(needs, 1, self.pick_gpus(free, needs.gpus))))

    def amounts(self, vector: Vector) -> dict[str, int]:
        return {
            "cpus": vector[CPUS],
            "memory": vector[MEMORY],
            "gpus": sum(vector[self._first_gpu :]),
            **{name: vector[place] for name, place in self._named.items()},
        }
