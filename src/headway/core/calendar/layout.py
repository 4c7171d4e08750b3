"""How a worker's resources are laid out as a vector: CPUs, memory, named kinds, and each GPU."""

from functools import lru_cache

from headway.core.calendar.availability import FIELD_BITS, Availability, Vector, lesser
from headway.model.gpus import WHOLE_DEVICE, Allocation
from headway.model.resources import Needs, Offer

_FIELD = (1 << FIELD_BITS) - 1
_GUARD = 1 << (FIELD_BITS - 1)
AMPLE_CPUS = _FIELD >> 1


def cpus_in(vector: Vector) -> int:
    return vector & _FIELD


def memory_in(vector: Vector) -> int:
    return vector >> FIELD_BITS & _FIELD


def with_cpus(vector: Vector, cpus: int) -> Vector:
    return vector & ~_FIELD | cpus


class Layout:
    """Workers with the same offer share one, so that what is worked out for one serves all.

    A GPU that is `withheld` keeps its field, for what already holds it, and never counts as free.
    """

    def __init__(self, offer: Offer, withheld: frozenset[str] = frozenset()) -> None:
        self.offer = offer
        self.withheld = withheld
        kinds = ("cpus", "memory", *offer.resources)
        fields = range(0, (len(kinds) + len(offer.gpus)) * FIELD_BITS, FIELD_BITS)
        self.guards = sum(_GUARD << shift for shift in fields)
        self._shifts = dict(zip(kinds, fields, strict=False))
        self._gpu_shifts = dict(zip(offer.gpus, fields[len(kinds) :], strict=True))
        self._usable = {
            Allocation(gpu): _GUARD << shift
            for gpu, shift in self._gpu_shifts.items()
            if gpu not in withheld
        }
        self._usable_guards = sum(self._usable.values())
        self._all_gpus = sum(WHOLE_DEVICE << shift for shift in self._gpu_shifts.values())
        rest = Needs(cpus=offer.cpus, memory=offer.memory, resources=tuple(offer.resources.items()))
        self.capacity = self.vector(rest) + self._all_gpus

    @staticmethod
    def of(offer: Offer) -> "Layout":
        return _shared_layout(offer.cpus, offer.memory, offer.gpus, tuple(offer.resources.items()))

    def vector(self, needs: Needs, width: int = 1, devices: tuple[Allocation, ...] = ()) -> Vector:
        """What `width` tasks with these needs hold, on these devices. The worker must have each."""
        vector = needs.cpus + (needs.memory << FIELD_BITS)
        for name, amount in needs.resources:
            vector += amount << self._shifts[name]
        vector *= width
        for each in devices:
            vector += each.amount << self._gpu_shifts[each.device]
        return vector

    def kept(self, running: Vector, memory: int) -> Vector:
        """What stays held of this while paused: no CPUs, and at least so much memory."""
        return with_cpus(running, 0) + (max(memory - memory_in(running), 0) << FIELD_BITS)

    def slots(self, free: Vector, needs: Needs) -> int:
        """How many tasks with these needs fit side by side."""
        slots = (free & _FIELD) // needs.cpus
        if needs.memory:
            slots = min(slots, memory_in(free) // needs.memory)
        if needs.gpus:
            slots = min(slots, self._whole_gpus(free).bit_count() // needs.gpus)
        for name, amount in needs.resources:
            shift = self._shifts.get(name)
            slots = 0 if shift is None else min(slots, (free >> shift & _FIELD) // amount)
        return slots

    def earliest(self, free: Availability, start: float, span: float, needs: Needs) -> float:
        """When one task first fits, with the same GPUs throughout. The worker must have enough."""
        if not needs.gpus:
            return free.earliest(start, span, self.vector(needs))

        def has_gpus(amounts: Vector) -> bool:
            return self._whole_gpus(amounts).bit_count() >= needs.gpus

        return free.earliest(start, span, self.vector(needs), has_gpus)

    def gpus_in(self, vector: Vector) -> tuple[Allocation, ...]:
        """The usable GPUs that a vector has all of."""
        whole = self._whole_gpus(vector)
        return tuple(gpu for gpu, guard in self._usable.items() if whole & guard)

    def first_gpus(self, vector: Vector, count: int) -> tuple[Allocation, ...]:
        return self.gpus_in(vector)[:count] if count else ()

    def lasting_gpus(
        self, vector: Vector, count: int, free: Availability, start: float
    ) -> tuple[Allocation, ...]:
        """So many of a vector's GPUs: those that stay free for longest after `start`."""
        if not count:
            return ()

        def free_until(gpu: Allocation) -> float:
            return free.until(start, gpu.amount << self._gpu_shifts[gpu.device])

        return tuple(sorted(self.gpus_in(vector), key=free_until, reverse=True)[:count])

    def claim(self, free: Vector, needs: Needs) -> Vector:
        """As much of one task's needs as is free."""
        return lesser(free, self.vector(needs, 1, self.first_gpus(free, needs.gpus)), self.guards)

    def amounts(self, vector: Vector) -> dict[str, int]:
        cpus, memory, *named = ((k, vector >> shift & _FIELD) for k, shift in self._shifts.items())
        return dict([cpus, memory, ("gpus", self._whole_gpus(vector).bit_count()), *named])

    def _whole_gpus(self, vector: Vector) -> Vector:
        """One bit for each usable GPU that the vector has all of."""
        return ((vector | self.guards) - self._all_gpus) & self._usable_guards


@lru_cache(maxsize=1024)
def _shared_layout(
    cpus: int, memory: int, gpus: tuple[str, ...], resources: tuple[tuple[str, int], ...]
) -> Layout:
    return Layout(Offer(cpus=cpus, memory=memory, gpus=gpus, resources=dict(resources)))
