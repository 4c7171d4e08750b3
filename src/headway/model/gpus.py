"""GPUs as devices: what one is, what a task asks of one, and how much of one it gets."""

import re
from itertools import combinations

from msgspec import Struct

WHOLE_DEVICE = 1000
"""Parts of a GPU are counted in thousandths."""

_NOMINAL_MEMORY = 1.01
"""A GPU counts as having this much of its memory, since one that is sold as 80G has 79.6G."""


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

    def amount_of(self, gpu: GpuSpec) -> int:
        """How many thousandths of this GPU it takes, or 0 if the GPU will not do."""
        if self.models and not any(is_model(gpu.model, model) for model in self.models):
            return 0
        if not self.memory:
            return self.share
        if self.memory > gpu.memory * _NOMINAL_MEMORY:
            return 0
        for_memory, rest = divmod(self.memory * WHOLE_DEVICE, gpu.memory)
        if rest:
            for_memory += 1
        return min(max(self.share, for_memory), WHOLE_DEVICE)

    def memory_on(self, gpu: GpuSpec) -> int:
        """How much of this GPU's memory a task may use, or 0 if that is not known."""
        return max(self.memory, gpu.memory * self.share // WHOLE_DEVICE)


ANY_WHOLE_GPU = GpuNeeds()


def is_model(name: str, model: str) -> bool:
    """Whether each word of `model` is a word of a GPU's name, or several of them run together.

    So `a100-80gb` is an `NVIDIA A100-SXM4-80GB`, and `rtx4090` an `RTX 4090`, but `a10` is no A100.
    """
    words = _words(name)
    runs = {"".join(words[first:stop]) for first, stop in combinations(range(len(words) + 1), 2)}
    return runs.issuperset(_words(model))


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())
