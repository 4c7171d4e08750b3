"""How a worker's resources are laid out as a vector: CPUs, memory, named kinds, and each GPU."""

from functools import lru_cache

from headway.core.planning.timeline import FIELD_BITS, Timeline, Vector, lesser
from headway.model.resources import Needs, Offer

FIELD = (1 << FIELD_BITS) - 1
"""The mask of one field. CPUs come first, so `vector & FIELD` is their number."""


def memory_in(vector: Vector) -> int:
    return vector >> FIELD_BITS & FIELD


class Layout:
    """Workers with the same offer share one, so that what is worked out for one serves all.

    A GPU that is `withheld` keeps its field, for what already holds it, and never counts as free.
    """

    __slots__ = ("_gpu_units", "_shifts", "_usable_gpus", "capacity", "guards", "offer", "withheld")

    def __init__(self, offer: Offer, withheld: frozenset[str] = frozenset()) -> None:
        self.offer = offer
        self.withheld = withheld
        kinds = ("cpus", "memory", *offer.resources)
        fields = range(0, (len(kinds) + len(offer.gpus)) * FIELD_BITS, FIELD_BITS)
        self._shifts = dict(zip(kinds, fields, strict=False))
        units = (1 << shift for shift in fields[len(kinds) :])
        self._gpu_units = dict(zip(offer.gpus, units, strict=True))
        self._usable_gpus = sum(
            unit for gpu, unit in self._gpu_units.items() if gpu not in withheld
        )
        self.guards = sum(1 << (shift + FIELD_BITS - 1) for shift in fields)
        whole = Needs(offer.cpus, offer.memory, 0, tuple(offer.resources.items()))
        self.capacity = self.vector(whole, 1, offer.gpus)

    @staticmethod
    def of(offer: Offer) -> "Layout":
        return _shared_layout(offer.cpus, offer.memory, offer.gpus, tuple(offer.resources.items()))

    def vector(self, needs: Needs, width: int = 1, gpus: tuple[str, ...] = ()) -> Vector:
        """What `width` tasks with these needs hold, on these GPUs. The worker must have each."""
        vector = needs.cpus + (needs.memory << FIELD_BITS)
        for name, amount in needs.resources:
            vector += amount << self._shifts[name]
        vector *= width
        for gpu in gpus:
            vector += self._gpu_units[gpu]
        return vector

    def kept(self, running: Vector, memory: int) -> Vector:
        """What stays held of this while paused: no CPUs, and at least so much memory."""
        return running - (running & FIELD) + (max(memory - memory_in(running), 0) << FIELD_BITS)

    def slots(self, free: Vector, needs: Needs) -> int:
        """How many tasks with these needs fit side by side."""
        slots = (free & FIELD) // needs.cpus
        if needs.memory:
            slots = min(slots, memory_in(free) // needs.memory)
        if needs.gpus:
            slots = min(slots, (free & self._usable_gpus).bit_count() // needs.gpus)
        for name, amount in needs.resources:
            shift = self._shifts.get(name)
            slots = 0 if shift is None else min(slots, (free >> shift & FIELD) // amount)
        return slots

    def earliest(self, timeline: Timeline, start: float, span: float, needs: Needs) -> float:
        """When one task first fits, with the same GPUs throughout. The worker must have enough."""
        if not needs.gpus:
            return timeline.earliest(start, span, self.vector(needs))
        gpus = self._usable_gpus
        return timeline.earliest(
            start, span, self.vector(needs), lambda free: (free & gpus).bit_count() >= needs.gpus
        )

    def gpus_in(self, vector: Vector) -> tuple[str, ...]:
        vector &= self._usable_gpus
        return tuple(gpu for gpu, unit in self._gpu_units.items() if vector & unit)

    def longest_free_gpus(self, timeline: Timeline, free: Vector, start: float) -> tuple[str, ...]:
        """The GPUs in `free`, beginning with those that stay free for longest."""
        units = self._gpu_units
        return tuple(sorted(self.gpus_in(free), key=lambda gpu: -timeline.until(start, units[gpu])))

    def claim(self, free: Vector, needs: Needs) -> Vector:
        """As much of one task's needs as is free."""
        gpus = self.gpus_in(free)[: needs.gpus] if needs.gpus else ()
        return lesser(free, self.vector(needs, 1, gpus), self.guards)

    def amounts(self, vector: Vector) -> dict[str, int]:
        cpus, memory, *named = ((k, vector >> shift & FIELD) for k, shift in self._shifts.items())
        return dict([cpus, memory, ("gpus", (vector & self._usable_gpus).bit_count()), *named])


@lru_cache(maxsize=1024)
def _shared_layout(
    cpus: int, memory: int, gpus: tuple[str, ...], resources: tuple[tuple[str, int], ...]
) -> Layout:
    return Layout(Offer(cpus, memory, gpus, dict(resources)))
