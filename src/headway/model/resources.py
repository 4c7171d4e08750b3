"""What a task needs, and what a worker offers."""

from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from headway.model.errors import BadInputError
from headway.model.gpus import (
    ANY_WHOLE_GPU,
    BY_MEMORY,
    WHOLE_DEVICE,
    Allocation,
    GpuNeeds,
    GpuSpec,
    check_model,
    describe_gpus,
    in_gpus,
    split_gpus,
)
from headway.model.units import format_size, plural
from headway.model.users import Account


class Needs(Struct, frozen=True, omit_defaults=True, gc=False):
    """What one task holds while it runs. A `memory` of 0 is undeclared, and has no limit."""

    cpus: int = 1
    memory: int = 0
    gpus: int = 0
    """How many GPUs or, if `each_gpu` is a part of one, how many such parts."""
    resources: tuple[tuple[str, int], ...] = ()
    each_gpu: GpuNeeds = ANY_WHOLE_GPU
    exclusive: bool = False
    """Whether it takes all the CPUs and GPUs of a worker that has at least these amounts."""

    @property
    def gpu_amount(self) -> float:
        """With parts added up. A part that is asked for by memory has its size once granted."""
        return in_gpus(self.gpus * self.each_gpu.share)

    def as_granted(self, devices: tuple[Allocation, ...]) -> "Needs":
        """The same needs, with the very share that a task has of the device that it was given."""
        if not (devices and self.each_gpu.is_part):
            return self
        return replace(self, each_gpu=replace(self.each_gpu, share=devices[0].amount))

    def amounts(self) -> dict[str, int]:
        """The amount of each kind that is needed at all. A part of a GPU counts as one."""
        amounts = {"cpus": self.cpus, "memory": self.memory, "gpus": self.gpus}
        return {kind: n for kind, n in (*amounts.items(), *self.resources) if n}

    def __add__(self, other: "Needs") -> "Needs":
        named = dict(self.resources)
        for name, amount in other.resources:
            named[name] = named.get(name, 0) + amount
        return Needs(
            cpus=self.cpus + other.cpus,
            memory=self.memory + other.memory,
            gpus=self.gpus + other.gpus,
            resources=tuple(sorted(named.items())),
            each_gpu=self.each_gpu if self.gpus else other.each_gpu,
        )

    def __mul__(self, count: int) -> "Needs":
        named = tuple((name, amount * count) for name, amount in self.resources)
        return Needs(
            cpus=self.cpus * count,
            memory=self.memory * count,
            gpus=self.gpus * count,
            resources=named,
            each_gpu=self.each_gpu,
        )


def gpu_needs(gpus: float | None, memory: int | None, models: Iterable[str]) -> Needs:
    """What `--gpus`, `--gpu-memory` and `--gpu-model` ask for together."""
    models = tuple(dict.fromkeys(map(check_model, models)))
    if gpus is None and memory:
        count, share = 1, BY_MEMORY
    elif gpus is None and models:
        count, share = 1, WHOLE_DEVICE
    else:
        count, share = split_gpus(gpus or 0)
    each_gpu = GpuNeeds(share=share, memory=memory or 0, models=models)
    if each_gpu == ANY_WHOLE_GPU:
        return Needs(gpus=count)
    if not count:
        option = "--gpu-memory" if memory else "--gpu-model"
        raise BadInputError(f"--gpus 0 and {option} contradict each other. Give one of them.")
    return Needs(gpus=count, each_gpu=each_gpu)


class Shape(Struct, frozen=True, omit_defaults=True):
    """What a task or a booking asks for: so many nodes with each of these needs."""

    nodes: tuple[tuple[Needs, int], ...]
    on: tuple[str, ...] = ()
    """The only workers that it may use, if there is such a limit: by name, label or rack.

    Any one entry will do. An entry such as `a100+nvme` needs all of its names.
    """
    stacks: bool = False
    """Whether several of its nodes may share a worker."""
    prefer: tuple[str, ...] = ()
    folders: tuple[bytes, ...] = ()
    """The server's folders that a worker must share to run it, or, as `ROOT:PATH`, must have."""
    portable: bytes = b""
    """A working folder that it can do without: a worker that lacks it uses a sandbox."""
    account: Account = Account()
    checkpoints: bytes = b""
    """The server's folder for them. A worker that does not share it fetches and returns them."""
    user: str = ""
    not_on: tuple[str, ...] = ()
    """The workers that it must not use, written as in `on`."""

    @property
    def is_command(self) -> bool:
        """False for a booking, to which no folder and no account matters."""
        return bool(self.folders or self.portable)

    @property
    def count(self) -> int:
        return self.nodes[0][1] if len(self.nodes) == 1 else sum(n for _, n in self.nodes)

    @property
    def fewest_workers(self) -> int:
        return 1 if self.stacks else self.count


class Offer(Struct, frozen=True):
    """A worker's resources. GPUs have the ids that CUDA_VISIBLE_DEVICES knows them by."""

    cpus: int
    memory: int
    gpus: tuple[str, ...] = ()
    resources: dict[str, int] = {}
    gpu_specs: dict[str, GpuSpec] = {}
    """By id, for the GPUs whose model or memory is known."""
    rocm: bool = False
    """Whether its GPUs are AMD's, with the ids that ROCR_VISIBLE_DEVICES knows them by."""

    def enlarges(self, old: "Offer") -> bool:
        """Whether it differs only by GPUs after the old ones, or by what it says of its GPUs."""
        alike = replace(self, gpus=self.gpus[: len(old.gpus)], gpu_specs=old.gpu_specs)
        return self != old and alike == old

    def spec_of(self, gpu: str) -> GpuSpec:
        return self.gpu_specs.get(gpu) or GpuSpec()

    def amounts(self) -> dict[str, int]:
        return {"cpus": self.cpus, "memory": self.memory, "gpus": len(self.gpus), **self.resources}

    def room(self, each_gpu: GpuNeeds) -> dict[str, int]:
        """For comparing with `Needs.amounts`. It counts GPUs, or parts, of one kind."""
        gpus = each_gpu.count_in((self.spec_of(gpu), WHOLE_DEVICE) for gpu in self.gpus)
        return self.amounts() | {"gpus": gpus}


def describe_amount(kind: str, amount: float, each_gpu: GpuNeeds = ANY_WHOLE_GPU) -> str:
    """Write `2 CPUs`, `4G of memory`, `0.25 of a GPU` or `1 of licence`."""
    if kind == "gpus":
        return describe_gpus(amount, each_gpu)
    if kind == "cpus":
        return plural(int(amount), "CPU")
    return f"{format_size(int(amount)) if kind == 'memory' else amount} of {kind}"


def describe_amounts(amounts: Mapping[str, float], each_gpu: GpuNeeds = ANY_WHOLE_GPU) -> str:
    return ", ".join(describe_amount(kind, amount, each_gpu) for kind, amount in amounts.items())


def describe_room(kind: str, amount: int, each_gpu: GpuNeeds) -> str:
    """Write what there is of something, just after saying what is needed of it."""
    if kind != "gpus" or each_gpu == ANY_WHOLE_GPU:
        return describe_amount(kind, amount)
    noun = "such part" if each_gpu.is_part else "such GPU"
    return plural(amount, noun) if amount else f"no {noun}"
