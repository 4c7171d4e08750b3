"""Why a request does not fit on workers: they are too small, or something else bars them."""

from msgspec import Struct

from headway.core.reasons.base import GpuHolder, Reason
from headway.model.gpus import ANY_WHOLE_GPU, GpuNeeds, GpuSpec
from headway.model.workers import WorkerState


class KnownNames(Struct, frozen=True):
    """Everything that a request could name as a place to run."""

    workers: list[str]
    sites: list[str]
    labels: list[str]


class Providers(Struct, frozen=True):
    """Whose offers were compared with a request: workers, unless a `booking`'s nodes."""

    sites_too: bool = False
    only_targets: bool = False
    booking: int = 0


class UnknownTarget(Reason, frozen=True, tag="unknown_target"):
    targets: tuple[str, ...]
    known: KnownNames


class TooFewNodes(Reason, frozen=True, tag="too_few_nodes"):
    nodes: int
    needs: dict[str, int]
    found: int
    each_gpu: GpuNeeds = ANY_WHOLE_GPU


class NoneHasEnough(Reason, frozen=True, tag="none_has_enough"):
    kind: str
    needed: int
    most: int
    largest: str
    providers: Providers
    each_gpu: GpuNeeds = ANY_WHOLE_GPU


class NoSuchGpu(Reason, frozen=True, tag="no_such_gpu"):
    """None of the GPUs that are `offered` is of the model, or has the memory."""

    needed: int
    each_gpu: GpuNeeds
    offered: list[GpuSpec]
    providers: Providers


class NoneHasAll(Reason, frozen=True, tag="none_has_all"):
    needs: dict[str, int]
    providers: Providers
    each_gpu: GpuNeeds = ANY_WHOLE_GPU


class GpusMissing(Reason, frozen=True, tag="gpus_missing"):
    """No worker has the GPUs, and this one leaves some out of its offer because of `errors`."""

    needed: int
    each_gpu: GpuNeeds
    worker: str
    errors: tuple[str, ...]


Shortfall = UnknownTarget | TooFewNodes | NoneHasEnough | NoSuchGpu | GpusMissing | NoneHasAll


class Excluded(Reason, frozen=True, tag="excluded"):
    pass


class ServesAnotherUser(Reason, frozen=True, tag="serves_another_user"):
    user: str


class TakesNoGuests(Reason, frozen=True, tag="takes_no_guests"):
    pass


class AccountUnusable(Reason, frozen=True, tag="account_unusable"):
    problem: str


class LacksFolder(Reason, frozen=True, tag="lacks_folder"):
    folder: bytes

    @property
    def is_servers(self) -> bool:
        """Otherwise the folder is under a worker's root."""
        return self.folder.startswith(b"/")


class TakesNoWork(Reason, frozen=True, tag="takes_no_work"):
    state: WorkerState


class AwaitsOtherWorkers(Reason, frozen=True, tag="awaits_other_workers"):
    pass


class FolderUnprobed(Reason, frozen=True, tag="folder_unprobed"):
    pass


class GpusUsedByHand(Reason, frozen=True, tag="gpus_used_by_hand"):
    holders: tuple[GpuHolder, ...]


class LifetimeTooShort(Reason, frozen=True, tag="lifetime_too_short"):
    has_time_limit: bool


Barrier = (
    Excluded
    | ServesAnotherUser
    | TakesNoGuests
    | AccountUnusable
    | LacksFolder
    | TakesNoWork
    | AwaitsOtherWorkers
    | FolderUnprobed
    | GpusUsedByHand
    | LifetimeTooShort
)


class Exclusions(Struct, frozen=True):
    """The workers that are large enough for a request, by what bars them from it."""

    workers: dict[Barrier, list[str]]
    sandbox_would_help: bool


class NoWorkers(Reason, frozen=True, tag="no_workers"):
    pass


class WorkersExcluded(Reason, frozen=True, tag="workers_excluded"):
    needs_several: bool
    exclusions: Exclusions | None


Nowhere = NoWorkers | WorkersExcluded
