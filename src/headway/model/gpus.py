"""GPUs as devices: what one is, what a task asks of one, and how much of one it gets."""

import re
from collections.abc import Iterable
from fractions import Fraction
from itertools import combinations
from math import ceil, floor

from msgspec import Struct

from headway.model.errors import BadInputError
from headway.model.limits import MAX_NUMBER
from headway.model.units import format_size, plural

WHOLE_DEVICE = 1000
"""Parts of a GPU are counted in thousandths."""
BY_MEMORY = 1
"""The share of a part that is asked for by its memory alone."""

_NOMINAL_MEMORY = 1.01
"""A GPU counts as having this much of its memory, since one that is sold as 80G has 79.6G."""
_EXACT_DIGITS = 9
"""What follows so many decimals of a thousandth is the error of floats, as in `1 - 0.9`."""


class Allocation(Struct, frozen=True, array_like=True):
    """An amount of one device, in thousandths."""

    device: str
    amount: int = WHOLE_DEVICE


class GpuSpec(Struct, frozen=True, omit_defaults=True):
    """What a GPU is, as its driver says or as its worker was told. Either may be unknown."""

    model: str = ""
    memory: int = 0


class GpuNeeds(Struct, frozen=True, omit_defaults=True):
    """The least that a task needs of each of its GPUs, which must be of one of any `models`.

    With a `share` below a whole GPU it takes a part of one: that share, or as much more as it
    takes to hold its `memory`.
    """

    share: int = WHOLE_DEVICE
    memory: int = 0
    models: tuple[str, ...] = ()

    @property
    def is_part(self) -> bool:
        return self.share < WHOLE_DEVICE

    @property
    def is_by_memory(self) -> bool:
        return self.share == BY_MEMORY and self.memory > 0

    def amount_of(self, gpu: GpuSpec) -> int:
        """How many thousandths of this GPU it takes, or 0 if the GPU will not do."""
        if self.models and not any(is_model(gpu.model, model) for model in self.models):
            return 0
        if not self.memory:
            return self.share
        for_memory = _share_with(self.memory, gpu)
        return max(self.share, for_memory) if for_memory else 0

    def count_in(self, gpus: Iterable[tuple[GpuSpec, int]]) -> int:
        """How many times it fits in these GPUs, of each of which so many thousandths are free."""
        amounts = ((self.amount_of(gpu), free) for gpu, free in gpus)
        return sum(free // amount for amount, free in amounts if amount)

    def memory_on(self, gpu: GpuSpec) -> int:
        """How much of this GPU's memory a task may use, or 0 if that is not known."""
        return max(self.memory, gpu.memory * self.share // WHOLE_DEVICE)


ANY_WHOLE_GPU = GpuNeeds()


def in_gpus(thousandths: int) -> float:
    """As users write it: a whole number if it is one, and else a fraction."""
    whole, rest = divmod(thousandths, WHOLE_DEVICE)
    return thousandths / WHOLE_DEVICE if rest else whole


def total_gpus(devices: Iterable[Allocation]) -> float:
    """Whole GPUs and parts, added up."""
    return in_gpus(sum(each.amount for each in devices))


def parse_gpus(text: str) -> float:
    """Read `2`, `0.25` or `1/3`."""
    if not (
        match := re.fullmatch(r"([0-9]{1,20})/([1-9][0-9]{0,19})|[0-9]*\.?[0-9]+", text.strip())
    ):
        raise BadInputError(f"{text!r} is not a number of GPUs. Write it like 2, or 0.25.")
    gpus = int(match[1]) / int(match[2]) if match[1] else float(match[0])
    count, share = split_gpus(gpus)
    return in_gpus(count * share)


def split_gpus(gpus: float) -> tuple[int, int]:
    """How many GPUs that is, and the share of each. It is rounded down, so that thirds fit."""
    if not 0 <= gpus <= MAX_NUMBER:
        raise BadInputError(f"The number of GPUs must be from 0 to {MAX_NUMBER:,}.")
    if gpus == int(gpus):
        return int(gpus), WHOLE_DEVICE
    if gpus > 1:
        raise BadInputError(
            f"A task has whole GPUs or a part of one, and not {gpus:g}. "
            f"Ask for {int(gpus)} or {int(gpus) + 1}."
        )
    if not (share := int(round(gpus * WHOLE_DEVICE, _EXACT_DIGITS))):
        raise BadInputError("The smallest part of a GPU is 0.001.")
    return 1, share


def check_model(model: str) -> str:
    if re.search("[,|]", model):
        raise BadInputError(f"{model!r} is not one model. For either of two, repeat --gpu-model.")
    if not (_words(model) and model.isprintable()):
        raise BadInputError(f"{model!r} cannot be a GPU's model. Write it like a100 or 'RTX 4090'.")
    return model


def describe_gpus(count: float, each: GpuNeeds = ANY_WHOLE_GPU) -> str:
    """Write `2 GPUs`, `0.25 of a GPU`, `10G of a GPU` or `2 GPUs (a100, at least 40G)`."""
    memory = format_size(each.memory) if each.memory else ""
    if not each.is_part:
        text = _describe_total(count)
    elif each.is_by_memory:
        text, memory = f"{memory} of a GPU", ""
    else:
        text = _describe_total(in_gpus(each.share))
    if each.is_part and count != 1:
        text = f"{count:,} times {text}"
    terms = ", ".join(filter(None, [" or ".join(each.models), memory and f"at least {memory}"]))
    return f"{text} ({terms})" if terms else text


def describe_spec(gpu: GpuSpec) -> str:
    """Write `NVIDIA A100-SXM4-40GB with 40G`, and say what is not known."""
    memory = format_size(gpu.memory) if gpu.memory else "unknown memory"
    return f"{gpu.model or 'an unknown model'} with {memory}"


def is_model(name: str, model: str) -> bool:
    """Whether each word of `model` is a word of a GPU's name, or several of them run together.

    So `a100-80gb` is an `NVIDIA A100-SXM4-80GB`, and `rtx4090` an `RTX 4090`, but `a10` is no A100.
    """
    words = _words(name)
    runs = {"".join(words[first:stop]) for first, stop in combinations(range(len(words) + 1), 2)}
    return runs.issuperset(_words(model))


def _share_with(memory: int, gpu: GpuSpec) -> int:
    """The thousandths of a GPU that have so much memory, or 0 if all of it has less.

    They are rounded up, unless that leaves room for fewer than the GPU's nominal memory does: a
    card that is sold as 24G holds three parts of 8G.
    """
    nominal = gpu.memory * _NOMINAL_MEMORY
    if memory > nominal:
        return 0
    exact = ceil(Fraction(memory * WHOLE_DEVICE, gpu.memory))
    even = WHOLE_DEVICE // floor(nominal / memory)
    is_enough = nominal * even / WHOLE_DEVICE >= memory
    return min(exact, even) if is_enough else exact


def _describe_total(gpus: float) -> str:
    if gpus == int(gpus):
        return plural(int(gpus), "GPU")
    return f"{gpus:g} of a GPU" if gpus < 1 else f"{gpus:,} GPUs"


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())
