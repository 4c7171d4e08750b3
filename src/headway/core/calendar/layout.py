"""How a worker's resources are laid out as a vector: CPUs, memory, named kinds, and each GPU.

A GPU's field counts thousandths. A task that asks for whole GPUs takes all of each, so only tasks
that have asked for parts ever share one.

Needs that are exclusive have no size until they meet a worker. `sized` gives it, and every `Place`
has needs that are sized.
"""

from collections.abc import Callable
from functools import lru_cache

from msgspec.structs import replace

from headway.core.calendar.availability import FIELD_BITS, Availability, Vector, lesser
from headway.model.gpus import ANY_WHOLE_GPU, WHOLE_DEVICE, Allocation, GpuNeeds, GpuSpec, in_gpus
from headway.model.resources import Needs, Offer

_FIELD = (1 << FIELD_BITS) - 1
_GUARD = 1 << (FIELD_BITS - 1)
AMPLE_CPUS = _FIELD >> 1
_MAX_GPU_NEEDS_REMEMBERED = 256

GpuTest = Callable[[Vector], bool]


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
        self._usable = {gpu: x for gpu, x in self._gpu_shifts.items() if gpu not in withheld}
        self._usable_guards = sum(_GUARD << shift for shift in self._usable.values())
        self._all_gpus = sum(WHOLE_DEVICE << shift for shift in self._gpu_shifts.values())
        self._suitable = lru_cache(_MAX_GPU_NEEDS_REMEMBERED)(self._find_suitable)
        rest = Needs(cpus=offer.cpus, memory=offer.memory, resources=tuple(offer.resources.items()))
        self.capacity = self.vector(rest) + self._all_gpus

    @staticmethod
    def of(offer: Offer) -> "Layout":
        resources, specs = tuple(offer.resources.items()), tuple(offer.gpu_specs.items())
        return _shared_layout(offer.cpus, offer.memory, offer.gpus, resources, specs)

    def sized(self, needs: Needs) -> Needs:
        """What a task would hold here. If it is exclusive, that is every CPU and usable GPU."""
        if not needs.exclusive:
            return needs
        cpus, gpus = self.offer.cpus, len(self._usable)
        return replace(needs, cpus=cpus, gpus=gpus, each_gpu=ANY_WHOLE_GPU, exclusive=False)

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

    # What fits

    def slots(self, free: Vector, needs: Needs) -> int:
        """How many tasks with these needs fit side by side."""
        if needs.exclusive:
            least = replace(needs, exclusive=False)
            return min(self.slots(free, self.sized(needs)), self.slots(free, least))
        slots = (free & _FIELD) // needs.cpus
        if needs.memory:
            slots = min(slots, memory_in(free) // needs.memory)
        if needs.gpus and slots:
            slots = min(slots, self._count_gpus(free, needs.each_gpu) // needs.gpus)
        for name, amount in needs.resources:
            shift = self._shifts.get(name)
            slots = 0 if shift is None else min(slots, (free >> shift & _FIELD) // amount)
        return slots

    def earliest(self, free: Availability, start: float, span: float, needs: Needs) -> float:
        """When one task first fits, with the same GPUs throughout. The worker must have enough."""
        needs = self.sized(needs)
        return free.earliest(start, span, self.vector(needs), self.gpu_test(needs))

    def gpu_test(self, needs: Needs) -> GpuTest | None:
        """Tells whether a vector has the GPUs for one task. None if the task needs none."""
        if not needs.gpus:
            return None
        return lambda amounts: self._count_gpus(amounts, needs.each_gpu) >= needs.gpus

    def claim(self, free: Vector, needs: Needs) -> Vector:
        """As much of one task's needs as is free.

        Where it lacks GPUs, it claims what is left of those that have most free. Otherwise small
        parts could keep every GPU in use for ever.
        """
        needs = self.sized(needs)
        gpus = self.pick_gpus(free, needs)
        if len(gpus) < needs.gpus:
            others = (gpu for gpu in self._suitable(needs.each_gpu) if gpu not in gpus)
            emptiest = sorted(others, key=lambda gpu: -self.share_in(free, gpu.device))
            gpus += tuple(emptiest[: needs.gpus - len(gpus)])
        return lesser(free, self.vector(needs, 1, gpus), self.guards)

    # Choosing GPUs

    def pick_gpus(self, free: Vector, needs: Needs, width: int = 1) -> tuple[Allocation, ...]:
        """GPUs for `width` tasks, or as many as are free.

        The fullest GPUs with room go first, and then the smallest, so that whole and large ones
        stay free. One that holds several parts is named once for each.
        """
        if not (count := needs.gpus * width):
            return ()
        picked: list[Allocation] = []
        for gpu in self.gpus_with_room(free, needs.each_gpu):
            picked += [gpu] * min(self.share_in(free, gpu.device) // gpu.amount, count)
        return tuple(picked[:count])

    def lasting_gpus(
        self, vector: Vector, needs: Needs, free: Availability, start: float
    ) -> tuple[Allocation, ...]:
        """GPUs of a vector for one task: those that stay free for longest after `start`."""
        if not needs.gpus:
            return ()

        def free_until(gpu: Allocation) -> float:
            return free.until(start, gpu.amount << self._gpu_shifts[gpu.device])

        gpus = sorted(self.gpus_with_room(vector, needs.each_gpu), key=free_until, reverse=True)
        if needs.each_gpu.is_part:  # It splits a whole GPU only if it must.
            gpus.sort(key=lambda gpu: self.share_in(vector, gpu.device) == WHOLE_DEVICE)
        return tuple(gpus[: needs.gpus])

    def gpus_with_room(self, vector: Vector, each_gpu: GpuNeeds) -> list[Allocation]:
        """What a task would take of each GPU that has room for it, fullest first."""
        gpus = [x for x in self._suitable(each_gpu) if self.share_in(vector, x.device) >= x.amount]
        if each_gpu.is_part:
            gpus.sort(key=lambda gpu: self.share_in(vector, gpu.device))
        return gpus

    # Plain amounts

    def share_in(self, vector: Vector, gpu: str) -> int:
        """How many thousandths of a GPU a vector has."""
        return vector >> self._gpu_shifts[gpu] & _FIELD

    def total_share_in(self, vector: Vector) -> int:
        """The same, for all usable GPUs together."""
        return sum(vector >> shift & _FIELD for shift in self._usable.values())

    def amounts(self, vector: Vector) -> dict[str, float]:
        """For showing. Whole GPUs and parts are added up."""
        return {**self.room(vector), "gpus": in_gpus(self.total_share_in(vector))}

    def room(self, vector: Vector, each_gpu: GpuNeeds = ANY_WHOLE_GPU) -> dict[str, int]:
        """For comparing with `Needs.amounts`. It counts GPUs, or parts, of one kind."""
        cpus, memory, *named = ((k, vector >> shift & _FIELD) for k, shift in self._shifts.items())
        return dict([cpus, memory, ("gpus", self._count_gpus(vector, each_gpu)), *named])

    def _count_gpus(self, vector: Vector, each_gpu: GpuNeeds) -> int:
        if each_gpu is ANY_WHOLE_GPU:  # The usual case takes one subtraction.
            return (((vector | self.guards) - self._all_gpus) & self._usable_guards).bit_count()
        return sum(self.share_in(vector, x.device) // x.amount for x in self._suitable(each_gpu))

    def _find_suitable(self, each_gpu: GpuNeeds) -> tuple[Allocation, ...]:
        """What a task would take of each usable GPU that will do for it, smallest GPU first."""
        spec_of = self.offer.spec_of
        gpus = sorted(self._usable, key=lambda gpu: spec_of(gpu).memory)
        amounts = ((gpu, each_gpu.amount_of(spec_of(gpu))) for gpu in gpus)
        return tuple(Allocation(gpu, amount) for gpu, amount in amounts if amount)


@lru_cache(maxsize=1024)
def _shared_layout(
    cpus: int,
    memory: int,
    gpus: tuple[str, ...],
    resources: tuple[tuple[str, int], ...],
    gpu_specs: tuple[tuple[str, GpuSpec], ...],
) -> Layout:
    offer = Offer(
        cpus=cpus, memory=memory, gpus=gpus, resources=dict(resources), gpu_specs=dict(gpu_specs)
    )
    return Layout(offer)
